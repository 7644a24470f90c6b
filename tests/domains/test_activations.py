"""Activations, and kinds of model on which other verifiers have gone wrong."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn

from absint import Box, bounds
from absint.domains import FPSoundInterval, FPSoundZonotope
from tests.oracles.floats import assert_contains, points_in

NAMES = """celu elu gelu hard_sigmoid hard_silu hard_tanh identity leaky_relu log_sigmoid mish relu
relu6 selu sigmoid silu soft_sign softplus sparse_plus sparse_sigmoid squareplus tanh"""
ACTIVATIONS = {name: getattr(nn, name) for name in NAMES.split()}
ACTIVATIONS["exact gelu"] = partial(nn.gelu, approximate=False)
# The first box is the one whose bounds must be tight.
BOXES = Box(np.float32([-2, -50, 0.3, -1e-3, 0, 2.9]), np.float32([2, 30, 0.3, 1e-3, 0, 3.1]))
W = np.random.default_rng(0).normal(size=(3, 4, 4)).astype(np.float32) / 2
X = np.random.default_rng(1).normal(size=(2, 4)).astype(np.float32)


def checked(f, box, domain):
    out = bounds(f, box, domain=domain)
    assert_contains(out, jax.jit(jax.vmap(f))(points_in(box.lower, box.upper, 400)))
    assert not out.maybe_nan
    return out


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_is_bounded_within_one_percent_of_its_range(name):
    out = bounds(ACTIVATIONS[name], BOXES, domain=FPSoundInterval())
    values = np.asarray(jax.jit(ACTIVATIONS[name])(np.linspace(BOXES.lower, BOXES.upper, 4001)))
    assert_contains(out, values)
    assert not out.maybe_nan
    assert out.width[0] <= 1.01 * np.ptp(values[:, 0])
    assert out.width[2] < 2e-5


@pytest.mark.parametrize("name", ["gelu", "leaky_relu", "tanh"])
def test_a_zonotope_keeps_the_slope_of_an_activation(name):
    slope = float(jax.grad(ACTIVATIONS[name])(-0.3))
    box = Box.around(np.float32([-0.3]), 0.01)
    assert checked(lambda x: ACTIVATIONS[name](x) - slope * x, box, FPSoundZonotope()).width < 1e-4


def test_the_other_functions_of_jax_nn_are_bounded():
    def f(x):
        return nn.glu(x), nn.standardize(x), nn.logsumexp(x), nn.log_softmax(x), nn.log1mexp(x + 3)

    out = checked(f, Box.around(X[0], 1e-3), FPSoundInterval())
    assert max(width.max() for width in out.width) < 0.1


def test_powers_and_quotients_are_bounded():
    def f(x):
        return x**3, x**-2, x**0.7, 2.0**x, x ** x[::-1], jnp.exp2(x), x / x[::-1], jnp.round(x)

    out = checked(f, Box.around(np.float32([0.7, 2.2]), 1e-3), FPSoundInterval())
    assert max(width.max() for width in out.width) < 0.04  # The true range of x³ is 0.029.


def attention(x):
    scores = (x @ W[0]) @ (x @ W[1]).T / 2
    causal = jnp.where(np.tri(len(x), dtype=bool), scores, jnp.finfo(x.dtype).min)
    return nn.softmax(causal) @ (x @ W[2])


def lstm(x):
    def step(state, row):
        cell, hidden = state
        keep, admit, show, new = jnp.split(jnp.concatenate([row[:2], hidden]) @ np.hstack(W[:2]), 4)
        cell = nn.sigmoid(keep) * cell + nn.sigmoid(admit) * jnp.tanh(new)
        return (cell, nn.sigmoid(show) * jnp.tanh(cell)), None

    return lax.scan(step, (jnp.zeros(2), jnp.zeros(2)), x)[0][1]


@pytest.mark.parametrize("f", [attention, lstm])
def test_a_zonotope_is_narrower_than_an_interval(f):
    interval, zonotope = (
        checked(f, Box.around(X, 1e-3), kind()) for kind in (FPSoundInterval, FPSoundZonotope)
    )
    assert zonotope.width.sum() < 0.9 * interval.width.sum()


def pool(x):
    return lax.reduce_window(x, -np.inf, lax.max, (2,), (2,), "VALID")


def test_cases_that_users_of_other_verifiers_report(sound):
    def f(x):
        rows = np.float32([[1, -2, 3, 1], [1, -2, 3, 1]]) @ x
        return {
            "clamp": jnp.minimum(jnp.maximum(x[0], 0.5), 0.75),
            "product": x[0] * x[1],
            "two pools": pool(pool(x))[0],
            "identical rows": rows[0] - rows[1],
            "equality": jnp.where(x[:1] == 0, 5, x[:1])[0],
        }

    # Two features have zero width.
    box = Box(np.float32([-1, -2, 0.5, 0]), np.float32([1, 3, 0.5, 0]))
    out = checked(f, box, sound)
    assert_contains(out, f(np.float32([0, 0, 0.5, 0])))
    exact = {"clamp": (0.5, 0.75), "product": (-3, 3), "two pools": (0.5, 3), "equality": (-1, 5)}
    for name, ends in exact.items():
        np.testing.assert_allclose(
            (out.lower[name], out.upper[name]), ends, atol=1e-4, err_msg=name
        )
    assert (out.width["identical rows"] < 1e-4) == sound.relational


def test_layer_normalisation_over_a_wide_box_is_finite(sound):
    def f(x):
        variance = jnp.maximum(0, jnp.mean(x * x) - jnp.mean(x) ** 2)
        return (x - x.mean()) * lax.rsqrt(variance + 1e-6)

    assert np.isfinite(checked(f, Box.around(X[0], 100), sound).width).all()


def test_a_batched_transposed_convolution(sound):
    def f(x):
        return lax.conv_transpose(x.reshape(2, 2, 2), W[:, :2], (2,), "SAME")

    assert checked(f, Box.around(X, 0.1), sound).width.max() < 1
