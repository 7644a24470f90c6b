"""The detector neurons of Szász et al. (2025) are zero in one order and not in another."""

from functools import reduce
from operator import add

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from absint import Box, bounds
from absint.domains import Interval, Zonotope
from tests.oracles.floats import assert_between, assert_contains, fractions
from tests.oracles.runtimes import jax_results, onnx_model, onnxruntime_results
from tests.oracles.trees import FORMATS


def detectors(dtype):
    omega = 2.0 ** FORMATS[dtype][0]
    terms = {
        "precision": [omega, 1, -omega],
        "order1": ([omega / 4] * 4 + [1] + [-omega / 4] * 4) * 15,
        "order2": [2 / 512] * 512 + [omega, -omega],
        "order3": [1] * 512 + [omega, -omega],
    }
    return {name: np.array(values, dtype) for name, values in terms.items()}


def in_every_form(terms, one):
    """The sum of `terms`, where the scalar `one` is 1."""
    ones = jnp.broadcast_to(one, terms.shape)
    return {
        "product": ones @ terms,
        "convolution": lax.conv(ones[None, None], terms[None, None], (1,), "VALID")[0, 0, 0],
        "sum": jnp.sum(ones * terms),
        "constants": jnp.sum(terms),
        "constants times input": jnp.sum(terms) * one,
    }


def onnxruntime_sums(terms):
    dtype, ones = terms.dtype.name, np.ones((1, 1, 1, len(terms)), terms.dtype)
    graphs = {
        "product": ("y = MatMul(x, w)", terms),
        "convolution": ("y = Conv(x, w)", terms[None, None]),
        "sum": ("t = Mul(x, w) y = ReduceSum(t)", terms),
        "constants": ("y = ReduceSum(w)", terms),
    }
    if dtype == "float64":
        # onnxruntime has no float64 convolution.
        del graphs["convolution"]
    return {
        form: onnxruntime_results(onnx_model(nodes, dtype, w=w), ones)
        for form, (nodes, w) in graphs.items()
    }


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", detectors("float32"))
def test_zero_the_exact_value_and_real_results_are_inside(sound, name, dtype):
    terms, one = detectors(dtype)[name], np.ones((), dtype)

    def f(x):
        return in_every_form(terms, x)

    with jax.enable_x64(dtype == "float64"):
        out = jax.device_get(bounds(f, Box(one, one), domain=sound, dtype=dtype))
        assert_contains(out, jax_results(f, np.ones(2, dtype)))
    exact = fractions(terms).sum()
    assert exact > 0
    assert not out.maybe_nan
    for form, lower in out.lower.items():
        assert_between(lower, np.array([0, exact], object), out.upper[form])
        # The paper's own bound on the error, with a few roundings for the verifier's own.
        unit = (len(terms) + 2) * np.finfo(dtype).eps
        assert out.width[form] <= 4 * unit * np.abs(terms).sum()
    for form, results in onnxruntime_sums(terms).items():
        assert_between(out.lower[form], results, out.upper[form])


@pytest.mark.parametrize("domain", [Interval(), Zonotope()], ids=lambda domain: domain.name)
def test_real_arithmetic_misses_a_result_of_order3_and_says_so(domain):
    terms, ones = detectors("float32")["order3"], np.ones(514, np.float32)
    assert (reduce(add, terms), reduce(add, np.roll(terms, 2)[[0, *range(2, 514), 1]])) == (512, 0)
    out = bounds(lambda x: x @ terms, Box(ones, ones), domain=domain)
    assert not (out.lower <= 0 and out.upper >= 512)
    assert not out.float_sound
