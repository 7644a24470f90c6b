"""One evaluation for each kind of error term that the bounds would miss without it.

`python -m benchmarks.mutations` removes the terms one by one, and checks that these tests fail.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from absint import Box, Deployment, bounds
from absint.domains import FPSoundInterval
from tests.oracles.floats import assert_contains
from tests.oracles.trees import Machine, every_dot, every_sum, exact

pytestmark = pytest.mark.usefixtures("way")


DETECTOR = np.float32([2**24, 1, -(2**24)])


def at(f, x, dtype="float32", **deployment):
    """The bounds at one point, from a float64 verifier whose own slack hides nothing."""
    x = np.asarray(x, dtype)
    domain = FPSoundInterval(deployment=Deployment(**deployment), working_dtype="float64")
    return bounds(f, Box(x, x), domain=domain)


def listed(results):
    return np.array(list(results), object)


def test_relative_error():
    assert_contains(at(jnp.sum, DETECTOR), listed(every_sum(DETECTOR, Machine("float32"))))


def test_underflow():
    x = np.float32([2.0**-70, 2.0**-80])
    results = every_dot(x, x, Machine("float32"))
    assert max(results) > 2.0**-140 + 2.0**-150
    with jax.enable_x64(True):  # Float32 ends would be rounded outward past all subnormals.
        assert_contains(at(lambda y: y @ x, x), listed(results))


def test_a_float16_operand_may_overflow_as_it_rounds_to_fewer_bits():
    # 65504 rounds to 65536 in bfloat16, which float16 doesn't hold.
    out = at(lambda y: y @ np.float16([0, 1]), [65504, 1], "float16", operand="bfloat16")
    assert out.maybe_nan


def test_overflow():
    x = np.float32([3e38, 3e38, -3e38])
    results = every_sum(x, Machine("float32", "nearest"))
    assert np.inf in results
    assert_contains(at(jnp.sum, x), listed(results))


def test_operand_narrowing():
    x = np.float32([1 + 2.0**-20])
    results = Machine("bfloat16").round(exact(x[0]))
    assert_contains(at(lambda y: y @ np.float32([1]), x, operand="bfloat16"), listed(results))


def test_passes():
    # Six partial products for each of 50 small terms, each of which rounds 2^24 up by 2.
    x = np.float32([2**24, *[0.1] * 50])
    out = at(lambda y: y @ np.full(51, 1.0, np.float32), x, passes=6)
    assert_contains(out, np.array(2**24 + 2 * 6 * 50))


def test_narrow_accumulator():
    x = np.float32([1 + 2.0**-20])
    results = Machine("bfloat16").round(exact(x[0]))
    assert_contains(at(jnp.sum, x, accumulator="bfloat16"), listed(results))


def test_error_of_a_computed_weight():
    def f(x):
        weight = jax.nn.relu(jnp.sum(DETECTOR))
        return x @ weight[None], (x[0] + x[0]) * weight

    results = listed(every_sum(DETECTOR, Machine("float32")))
    assert_contains(at(f, [1]), (results, 2 * results))


def test_error_of_a_reciprocal():
    # A GPU's approximate division is off by up to 2 ulp, and the product then rounds.
    x = np.float32(1 - 2.0**-24)
    assert_contains(at(lambda y: 1 / y, x), 1 + np.array([-(2.0**-23), 3 * 2.0**-23]))


def test_error_of_a_large_integer():
    count = np.array([2049], np.int32)
    out = at(lambda x: jnp.maximum(x, jnp.asarray(count).astype(x.dtype)), [0], "float16")
    assert_contains(out, np.array([[2048], [2050]]))
