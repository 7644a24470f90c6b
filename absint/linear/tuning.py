"""Search for the α and β that give each row of a pass its least bound."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from absint.numerics.materialising import materialise

LEARNING_RATE = 0.5


def minimise(
    bound: Callable[[Any], Array],
    start: Any,
    clip: Callable[[Any], Any],
    steps: Any,
    rate: Any = LEARNING_RATE,
) -> Any:
    """For each row, the parameters with the least `bound` that projected Adam finds.

    The search may go wrong in any way: its result is `start`, or is finite and clipped.
    """
    import optax  # Only a search pays for this import.

    optimizer = optax.adam(lambda step: rate * (0.525 + 0.475 * jnp.cos(jnp.pi * step / steps)))

    def total(parameters: Any) -> tuple[Array, Array]:
        each = bound(parameters)
        return jnp.where(jnp.isfinite(each), each, 0).sum(), each

    def step(_: Array, carry: Any) -> Any:
        parameters, state, lowest, best = carry
        gradient, each = jax.grad(total, has_aux=True)(parameters)
        by_row = each.reshape(-1, each.shape[-1]).sum(0)
        best = jax.tree.map(lambda a, b: jnp.where(by_row < lowest, a, b), parameters, best)
        change, state = optimizer.update(materialise(gradient), state)
        moved = jax.tree.map(lambda x, dx: (x + dx).astype(x.dtype), parameters, change)
        moved = jax.tree.map(lambda x: jnp.where(jnp.isfinite(x), x, 0), moved)
        return clip(moved), state, jnp.where(by_row < lowest, by_row, lowest), best

    like = jax.tree.leaves(start)[0]
    worst = jnp.full(like.shape[-1], jnp.inf, like.dtype)
    carry = start, optimizer.init(start), worst, start
    return lax.stop_gradient(lax.fori_loop(0, steps + (steps > 0), step, carry)[-1])
