"""Reading and writing at indices.

A runtime fails on an index that is out of range. A known one is refused. A traced one gives NaN.
"""

import math
from collections.abc import Sequence
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.lib.array_utils import normalize_axis_index

from absint.frontends.onnx.table import Operator, Table, Value, integers, known, mover, staged
from absint.numerics.formats import is_float

REDUCTIONS = {"reduction": ("none", "add")}


def _from_start(indices: Value, size: int) -> Value:
    """Check known indices, and count the negative ones from the end. Traced ones stay."""
    if indices.dtype.kind not in "iu":
        raise ValueError("its indices must be integers")
    if isinstance(indices, np.ndarray):
        indices = indices.astype(np.int64)
        if ((indices < -size) | (indices >= size)).any():
            raise ValueError(f"an index is out of range for an axis of size {size}")
        return np.where(indices < 0, indices + size, indices)
    return indices


def _outside(coordinates: Sequence[Value], sizes: Sequence[int]) -> Value:
    """Where one of the coordinates is out of range."""
    pairs = zip(coordinates, sizes, strict=False)
    return reduce(jnp.logical_or, ((at < -size) | (at >= size) for at, size in pairs))


def _undefined_where(outside: Value, x: jax.Array) -> jax.Array:
    """NaN, or the least integer or True, as in `jnp.take`. `outside` has the first axes of `x`."""
    if is_float(x.dtype):
        fill = np.asarray(np.nan, x.dtype)
    else:
        fill = np.asarray(True if x.dtype == bool else np.iinfo(x.dtype).min, x.dtype)
    return jnp.where(outside.reshape(*outside.shape, *[1] * (x.ndim - outside.ndim)), fill, x)


def _read(x: Value, coordinates: Sequence[Value]) -> jax.Array:
    """The slices at coordinates on the first axes, which broadcast together."""
    found = jnp.asarray(staged(x)).at[tuple(coordinates)].get(mode="clip")
    return _undefined_where(_outside(coordinates, x.shape), found)


def _write(x: Value, coordinates: Sequence[Value], updates: Value, reduction: str) -> jax.Array:
    batch = np.broadcast_shapes(*(at.shape for at in coordinates))
    if updates.shape != (shape := (*batch, *x.shape[len(coordinates) :])):
        raise ValueError(f"its updates must have the shape {shape}")
    places = jnp.asarray(staged(x)).at[tuple(coordinates)]
    written = (places.add if reduction == "add" else places.set)(staged(updates), mode="clip")
    return _undefined_where(jnp.any(_outside(coordinates, x.shape)), written)


def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    """The slices of `x` at `indices`."""
    axis = normalize_axis_index(axis, x.ndim)
    indices = _from_start(indices, x.shape[axis])
    if isinstance(indices, jax.Array):
        # Apart, an index that may be -1 or 0 reaches only the two ends, and nothing between them.
        from_end, from_start = (
            jnp.take(staged(x), at, axis, mode="clip") for at in (indices + x.shape[axis], indices)
        )
        spread = indices.reshape((1,) * axis + indices.shape + (1,) * (x.ndim - axis - 1))
        found = jnp.where(spread < 0, from_end, from_start)
        return _undefined_where(_outside([spread], [x.shape[axis]]), found)
    if indices.ndim == 0 and isinstance(x, jax.Array):
        return lax.index_in_dim(x, int(indices), axis, keepdims=False)
    return mover(x).take(x, indices, axis, mode="clip")


def _element_coordinates(x: Value, indices: Value, axis: int) -> list[Value]:
    """The coordinates in `x` that GatherElements reads."""
    axis = normalize_axis_index(axis, x.ndim)
    pairs = enumerate(zip(indices.shape, x.shape, strict=False))
    if indices.ndim != x.ndim or any(at != axis and used > size for at, (used, size) in pairs):
        raise ValueError("its indices do not fit its data")
    coordinates: list[Value] = list(np.indices(indices.shape, sparse=True))
    coordinates[axis] = _from_start(indices, x.shape[axis])
    return coordinates


def _element_positions(x: Value, indices: Value, axis: int) -> np.ndarray:
    """The same for known indices, as positions in the flattened `x`."""
    coordinates = [np.asarray(at) for at in _element_coordinates(x, indices, axis)]
    return np.asarray(np.ravel_multi_index(coordinates, x.shape))


def _slice_coordinates(x: Value, indices: Value, batch_dims: int = 0) -> list[Value]:
    """The coordinates on the first axes of `x` that GatherND reads."""
    depth = batch_dims + indices.shape[-1]
    if depth > x.ndim or indices.shape[:-1][:batch_dims] != x.shape[:batch_dims]:
        raise ValueError(f"its indices do not fit its data with batch_dims={batch_dims}")
    batch = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    columns = (indices[..., at] for at in range(indices.shape[-1]))
    return [*batch, *map(_from_start, columns, x.shape[batch_dims:])]


def slice_positions(x: Value, indices: Value, batch_dims: int = 0) -> np.ndarray:
    """The same for known indices, as positions in the flattened `x`."""
    coordinates = _slice_coordinates(x, known(indices, "indices"), batch_dims)
    starts = np.zeros(indices.shape[:-1], np.int64)
    for coordinate, size in zip(coordinates, x.shape, strict=False):
        starts = starts * size + np.asarray(coordinate)
    rest = x.shape[len(coordinates) :]
    return np.add.outer(starts * math.prod(rest), np.arange(math.prod(rest)).reshape(rest))


def _gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    if isinstance(indices, jax.Array):
        return _read(x, _element_coordinates(x, indices, axis))
    return gather(x.ravel(), _element_positions(x, indices, axis))


def _gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    if isinstance(indices, jax.Array):
        return _read(x, _slice_coordinates(x, indices, batch_dims))
    return gather(x.ravel(), slice_positions(x, indices, batch_dims))


def _scatter(x: Value, positions: np.ndarray, updates: Value, reduction: str) -> Value:
    if updates.shape != positions.shape:
        raise ValueError(f"its updates must have the shape {positions.shape}")
    flat, positions = x.ravel(), positions.ravel()
    if reduction == "add":
        sums = jnp.asarray(staged(flat)).at[positions].add(staged(updates).ravel(), mode="clip")
        return sums.reshape(x.shape)
    if np.unique(positions).size < positions.size:
        raise ValueError("it writes one element twice, and runtimes disagree on which write wins")
    sources = np.arange(x.size)
    sources[positions] = x.size + np.arange(positions.size)
    both = mover(x, updates).concatenate([flat, updates.ravel()])
    return gather(both, sources.reshape(x.shape))


def _scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    if isinstance(indices, jax.Array):
        return _write(x, _element_coordinates(x, indices, axis), updates, reduction)
    return _scatter(x, _element_positions(x, indices, axis), updates, reduction)


def _scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    if isinstance(indices, jax.Array):
        return _write(x, _slice_coordinates(x, indices), updates, reduction)
    return _scatter(x, slice_positions(x, indices), updates, reduction)


def _triangle(x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    (diagonal,) = [0] if k is None else integers(k, "diagonal")
    return mover(x).triu(x, diagonal) if upper else mover(x).tril(x, diagonal)


OPERATORS: Table = {
    ("Gather", 7): Operator(gather),
    ("GatherElements", 11): Operator(_gather_elements),
    ("GatherND", 11): Operator(_gather_nd),
    ("Scatter", 9): Operator(_scatter_elements),
    ("ScatterElements", 11): Operator(_scatter_elements, REDUCTIONS),
    ("ScatterND", 11): Operator(_scatter_nd, REDUCTIONS),
    ("Trilu", 14): Operator(_triangle),
}
