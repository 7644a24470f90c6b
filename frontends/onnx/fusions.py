"""Cover what onnxruntime computes when it fuses several nodes into a kernel of its own.

Most fusions only regroup sums and scalings, which the error model allows anyway. These don't.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from absint.frontends.onnx.normalization import cancellation, rounding_error
from absint.frontends.onnx.table import Node, Operator, Value, widened
from absint.numerics.formats import is_float

GELU_CONSTANTS = (0.5, 1.0, math.sqrt(2), math.sqrt(2 / math.pi), 0.044715, 0.0356774081363)
GELU_TOLERANCE = 2e-5
"""onnxruntime takes a constant for one of GELU's if it is within half of this, relatively."""


def cover_fusions(nodes: Sequence[Node], constants: Mapping[str, np.ndarray]) -> tuple[Node, ...]:
    """The nodes, with wider error bounds for those that a fused kernel computes otherwise."""
    producers = {name: node for node in nodes for name in node.outputs}
    covered = [_cover_variance(node, producers) for node in nodes]
    if any(node.op_type in ("Erf", "Tanh") for node in nodes):
        covered = [_cover_gelu_constant(node, producers, constants) for node in covered]
    return tuple(covered)


def _origin(name: str, producers: Mapping[str, Node]) -> str:
    """The value that `name` is a copy of, which is what a runtime's patterns see."""
    while (found := producers.get(name)) and found.op_type in ("Cast", "Identity"):
        name = found.inputs[0]
    return name


def _cover_variance(node: Node, producers: Mapping[str, Node]) -> Node:
    """E[(x - E[x])²] may become part of a LayerNormalization."""

    def source(name: str, *op_types: str) -> Node | None:
        found = producers.get(_origin(name, producers))
        return found if found and found.op_type in op_types else None

    square = source(node.inputs[0], "Pow", "Mul") if node.op_type == "ReduceMean" else None
    centred = source(square.inputs[0], "Sub") if square else None
    if centred is None or source(centred.inputs[1], "ReduceMean") is None:
        return node
    operator = Operator(partial(_variance, node.operator))
    return replace(node, operator=operator, inputs=(centred.inputs[0], *node.inputs))


def _variance(mean: Operator, x: Value, squares: Value, *axes: Value, **attributes: Any) -> Value:
    variance = mean.apply(squares, *axes, **attributes)
    if variance.ndim != x.ndim or squares.shape != x.shape:
        return variance
    reduced = tuple(axis for axis, size in enumerate(variance.shape) if size == 1)
    return lax.add(variance, cancellation(widened(x), reduced).astype(variance.dtype))


def _cover_gelu_constant(
    node: Node, producers: Mapping[str, Node], constants: Mapping[str, np.ndarray]
) -> Node:
    """A fused GELU has its own constants: it reads a divisor 1.4142 as √2."""
    for at, name in enumerate(node.inputs if node.op_type in ("Add", "Mul", "Div") else ()):
        x = constants.get(_origin(name, producers))
        if x is None or x.size != 1 or not is_float(x.dtype) or x.dtype.itemsize < 4:
            continue
        distance = min(abs(x.item() / exact - 1) for exact in GELU_CONSTANTS)
        if jnp.finfo(x.dtype).eps / 2 < distance < GELU_TOLERANCE:
            operator = Operator(partial(_with_uncertain_operand, node.operator, at, distance))
            return replace(node, operator=operator)
    return node


def _with_uncertain_operand(operator: Operator, at: int, distance: float, *given: Value) -> Value:
    # Counted in float32, since float64 would take billions of roundings to get as far.
    single = np.zeros((), np.float32)
    error = rounding_error(math.ceil(distance * 2**24) + 2, single).astype(given[at].dtype)
    operands = list(given)
    operands[at] = lax.add(given[at], lax.mul(given[at], error))
    return operator.apply(*operands)
