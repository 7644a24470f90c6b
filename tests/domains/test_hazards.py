"""Compiler rewrites, matrix units and the verifier's own rounding: see docs/guarantee.md."""

from fractions import Fraction
from itertools import combinations_with_replacement

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from absint import Box, Deployment, bounds
from absint.domains import FPSoundInterval, FPSoundZonotope, Zonotope
from absint.domains.sound.products import Factor, contract
from absint.numerics.arithmetic import OUTWARD
from absint.numerics.deployment import ProductFormats
from absint.numerics.formats import FloatFormat
from absint.program.convolution import Convolution
from absint.program.products import Dot
from tests.oracles.floats import assert_between, assert_contains, fractions
from tests.oracles.runtimes import onnx_model, onnxruntime_results
from tests.oracles.trees import FORMATS, Machine, every_dot

pytestmark = pytest.mark.usefixtures("way")

TINY = float(np.finfo(np.float32).tiny)
# Intervals that are computed in float64 leave no slack that could stand in for a missing term.
SHARP = FPSoundInterval(working_dtype="float64")


def at(x):
    x = np.asarray(x, np.float32)
    return Box(x, x)


def dot(x, *weights):
    return x @ np.float32(weights)


# A function, an input, and results that some evaluation gives.
REWRITES = {
    "folded weight underflows": (
        lambda x: dot(x, 2.0**-100) * 2.0**-60,
        [2.0**100],
        [0, 2.0**-60],
    ),
    "folded weight overflows": (
        lambda x: dot(x, 2.0**100) * 2.0**60,
        [2.0**-100],
        [2.0**60, np.inf],
    ),
    "scale moved behind a product": (lambda x: dot(x * 2.0**-60, 2.0**60), [2.0**100], [np.inf]),
    "factored sum is flushed": (
        lambda x: x[0] * 2.0**100 + x[1] * 2.0**100,
        [1.5 * TINY, -TINY],
        [0, 2.0**-27],
    ),
    "factored reduction is flushed": (
        lambda x: jnp.sum(x * 2.0**100),
        [1.5 * TINY, -TINY],
        [0, 2.0**-27],
    ),
    "factored sum overflows": (
        lambda x: x[0] * 0.5 + x[1] * 0.5 + x[2] * 0.5,
        [2.0**122, 2.0**122, 3.4e38],
        [np.inf],
    ),
    "regrouped quotient overflows": (lambda x: x[0] / (x[1] / x[2]), [2.0**70] * 3, [np.inf]),
    "regrouped quotient underflows": (lambda x: x[0] / (x[1] / x[2]), [2.0**-70] * 3, [0]),
    "relu of a subnormal weight": (
        lambda x: x[0] * jax.nn.relu(np.float32([TINY / 2]))[0],
        [2.0**126],
        [0, 0.5],
    ),
    "subnormal weight of a product": (lambda x: dot(x, TINY / 2), [2.0**126], [0, 0.5]),
    "subnormal scale": (lambda x: x * np.float32([TINY / 2]), [2.0**126], [0, 0.5]),
}


@pytest.mark.parametrize("name", REWRITES)
def test_a_rewritten_scaling_is_covered(name):
    f, x, results = REWRITES[name]
    out = bounds(f, at(x), domain=SHARP)
    assert_contains(out, np.array([*results, *np.ravel(jax.jit(f)(np.float32(x)))], np.float64))


def test_batch_normalisation_folded_into_a_convolution_is_covered(sound):
    mean, one, w = np.float32([2**25 + 4]), np.float32([1]), np.ones((1, 1, 1, 1), np.float32)
    x = mean * w
    out = bounds(
        lambda x: (lax.conv(x, w, (1, 1), "VALID") - mean) * one + one, at(x), domain=sound
    )
    # Folded, the bias is 1 - mean, which rounds to -mean.
    assert_contains(out, np.array([0, 1]))
    nodes = "t = Conv(x, w) y = BatchNormalization <epsilon = 0.0> (t, one, one, mean, one)"
    model = onnx_model(nodes, "float32", w=w, one=one, mean=mean)
    assert_contains(out, onnxruntime_results(model, [x]))


@pytest.mark.parametrize(("preset", "bits"), [("tf32", 11), ("tpu", 8), ("half", 11)])
def test_a_preset_covers_operands_rounded_either_way(preset, bits):
    unit = 2.0 ** (1 - bits)
    x = np.float32([[1 + 2.0**-23], [1 + unit - 2.0**-23]])
    out = bounds(jax.vmap(jnp.dot), at(x), x, domain=FPSoundInterval(deployment=preset))
    assert_contains(out, np.array([[1], [(1 + unit) ** 2]]))
    assert np.all(out.width < 16 * unit)


def test_half_precision_covers_the_range_of_float16():
    def f(x):
        return {"operand": dot(x[:1], 2.0**-10), "small": x[1] * 2.0**10}

    out = bounds(f, at([1e5, 2.0**-30]), domain=FPSoundInterval(deployment="half"))
    assert_contains(out, {"operand": np.array([np.inf]), "small": np.array([0, 2.0**-14])})


def test_half_precision_covers_the_sums_that_xla_keeps_in_float16():
    def f(x):
        return lax.reduce_window(x, np.float16(0), lax.add, (16,), (1,), "VALID"), jnp.cumsum(x)

    x = np.float16([2048] + [1] * 15)
    out = bounds(f, Box(x, x), domain=FPSoundInterval(deployment="half"))
    assert_contains(out, jax.jit(f)(x))


