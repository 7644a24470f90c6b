"""Bound every element of a node by backward passes, a batch of rows at a time."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from absint.contract.domain import Domain
from absint.linear.graph import Vertex
from absint.linear.relaxation import Alpha, LinearRelaxation
from absint.linear.rows import Rows
from absint.linear.substitution import BackSubstitution, underflow
from absint.numerics.arithmetic import materialise
from absint.numerics.box import Box, choose
from absint.relaxations.function import unbounded_where

SLICES = 4
"""An array that is cut in up to this many parts, as an LSTM's gates are, is bounded in one pass."""
ROWS_AT_ONCE = 32
"""Where only some rows are wanted. More would pad the last batch, and fewer slow the products."""
SMALL_PASS = 2**17
"""Passes with up to this many coefficients run side by side for all examples of a chunk."""
LEARNING_RATE = 0.5


def tighten(node: Vertex, domain: Domain, steps: int = 0, wanted: Array | None = None) -> Box:
    """The bounds of a backward pass, which the node remembers. `steps` of Adam tune its slopes.

    `wanted` marks those operands of a ReLU that may be on. The others may keep the bounds that they
    have, and one that a pass shows to be off may keep its lower bound.
    """
    loose = sum(x.centre.size for _, x in node.parents if not x.tight)
    if not node.tight and node.rearrange and loose <= SLICES * node.centre.size:
        node.box, node.tight = node.rearrange(lambda x: tighten(x, domain, steps)), True
    if not node.tight and node.centre.size:
        box, rows = node.box, Rows.plan(node)
        if not (node.meets_box or bends_of(node)):
            box = unbounded_where(~jnp.isnan(node.centre), box)
        if wanted is None or rows.shared:
            box &= _bounds(node, rows, domain, steps, None)
        else:
            box = choose(wanted, box & _bounds(node, rows, domain, 0, wanted), node.box)
            if steps:
                box = materialise(box)
                box &= _bounds(node, rows, domain, steps, (box.lower < 0) & (box.upper > 0))
        node.box, node.tight = materialise(box), True
    return node.box


def bends_of(target: Vertex) -> dict[Vertex, LinearRelaxation]:
    return {x: x.bend for x in target.ancestors if x.bend is not None}


def _bounds(target: Vertex, rows: Rows, domain: Domain, steps: int, wanted: Array | None) -> Box:
    """Without a bend the two sides of the centre are alike, and one row serves both."""
    dtype, bends = target.centre.dtype, bends_of(target)
    tuned = {node: bend for node, bend in bends.items() if steps and bend.is_adjustable}
    count = rows.count * (2 if bends else 1)
    # A search keeps every bend's coefficients, its mix and Adam's moments.
    size = max(x.centre.size for x in target.ancestors) + 4 * sum(x.centre.size for x in tuned)
    most = max(domain.workspace // size, 1)

    def sweep(chosen: Array) -> Array:
        seed = rows.seed(chosen, dtype)
        seed = seed - rows.seed(chosen - rows.count, dtype) if bends else seed

        def run(mixes: list[Alpha]) -> Array:
            return BackSubstitution(target, rows, dict(zip(tuned, mixes, strict=True))).run(
                {target: seed}
            )

        if not tuned:
            return run([])

        def clip(mixes: list[Alpha]) -> list[Alpha]:
            return list(map(LinearRelaxation.clip, tuned.values(), mixes))

        return run(minimise(run, [bend.start(len(chosen)) for bend in tuned.values()], clip, steps))

    if wanted is None:
        passes = partial(_all_rows, sweep, count, most)
    else:
        batch = min(most, count, ROWS_AT_ONCE)
        passes = partial(_some_rows, sweep, wanted.ravel(), target.centre.ravel(), count, batch)
    totals = (
        _one_at_a_time(passes) if domain.skip_inactive and count * size > SMALL_PASS else passes()
    )
    totals = target.arithmetic.up(totals + underflow(target))
    above = rows.unpack(totals[..., : rows.count])
    below = rows.unpack(totals[..., rows.count : count]) if bends else above
    return target.arithmetic.add(Box(target.centre, target.centre), Box(-below, above))


def _one_at_a_time(compute: Callable[[], Array]) -> Array:
    """Under `vmap`, loop over the examples. One large pass fills the processor and its caches."""
    traced = jax.make_jaxpr(compute)()
    evaluate = jax.custom_batching.sequential_vmap(partial(jax.core.eval_jaxpr, traced.jaxpr))
    return evaluate(traced.consts)[0]


def _all_rows(sweep: Callable[[Array], Array], count: int, most: int) -> Array:
    batches = math.ceil(count / most)
    indices = jnp.arange(batches * math.ceil(count / batches), dtype=jnp.int32)
    if batches == 1:
        return sweep(indices)
    totals = jnp.moveaxis(lax.map(sweep, indices.reshape(batches, -1)), 0, -2)
    return totals.reshape(*totals.shape[:-2], len(indices))


def _some_rows(
    sweep: Callable[[Array], Array], wanted: Array, centre: Array, count: int, batch: int
) -> Array:
    """Infinite for the rows that are spared, which take no time. The upper bounds come first."""
    sides, indices = count // len(centre), lax.iota(jnp.int32, count)

    def step(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        waiting, totals = carry
        places = jnp.where(waiting, lax.cumsum(waiting.astype(jnp.int32)) - 1, -1)
        # A column with no waiting row bounds the first element, and is ignored.
        picks = places[:, None] == lax.iota(jnp.int32, batch)
        found = sweep(jnp.where(picks, indices[:, None], 0).max(0))
        totals = jnp.where(picks.any(1), found[places % batch], totals)
        off = centre + totals[: len(centre)] < 0
        return (places >= batch) & ~jnp.tile(off, sides), totals

    start = jnp.tile(wanted, sides), jnp.full(count, jnp.inf, centre.dtype)
    return lax.while_loop(lambda carry: carry[0].any(), step, start)[1]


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
