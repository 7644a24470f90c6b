"""Reading and writing at an index that isn't exact, as JAX functions of comparisons and selections.

A selection is bounded over the cases that its condition allows, and keeps a domain's relations
where that is one case. So these are bounded over the range of the index, in any domain.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from absint.engine.builder import Refusal
from absint.program.maps import Shape

MOST_CANDIDATES = 2**24
"""The most pairs of a result and an element that it may be a copy of. Each is bounded."""


def dynamic_slice(x: Array, *starts: Array, sizes: Shape, exact: Sequence[bool]) -> Array:
    """`lax.dynamic_slice`, of whose starts some are `exact`."""
    for axis in sorted(range(x.ndim), key=lambda axis: not exact[axis]):
        if exact[axis]:
            x = lax.dynamic_slice_in_dim(
                x, starts[axis], sizes[axis], axis, allow_negative_indices=False
            )
        else:
            x = _slice_along(x, _widened(starts[axis]), sizes[axis], axis)
    return x


def dynamic_update_slice(x: Array, update: Array, *starts: Array) -> Array:
    """`lax.dynamic_update_slice`: each element of `x` looks for its place in the update."""
    if not update.size:
        return x
    inside = jnp.ones((), bool)
    for axis, (size, length) in enumerate(zip(x.shape, update.shape, strict=True)):
        if length < size:
            start = jnp.clip(_widened(starts[axis]), 0, size - length).astype(np.int32)
            offsets = lax.iota(np.int32, size) - start
            update = jnp.take(update, offsets, axis, mode="clip")
            others = [at for at in range(x.ndim) if at != axis]
            inside &= lax.expand_dims((offsets >= 0) & (offsets < length), others)
    return jnp.where(inside, update, x)


def gather(
    x: Array, indices: Array, *, numbers: lax.GatherDimensionNumbers, sizes: Shape, fill: Any
) -> Array:
    """`lax.gather`. A slice that is out of range is `fill`, or if that is None is moved inside."""
    batch, indices = indices.shape[:-1], _widened(indices)
    paired = dict(
        zip(numbers.start_indices_batching_dims, numbers.operand_batching_dims, strict=True)
    )
    sliced = [axis for axis in range(x.ndim) if axis not in paired.values()]
    # The batch's axes come first, with the size 1 where all its members read the same array.
    x = x.transpose(*(paired[at] for at in sorted(paired)), *sliced)
    x = lax.expand_dims(x, [at for at in range(len(batch)) if at not in paired])
    places = {axis: len(batch) + at for at, axis in enumerate(sliced)}
    for axis in sliced:
        if axis not in numbers.start_index_map:
            x = lax.slice_in_dim(x, 0, sizes[axis], axis=places[axis])
    outside = jnp.zeros((), bool)
    for component, axis in enumerate(numbers.start_index_map):
        start = lax.index_in_dim(indices, component, -1).reshape(*batch, *[1] * len(sliced))
        outside |= (start < 0) | (start > x.shape[places[axis]] - sizes[axis])
        x = _slice_along(x, start, sizes[axis], places[axis])
    x = x if fill is None else jnp.where(outside, np.asarray(fill, x.dtype), x)
    x = jnp.broadcast_to(x, (*batch, *x.shape[len(batch) :]))
    x = lax.squeeze(x, [places[axis] for axis in numbers.collapsed_slice_dims])
    return jnp.moveaxis(x, range(len(batch), x.ndim), numbers.offset_dims)


def scatter(x: Array, indices: Array, updates: Array, **layout: Any) -> Array:
    """`lax.scatter`, with NaN where two updates collide, as XLA doesn't say which of them wins."""
    hits = _hits(x.shape, indices, updates.shape, **layout)
    values = jnp.where(hits, updates.reshape(-1, *[1] * x.ndim), x)
    collides = hits.sum(0, np.int32) > 1
    while len(values) > 1:
        (earlier, later, last), (early_hits, late_hits, last_hits) = map(_pairs, (values, hits))
        values = _joined(jnp.where(late_hits, later, earlier), last)
        hits = _joined(early_hits | late_hits, last_hits)
    if math.prod(indices.shape[:-1]) == 1:
        return values[0]
    return jnp.where(collides, np.asarray(np.nan, x.dtype), values[0])


