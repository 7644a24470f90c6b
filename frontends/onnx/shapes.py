"""Follow shape arithmetic through floats, as in floor(float(height) · 1.5).

A result counts as certain only if no rounding can change it. Otherwise a sum of constants could
choose an index by the order of its terms, unseen by the verifier.
"""

from collections.abc import Callable, Mapping

import numpy as np

from absint.frontends.onnx.loading import DTYPES
from absint.frontends.onnx.table import Node
from absint.numerics.formats import is_float

LONGEST = 64
"""Larger arrays are data, and not worth following."""
MOVEMENTS = ("Concat", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze")
ARITHMETIC: dict[str, Callable[..., np.ndarray]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Cast": np.asarray,
}


def certain_result(node: Node, certain: Mapping[str, np.ndarray]) -> np.ndarray | None:
    """The output of `node`, if its inputs are `certain` and every runtime gets the same."""
    if not all(
        name in certain and certain[name].size <= LONGEST for name in filter(None, node.inputs)
    ):
        return None
    if node.op_type in MOVEMENTS:
        return np.asarray(node.operator.apply(*map(certain.get, node.inputs), **node.attributes))
    if node.op_type not in ARITHMETIC:
        return None
    operands = [certain[name] for name in node.inputs]
    dtype = DTYPES[node.attributes["to"]] if node.op_type == "Cast" else operands[0].dtype
    with np.errstate(all="ignore"):
        result = np.asarray(ARITHMETIC[node.op_type](*(x.astype(np.float64) for x in operands)))
        if node.op_type == "Div" and is_float(dtype):
            # A compiler may multiply by the reciprocal instead.
            result = np.where(operands[0] * np.reciprocal(operands[1]) == result, result, np.nan)
    short = all(_is_short(x.astype(np.float64)) for x in (*operands, result))
    wraps = dtype.kind == "u" and (result < 0).any()
    return result.astype(dtype) if short and dtype.itemsize >= 4 and not wraps else None


def _is_short(x: np.ndarray) -> bool:
    """Multiples of 1/16 below 2^16 leave float32 four bits to spare for sums in any order."""
    return bool((np.abs(x) < 2**16).all() and (x * 16 % 1 == 0).all())
