"""Which elements of an array can share one row of a backward pass.

Two elements whose receptive fields don't meet have coefficients with disjoint supports, so one row
can carry both. Along each axis the elements a fixed period apart share a row.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from absint.linear.graph import Vertex
from absint.linear.relaxation import LinearRelaxation
from absint.program.maps import ReceptiveField, Scale, Shape, is_identity, same_index

LARGEST_WINDOW_MATRIX = 2**20


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Windows:
    """Which elements of a vertex each element of the target reads, along the shared axes."""

    axes: Shape = field(default=(), metadata={"static": True})
    """The vertex's axis for each shared axis."""
    matrices: tuple[Array | np.ndarray | None, ...] = ()
    """For each, booleans as (target's index, vertex's index). None stands for the identity."""

    def total(self, coefficients: Array, weights: Array) -> Array:
        """Σ coefficients · weights over the vertex, as (*index of each shared axis, row)."""
        others = tuple(axis for axis in range(weights.ndim) if axis not in self.axes)
        # As a product this is many times faster on the CPU than as a reduction.
        axes = ((others, others), (self.axes, self.axes))
        total = lax.dot_general(weights, coefficients, axes, precision=lax.Precision.HIGHEST)
        for at, matrix in enumerate(self.matrices):
            if matrix is not None:
                windows, numbers = jnp.asarray(matrix, total.dtype), (((1,), (at,)), ((), ()))
                total = lax.dot_general(windows, total, numbers, precision=lax.Precision.HIGHEST)
                total = jnp.moveaxis(total, 0, at)
        return total

    def largest(self, sizes: Array) -> Array:
        """Like `total`, with the maximum of non-negative numbers in place of the weighted sum."""
        sizes = jnp.where(sizes < jnp.inf, sizes, jnp.inf)
        sizes = jnp.moveaxis(sizes, self.axes, range(len(self.axes)))
        sizes = sizes.max(range(len(self.axes), sizes.ndim - 1), initial=0)
        for at, matrix in enumerate(self.matrices):
            if matrix is not None:
                each = jnp.where(matrix, jnp.moveaxis(sizes, at, -1)[..., None, :], 0)
                sizes = jnp.moveaxis(each.max(-1), -1, at)
        return sizes


@dataclass(frozen=True)
class Rows:
    """The rows that bound every element of an array of the given shape."""

    shape: Shape
    periods: Shape
    receptive_fields: dict[Vertex, ReceptiveField]

    @classmethod
    def plan(cls, vertices: Sequence[Vertex], least_depth: int) -> "Rows":
        """For the first of `vertices`, which are all that a pass from it reaches."""
        shape, fields = vertices[0].shape, _receptive_fields(vertices, least_depth)
        periods = tuple(_period(axis, size, fields) for axis, size in enumerate(shape))
        return cls(shape, periods, fields)

    @property
    def count(self) -> int:
        return math.prod(self.periods)

    @cached_property
    def shared(self) -> list[int]:
        return [axis for axis, size in enumerate(self.shape) if self.periods[axis] < size]

    def windows(self, vertex: Vertex) -> Windows:
        reads = [self.receptive_fields[vertex][axis] for axis in self.shared]
        matrices = (None if is_identity(x) else x.toarray().astype(bool) for _, x in reads)
        return Windows(tuple(axis for axis, _ in reads), tuple(matrices))


APART = Rows((), (), {})
"""No row is shared."""


def row_of_each(shape: Shape, periods: Shape) -> np.ndarray:
    row = np.zeros(shape, np.int32)
    for index, period in zip(np.indices(shape, sparse=True), periods, strict=True):
        row = row * period + (index % period).astype(np.int32)
    return row


def unpack(totals: Array, shape: Shape, periods: Shape) -> Array:
    """Give each element the total of its own row."""
    shared = [axis for axis, size in enumerate(shape) if periods[axis] < size]
    if not shared:
        return totals.reshape(shape)
    position = np.indices(shape, dtype=np.int32)
    return totals[(*position[shared], row_of_each(shape, periods))]


def _receptive_fields(vertices: Sequence[Vertex], least_depth: int) -> dict[Vertex, ReceptiveField]:
    """What the first vertex reads of each. It stops at one of which it may read everything."""
    target = vertices[0]
    long_axes = {axis: axis for axis, size in enumerate(target.shape) if size > 1}
    fields = {target: same_index(long_axes, target.shape)}
    for vertex in vertices:
        if not fields[vertex]:
            break
        for linear, parent in () if vertex.ends_pass(least_depth) else vertex.parents:
            path = fields[vertex]
            if not isinstance(linear, Scale | LinearRelaxation):
                step = linear.receptive_field()
                path = {
                    axis: (step[at][0], matrix @ step[at][1])
                    for axis, (at, matrix) in path.items()
                    if at in step
                }
            if parent in fields:
                path = {
                    axis: (at, matrix + path[axis][1])
                    for axis, (at, matrix) in fields[parent].items()
                    if axis in path and path[axis][0] == at
                }
            fields[parent] = path
    return fields


def _period(axis: int, size: int, fields: dict[Vertex, ReceptiveField]) -> int:
    if any(axis not in reads for reads in fields.values()):
        return size
    period = 1
    # Elementwise vertices share their child's matrix.
    for matrix in {id(reads[axis][1]): reads[axis][1] for reads in fields.values()}.values():
        if not is_identity(matrix):
            if math.prod(matrix.shape) > LARGEST_WINDOW_MATRIX:
                return size
            first, second = (matrix @ matrix.T).nonzero()
            period = max(period, int(np.max(first - second, initial=0)) + 1)
    return period
