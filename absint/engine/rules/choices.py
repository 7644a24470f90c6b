"""Comparisons, logic, selections and extrema."""

import math
from itertools import product
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from absint.engine.builder import Refusal, Step
from absint.engine.calls import call
from absint.engine.rules.movement import aligned, broadcast, move, reshape
from absint.engine.rules.sums import WINDOW, window_receptive_field
from absint.engine.rules.table import rule
from absint.numerics.formats import is_float
from absint.program.maps import ReceptiveField, Shape, same_index
from absint.program.operations import Compare, Elementwise, Extremum, Move, Role, Select, Variable
from absint.relaxations.table import RELU

# The result if the left operand is less, equal and greater.
_RELATIONS = {
    "lt": (True, False, False),
    "le": (True, True, False),
    "eq": (False, True, False),
    "ne": (True, False, True),
    "xor": (True, False, True),
    "ge": (False, True, True),
    "gt": (False, False, True),
}


def _require_boolean(step: Step) -> None:
    if step.name.removeprefix("reduce_") in ("and", "or", "xor", "not") and step.dtype != bool:
        raise Refusal("it computes with integers that depend on the box")


def _sign(step: Step) -> int:
    return 1 if step.name.endswith(("max", "or")) else -1


@rule(*_RELATIONS)
def _compare(step: Step, a: Variable, b: Variable) -> Variable:
    _require_boolean(step)
    return step.emit(Compare(*_RELATIONS[step.name], reflexive=a == b), *aligned(step, a, b))


@rule("is_finite")
def _is_finite(step: Step, x: Variable) -> list[Variable]:
    return step.inline(lambda x: jnp.abs(x) < np.inf, x)


@rule("not")
def _not(step: Step, x: Variable) -> list[Variable]:
    _require_boolean(step)
    return step.inline(lambda x: lax.eq(x, np.False_), x)


@rule("select_n")
def select(step: Step, which: Variable, *cases: Variable) -> Variable:
    shape = cases[0].shape
    like: dict[str, Any] = {"shape": shape, "dtype": cases[0].dtype, "name": "select_n"}
    if which.role != Role.EXACT:
        which = broadcast(step, which, shape)
        return step.emit(Select(), which, *cases, execute=lax.select_n, **like)
    axes = {axis: axis for axis in range(len(shape))}
    kind = Move(lax.select_n, indices=1, reads=lambda _: same_index(axes, shape))
    return move(step, kind, which, *cases, **like)


def _relu(x: Array) -> Array:
    return jnp.maximum(x, np.zeros((), x.dtype))


@rule("max", "min", "or", "and")
def _extremum(step: Step, a: Variable, b: Variable) -> Variable:
    _require_boolean(step)
    for x, other in ((a, b), (b, a)):
        if step.fill(other) == -_sign(step) * math.inf:
            return broadcast(step, x, step.shape)
        if step.name == "max" and step.fill(other) == 0 and is_float(step.dtype):
            x = broadcast(step, x, step.shape)
            return step.emit(Elementwise(RELU), x, execute=_relu, name="relu")
    return step.emit(Extremum(_sign(step)), *aligned(step, a, b))


@rule("clamp")
def _clamp(step: Step, low: Variable, x: Variable, high: Variable) -> list[Variable]:
    return step.inline(lambda low, x, high: lax.min(lax.max(x, low), high), low, x, high)


@rule("reduce_max", "reduce_min", "reduce_or", "reduce_and", reads=["axes"])
def _reduce(step: Step, x: Variable) -> Variable:
    _require_boolean(step)
    axes = tuple(sorted(step.params["axes"]))
    if any(x.shape[axis] == 0 for axis in axes):
        raise Refusal("it reduces an empty axis")
    if x.size == math.prod(step.shape):
        return reshape(step, x, step.shape)
    return step.emit(Extremum(_sign(step), axes), x)


def _tiles(x: Array, *, sizes: Shape, counts: Shape) -> Array:
    """Windows that lie side by side, with their elements on a new first axis."""
    x = lax.slice(x, (0,) * x.ndim, [n * size for n, size in zip(counts, sizes, strict=True)])
    x = x.reshape([length for pair in zip(counts, sizes, strict=True) for length in pair])
    return x.transpose(*range(1, x.ndim, 2), *range(0, x.ndim, 2)).reshape(-1, *counts)


def _taps(x: Array, *, sizes: Shape, counts: Shape, strides: Shape, dilation: Shape) -> Array:
    """Any windows, with their elements on a new first axis."""
    extent = (np.array(counts) - 1) * strides + 1
    starts = (np.multiply(tap, dilation) for tap in product(*map(range, sizes)))
    return jnp.stack([lax.slice(x, at.tolist(), (at + extent).tolist(), strides) for at in starts])


@rule("reduce_window_max", "reduce_window_min", reads=WINDOW)
def _pool(step: Step, x: Variable) -> Variable:
    if not is_float(step.dtype):
        raise Refusal("it pools integers that depend on the box")
    sizes, strides, padding, base, dilation = (tuple(step.params[key]) for key in WINDOW)
    sign, counts = _sign(step), step.shape
    config = [(*ends, gap - 1) for ends, gap in zip(padding, base, strict=True)]
    if np.any(config):
        (x,) = step.inline(lambda x: lax.pad(x, np.array(-sign * np.inf, x.dtype), config), x)
    ones = (1,) * len(counts)
    unpadded = dict(
        zip(WINDOW, (sizes, strides, [(0, 0)] * len(ones), ones, dilation), strict=True)
    )

    def reads(_: int) -> ReceptiveField:
        return {
            axis + 1: read
            for axis, read in window_receptive_field(x.shape, counts, unpadded).items()
        }

    taps = math.prod(sizes)
    tiled = all(n == 1 or k == s for n, k, s in zip(counts, sizes, strides, strict=True))
    if tiled and dilation == ones:
        kind = Move(call(_tiles, sizes=sizes, counts=counts), reads=reads)
    else:
        gather = call(_taps, sizes=sizes, counts=counts, strides=strides, dilation=dilation)
        kind = Move(gather, taps, reads=reads)
    windows = move(step, kind, x, shape=(taps, *counts), name="windows")
    if taps == 1:
        return reshape(step, windows, counts)
    execute = call(lax.reduce_max if sign > 0 else lax.reduce_min, axes=(0,))
    return step.emit(Extremum(sign, (0,)), windows, execute=execute)
