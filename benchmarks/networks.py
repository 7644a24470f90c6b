"""Networks with seeded random weights, for benchmarks of time and memory."""

from collections.abc import Callable
from itertools import pairwise

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import relu

from benchmarks import pendulum

Network = Callable[[Array], Array]


def weights(*shape: int, seed: int = 0) -> np.ndarray:
    values = np.random.default_rng(seed).normal(size=shape) * (2 / np.prod(shape[1:])) ** 0.5
    return values.astype(np.float32)


def dense(*widths: int) -> Network:
    *hidden, output = (weights(b, a, seed=at) for at, (a, b) in enumerate(pairwise(widths)))

    def f(x: Array) -> Array:
        for layer in hidden:
            x = relu(layer @ x + layer[:, 0] / 10)
        return output @ x

    return f


def convolutions(depth: int) -> Network:
    """64 channels, on inputs of the shape (1, 3, 32, 32)."""
    kernels = [weights(64, 64 if at else 3, 3, 3, seed=at) for at in range(depth)]
    output = weights(10, 64 * 32 * 32)

    def f(x: Array) -> Array:
        for kernel in kernels:
            x = relu(lax.conv(x, kernel, (1, 1), "SAME"))
        return output @ x.ravel()

    return f


def resnet18(x: Array) -> Array:
    """The architecture of He et al. (2016), with each batch norm as a scale and a shift."""
    seeds = iter(range(100))

    def convolve(x: Array, channels: int, size: int, stride: int) -> Array:
        kernel = weights(channels, x.shape[1], size, size, seed=next(seeds))
        scale, shift = weights(2, channels, 1, 1, seed=next(seeds))
        return lax.conv(x, kernel, (stride, stride), "SAME") * (0.5 + scale / 4) + shift

    x = relu(convolve(x, 64, 7, 2))
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), "SAME")
    for channels in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = channels // x.shape[1]
        shortcut = x if stride == 1 else convolve(x, channels, 1, stride)
        x = relu(convolve(relu(convolve(x, channels, 3, stride)), channels, 3, 1) + shortcut)
    return weights(1000, 512) @ x.mean((2, 3))[0]


def swing(state: Array) -> Array:
    """Where the controlled pendulum is after all its steps."""

    def step(state: Array, _: None) -> tuple[Array, None]:
        torque = state
        for w, b in pendulum.CONTROLLER[:-1]:
            torque = jnp.tanh(w @ torque + b)
        w, b = pendulum.CONTROLLER[-1]
        return jnp.stack(pendulum.advance(state[0], state[1], (w @ torque + b)[0], jnp.sin)), None

    return lax.scan(step, state, length=pendulum.STEPS)[0]
