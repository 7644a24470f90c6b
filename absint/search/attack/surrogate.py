"""Run a program with its own values, but with useful derivatives where its own are zero.

This is the straight-through estimator: a step function gets the slope of a smooth curve.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from absint.numerics.formats import is_float
from absint.program.nested import Chain, Loop
from absint.program.operations import (
    Cast,
    Compare,
    Elementwise,
    Extremum,
    Move,
    Operation,
    Role,
    Select,
)
from absint.relaxations.function import Staircase
from absint.relaxations.table import RELU
from absint.search.attack.convolutions import execute_quickly

SATURATING = ("tanh", "logistic", "erf")


class Surrogate(NamedTuple):
    """The derivatives that one start descends along."""

    width: Any
    """Of the curve that stands for a jump, as a share of the mean size of its layer's operands."""
    leak: Any
    """The slope of an inactive ReLU. A tenth of it is added to that of a saturating function."""


class Value(NamedTuple):
    array: Array
    soft: Array | None = None
    """Booleans and integers have no derivative, so this float carries theirs."""

    @property
    def as_float(self) -> Array:
        if self.soft is not None:
            return self.soft
        return self.array if is_float(self.array.dtype) else self.array.astype(jnp.float32)


def run_operation(surrogate: Surrogate, operation: Operation, *operands: Value) -> Sequence[Value]:
    """A step for `Program.walk`."""
    kind, arrays = operation.kind, [x.array for x in operands]
    if isinstance(kind, Chain):
        return kind.body.walk(lambda *step: run_operation(surrogate, *step), operands)
    if isinstance(kind, Loop) and kind.condition is not None:
        # JAX has no reverse derivative of a `while`.
        arrays = lax.stop_gradient(arrays)
    results = execute_quickly(operation, *arrays)
    if len(results) != 1 or operation.output.role != Role.VARYING:
        return list(map(Value, results))
    if is_float(operation.output.dtype):
        return [Value(_float_result(surrogate, operation, results[0], operands))]
    return [Value(results[0], _soft_result(surrogate, operation, results[0], operands))]


def _float_result(
    surrogate: Surrogate, operation: Operation, y: Array, operands: Sequence[Value]
) -> Array:
    kind = operation.kind
    if isinstance(kind, Elementwise):
        x, function = operands[0].array, kind.function
        if function == RELU:
            return _sloped(lax.stop_gradient(y), x, jnp.where(x > 0, 1, surrogate.leak))
        if isinstance(function, Staircase):
            return _sloped(y, x, _jump_slope(x, surrogate) if function.name == "sign" else 1.0)
        if function.name in SATURATING:
            return _sloped(y, x, surrogate.leak / 10)
    if isinstance(kind, Cast) and operands[0].soft is not None:
        return _sloped(y, operands[0].soft, 1.0)
    if isinstance(kind, Select) and len(operands) == 3 and operands[0].soft is not None:
        jump = operands[2].array - operands[1].array
        # A choice often guards against a case that isn't finite.
        return _sloped(y, operands[0].soft, jnp.where(jnp.isfinite(jump), jump, 0))
    return y


def _soft_result(
    surrogate: Surrogate, operation: Operation, y: Array, operands: Sequence[Value]
) -> Array | None:
    kind, floats = operation.kind, [x.as_float for x in operands]
    if isinstance(kind, Compare) and kind.if_less != kind.if_greater:
        gap = floats[0] - floats[1] if kind.if_greater else floats[1] - floats[0]
        return _sloped(y.astype(jnp.float32), gap, _jump_slope(gap, surrogate) / 2)
    if isinstance(kind, Extremum) and kind.axes is None:
        return _sloped(y.astype(jnp.float32), floats[0] + floats[1], 1.0)
    if isinstance(kind, Move) and len(operands) == 1 and operands[0].soft is not None:
        return kind.rearrange(operands[0].soft)
    if operation.primitive == "convert_element_type":
        return _sloped(y.astype(jnp.float32), floats[0], 1.0)
    return None


def _jump_slope(x: Array, surrogate: Surrogate) -> Array:
    """The slope of a curve that rises from -1 to 1, and whose tails are too long to underflow."""
    x = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    width = surrogate.width * jnp.abs(x).mean()
    width = jnp.where(width > 0, width, 1)
    return (2 / math.pi) / (width * (1 + jnp.square(x / width)))


def _sloped(y: Array, x: Array, slope: Any) -> Array:
    """`y`, with `slope` added to its derivative by `x`."""
    return _with_slope(y, x, lax.stop_gradient(jnp.asarray(slope, y.dtype)))


@jax.custom_jvp
def _with_slope(y: Array, x: Array, slope: Array) -> Array:
    return y


@_with_slope.defjvp
def _derivative(values: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    y, _, slope = values
    return y, tangents[0] + slope * tangents[1].astype(y.dtype)
