"""What an entry of an operator table is, and what the entries share.

An entry is a function whose signature is its declaration. Inputs arrive by position (None for an
omitted one) and attributes by name, so one parameter serves an attribute that a later opset made
an input. An attribute without a parameter is refused, as is a value outside the entry's
`choices`. The key `("Softmax", 13)` holds from opset 13 until the next key of that name.

Values known while tracing (shapes, indices, scalars) are NumPy arrays, and the others JAX arrays.
NumPy may move floats, but only `shapes` computes with them: the verifier must see every rounding.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from onnx import NodeProto

from absint.numerics.formats import is_float

Value = np.ndarray | jax.Array
Integers = Value | Sequence[int]


@dataclass(frozen=True)
class Operator:
    """The translation of an operator.

    `apply` returns a value, or a tuple of `outputs` values. `choices` holds the supported values
    of the attributes that are supported only in part. With `spare_outputs`, a node may declare
    further outputs as long as nothing reads them. If `outputs` is None the node decides, and
    `apply` gets their number as `num_outputs`. The float inputs at the positions `known` arrive
    as NumPy arrays if their value is certain.
    """

    apply: Callable[..., Any]
    choices: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    outputs: int | None = 1
    spare_outputs: bool = False
    known: tuple[int, ...] = ()


@dataclass(frozen=True)
class Node:
    """A node with its translation. An omitted input has the name ""."""

    name: str
    op_type: str
    operator: Operator
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    proto: NodeProto

    def apply(self, *operands: Value | None) -> tuple[Value, ...]:
        """The values of the outputs."""
        result = self.operator.apply(*operands, **self.attributes)
        return result if isinstance(result, tuple) else (result,)


Table = dict[tuple[str, int], Operator]


def known(value: Any, what: str) -> np.ndarray:
    """Read an attribute, or an input that has to be known while tracing."""
    if isinstance(value, jax.Array):
        raise ValueError(f"its {what} must be constant or computed exactly from shapes alone")
    return np.asarray(value)


def integers(value: Any, what: str) -> list[int]:
    """Read a `known` value as a list."""
    return [int(item) for item in known(value, what).ravel()]


def float32(number: float) -> float:
    """The value that `number` has as an attribute."""
    return float(np.float32(number))


def scalar(number: float, like: Value) -> np.ndarray:
    """A literal of the type of `like`, which must hold it exactly."""
    return np.asarray(number, jax.dtypes.canonicalize_dtype(like.dtype))


def widened(x: Value) -> jax.Array:
    """`x` in a floating-point type that holds every attribute."""
    require_floats(x)
    return jax.lax.convert_element_type(x, np.float32 if x.dtype.itemsize < 4 else x.dtype)


def staged(value: Value) -> Value:
    """Check that JAX can hold `value`: without x64 it would wrap a large integer silently."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "iu":
        narrow = value.astype(jax.dtypes.canonicalize_dtype(value.dtype))
        if not np.array_equal(narrow, value):
            raise ValueError("it needs 64-bit integers; set JAX_ENABLE_X64=1")
        return narrow
    return value


def mover(*values: Value) -> ModuleType:
    """The library to move `values` with: NumPy keeps known values known."""
    return np if all(isinstance(value, np.ndarray) for value in values) else jnp


def known_integers(*values: Value) -> bool:
    """Whether NumPy may compute with `values`."""
    return mover(*values) is np and not any(is_float(value.dtype) for value in values)


def require_exact(estimate: Any, dtype: np.dtype) -> None:
    """Refuse an integer result that runtimes wrap, saturate or round by way of float64."""
    if not (np.abs(estimate) <= min(np.iinfo(dtype).max, 2**53 - 1)).all():
        raise ValueError(f"runtimes disagree on a result this large in {dtype}")


def require_floats(*values: Value) -> None:
    """Refuse operands that are not all of one floating-point type."""
    dtypes = {value.dtype for value in values}
    if len(dtypes) > 1 or not is_float(values[0].dtype):
        found = " and ".join(sorted(map(str, dtypes)))
        raise ValueError(f"its operands must have one floating-point type, not {found}")


def require_broadcast(operand: Value, x: Value, what: str) -> None:
    """Refuse an operand that would enlarge `x`."""
    if np.broadcast_shapes(x.shape, operand.shape) != x.shape:
        raise ValueError(f"its {what} does not broadcast to {x.shape}")


def broadcasting(operation: Callable[..., jax.Array], *operands: Value) -> jax.Array:
    """Apply a lax operation with NumPy's broadcasting, but without its type promotion."""
    rank = max(operand.ndim for operand in operands)
    return operation(
        *(staged(x.reshape((1,) * (rank - x.ndim) + x.shape) if x.ndim else x) for x in operands)
    )


def with_attribute(operation: Callable[..., jax.Array], x: Value, number: float) -> jax.Array:
    """Combine `x` with a float attribute, which is a float32 that must not be rounded first."""
    wide = widened(x)
    return jax.lax.convert_element_type(operation(wide, scalar(number, wide)), x.dtype)


def scaled(x: Value, factor: float) -> Value:
    """Multiply `x` by a float attribute."""
    return x if factor == 1 else with_attribute(jax.lax.mul, x, factor)


def per_channel(vector: Value, x: Value) -> Value:
    """Shape a vector to broadcast along the channel axis of `x`."""
    return vector.reshape((1, x.shape[1]) + (1,) * (x.ndim - 2))


def divide_by_count(total: jax.Array, count: int | np.ndarray) -> jax.Array:
    """Turn sums into means, in float32 if the sums' own type cannot hold the counts."""
    counts = np.asarray(count)
    exact = counts.max(initial=0) <= 2 ** (jnp.finfo(total.dtype).nmant + 1)
    dtype = total.dtype if exact else jnp.promote_types(total.dtype, np.float32)
    return broadcasting(jax.lax.div, total.astype(dtype), counts.astype(dtype)).astype(total.dtype)