def scattered_sums(indices: Array, updates: Array, *, shape: Shape, **layout: Any) -> Array:
    """`lax.scatter_add` into zeros."""
    hits = _hits(shape, indices, updates.shape, **layout)
    terms = jnp.where(hits, updates.reshape(-1, *[1] * len(shape)), np.zeros((), updates.dtype))
    return lax.reduce_sum(terms, (0,))


def _hits(
    shape: Shape,
    indices: Array,
    updates: Shape,
    *,
    numbers: lax.ScatterDimensionNumbers,
    clips: bool,
) -> Array:
    """For each element of the updates, along a new first axis, whether it lands on each result."""
    _require_few(math.prod(updates) * math.prod(shape))
    both, indices = (*updates, *shape), _widened(indices)

    def along(axis: int) -> Array:
        sizes = [size if at == axis else 1 for at, size in enumerate(both)]
        return lax.broadcasted_iota(np.int32, sizes, axis)

    batch = [axis for axis in range(len(updates)) if axis not in numbers.update_window_dims]
    single = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    wide = (axis for axis in range(len(shape)) if axis not in single)
    windows = dict(zip(wide, numbers.update_window_dims, strict=True))
    members = (batch[at] for at in numbers.scatter_indices_batching_dims)
    offsets = windows | dict(zip(numbers.operand_batching_dims, members, strict=True))
    conditions = []
    for axis, size in enumerate(shape):
        # Where the window has to start, for this element of it to land on this result.
        needed = along(len(updates) + axis) - (along(offsets[axis]) if axis in offsets else 0)
        if axis not in numbers.scatter_dims_to_operand_dims:
            conditions.append(needed == 0)
            continue
        component = numbers.scatter_dims_to_operand_dims.index(axis)
        start = lax.index_in_dim(indices, component, -1)
        start = start.reshape([length if at in batch else 1 for at, length in enumerate(both)])
        last = size - (updates[windows[axis]] if axis in windows else 1)
        start = jnp.clip(start, 0, last) if clips else start
        conditions += [(needed >= 0) & (needed <= last), start == needed.astype(start.dtype)]
    hits = reduce(jnp.logical_and, conditions, jnp.ones((), bool))
    return jnp.broadcast_to(hits, both).reshape(-1, *shape)


def _slice_along(x: Array, start: Array, size: int, axis: int) -> Array:
    """The slice that begins at `start`, or is the nearest to it. `start` broadcasts against it."""
    count = x.shape[axis] - size + 1
    if count == 1:
        return x
    shape = np.broadcast_shapes((*x.shape[:axis], size, *x.shape[axis + 1 :]), start.shape)
    _require_few(count * math.prod(shape))
    if size == 1:
        slices = lax.expand_dims(x, [axis + 1])
    else:
        positions = lax.iota(np.int32, count)[:, None] + lax.iota(np.int32, size)
        slices = jnp.take(x, positions, axis, mode="clip")
    cases, span = jnp.moveaxis(slices, axis, 0), 1
    # Each case stands for `span` starts. Neighbours are joined, by comparing the start with the
    # first one of the later case, so a case is left out as soon as all its starts are.
    while len(cases) > 1:
        earlier, later, last = _pairs(cases)
        firsts = (2 * lax.iota(start.dtype, len(later)) + 1) * span
        is_later = start >= firsts.reshape(-1, *[1] * x.ndim)
        cases, span = _joined(jnp.where(is_later, later, earlier), last), 2 * span
    return cases[0]


def _pairs(x: Array) -> tuple[Array, Array, Array]:
    """The first and the second row of each pair, and the row that is left over, if any."""
    end = len(x) // 2 * 2
    return lax.slice_in_dim(x, 0, end, 2), lax.slice_in_dim(x, 1, end, 2), x[end:]


def _joined(rows: Array, last: Array) -> Array:
    if not len(last):
        return rows
    return lax.concatenate([rows, jnp.broadcast_to(last, (1, *rows.shape[1:]))], 0)


def _widened(index: Array) -> Array:
    """The index in a type that holds every position."""
    return index.astype(np.int32) if index.dtype.itemsize < 4 else index


def _require_few(candidates: int) -> None:
    if candidates > MOST_CANDIDATES:
        raise Refusal(
            f"its index depends on the box, and chooses among {candidates:,} numbers in all, "
            f"where the limit is {MOST_CANDIDATES:,}"
        )
