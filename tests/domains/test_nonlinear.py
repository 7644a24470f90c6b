"""Rounding errors that pass through, or arise in, an operation that isn't linear."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax import lax, nn

from absint import Box, Deployment, bounds
from absint.domains import FPSoundInterval, FPSoundZonotope
from tests.oracles.floats import assert_contains

# In real arithmetic, and in some orders, these add up to 1. In others they add up to 0.
TERMS = np.float32([2**24, 1, -(2**24)])


def test_the_error_of_an_operand_passes_through():
    def after(total):
        return {
            "function": jnp.exp(total),
            "extremum": jnp.minimum(total, 100),
            "comparison": (total > 0.5).astype(total.dtype),
            "case": jnp.where(total > -100, total, 7),
            "condition": jnp.where(total > 0.5, TERMS[1:2], 7),
            "chain": nn.leaky_relu(total - 0.5),
            "softmax": nn.softmax(jnp.concatenate([total, TERMS[1:2]]))[:1],
        }

    def f(x):
        # A product absorbs the error, and so trusts it where the range would hide a wrong one.
        return jax.tree.map(lambda y: y @ np.ones((1, 1), np.float32), after(x.sum(keepdims=True)))

    # A float32 verifier's own rounding would cover both totals.
    out = bounds(f, Box(TERMS, TERMS), domain=FPSoundZonotope(working_dtype="float64"))
    for total in (0, 1):
        assert_contains(out, after(jnp.float32([total])))


@pytest.mark.parametrize("kind", [FPSoundInterval, FPSoundZonotope])
def test_a_function_pays_its_allowance(kind):
    sloppy, x = Deployment(allowances={"tanh": (2**10, 2**12)}), np.float32([0.5])
    out = bounds(jnp.tanh, Box(x, x), domain=kind(deployment=sloppy))
    exact = mpmath.tanh(0.5)
    error = (2**10 * exact + 2**12) / 2**23
    assert float(out.lower[0]) <= exact - error < exact + error <= float(out.upper[0])
    assert float(out.width[0]) < 2.1 * error


def test_a_variance_that_cancels_is_covered(sound):
    def f(x):
        variance = jnp.maximum(0, jnp.mean(x * x) - jnp.mean(x) ** 2)
        return (x - x.mean()) * lax.rsqrt(variance + 1e-6)

    x = np.float32([1e4, 1e4 + 1, 1e4 + 2, 1e4 + 1])
    assert np.abs(f(x)).max() > 900  # In real arithmetic it is at most 2.
    assert_contains(bounds(f, Box(x, x), domain=sound), f(x))


def test_the_paths_of_a_chain_may_see_different_evaluations_of_its_operand(sound):
    def f(x):
        y = nn.relu(x.sum() + 100)
        return jnp.abs(y) - y

    assert_contains(bounds(f, Box(TERMS, TERMS), domain=sound), np.float32([-1, 0, 1]))
