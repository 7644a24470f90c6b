"""Sums along axes and over windows."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from jax import Array, lax

from absint.engine.builder import Step
from absint.engine.calls import call
from absint.engine.rules.arithmetic import require_float
from absint.engine.rules.integers import discrete
from absint.engine.rules.table import rule
from absint.numerics.formats import is_float
from absint.program.maps import ReceptiveField, Shape, kept_axes, same_index, window_reads
from absint.program.operations import Sum, Variable
from absint.relaxations import integers

WINDOW = ("window_dimensions", "window_strides", "padding", "base_dilation", "window_dilation")


@rule("reduce_sum", reads=["axes"])
def _reduce_sum(step: Step, x: Variable) -> Variable:
    if not is_float(step.dtype):
        return discrete(step, call(integers.total, add_up=step.primitive), x)
    axes, shape = tuple(sorted(step.params["axes"])), step.shape
    terms = math.prod(x.shape[axis] for axis in axes)
    kept = kept_axes(x.shape, axes)
    kind = Sum(step.primitive, terms, 1, lambda: same_index(kept, shape), axes=axes)
    return step.emit(kind, x)


@rule("cumsum", reads=["axis", "reverse"])
def _cumsum(step: Step, x: Variable) -> Variable:
    if not is_float(step.dtype):
        return discrete(step, call(integers.total, add_up=step.primitive), x)
    terms = x.shape[step.params["axis"]]
    return step.emit(Sum(step.primitive, terms, terms), x)


def window_receptive_field(
    source: Shape, target: Shape, params: Mapping[str, Any]
) -> ReceptiveField:
    reads = {}
    for axis, size in enumerate(source):
        window, stride, (low, _), base, dilation = (params[key][axis] for key in WINDOW)
        reads[axis] = axis, window_reads(size, target[axis], window, stride, low, base, dilation)
    return reads


def _window_sum(x: Array, **params: Any) -> Array:
    # Padding apart keeps the transpose defined for every padding and dilation.
    zero = np.zeros((), x.dtype)
    sizes, strides, padding, base, dilation = (params[key] for key in WINDOW)
    x = lax.pad(x, zero, [(*ends, step - 1) for ends, step in zip(padding, base, strict=True)])
    return lax.reduce_window(x, zero, lax.add, sizes, strides, "VALID", None, dilation)


@rule("reduce_window_sum", reads=WINDOW)
def _reduce_window_sum(step: Step, x: Variable) -> Variable:
    require_float(step)
    params, shape = {key: step.params[key] for key in WINDOW}, step.shape
    terms = math.prod(params["window_dimensions"])
    total = call(_window_sum, **params)
    return step.emit(
        Sum(total, terms, terms, lambda: window_receptive_field(x.shape, shape, params)), x
    )
