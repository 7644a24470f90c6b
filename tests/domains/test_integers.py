"""Rounding errors that change an integer, and integers that their type can't hold."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from absint import Box, bounds
from absint.domains import FPSoundInterval, FPSoundZonotope, Interval
from tests.domains.test_nonlinear import TERMS
from tests.oracles.floats import assert_contains


def test_an_index_that_rounding_changes_is_covered():
    def after(total):
        index = (total + 0.5).astype(int)
        position = jnp.concatenate([np.float32([0.5]), total]).argmax(keepdims=True)
        results = {
            "conversion": index,
            "arithmetic": 3 * index - 1,
            "position": position,
            "lookup": jnp.arange(7.0, 99.0)[jnp.abs(index)],
        }
        return jax.tree.map(lambda y: y.astype(total.dtype), results)

    def f(x):
        # A product absorbs the error, and so trusts it where the range would hide a wrong one.
        return jax.tree.map(lambda y: y @ np.ones((1, 1), np.float32), after(x.sum(keepdims=True)))

    out = bounds(f, Box(TERMS, TERMS), domain=FPSoundZonotope(working_dtype="float64"))
    for total in (0, 1):
        assert_contains(out, after(jnp.float32([total])))


@pytest.mark.parametrize("kind", [Interval, FPSoundInterval])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: (2 * x).astype(np.int8),
        lambda x: (2 * x).astype(int).astype(np.int8),
        lambda x: x.astype(np.int8) + np.int8(100),
        lambda x: x.astype(np.uint8) // (np.uint8(100) - x.astype(np.uint8)),
        lambda x: x - (2 * x).astype(np.int8),
    ],
    ids=["conversion", "narrowing", "sum", "quotient", "chain"],
)
def test_an_integer_that_its_type_cannot_hold_is_flagged(kind, f):
    def at(x):
        return bounds(lambda x: f(x).astype(x.dtype), Box(x, x), domain=kind())

    x = np.float32([100])
    assert_contains(at(x), f(jnp.asarray(x)))
    assert at(x).maybe_nan
    assert not at(x / 10).maybe_nan


def test_any_position_may_win_beside_a_nan():
    def f(x):
        return jnp.log(x).argmax().astype(x.dtype)

    # JAX takes the NaN, and onnxruntime passes over it.
    x = np.float32([1, 2, np.inf, -1, 3])
    assert_contains(bounds(f, Box(x, x), domain=FPSoundInterval()), np.float32([2, 3]))


def test_subnormals_that_are_flushed_may_tie(sound):
    x = np.float32([1e-40, 2e-40])
    out = bounds(lambda x: x.argmax().astype(x.dtype), Box(x, x), domain=sound)
    assert_contains(out, np.float32([0, 1]))


def test_a_sum_may_run_on_through_a_lookup():
    def f(x):
        # XLA knows that the index is 0, and then adds the three terms in any order.
        index = x[0].astype(int) - x[0].astype(int)
        return jnp.stack([x[0] + x[2], x[0]])[index] + x[1]

    domain = FPSoundZonotope(working_dtype="float64")
    assert_contains(bounds(f, Box(TERMS, TERMS), domain=domain), np.float32([0, 1]))
