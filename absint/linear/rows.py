"""Which elements of an array can share one row of a backward pass.

Two elements whose receptive fields don't meet have coefficients with disjoint supports, so one row
can carry both. Along each axis the elements a fixed period apart share a row.
"""

import math
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from absint.linear.graph import Vertex
from absint.program.maps import ReceptiveField, Shape, is_identity, same_index

LARGEST_WINDOW_MATRIX = 2**20


@dataclass(frozen=True)
class Rows:
    """The rows that bound every element of an array of the given shape."""

    shape: Shape
    periods: Shape
    receptive_fields: dict[Vertex, ReceptiveField]

    @classmethod
    def plan(cls, target: Vertex) -> "Rows":
        shape = target.shape
        receptive_fields = _trace_receptive_fields(target)
        periods = tuple(_period(axis, size, receptive_fields) for axis, size in enumerate(shape))
        return cls(shape, periods, receptive_fields)

    @property
    def count(self) -> int:
        return math.prod(self.periods)

    @property
    def shared(self) -> list[int]:
        return [axis for axis, size in enumerate(self.shape) if self.periods[axis] < size]

    def seed(self, indices: Array, dtype: jnp.dtype) -> Array:
        """The rows with the given indices, stacked on the last axis."""
        return (self._row_of_each()[..., None] == indices).astype(dtype)

    def total(self, node: Vertex, coefficients: Array, weights: Array) -> Array:
        """Σ coefficients · weights over `node`, apart for each index of the shared axes."""
        reads = [self.receptive_fields[node][axis] for axis in self.shared]
        kept = [axis for axis, _ in reads]
        others = tuple(axis for axis in range(len(node.shape)) if axis not in kept)
        # As a product this is many times faster on the CPU than as a reduction.
        axes = ((others, others), (kept, kept))
        total = lax.dot_general(weights, coefficients, axes, precision=lax.Precision.HIGHEST)
        for at, (_, matrix) in enumerate(reads):
            if not is_identity(matrix):
                windows = jnp.asarray(matrix.toarray(), total.dtype)
                numbers = (((1,), (at,)), ((), ()))
                total = lax.dot_general(windows, total, numbers, precision=lax.Precision.HIGHEST)
                total = jnp.moveaxis(total, 0, at)
        return total

    def largest(self, node: Vertex, sizes: Array) -> Array:
        """Like `total`, with the maximum of non-negative numbers in place of the weighted sum."""
        reads = [self.receptive_fields[node][axis] for axis in self.shared]
        sizes = jnp.where(sizes < jnp.inf, sizes, jnp.inf)
        sizes = jnp.moveaxis(sizes, [axis for axis, _ in reads], range(len(reads)))
        sizes = sizes.max(range(len(reads), len(node.shape)), initial=0)
        for at, (_, matrix) in enumerate(reads):
            if not is_identity(matrix):
                windows = matrix.toarray().astype(bool)
                each = jnp.where(windows, jnp.moveaxis(sizes, at, -1)[..., None, :], 0)
                sizes = jnp.moveaxis(each.max(-1), -1, at)
        return sizes

    def unpack(self, totals: Array) -> Array:
        """Give each element the total of its own row."""
        if not self.shared:
            return totals.reshape(self.shape)
        position = np.indices(self.shape, dtype=np.int32)
        return totals[(*position[self.shared], self._row_of_each())]

    def _row_of_each(self) -> np.ndarray:
        row = np.zeros(self.shape, np.int32)
        for index, period in zip(np.indices(self.shape, sparse=True), self.periods, strict=True):
            row = row * period + (index % period).astype(np.int32)
        return row


def _trace_receptive_fields(target: Vertex) -> dict[Vertex, ReceptiveField]:
    long_axes = {axis: axis for axis, size in enumerate(target.shape) if size > 1}
    receptive_fields = {target: same_index(long_axes, target.shape)}
    for node in target.ancestors:
        for linear, parent in node.parents:
            step = linear.receptive_field() if receptive_fields[node] else {}
            path = {
                axis: (step[at][0], matrix @ step[at][1])
                for axis, (at, matrix) in receptive_fields[node].items()
                if at in step
            }
            if parent in receptive_fields:
                path = {
                    axis: (at, matrix + path[axis][1])
                    for axis, (at, matrix) in receptive_fields[parent].items()
                    if axis in path and path[axis][0] == at
                }
            receptive_fields[parent] = path
    return receptive_fields


def _period(axis: int, size: int, receptive_fields: dict[Vertex, ReceptiveField]) -> int:
    if any(axis not in receptive_field for receptive_field in receptive_fields.values()):
        return size
    period = 1
    for receptive_field in receptive_fields.values():
        _, matrix = receptive_field[axis]
        if not is_identity(matrix):
            if math.prod(matrix.shape) > LARGEST_WINDOW_MATRIX:
                return size
            first, second = (matrix @ matrix.T).nonzero()
            period = max(period, int(np.max(first - second, initial=0)) + 1)
    return period
