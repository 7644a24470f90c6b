"""The lazy zonotope gives the bounds of the textbook one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.nn import relu

from absint import Box, bounds
from absint.domains import FPSoundZonotope, Interval, Zonotope
from examples import dense_zonotope
from tests.oracles.floats import assert_contains, points_in

SHAPE = (1, 2, 11, 10)


def weights(*shape):
    values = np.random.default_rng(shape).normal(size=shape) / np.sqrt(np.prod(shape[1:]))
    return values.astype(np.float32)


def conv(x, filters, window, strides=(1, 1), padding="SAME", groups=1, **dilations):
    kernel = weights(filters, x.shape[1] // groups, *window).astype(x.dtype)
    y = lax.conv_general_dilated(
        x, kernel, strides, padding, feature_group_count=groups, **dilations
    )
    return y + weights(filters, 1, 1) / 10


def pool(x, size, stride, padding="VALID"):
    window, strides = (1, 1, size, size), (1, 1, stride, stride)
    return lax.reduce_window(x, 0.0, lax.add, window, strides, padding) / size**2


def dense(x, count):
    return weights(count, x.size) @ x.ravel() + weights(count) / 10


def strided(x):
    x = relu(conv(x, 4, (4, 3), (2, 1), ((1, 1), (0, 2))))
    x = relu(conv(x, 3, (2, 3), (1, 3), ((2, -1), (1, 1))))
    return dense(relu(dense(x, 8)), 3)


def grouped_and_dilated(x):
    x = relu(conv(x, 4, (2, 3), groups=2, rhs_dilation=(3, 2)))
    x = relu(conv(x, 4, (3, 2), (2, 2), groups=4))
    return conv(x, 2, (3, 3), padding=((1, 2), (2, 0)), lhs_dilation=(2, 2))


def residual(x):
    x = conv(x, 3, (3, 3))
    x = relu(x + conv(relu(x), 3, (2, 2)))
    return conv(x, 2, (1, 1), (2, 2)) - conv(relu(conv(x, 4, (3, 3), (2, 2))), 2, (1, 3))


def pooled(x):
    x = relu(pool(conv(x, 3, (2, 2)), 3, 2, "SAME"))
    x = relu(conv(pool(x, 2, 1), 4, (2, 2)))
    return dense(x.mean((2, 3)), 3)


def rearranged(x):
    x = relu(conv(x, 3, (3, 2)))
    x = jnp.concatenate([x[:, :, ::-1], jnp.roll(x, 2, 3)], 1).transpose(0, 1, 3, 2)
    x = relu(conv(jnp.pad(x[:, :, 1::2], ((0, 0), (0, 0), (1, 0), (0, 2))), 2, (2, 3)))
    return conv(x.reshape(1, 2, 13, 6), 2, (2, 2))


def shortcut_between_activations(x):
    x = relu(conv(x, 3, (3, 3), (2, 2)))
    return dense(relu(x + conv(relu(conv(x, 3, (3, 3))), 3, (2, 2))), 3)


def input_box(dtype):
    rng = np.random.default_rng(0)
    # Some pixels are fixed, which gives noise symbols of size zero.
    radius = rng.choice([0, 0.05, 0.3], SHAPE)
    return Box.around(rng.normal(size=SHAPE).astype(dtype), radius)


@pytest.mark.parametrize("network", [strided, grouped_and_dilated, residual, pooled, rearranged])
def test_lazy_bounds_are_the_dense_ones(network):
    with jax.enable_x64(True):
        lazy, textbook = (
            jax.device_get(bounds(network, input_box("float64"), domain=domain, dtype="float64"))
            for domain in (Zonotope(), dense_zonotope.DenseZonotope())
        )
    np.testing.assert_allclose(lazy.lower, textbook.lower, rtol=0, atol=1e-11)
    np.testing.assert_allclose(lazy.upper, textbook.upper, rtol=0, atol=1e-11)


@pytest.mark.parametrize("network", [grouped_and_dilated, pooled, shortcut_between_activations])
def test_float_soundness_holds_and_costs_little_width(network):
    box = input_box("float32")
    out = bounds(network, box, domain=FPSoundZonotope())
    assert_contains(out, jax.jit(jax.vmap(network))(points_in(box.lower, box.upper, 200)))
    textbook = bounds(network, box, domain=dense_zonotope.DenseZonotope())
    assert out.width.sum() <= 1.01 * textbook.width.sum()


def test_shared_noise_cancels():
    box = Box(-np.ones(2, np.float32), np.ones(2, np.float32))

    def f(x):
        hidden = relu(x[0])
        return (hidden + x[1]) - hidden

    assert bounds(f, box, domain=Zonotope()).width == 2
    assert bounds(f, box, domain=Interval()).width == 4


def test_an_unbounded_input_spoils_no_output_that_ignores_it(sound):
    box = Box(np.float32([-np.inf, 1]), np.float32([np.inf, 2]))
    out = bounds(lambda x: relu(x) * 2 + 1, box, domain=sound)
    assert_contains(out, np.array([[1, 3], [np.inf, 5]]))
    np.testing.assert_allclose([out.lower, out.upper], [[1, 3], [np.inf, 5]], rtol=1e-4)


def test_the_example_prints_the_same_bounds_for_both_zonotopes(capsys):
    dense_zonotope.main()
    interval, textbook, lazy = (
        x.split(maxsplit=1)[1] for x in capsys.readouterr().out.splitlines()
    )
    assert interval != textbook == lazy
