"""JAX's primitives that move, reduce or contract elements, in NumPy.

Every array has one more axis than its variable. That first axis counts the examples, and has the
size 1 if they all share the array. Each function here takes an equation's operand types, result
type and parameters, and returns a function of such arrays, or None to leave the equation to XLA.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn
from numpy.lib.stride_tricks import sliding_window_view

from absint.engine.running.elementwise import Kernel
from absint.numerics.formats import is_float

Axes = Sequence[int]
EVERY = slice(None)


def structural_kernel(equation: JaxprEqn) -> Kernel | None:
    """None also if the equation sets a parameter that its function here doesn't read."""
    make = _KERNELS.get(equation.primitive.name)
    params = {key: value for key, value in equation.params.items() if value is not None}
    if make is None or not params.keys() <= _parameters(make):
        return None
    return make([x.aval for x in equation.invars], equation.outvars[0].aval, **params)


@cache
def _parameters(make: Callable[..., Any]) -> set[str]:
    return set(inspect.signature(make).parameters)


def stretched(x: np.ndarray, count: int) -> np.ndarray:
    """`x` for that many examples."""
    return x if len(x) == count else np.broadcast_to(x, (count, *x.shape[1:]))


def _after_first(axes: Axes) -> tuple[int, ...]:
    return tuple(axis + 1 for axis in axes)


def reshaping(shape: Axes) -> Kernel:
    return lambda x: x.reshape(len(x), *shape)


def _reshape(operands: Any, result: Any, new_sizes: Axes) -> Kernel:
    return reshaping(result.shape)


def _squeeze(operands: Any, result: Any, dimensions: Axes) -> Kernel:
    return reshaping(result.shape)


def _transpose(operands: Any, result: Any, permutation: Axes) -> Kernel:
    order = 0, *_after_first(permutation)
    return lambda x: x.transpose(order)


def _reverse(operands: Any, result: Any, dimensions: Axes) -> Kernel:
    return partial(np.flip, axis=_after_first(dimensions))


def _slice(
    operands: Any, result: Any, start_indices: Axes, limit_indices: Axes, strides: Axes = ()
) -> Kernel:
    part = EVERY, *map(slice, start_indices, limit_indices, strides or [1] * result.ndim)
    return lambda x: x[part]


def _split(operands: Any, result: Any, sizes: Axes, axis: int) -> Kernel:
    cuts = np.cumsum(sizes)[:-1]
    return lambda x: np.split(x, cuts, axis + 1)


def _unstack(operands: Any, result: Any, axis: int) -> Kernel:
    return lambda x: list(np.moveaxis(x, axis + 1, 0))


def _joining(join: Kernel, axis: int) -> Kernel:
    def kernel(*parts: np.ndarray) -> np.ndarray:
        count = max(map(len, parts))
        return join([stretched(x, count) for x in parts], axis + 1)

    return kernel


def _concatenate(operands: Any, result: Any, dimension: int) -> Kernel:
    return _joining(np.concatenate, dimension)


def _stack(operands: Any, result: Any, axis: int) -> Kernel:
    return _joining(np.stack, axis)


def _tile(operands: Any, result: Any, reps: Axes) -> Kernel:
    return lambda x: np.tile(x, (1, *reps))


def _iota(operands: Any, result: Any, dtype: Any, shape: Axes, dimension: int) -> Kernel:
    return lambda: np.indices(shape)[dimension].astype(dtype)[None]


