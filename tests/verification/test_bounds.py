"""`bounds` under the caller's transformations, its dtypes, and bad input."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from absint import Box, bounds
from absint.domains import FPSoundInterval, FPSoundZonotope, Interval, Zonotope
from tests.oracles.floats import assert_contains, points_in

KINDS = [Interval, FPSoundInterval, Zonotope, FPSoundZonotope]
RNG = np.random.default_rng(0)
WEIGHTS = RNG.normal(size=(2, 1, 2)).astype(np.float32), RNG.normal(size=(2, 6)).astype(np.float32)
CENTRES = RNG.normal(size=(3, 5)).astype(np.float32)
UNIT = Box(np.zeros(2, np.float32), np.ones(2, np.float32))


def network(weights, x):
    hidden = lax.conv(jnp.pad(x, (1, 0))[None, None], weights[0], (2,), "VALID")
    return weights[1] @ jax.nn.relu(hidden).ravel()[np.array([5, 0, 1, 2, 3, 4])]


def affine(x):
    return x @ np.float32([2, -1]) + 1


@pytest.mark.parametrize(
    ("domain", "x64"),
    [(kind(), x64) for kind in KINDS for x64 in (False, True)]
    + [(kind(working_dtype="float64"), False) for kind in (FPSoundInterval, FPSoundZonotope)],
    ids=lambda x: f"x64={x}" if isinstance(x, bool) else f"{x.name}-{x.working_dtype}",
)
def test_jit_vmap_and_grad_compose(domain, x64):
    def width(weights, x):
        out = bounds(network, weights, Box.around(x, 0.3), domain=domain)
        return out.width.sum(), out

    with jax.enable_x64(x64):
        run = jax.jit(jax.vmap(jax.value_and_grad(width, has_aux=True), (None, 0)))
        (_, out), gradients = jax.device_get(run(WEIGHTS, CENTRES))
        step = [1e-3 * np.random.default_rng(1).normal(size=w.shape) for w in WEIGHTS]
        ahead, behind = (
            jax.device_get(
                run(
                    tuple(np.float32(w + sign * d) for w, d in zip(WEIGHTS, step, strict=True)),
                    CENTRES,
                )
            )[0][0]
            for sign in (1, -1)
        )
        assert jax.config.jax_enable_x64 == x64
    points = points_in(CENTRES - 0.29, CENTRES + 0.29, 50)
    assert_contains(out, jax.vmap(jax.vmap(lambda x: network(WEIGHTS, x)))(points))
    assert out.maybe_nan.tolist() == [False] * 3
    assert out.float_sound == domain.name.startswith("FPSound")
    predicted = sum(np.tensordot(g, d, d.ndim) for g, d in zip(gradients, step, strict=True))
    np.testing.assert_allclose(predicted, (ahead - behind) / 2, rtol=0.02, atol=2e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_gradients_reach_the_box_and_captured_weights_without_jit(kind):
    def upper(w, box):
        return bounds(lambda x: x @ w, box, domain=kind()).upper

    by_weight, by_box = jax.grad(upper, (0, 1))(
        np.float32([2, -1]), Box(np.float32([1, 2]), np.float32([3, 4]))
    )
    np.testing.assert_allclose(
        [by_weight, by_box.lower, by_box.upper], [[3, 2], [0, -1], [2, 0]], atol=1e-4
    )


def test_the_default_domain_is_the_sound_zonotope():
    out = bounds(lambda x: x - x, UNIT)
    assert out.float_sound
    assert out.width.max() < 1e-4


def test_a_result_can_be_the_next_box():
    out = bounds(lambda y: 2 * y, bounds(affine, UNIT))
    np.testing.assert_allclose([out.lower, out.upper], [0, 6], atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_an_invalid_box_under_jit_is_unbounded_and_flagged(kind):
    lower = np.float32([[0, 0], [2, 0], [np.nan, 0], [0, 0]])
    upper = np.float32([[1, 1], [1, 1], [1, 1], [1, np.nan]])
    run = jax.vmap(lambda box: bounds(lambda x: jax.nn.relu(affine(x)), box, domain=kind()))
    out = jax.jit(run)(Box(lower, upper))
    assert out.maybe_nan.tolist() == [False, True, True, True]
    assert out.lower[1:].tolist() == [-np.inf] * 3
    assert out.upper[1:].tolist() == [np.inf] * 3
    np.testing.assert_allclose(out.upper[0], 3, rtol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_one_nan_among_many_traced_weights_is_flagged(kind):
    # XLA's min and max drop NaN on large arrays.
    w = np.ones((2, 5000), np.float32)
    w[1, 77] = np.nan
    out = jax.jit(lambda w: bounds(lambda x: jax.nn.relu(x @ w), UNIT, domain=kind()))(w)
    assert out.maybe_nan
    assert not np.isnan([out.lower, out.upper]).any()


def test_a_flagged_box_keeps_its_flag():
    out = jax.jit(lambda box: bounds(affine, box))(Box(UNIT.lower, UNIT.upper, np.True_))
    assert out.maybe_nan


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("kind", [FPSoundInterval, FPSoundZonotope])
def test_float64_data_never_promotes_a_float32_model(kind, x64):
    w, x = np.float32([2**24, 1, -(2**24)]), np.ones(3)
    with jax.enable_x64(x64):
        in_box = bounds(lambda x: x @ w, Box(x, x), domain=kind())
        beside_box = bounds(lambda x, y: (x * y) @ w, Box(x, x), x, domain=kind())
    assert_contains(in_box, np.array([0, 1]))
    assert_contains(beside_box, np.array([0, 1]))


@pytest.mark.parametrize(
    ("data", "dtype", "traced"),
    [
        ("float64", None, "float32"),
        ("int32", None, "float32"),
        ("float16", None, "float16"),
        ("bfloat16", None, "bfloat16"),
        ("float32", "float64", "float64"),
        ("float64", "bfloat16", "bfloat16"),
    ],
)
def test_the_model_is_traced_in_its_deployed_dtype(data, dtype, traced):
    seen = set()

    def f(x):
        seen.add(x.dtype.name)
        return x

    with jax.enable_x64(True):
        bounds(f, UNIT.map(lambda x: x.astype(data)), domain=Interval(), dtype=dtype)
    assert seen == {traced}


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_box_rounds_outward_to_the_models_dtype(dtype):
    x = np.array([0.1, -0.1, 1e-50, 1 / 3])
    out = bounds(lambda x: x, Box(x, x), domain=FPSoundInterval(), dtype=dtype)
    assert_contains(out, np.stack([x, x.astype(dtype).astype(float)]))


def test_float64_that_jax_would_truncate_is_refused_with_the_remedy():
    with jax.enable_x64(False), pytest.raises(ValueError, match=r"(?i)x64"):
        bounds(affine, UNIT, dtype="float64")


NAN = np.float32([1, np.nan])


@pytest.mark.parametrize(
    ("f", "args", "cause"),
    [
        (affine, [Box(UNIT.upper, UNIT.lower)], "(?i)lower.*upper"),
        (affine, [Box(np.full(2, 1 + 1e-12), np.ones(2))], "(?i)lower.*upper"),
        (affine, [Box(UNIT.lower, NAN)], "NaN"),
        (affine, [Box(np.zeros(2), np.ones(3))], "shape"),
        (affine, [Box({"a": UNIT.lower}, {"b": UNIT.upper})], "structure"),
        (affine, [Box(np.zeros(3), np.ones(3))], "shape"),
        (jnp.dot, [UNIT, NAN], "NaN"),
        (lambda x: x @ NAN, [UNIT], "NaN"),
    ],
    ids=[
        "reversed",
        "barely reversed",
        "NaN end",
        "two shapes",
        "two structures",
        "wrong shape",
        "NaN argument",
        "NaN weight",
    ],
)
def test_bad_input_is_named(f, args, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        bounds(f, *args)


@pytest.mark.parametrize(
    ("option", "cause"), [({"domain": "zonotope"}, "(?i)domain"), ({"dtype": "int32"}, "int32")]
)
def test_a_bad_option_is_named(option, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        bounds(affine, UNIT, **option)
