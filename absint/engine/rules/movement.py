"""Primitives that rearrange elements in a way that their parameters fix."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from jax import Array, lax

from absint.engine.builder import Step
from absint.engine.calls import call, join
from absint.engine.rules.table import rule
from absint.program.maps import ReceptiveField, Shape, same_index, window_reads
from absint.program.operations import Exact, Move, Role, Variable


def move(step: Step, kind: Move, *operands: Variable, **like: Any) -> Variable:
    result = step.emit(kind, *operands, execute=kind.rearrange, rounds=False, **like)
    if len(operands) == 1 and operands[0] in step.builder.fills:
        step.builder.fills[result] = step.builder.fills[operands[0]]
    return result


@rule("stop_gradient", "copy", "optimization_barrier")
@rule("name", ignores=["name"])
@rule("device_put", ignores=["devices", "srcs", "copy_semantics"])
@rule("sharding_constraint", ignores=["layout", "context_mesh", "unconstrained_dims"])
def _unchanged(step: Step, *operands: Variable) -> Sequence[Variable]:
    return operands


@rule("iota", reads=["dtype", "shape", "dimension"])
def _iota(step: Step) -> Variable:
    shape, axis = step.shape, step.params["dimension"]
    (count,) = step.inline(lambda: lax.broadcasted_iota(np.int32, shape, axis).astype(step.dtype))
    return count


def reshape(step: Step, x: Variable, shape: Shape) -> Variable:
    if x.shape == shape:
        return x

    def reads(_: int) -> ReceptiveField:
        before = {(math.prod(x.shape[:axis]), size): axis for axis, size in enumerate(x.shape)}
        after = {axis: (math.prod(shape[:axis]), size) for axis, size in enumerate(shape)}
        return same_index({axis: before[at] for axis, at in after.items() if at in before}, shape)

    kind = Move(call(lax.reshape, new_sizes=shape), reads=reads, is_reshape=True)
    return move(step, kind, x, shape=shape, dtype=x.dtype)


def transpose(step: Step, x: Variable, order: Sequence[int]) -> Variable:
    shape = tuple(x.shape[axis] for axis in order)
    rearrange = call(lax.transpose, permutation=tuple(order))
    kind = Move(rearrange, reads=lambda _: same_index(dict(enumerate(order)), shape))
    return move(step, kind, x, shape=shape, dtype=x.dtype)


def broadcast(step: Step, x: Variable, shape: Shape, axes: Shape | None = None) -> Variable:
    """Broadcast `x`, whose axes become `axes`: by default, the last ones."""
    if x.size == math.prod(shape):
        return reshape(step, x, shape)
    axes = tuple(range(len(shape) - len(x.shape), len(shape))) if axes is None else axes
    kept = {at: axis for axis, at in enumerate(axes) if x.shape[axis] == shape[at]}
    rearrange = call(lax.broadcast_in_dim, shape=shape, broadcast_dimensions=axes)
    copies = math.prod(shape) // max(x.size, 1)
    kind = Move(rearrange, copies, reads=lambda _: same_index(kept, shape))
    return move(step, kind, x, shape=shape, dtype=x.dtype, name="broadcast_in_dim")


def aligned(step: Step, *operands: Variable) -> list[Variable]:
    """The operands of an elementwise primitive, with all but the exact ones at full shape."""
    full = [x if x.role == Role.EXACT else broadcast(step, x, step.shape) for x in operands]
    if all(x.shape != step.shape for x in full):
        full[0] = broadcast(step, full[0], step.shape)
    return full


@rule("reshape", reads=["new_sizes", "dimensions"])
@rule("squeeze", reads=["dimensions"])
def _reshape(step: Step, x: Variable) -> Variable:
    if step.name == "reshape" and step.params["dimensions"] is not None:
        x = transpose(step, x, step.params["dimensions"])
    return reshape(step, x, step.shape)


@rule("transpose", reads=["permutation"])
def _transpose(step: Step, x: Variable) -> Variable:
    return transpose(step, x, step.params["permutation"])


@rule("broadcast_in_dim", reads=["shape", "broadcast_dimensions"])
def _broadcast(step: Step, x: Variable) -> Variable:
    axes = list(step.params["broadcast_dimensions"])
    if axes != sorted(axes):
        x = transpose(step, x, np.argsort(axes).tolist())
    return broadcast(step, x, step.shape, tuple(sorted(axes)))


@rule("rev", reads=["dimensions"])
def _reverse(step: Step, x: Variable) -> Variable:
    kept = {axis: axis for axis in range(len(x.shape)) if axis not in step.params["dimensions"]}
    return move(step, Move(step.primitive, reads=lambda _: same_index(kept, x.shape)), x)


@rule("tile", reads=["reps"])
def _tile(step: Step, x: Variable) -> Variable:
    return move(step, Move(step.primitive, math.prod(step.params["reps"])), x)


def _shifted(
    source: Shape, target: Shape, low: Sequence[int], **steps: Shape | None
) -> ReceptiveField:
    """Result i reads the position i · stride - low, and operand j lies at j · base."""
    stride, base = (steps.get(key) or (1,) * len(source) for key in ("stride", "base"))
    return {
        axis: (axis, window_reads(size, target[axis], 1, stride[axis], low[axis], base[axis]))
        for axis, size in enumerate(source)
    }


def cut(
    step: Step, x: Variable, start: Shape, stop: Shape, stride: Shape | None = None
) -> Variable:
    steps = stride or (1,) * len(start)
    shape = tuple(len(range(*limits)) for limits in zip(start, stop, steps, strict=True))
    kind = Move(
        call(lax.slice, start_indices=start, limit_indices=stop, strides=stride),
        reads=lambda _: _shifted(x.shape, shape, [-at for at in start], stride=stride),
    )
    return move(step, kind, x, shape=shape, dtype=x.dtype)


@rule("slice", reads=["start_indices", "limit_indices", "strides"])
def _slice(step: Step, x: Variable) -> Variable:
    return cut(
        step, x, *(step.params[key] for key in ("start_indices", "limit_indices", "strides"))
    )


@rule("split", reads=["sizes", "axis"])
@rule("unstack", reads=["axis"])
def _split(step: Step, x: Variable) -> list[Variable]:
    axis = step.params["axis"]
    sizes = step.params.get("sizes", [1] * x.shape[axis])
    parts = []
    for size, end, aval in zip(sizes, accumulate(sizes), step.avals, strict=True):
        start = tuple(int(end - size) if at == axis else 0 for at in range(len(x.shape)))
        stop = tuple(int(end) if at == axis else whole for at, whole in enumerate(x.shape))
        parts.append(reshape(step, cut(step, x, start, stop), tuple(aval.shape)))
    return parts


@rule("pad", reads=["padding_config"])
def _pad(step: Step, x: Variable, value: Variable) -> Variable:
    low = [config[0] for config in step.params["padding_config"]]
    base = tuple(config[2] + 1 for config in step.params["padding_config"])
    shape = step.shape

    def reads(index: int) -> ReceptiveField:
        return {} if index else _shifted(x.shape, shape, low, base=base)

    def by_selection(x: Array, value: Array) -> Array:
        config = step.params["padding_config"]
        border = lax.pad(np.zeros(x.shape, bool), np.True_, config)
        padded = lax.pad(x, np.zeros((), x.dtype), config)
        return lax.select(border, lax.broadcast(value, shape), padded)

    if value.role == Role.EXACT:
        return move(step, Move(step.primitive, reads=reads), x, value)
    # JAX transposes the padding value by a difference of two sums, which our error terms miss.
    return step.inline(by_selection, x, value)[0]


def concatenate(step: Step, parts: Sequence[Variable], axis: int) -> Variable:
    ends = [0, *accumulate(x.shape[axis] for x in parts)]
    shape = (*parts[0].shape[:axis], ends[-1], *parts[0].shape[axis + 1 :])

    def reads(index: int) -> ReceptiveField:
        low = [ends[index] if at == axis else 0 for at in range(len(shape))]
        return _shifted(parts[index].shape, shape, low)

    kind = Move(call(join, axis=axis), reads=reads)
    return move(step, kind, *parts, shape=shape, dtype=parts[0].dtype)


@rule("concatenate", reads=["dimension"])
def _concatenate(step: Step, *parts: Variable) -> Variable:
    return concatenate(step, parts, step.params["dimension"])


def stack(step: Step, parts: Sequence[Variable], axis: int = 0) -> Variable:
    shape = (*parts[0].shape[:axis], 1, *parts[0].shape[axis:])
    return concatenate(step, [reshape(step, x, shape) for x in parts], axis)


@rule("stack", reads=["axis"])
def _stack(step: Step, *parts: Variable) -> Variable:
    return stack(step, parts, step.params["axis"])


def exact(step: Step, function: Any, *operands: Variable, shape: Shape, dtype: Any) -> Variable:
    """A step of index arithmetic."""
    like = {"shape": shape, "dtype": np.dtype(dtype)}
    return step.emit(Exact(), *operands, execute=function, rounds=False, **like)