def _pad(operands: Any, result: Any, padding_config: Sequence[Axes]) -> Kernel:
    """Element i of an axis lands at low + i·(interior + 1), unless that is outside the result."""
    sources, targets = [EVERY], [EVERY]
    for size, room, (low, _, interior) in zip(
        operands[0].shape, result.shape, padding_config, strict=True
    ):
        step = interior + 1
        first = max(-(low // step), 0)
        count = max(min(size, -((low - room) // step)) - first, 0)
        sources.append(slice(first, first + count))
        targets.append(slice(low + first * step, low + (first + count) * step, step))

    def kernel(x: np.ndarray, value: np.ndarray) -> np.ndarray:
        padded = np.empty((max(len(x), len(value)), *result.shape), x.dtype)
        padded[...] = value.reshape(len(value), *[1] * result.ndim)
        padded[tuple(targets)] = x[tuple(sources)]
        return padded

    return kernel


def _gather(
    operands: Any,
    result: Any,
    dimension_numbers: lax.GatherDimensionNumbers,
    slice_sizes: Axes,
    mode: lax.GatherScatterMode,
    unique_indices: bool,
    indices_are_sorted: bool,
) -> Kernel | None:
    """Only a gather of single elements, each named by one index for every axis."""
    shape, axes = operands[0].shape, tuple(range(operands[0].ndim))
    clips = mode in (lax.GatherScatterMode.CLIP, lax.GatherScatterMode.PROMISE_IN_BOUNDS)
    if not (axes and clips and dimension_numbers == lax.GatherDimensionNumbers((), axes, axes)):
        return None

    def kernel(x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        flat = np.ravel_multi_index(tuple(np.moveaxis(indices, -1, 0)), shape, mode="clip")
        found = np.take_along_axis(x.reshape(len(x), -1), flat.reshape(len(flat), -1), 1)
        return found.reshape(len(found), *result.shape)

    return kernel if result.size else None


def _reduce(function: np.ufunc, operands: Any, result: Any, axes: Axes) -> Kernel | None:
    if not operands[0].size or _is_narrow(result.dtype):
        return None
    return partial(function.reduce, axis=_after_first(axes), dtype=result.dtype)


def _position(function: Kernel, operands: Any, result: Any, axes: Axes, index_dtype: Any) -> Kernel:
    return lambda x: function(x, axes[0] + 1).astype(index_dtype)


def _cumulative_sum(operands: Any, result: Any, axis: int, reverse: bool) -> Kernel | None:
    if reverse or _is_narrow(result.dtype):
        return None
    return lambda x: np.cumsum(x, axis + 1, result.dtype)


def _is_narrow(dtype: np.dtype) -> bool:
    return is_float(dtype) and dtype.itemsize < 4


def _are_blas_types(*arrays: Any) -> bool:
    return any(all(x.dtype == dtype for x in arrays) for dtype in (np.float32, np.float64))


def _dot(
    operands: Any,
    result: Any,
    dimension_numbers: Any,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Kernel | None:
    """Always in the operands' full precision."""
    if not _are_blas_types(*operands, result):
        return None
    orders, sizes = [], []
    for side, (x, inner, batch) in enumerate(zip(operands, *dimension_numbers, strict=True)):
        free = [axis for axis in range(x.ndim) if axis not in (*inner, *batch)]
        groups = (batch, inner, free) if side else (batch, free, inner)
        orders.append((0, *(axis + 1 for group in groups for axis in group)))
        sizes.append([math.prod(x.shape[axis] for axis in group) for group in groups])

    def kernel(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        a = left.transpose(orders[0]).reshape(len(left), *sizes[0])
        b = right.transpose(orders[1]).reshape(len(right), *sizes[1])
        return _matmul(a, b).reshape(max(len(a), len(b)), *result.shape)

    return kernel


def _matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Multiply (example, batch, m, k) by (example, batch, k, n), in one product if possible."""
    (count, batch, m, k), (others, _, _, n) = a.shape, b.shape
    if k == 1:
        return a * b
    if batch == 1 and others == 1:
        return _for_blas(a.reshape(count * m, k)) @ _for_blas(b[0, 0])
    if batch == 1 and count == 1 and n == 1:
        return _for_blas(b[:, 0, :, 0]) @ _for_blas(a[0, 0].T)
    return _for_blas(a) @ _for_blas(b)


def _for_blas(x: np.ndarray) -> np.ndarray:
    """With other strides NumPy would fall back on a loop that is fifty times as slow."""
    return x if x.flags.c_contiguous or x.mT.flags.c_contiguous else np.ascontiguousarray(x)


def _convolve(
    operands: Any,
    result: Any,
    window_strides: Axes,
    padding: Sequence[Axes],
    lhs_dilation: Axes,
    rhs_dilation: Axes,
    dimension_numbers: lax.ConvDimensionNumbers,
    feature_group_count: int,
    batch_group_count: int,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Kernel | None:
    """A matrix product of the windows with the kernel, which has the convolution's own terms."""
    (batch, channel, *spatial), (filters, taken, *taps), placed = dimension_numbers
    is_plain = feature_group_count == batch_group_count == 1 and set(lhs_dilation) == {1}
    if not (is_plain and result.size and _are_blas_types(*operands, result)):
        return None
    if min(map(min, padding)) < 0:
        return None
    rank, window = len(spatial), [operands[1].shape[axis] for axis in taps]
    extents = [(size - 1) * step + 1 for size, step in zip(window, rhs_dilation, strict=True)]
    steps = (*window_strides, 1, *rhs_dilation)
    strided = EVERY, EVERY, *(slice(None, None, step) for step in steps)
    shape = [result.shape[axis] for axis in (placed[0], *placed[2:], placed[1])]
    back = 0, *_after_first(np.argsort([placed[0], *placed[2:], placed[1]]).tolist())
    terms = math.prod(window) * operands[1].shape[taken]

    def kernel(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        x = x.transpose(0, *_after_first((batch, *spatial, channel)))
        x = np.pad(x, [(0, 0), (0, 0), *map(tuple, padding), (0, 0)])
        windows = sliding_window_view(x, extents, tuple(range(2, 2 + rank)))[strided]
        # (example, batch, *positions, *taps, channel)
        windows = np.moveaxis(windows, 2 + rank, -1)
        weights = weights.transpose(0, *_after_first((*taps, taken, filters)))
        product = _matmul(
            windows.reshape(len(x), 1, math.prod(shape[:-1]), terms),
            weights.reshape(len(weights), 1, terms, shape[-1]),
        )
        return np.ascontiguousarray(product.reshape(-1, *shape).transpose(back))

    return kernel


_KERNELS: dict[str, Callable[..., Kernel | None]] = {
    "reshape": _reshape,
    "squeeze": _squeeze,
    "transpose": _transpose,
    "rev": _reverse,
    "slice": _slice,
    "split": _split,
    "unstack": _unstack,
    "concatenate": _concatenate,
    "stack": _stack,
    "tile": _tile,
    "iota": _iota,
    "pad": _pad,
    "gather": _gather,
    "reduce_sum": partial(_reduce, np.add),
    "reduce_max": partial(_reduce, np.maximum),
    "reduce_min": partial(_reduce, np.minimum),
    "reduce_and": partial(_reduce, np.bitwise_and),
    "reduce_or": partial(_reduce, np.bitwise_or),
    "argmax": partial(_position, np.argmax),
    "argmin": partial(_position, np.argmin),
    "cumsum": _cumulative_sum,
    "dot_general": _dot,
    "conv_general_dilated": _convolve,
}