def test_terms_that_a_matrix_unit_truncates_are_covered():
    # Aligned to 1, each of the other terms falls off whole. To nearest it would count.
    x = np.float32([1] + [0.999 * 2.0**-23] * 31)
    lower = {}
    for truncating in (False, True):
        deployment = Deployment(backend="cpu", rounding="nearest", truncating=truncating)
        domain = FPSoundInterval(deployment=deployment, working_dtype="float64")
        lower[truncating] = bounds(jnp.dot, at(x), np.ones_like(x), domain=domain).lower
    assert lower[True] <= 1 < lower[False]


def toy_products():
    """Operands with 3 significand bits: every sum of three from a pool, and longer products."""
    rng = np.random.default_rng(0)
    pool = [0, *(s * m * e for s in (1, -1) for m in (1, 1.25, 1.75) for e in (1, 2.0**-5))]
    sums = np.pad(list(combinations_with_replacement(pool, 3)), ((0, 0), (0, 3)))
    longer, weights = rng.choice(pool, (40, 6)), rng.choice([1, 1.25, 1.75], (40, 6))
    # One large term, to which rounding up adds a whole unit for each of the others.
    longer[:2] = [[sign] + [sign * 2.0**-5] * 5 for sign in (1, -1)]
    return np.float32([*sums, *longer]), np.float32([*np.ones_like(sums), *weights])


def test_both_sum_bounds_hold_for_every_tree_in_a_toy_format(monkeypatch):
    monkeypatch.setitem(FORMATS, "toy", (3, 60))
    toy, (x, w) = FloatFormat("toy", 3, 2.0**-59, 1.75 * 2.0**60), toy_products()
    form = Dot((x.shape, w.shape), x.shape[:1], ((1,), (1,)), ((0,), (0,)))

    @jax.jit(static_argnums=0)
    def closed(tight, *operands):
        factors = [Factor(Box(x, x), None, None, toy) for x in operands]
        formats = ProductFormats(toy, toy, truncating=False, passes=1)
        return contract(form, factors, formats, Deployment(), tight).close(tight)[:2]

    # Adding a zero changes no result, so the oracle can leave the zeros out.
    results = [
        every_dot(b[a != 0], a[a != 0], Machine("toy")) if a.any() else {Fraction(0)}
        for a, b in zip(x, w, strict=True)
    ]
    extremes = np.array([(min(each), max(each)) for each in results], object).T
    exact = (fractions(x) * fractions(w)).sum(1)
    errors = {}
    for tight in (False, True):
        box, errors[tight] = jax.device_get(closed(tight, x, w))
        assert_contains(box, extremes)
        assert_between(-errors[tight], extremes - exact, errors[tight])
    assert np.any(errors[True] < 0.75 * errors[False])


def test_the_backward_pass_pays_for_its_own_rounding_and_underflow():
    """Around 0 the centres are exact, so only the coefficients can err."""

    def f(x, first, second, scales):
        hidden = first @ x
        return second @ hidden, second @ (hidden * scales[0] * scales[1])

    def one(radius, *weights):
        return bounds(f, Box(-radius, radius), *weights, domain=Zonotope(arithmetic=OUTWARD))

    rng = np.random.default_rng(0)
    first, second, scales = (rng.normal(size=(64, *shape)) for shape in ((4, 1), (4,), (2,)))
    second[:, -1] = -(second[:, :-1] * first[:, :-1, 0]).sum(1) / first[:, -1, 0]
    radius = np.ones((64, 1))
    # Coefficients that underflow: in a matrix product, and in a run of scalings.
    radius[0], first[0], second[0] = 2.0**100, 2.0**-100, 2.0**-60
    radius[1], second[1], scales[1] = 2.0**60, 2.0**60, 2.0**-70
    operands = [np.float32(x) for x in (radius, first, second, scales)]
    exact = np.array([f(*each) for each in zip(*map(fractions, operands), strict=True)]).T
    out = jax.jit(jax.vmap(one))(*operands)
    assert_contains(out, tuple(np.stack([x, -x]) for x in exact))


def equations(jaxpr):
    for equation in jaxpr.eqns:
        yield equation
        for value in equation.params.values():
            if hasattr(value, "eqns"):
                yield from equations(value)


def test_the_verifiers_own_products_ask_for_the_highest_precision():
    def f(x):
        hidden = lax.conv(x[None, None], np.ones((2, 1, 2), np.float32), (1,), "VALID")
        return jax.nn.relu(hidden).ravel() @ np.ones((4, 2), np.float32)

    traced = jax.make_jaxpr(lambda x: bounds(f, Box(x, x), domain=FPSoundZonotope()).lower)
    asked = {x.params.get("precision", ()) for x in equations(traced(np.ones(3, np.float32)))}
    assert asked == {(), (lax.Precision.HIGHEST,) * 2}


def test_off_the_cpu_the_verifier_calls_no_convolution_library(monkeypatch):
    x, kernel = np.ones((1, 1, 5), np.float32), np.ones((2, 1, 3), np.float32)
    layout = lax.conv_dimension_numbers(x.shape, kernel.shape, None)
    form = Convolution(
        (x.shape, kernel.shape), (1, 2, 3), (1,), ((0, 0),), (1,), (1,), layout, 1, 1
    )

    def directions(x, kernel):
        rows = form(x, kernel)[..., None]
        return form.pull_back(0, kernel, rows), form.pull_back(1, x, rows)

    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    names = {x.primitive.name for x in equations(jax.make_jaxpr(directions)(x, kernel))}
    assert "dot_general" in names
    assert "conv_general_dilated" not in names
