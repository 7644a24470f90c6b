"""Sums, extrema and their positions along axes."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from absint.frontends.onnx.table import (
    Integers,
    Node,
    Operator,
    Table,
    Value,
    divide_by_count,
    integers,
    known_integers,
    mover,
    require_exact,
    require_floats,
    scalar,
    staged,
)
from absint.numerics.formats import is_float

Axes = tuple[int, ...]
Reduce = Callable[[Value, Axes], Value]


def _sum(x: Value, axes: Axes) -> Value:
    return lax.reduce_sum(x, axes) if axes else x


def _mean(x: Value, axes: Axes) -> Value:
    count = math.prod(x.shape[axis] for axis in axes)
    if count == 0:
        raise ValueError("the mean of no elements is undefined")
    return divide_by_count(lax.reduce_sum(x, axes), count) if axes else x


def mean(x: Value, axes: Axes) -> jax.Array:
    """The mean over `axes`, which are kept with size 1."""
    return lax.expand_dims(_mean(x, axes), axes)


def _product(x: Value, axes: Axes) -> Value:
    if is_float(x.dtype):
        raise ValueError("only the product of integers is supported")
    return lax.reduce_prod(x, axes)


def _extremum(of_numbers: Reduce, of_booleans: Reduce) -> Reduce:
    return lambda x, axes: (of_booleans if x.dtype == bool else of_numbers)(x, axes)


def _log_sum_exp(x: Value, axes: Axes) -> Value:
    peak = lax.reduce_max(x, axes)
    peak = lax.stop_gradient(jnp.where(lax.is_finite(peak), peak, scalar(0, x)))
    terms = lax.exp(lax.sub(x, lax.expand_dims(peak, axes)))
    if math.prod(x.shape[axis] for axis in axes) > jnp.finfo(x.dtype).max.item():
        # The standard asks for a finite result, so no runtime holds this total in float16.
        terms = terms.astype(np.float32)
    return lax.log(lax.reduce_sum(terms, axes)).astype(x.dtype) + peak


def _axes(x: Value, axes: Integers | None, noop_with_empty_axes: int) -> Axes:
    listed = [] if axes is None else integers(axes, "axes")
    if not listed and not noop_with_empty_axes:
        listed = list(range(x.ndim))
    return tuple(sorted(normalize_axis_tuple(listed, x.ndim)))


def reduced_axes(node: Node, values: Mapping[str, Value]) -> Axes:
    """The axes that a reduction's node runs over."""
    x, *given = (values[name] for name in node.inputs if name)
    axes = given[0] if given else node.attributes.get("axes")
    return _axes(x, axes, node.attributes.get("noop_with_empty_axes", 0))


def _reduction(reduce: Reduce, on_integers: Callable[..., Any] | None = None) -> Operator:
    def apply(
        x: Value, axes: Integers | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Value:
        reduced = _axes(x, axes, noop_with_empty_axes)
        if on_integers is None:
            require_floats(x)
        elif known_integers(x):
            if on_integers in (np.sum, np.prod):
                require_exact(on_integers(np.abs(x.astype(np.float64)), reduced), x.dtype)
            return np.asarray(on_integers(x, reduced, keepdims=bool(keepdims)), x.dtype)
        result = reduce(x, reduced)
        return lax.expand_dims(result, reduced) if keepdims else result

    return Operator(apply)


def _global_pool(reduce: Reduce) -> Operator:
    apply = _reduction(reduce).apply
    return Operator(lambda x: apply(x, range(2, x.ndim), noop_with_empty_axes=1))


def _position(traced: Callable[..., jax.Array], on_integers: Callable[..., Any]) -> Operator:
    def apply(x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
        axis = normalize_axis_index(axis, x.ndim)
        x = mover(x).flip(x, axis) if select_last_index else x
        found = (on_integers if known_integers(x) else traced)(x, axis, keepdims=bool(keepdims))
        return x.shape[axis] - 1 - found if select_last_index else found

    return Operator(apply)


def _cumulative_sum(x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    (along,) = (normalize_axis_index(index, x.ndim) for index in integers(axis, "axis"))
    if exclusive and x.size:
        # Shift the terms: subtracting each from its sum would round.
        config = [(0, 0, 0)] * x.ndim
        config[along] = (-1, 1, 0) if reverse else (1, -1, 0)
        x = lax.pad(staged(x), scalar(0, x), config)
    return lax.cumsum(jnp.asarray(staged(x)), along, bool(reverse))


OPERATORS: Table = {
    ("ReduceSum", 7): _reduction(_sum, np.sum),
    ("ReduceMean", 7): _reduction(_mean),
    ("ReduceProd", 7): _reduction(_product, np.prod),
    ("ReduceMax", 7): _reduction(_extremum(lax.reduce_max, lax.reduce_or), np.max),
    ("ReduceMin", 7): _reduction(_extremum(lax.reduce_min, lax.reduce_and), np.min),
    ("ReduceL1", 7): _reduction(lambda x, axes: _sum(lax.abs(x), axes)),
    ("ReduceL2", 7): _reduction(lambda x, axes: lax.sqrt(_sum(lax.square(x), axes))),
    ("ReduceSumSquare", 7): _reduction(lambda x, axes: _sum(lax.square(x), axes)),
    ("ReduceLogSum", 7): _reduction(lambda x, axes: lax.log(_sum(x, axes))),
    ("ReduceLogSumExp", 7): _reduction(_log_sum_exp),
    ("GlobalAveragePool", 7): _global_pool(_mean),
    ("GlobalMaxPool", 7): _global_pool(lax.reduce_max),
    ("ArgMax", 7): _position(jnp.argmax, np.argmax),
    ("ArgMin", 7): _position(jnp.argmin, np.argmin),
    ("CumSum", 11): Operator(_cumulative_sum),
}
