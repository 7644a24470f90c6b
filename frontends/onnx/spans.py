"""Assignments to a slice whose limits are traced, as PyTorch exports `x[a:b] = value`.

The slice's length depends on the inputs, which no JAX array's can. So the whole axis is kept, with
a mask of the part that is there. The nodes up to the ScatterND that ends the assignment work on the
whole axis, and the ScatterND writes where the masks allow. Any other use of the slice is refused.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from absint.frontends.onnx.indexing import slice_positions
from absint.frontends.onnx.table import Node, Value, integers, known_integers, staged
from absint.frontends.onnx.view import View

KEEP_ONE_NUMBER = ("Identity", "Reshape", "Squeeze", "Unsqueeze")


@dataclass(frozen=True, repr=False)
class Span:
    """A part of an axis. Equal spans are the same part for every input."""

    whole: int
    limits: tuple[Hashable, Hashable]
    """The start and the end, as numbers or as the names of the values that they copy."""
    mask: Any = field(compare=False)

    def __repr__(self) -> str:
        return "?"


Axes = tuple[int | Span, ...]


@dataclass(frozen=True, eq=False)
class Unsized:
    """A value whose shape has spans, along which `data` is whole. Or such a shape, as objects."""

    data: Any
    shape: Axes

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_shape(self) -> bool:
        return bool(self.data.dtype == object)

    @property
    def dtype(self) -> np.dtype:
        return jax.dtypes.canonicalize_dtype(np.int64 if self.is_shape else self.data.dtype)


def has_unsized(node: Node, operands: Sequence[Any]) -> bool:
    """Whether the node makes or reads a value whose shape depends on the inputs."""
    cuts = node.op_type == "Slice" and any(isinstance(x, jax.Array) for x in operands[1:3])
    return cuts or any(isinstance(x, Unsized) for x in operands)


def apply_unsized(node: Node, operands: Sequence[Any], view: View) -> Value | Unsized:
    """The result of a node that `has_unsized`."""
    if node.op_type == "Slice":
        return _slice(node, view, *operands)
    _require(node.op_type in RULES)
    return RULES[node.op_type](node, *operands)


def _require(condition: Any) -> None:
    if not condition:
        raise ValueError(
            "a shape here depends on the values of the inputs, which is supported only in an "
            "assignment such as `x[a:b] = 0`. Read a fixed number of elements with Gather instead"
        )


def _data(x: Value | Unsized) -> Any:
    if not isinstance(x, Unsized):
        return x
    _require(not x.is_shape)
    return x.data


def _whole(axes: Axes) -> tuple[int, ...]:
    return tuple(axis.whole if isinstance(axis, Span) else axis for axis in axes)


def _spans(axes: Axes) -> list[Span]:
    return [axis for axis in axes if isinstance(axis, Span)]


def _array(data: Value, axes: Axes) -> Value | Unsized:
    _require(data.shape == _whole(axes))
    return Unsized(data, axes) if _spans(axes) else data


def _as_shape(axes: Axes) -> Value | Unsized:
    if _spans(axes):
        return Unsized(np.array(axes, object), (len(axes),))
    return np.array(axes, np.int64)


def _listed(shape: Value | Unsized) -> Axes:
    """The sizes that a shape holds."""
    if not isinstance(shape, Unsized):
        _require(shape.ndim == 1 and known_integers(shape))
        return tuple(integers(shape, "shape"))
    _require(shape.is_shape)
    return tuple(shape.data)


def _broadcast(*shapes: Axes) -> Axes:
    """A span meets only itself or 1, as it may have any length."""
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    sizes = [set(column) - {1} or {1} for column in columns]
    _require(all(len(found) == 1 for found in sizes))
    return tuple(found.pop() for found in sizes)


def _slice(
    node: Node, view: View, x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None
) -> Value | Unsized:
    settings = [value for value in (starts, ends, axes, steps) if value is not None]
    _require(len(settings) == len(list(filter(None, node.inputs))) - 1)
    _require(all(value.shape == (1,) and not isinstance(value, Unsized) for value in settings))
    _require(steps is None or integers(steps, "steps") == [1])
    axis = normalize_axis_index(0 if axes is None else integers(axes, "axes")[0], x.ndim)
    size = x.shape[axis]
    _require(isinstance(size, int))
    pairs = zip(node.inputs[1:3], (starts, ends), strict=True)
    start, end = (
        _copied(name, view) if isinstance(limit, jax.Array) else int(limit[0])
        for name, limit in pairs
    )
    span = Span(size, (start, end), _reached(starts, size) & ~_reached(ends, size))
    return _array(_data(x), (*x.shape[:axis], span, *x.shape[axis + 1 :]))


def _copied(name: str, view: View) -> str:
    while (node := view.producers.get(name)) and node.op_type in KEEP_ONE_NUMBER:
        name = node.inputs[0]
    return name


def _reached(limit: Value, size: int) -> jax.Array:
    """For each position on an axis, whether it is at or past a slice's limit."""
    if limit.dtype.kind != "i":
        raise ValueError("its limits must be signed integers")
    if isinstance(limit, np.ndarray):
        limit = limit.clip(-size, size).astype(np.int32)
    positions = jnp.arange(size, dtype=np.int32)
    return (positions >= limit) & ((limit >= 0) | (positions - size >= limit))


