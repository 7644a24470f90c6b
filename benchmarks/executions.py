"""Results of a function at points of a box that are chosen to reach its extremes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from absint import Box

SAMPLES = 16
SEARCHES = 8
STEPS = 10


def flat(tree: Any) -> Array:
    return jnp.concatenate([jnp.ravel(x).astype(jnp.float32) for x in jax.tree.leaves(tree)])


class Executions:
    """Compiles once for all boxes of one shape."""

    def __init__(self, f: Callable[..., Any]) -> None:
        self.f = f
        self.batched = jax.jit(jax.vmap(lambda x: flat(f(x))))
        # LLVM's vectoriser aborts on the gradient of one model with GroupNorm.
        plain = {"xla_backend_optimization_level": 0}
        self.gradient = jax.jit(jax.vmap(jax.grad(self._objective)), compiler_options=plain)

    def _objective(self, x: Array, goal: Array) -> Array:
        y = flat(self.f(x))
        return y[goal // 2 % len(y)] * (1 - 2 * (goal % 2))

    def __call__(self, box: Box) -> np.ndarray:
        """Flat results at samples, corners and the ends of gradient searches, jit and eager."""
        rng, low, high = np.random.default_rng(0), box.lower, box.upper

        def inside(x: Any) -> np.ndarray:
            return np.clip(np.asarray(x).astype(low.dtype), low, high)

        samples = inside(rng.uniform(low, high, (SAMPLES, *low.shape)))
        corners = np.where(rng.random(samples.shape) < 0.5, low, high)
        found = samples[:SEARCHES]
        for step in range(STEPS):
            direction = np.sign(np.nan_to_num(self.gradient(found, np.arange(SEARCHES))))
            found = inside(found + direction * (high - low) * 0.7**step)
        results = [self.batched(np.concatenate([samples, corners, found]))]
        with jax.disable_jit():
            results += [flat(self.f(x[0]))[None] for x in (found, corners, samples)]
        return np.concatenate(results)
