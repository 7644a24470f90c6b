"""What runtimes do beyond reordering one sum: fusing, regrouping, flushing and overflowing."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from absint import Box, bounds
from tests.oracles.floats import assert_between, assert_contains
from tests.oracles.runtimes import jax_results, onnx_model, onnxruntime_results

pytestmark = pytest.mark.usefixtures("way")

OMEGA, TINY = np.float32(2**24), np.finfo(np.float32).tiny


def at(x):
    x = np.asarray(x, np.float32)
    return Box(x, x)


def test_a_bias_or_residual_that_joins_the_sum_is_covered(sound):
    w, x = np.full((2048, 2), 2.0**-8, np.float32), np.ones((1, 2048), np.float32)
    bias = np.full(2, OMEGA)

    def f(x, skip):
        return {
            "bias": x @ w + bias,
            "bias first": bias + x @ w,
            "residual": x @ w + skip,
            "subtracted": skip - x @ -w,
            "after a reshape": (x @ w).reshape(2, 1) + OMEGA,
            "after another addition": x @ w + 0.5 + skip,
            "inside a call": jax.jit(jnp.add)(jax.jit(jnp.dot)(x, w), bias),
            "another product": x @ w + skip @ np.eye(2, dtype=np.float32),
            "sum": jnp.sum(x * w[:, 0]) + OMEGA,
        }

    out = bounds(f, at(x), at(bias), domain=sound)
    # Starting from 2^24, each term is lost when rounding down and adds 2 when rounding up.
    for form, lower in out.lower.items():
        for result in (2**24, 2**24 + 8, 2**24 + 2 * 2048):
            assert np.all((lower <= result) & (result <= out.upper[form])), form
    model = onnx_model("t = MatMul(x, w) y = Add(t, b)", "float32", w=w, b=bias)
    assert_between(out.lower["bias"], onnxruntime_results(model, [x]), out.upper["bias"])


# A function, an input, and results that some evaluation gives.
EFFECTS = {
    "regrouped additions": (lambda x: (x + OMEGA) + 1, -OMEGA, [0, 1]),
    "absorbed input": (lambda x: (x + OMEGA) - OMEGA, 1, [0, 1, 2]),
    "absorbed through relu": (lambda x: jax.nn.relu(x + OMEGA) - OMEGA, 1, [0, 1, 2]),
    "constants": (lambda x: x + (jnp.asarray(OMEGA) + 1 - OMEGA), 0, [0, 1, 2]),
    "distributed scale": (
        lambda x: (x - (2 * OMEGA + 4)) * 0.1 + 1,
        2 * OMEGA + 4,
        [0.75, 1, 1.25],
    ),
    "division by reciprocal": (lambda x: x / 41, 41, [1, np.float32(41) * (1 / np.float32(41))]),
    "flushed result": (lambda x: jax.nn.relu(x - TINY) * 2.0**126, 1.5 * TINY, [0, 0.5]),
    "flushed input": (lambda x: x * 2.0**126, TINY / 2, [0, 0.5]),
    "flushed weight": (lambda x: x[None] @ np.array([TINY / 2]), 2.0**126, [0, 0.5]),
    "underflow, then growth": (lambda x: x * 2.0**-100 * 2.0**100, 2.0**-60, [0, 2.0**-60]),
    "folded scales underflow": (lambda x: x * 2.0**-100 * 2.0**-60, 2.0**100, [0, 2.0**-60]),
    "overflow, then decay": (lambda x: x * 2.0**100 * 2.0**-100, 2.0**60, [2.0**60, np.inf]),
    "folded scales overflow": (lambda x: x * 2.0**100 * 2.0**60, 2.0**-100, [2.0**60, np.inf]),
    "overflowing partial sum": (lambda x: x + x - x, 3e38, [np.float32(3e38), np.inf]),
    "skipped cast": (
        lambda x: x.astype("bfloat16").astype("float32") - 1,
        1 + 2.0**-9,
        [0, 2.0**-9, 2.0**-7],
    ),
    "overflowing cast": (lambda x: x.astype("float16").astype("float32"), 1e5, [1e5, np.inf]),
    "underflowing cast": (
        lambda x: x.astype("float16").astype("float32"),
        2.0**-30,
        [0, 2.0**-30, 2.0**-24],
    ),
}


@pytest.mark.parametrize("name", EFFECTS)
def test_every_known_result_is_inside(sound, name):
    f, x, results = EFFECTS[name]
    out = bounds(f, at(x), domain=sound)
    assert_contains(out, np.array(results, np.float64))
    assert_contains(out, jax_results(f, np.full(2, x, np.float32)))


def test_two_consumers_may_see_different_roundings_of_one_value(sound):
    def f(x):
        narrow = x.astype(jnp.bfloat16)
        return jax.nn.relu(narrow.astype(jnp.float32)) - jax.nn.relu(narrow).astype(jnp.float32)

    assert_contains(bounds(f, at(1 + 2.0**-9), domain=sound), np.array([0, 2.0**-9]))


def test_overflow_on_one_side_keeps_the_other_bound_and_on_both_may_be_nan(sound):
    one_side = bounds(jnp.sum, at([3e38, 3e38, 1, -1]), domain=sound)
    assert (one_side.upper, one_side.maybe_nan) == (np.inf, False)
    assert 0 < one_side.lower <= np.finfo(np.float32).max
    assert bounds(jnp.sum, at([3e38, 3e38, -3e38, -3e38]), domain=sound).maybe_nan


@pytest.mark.parametrize(
    "f",
    [
        lambda x: jax.nn.relu(x * 4 - x * 4)[:1] * 0,
        lambda x: jax.nn.relu(x * 4) @ np.float32([0, 1]),
    ],
    ids=["infinity minus infinity", "zero times infinity"],
)
def test_possible_nan_sticks_through_later_operations(sound, f):
    assert bounds(f, at([3e38, 1]), domain=sound).maybe_nan
    assert not bounds(f, at([3, 1]), domain=sound).maybe_nan


def test_a_bfloat16_sum_too_long_for_the_papers_bound_is_covered(sound):
    ones = np.ones(512, jnp.bfloat16)
    out = bounds(lambda x: x @ ones, Box(ones, ones), domain=sound)
    # To nearest the sum sticks at 256. Rounding up, every further term adds one unit in the last
    # place, and 128 of them double it.
    assert_contains(out, np.array([256, 512, 1024]))
    assert np.isfinite(out.width)
