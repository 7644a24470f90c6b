"""The sound domains contain the result of every expression tree, in every rounding mode."""

from functools import cache

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax

from absint import Box, bounds
from absint.domains import FPSoundInterval, FPSoundZonotope
from absint.numerics.deployment import Deployment
from tests.oracles.floats import assert_between, assert_contains
from tests.oracles.trees import FORMATS, Machine, every_dot, every_sum, machines, network_extremes

CASES = 48
DTYPES = list(FORMATS)


def draw(dtype, shape, seed, scales=1.0):
    """Numbers of mixed sign and size. Some are 0, and many sit just above a power of two, where a
    rounding errs the most relative to the value."""
    rng, bits = np.random.default_rng(seed), FORMATS[dtype][0]
    significands = 1 + rng.random(shape) * rng.choice([1, 2.0 ** (3 - bits)], shape)
    exponents = rng.choice([0, 0, 0, 1, -2, -bits, 1 - bits, -bits - 4], shape)
    signs = rng.choice([-1, 0, 1], shape, p=[0.35, 0.1, 0.55])
    return (signs * significands * 2.0**exponents * scales).astype(dtype)


def extremes(results):
    """The two ends of each set, on the first axis."""
    return np.array([(min(each), max(each)) for each in results], object).T


def bound_each(f, domain, x, *weights):
    """Bound `f` at each point `x[i]`, with the weights `[i]`."""

    def one(x, *weights):
        return bounds(f, Box(x, x), *weights, domain=domain, dtype=x.dtype)

    with jax.enable_x64(x.dtype == "float64"):
        return jax.device_get(jax.jit(jax.vmap(one))(x, *weights))


def sums(x, w, b):
    return {
        "product": x @ w + b,
        "convolution": lax.conv(x[None, None], w[None, None], (1,), "VALID")[0, 0, 0] + b,
        # Unlike jnp.sum, this keeps a narrow dtype.
        "scaled sum": lax.reduce_sum(x * w, (0,)) + b,
        "residual": x @ w + x[0],
        "sum": lax.reduce_sum(x, (0,)) + b,
        "additions": x[0] + x[1] + x[2] + b,
    }


@cache
def enumerated_sums(dtype, size):
    """Operands, and the extremes of `sums` for them."""
    tiny = float(ml_dtypes.finfo(dtype).tiny)
    # The scales of x, w and b. Near underflow: tiny products, tiny inputs, and tiny weights.
    scales = {
        "ordinary": [(1, 1, 1)],
        "underflow": [
            (tiny**0.5, tiny**0.5, tiny),
            (tiny, 1, tiny),
            (tiny, 1 / tiny, 1),
            (1 / tiny / 16, tiny, 0),
        ],
    }[size]
    scale = np.resize(scales, (CASES, 3))
    if size == "underflow":
        scale[:, 1] /= 2
    x, w = (draw(dtype, (CASES, 3), at, scale[:, at, None]) for at in (0, 1))
    b = draw(dtype, CASES, 2, scale[:, 2])
    each = [Machine(dtype, "mixed", flush) for flush in (False, True)]

    def enumerate_with(weights, addends):
        cases = zip(weights, x, addends, strict=True)
        return extremes(set().union(*(every_dot(w, x, m, [b]) for m in each)) for w, x, b in cases)

    biased, plain = enumerate_with(w, b), enumerate_with(np.ones_like(w), b)
    expected = dict.fromkeys(["product", "convolution", "scaled sum"], biased)
    expected |= {"residual": enumerate_with(w, x[:, 0]), "sum": plain, "additions": plain}
    return (x, w, b), expected


@pytest.mark.parametrize("dtype", DTYPES)
def test_small_sums(sound, dtype):
    for size in ("ordinary", "underflow"):
        operands, expected = enumerated_sums(dtype, size)
        out = bound_each(sums, sound, *operands)
        assert_contains(out, expected)
        # Scales this close to overflow are flagged, as a runtime may factor one out of the sum.
        huge = np.abs(operands[:2]).astype(float).max((0, 2)) > ml_dtypes.finfo(dtype).max / 256
        assert huge.mean() <= 0.5
        assert np.isfinite(jax.tree.leaves(out.width))[:, ~huge].all()
        assert not out.maybe_nan[~huge].any()


@pytest.mark.parametrize("kind", [FPSoundInterval, FPSoundZonotope])
def test_a_float64_verifier_of_float32_sums_has_little_slack_and_enough(kind):
    (x, w, b), expected = enumerated_sums("float32", "ordinary")

    def one(x, w, b):
        return bounds(sums, Box(x, x), w, b, domain=kind(working_dtype="float64"))

    with jax.enable_x64(True):
        out = jax.device_get(jax.jit(jax.vmap(one))(x, w, b))
    assert_contains(out, expected)
    magnitude = np.abs(x * w).sum(1) + np.abs(b)
    assert np.all(out.width["product"] <= 16 * 2.0**-23 * magnitude + 1e-35)


@pytest.mark.parametrize("kind", [FPSoundInterval, FPSoundZonotope])
def test_promising_rounding_to_nearest_is_sound_and_tighter(kind):
    x = draw("bfloat16", (CASES, 5), 0)
    expected = extremes(every_sum(row, Machine("bfloat16", "nearest")) for row in x)
    ones = np.ones_like(x)
    nearest = bound_each(jnp.dot, kind(deployment=Deployment(rounding="nearest")), x, ones)
    assert_contains(nearest, expected)
    assert (
        nearest.width.astype(float).sum()
        < bound_each(jnp.dot, kind(), x, ones).width.astype(float).sum()
    )


@cache
def enumerated_networks(dtype):
    shapes = [(2,), (2, 2), (2,), (2, 2), (2,)]
    operands = [draw(dtype, (CASES // 2, *shape), seed) for seed, shape in enumerate(shapes)]
    # A bias that cancels the product leaves a hidden neuron whose sign is up to the rounding.
    x, first, bias = operands[:3]
    bias[::2] = -(first * x[:, None]).sum(2).astype(dtype)[::2]
    every = [Machine(dtype), *machines(dtype)]
    ends = [
        [network_extremes([(w1, b1), (w2, b2)], x, machine) for machine in every]
        for x, w1, b1, w2, b2 in zip(*operands, strict=True)
    ]
    return operands, np.array(ends, object).transpose(1, 3, 0, 2)


@pytest.mark.parametrize("dtype", DTYPES)
def test_small_networks(sound, dtype):
    operands, expected = enumerated_networks(dtype)
    out = bound_each(lambda x, w1, b1, w2, b2: w2 @ jax.nn.relu(w1 @ x + b1) + b2, sound, *operands)
    assert_contains(out, expected)
    assert np.isfinite(out.width).all()


@pytest.mark.parametrize("dtype", DTYPES)
def test_sums_near_overflow_give_infinite_ends_or_the_nan_flag(sound, dtype):
    largest = float(ml_dtypes.finfo(dtype).max)
    x = (np.random.default_rng(0).uniform(-0.9, 0.9, (CASES, 4)) * largest).astype(dtype)
    out = bound_each(jnp.dot, sound, x, np.ones_like(x))
    results = [set().union(*(every_sum(row, m) for m in machines(dtype)[::2])) for row in x]
    undefined = np.array([any(r != r for r in each) for each in results])
    assert 0 < undefined.sum() < CASES
    assert out.maybe_nan[undefined].all()
    assert_between(out.lower, extremes({r for r in each if r == r} for each in results), out.upper)