def _shape(node: Node, x: Unsized) -> Value | Unsized:
    return _as_shape(x.shape[node.attributes.get("start", 0) : node.attributes.get("end")])


def _filled(node: Node, shape: Unsized) -> Value | Unsized:
    axes = _listed(shape)
    return _array(node.apply(np.array(_whole(axes), np.int64))[0], axes)


def _expand(node: Node, x: Any, shape: Any) -> Value | Unsized:
    axes = _broadcast(x.shape, _listed(shape))
    return _array(node.apply(_data(x), np.array(_whole(axes), np.int64))[0], axes)


def _arithmetic(node: Node, a: Any, b: Any) -> Value | Unsized:
    _require(known_integers(_data(a), _data(b)))
    return _array(node.apply(_data(a), _data(b))[0], _broadcast(a.shape, b.shape))


def _unsqueeze(node: Node, x: Any, axes: Any = None) -> Value | Unsized:
    added = integers(node.attributes["axes"] if axes is None else _data(axes), "axes")
    _require(not isinstance(axes, Unsized))
    rank, kept = x.ndim + len(added), iter(x.shape)
    new = normalize_axis_tuple(added, rank)
    shape = tuple(1 if at in new else next(kept) for at in range(rank))
    return _array(_data(x).reshape(_whole(shape)), shape)


def _reshape(node: Node, x: Any, shape: Any) -> Value | Unsized:
    """Only axes of size 1 come or go."""
    axes, long = _listed(shape), [axis for axis in x.shape if axis != 1]
    if axes.count(-1) == 1 == len(long):
        axes = tuple(long[0] if axis == -1 else axis for axis in axes)
    else:
        # An empty span reads as 0, which stands for the operand's size on the same axis.
        _require(all(x.shape[at : at + 1] == (axis,) for at, axis in enumerate(axes) if axis != 1))
    _require([axis for axis in axes if axis != 1] == long)
    return _array(_data(x).reshape(_whole(axes)), axes)


def _concat(node: Node, *parts: Any) -> Value | Unsized:
    if any(isinstance(x, Unsized) and x.is_shape for x in parts):
        _require(node.attributes["axis"] in (0, -1))
        return _as_shape(sum(map(_listed, parts), ()))
    axis = normalize_axis_index(node.attributes["axis"], parts[0].ndim)
    _require(len({(x.shape[:axis], x.shape[axis + 1 :]) for x in parts}) == 1)
    _require(not _spans(tuple(x.shape[axis] for x in parts)))
    (data,) = node.apply(*map(_data, parts))
    return _array(data, (*parts[0].shape[:axis], data.shape[axis], *parts[0].shape[axis + 1 :]))


def _equal(node: Node, a: Any, b: Any) -> Value:
    """Exporters look for a -1 in a shape, and no span is negative."""
    pairs = list(zip(_listed(a), _listed(b), strict=True))
    for pair in filter(_spans, pairs):
        _require(any(isinstance(size, int) and size < 0 for size in pair))
    return np.array([left == right for left, right in pairs])


def _where(node: Node, condition: Any, a: Any, b: Any) -> Value | Unsized:
    _require(isinstance(condition, np.ndarray) and condition.ndim == 1)
    cases = zip(condition, _listed(a), _listed(b), strict=True)
    return _as_shape(tuple(left if holds else right for holds, left, right in cases))


def _scatter(node: Node, x: Any, indices: Any, updates: Any) -> Value:
    _require(not isinstance(x, Unsized) and node.attributes.get("reduction", "none") == "none")
    *batch, depth = indices.shape
    _require(isinstance(depth, int) and updates.shape == (*batch, *x.shape[depth:]))
    # This refuses indices that repeat, so each element is written by one update at most.
    (written,) = node.apply(x, _data(indices), _data(updates))
    masks = (
        axis.mask.reshape(-1, *[1] * (updates.ndim - at - 1))
        for at, axis in enumerate(updates.shape)
        if isinstance(axis, Span)
    )
    is_there: Value = jnp.broadcast_to(reduce(jnp.logical_and, masks), _whole(updates.shape))
    positions = slice_positions(x, _data(indices)).ravel()
    if not np.array_equal(positions, np.arange(math.prod(x.shape))):
        (is_there,) = node.apply(np.zeros(x.shape, bool), _data(indices), is_there)
    return jnp.where(is_there.reshape(x.shape), staged(written), staged(x))


RULES: dict[str, Callable[..., Value | Unsized]] = {
    "Add": _arithmetic,
    "Concat": _concat,
    "ConstantOfShape": _filled,
    "Equal": _equal,
    "Expand": _expand,
    "Reshape": _reshape,
    "ScatterND": _scatter,
    "Shape": _shape,
    "Unsqueeze": _unsqueeze,
    "Where": _where,
}
