"""Take the linear maps out of a trace, and turn them into matrices."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy import sparse

from absint.program.convolution import Convolution
from absint.program.maps import LinearMap, Pattern, Scale, Weighted
from absint.program.products import Dot
from absint.search.network.filters import Filters
from absint.search.network.matrices import Dense, Identity, Matrix, Run, Sparse, Traced


class Entries(NamedTuple):
    """A sparse matrix. An entry with a negative index is left out."""

    rows: Any
    columns: Any
    values: Any


def exported(linear: LinearMap) -> Any:
    """In a trace, the arrays from which `matrix_of` can build the map."""
    inputs, outputs = math.prod(linear.source), math.prod(linear.target)
    if isinstance(linear, Scale):
        factor = jnp.broadcast_to(jnp.asarray(linear.factor, float), linear.source).ravel()
        return Entries(np.arange(inputs), np.arange(inputs), factor)
    if isinstance(linear, Pattern) and linear.fan_in == 0:
        read = linear(jnp.arange(1.0, inputs + 1).reshape(linear.source))
        return Entries(np.arange(outputs), read.ravel() - 1, np.ones(outputs))
    if isinstance(linear, Pattern) and linear.fan_out == 0:
        reader = linear.pull_back(jnp.arange(1.0, outputs + 1).reshape(*linear.target, 1))
        return Entries(reader.ravel() - 1, np.arange(inputs), np.ones(inputs))
    return linear


SPARSEST_DENSE = 0.02


def matrix_of(linear: Any, shape: tuple[int, int], run: Run) -> Matrix:
    """From what `exported` returned, or None for the identity."""
    if linear is None:
        return Identity()
    if isinstance(linear, Entries):
        return _sparse(linear, shape)
    if isinstance(linear, Weighted):
        form, weights = linear.form, _finite(np.asarray(linear.weights))
        if isinstance(form, Dot):
            dense = Dense(form, linear.side, weights)
            is_plain = weights.size == math.prod(shape) and not form.batch[0]
            if is_plain and np.count_nonzero(weights) < SPARSEST_DENSE * weights.size:
                return Sparse(dense.flat())
            return dense
        if isinstance(form, Convolution) and linear.side == 0 and form.batch_groups == 1:
            return Filters(form, weights)
    traced = Traced(linear, run)
    if isinstance(linear, Pattern):
        numbers = np.arange(1.0, shape[0] + 1)
        readers, reader = traced.pull_back(np.stack([np.ones(shape[0]), numbers], 1)).T
        if (readers <= 1).all():
            return _sparse(Entries(reader - 1, np.arange(shape[1]), readers), shape)
    return traced


def _sparse(entries: Entries, shape: tuple[int, int]) -> Sparse:
    if not (np.isfinite(entries.rows).all() and np.isfinite(entries.columns).all()):
        raise RuntimeError("A rearrangement of an array yields what isn't one of its elements.")
    kept = (entries.rows >= 0) & (entries.columns >= 0)
    rows, columns = (np.asarray(x)[kept].astype(np.int32) for x in entries[:2])
    values = _finite(np.float64(entries.values))[kept]
    return Sparse(sparse.csr_array((values, (rows, columns)), shape))


def _finite(weights: Any) -> np.ndarray:
    """A result that reads a weight that isn't finite has infinite noise anyway."""
    return weights if np.isfinite(weights).all() else np.where(np.isfinite(weights), weights, 0)
