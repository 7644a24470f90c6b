"""Elementwise and matrix products as bilinear forms."""

import math
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array, lax

from absint.numerics.arithmetic import Arithmetic, times
from absint.numerics.box import Box
from absint.program.maps import BilinearMap, LinearMap, ReceptiveField, Scale, Shape, same_index


@dataclass(frozen=True)
class Multiply(BilinearMap):
    """The elementwise product. Only an operand that is known may be smaller than the result."""

    operands: tuple[Shape, Shape]
    target: Shape

    @property
    def fan_in(self) -> int:
        return 1

    def __call__(self, left: Array, right: Array) -> Array:
        return times(left, right)

    def fan_out(self, side: int) -> int:
        return 1

    def pull_back(self, side: int, other: Array, rows: Array) -> Array:
        return self.bind(side, other).pull_back(rows)

    def receptive_field(self, side: int) -> ReceptiveField:
        return Scale(1, self.target).receptive_field()

    def bind(self, side: int, other: Array) -> LinearMap:
        return Scale(other, self.target)

    def image(self, left: Box, right: Box, arithmetic: Arithmetic) -> Box:
        return arithmetic.multiply(left, right)


@dataclass(frozen=True)
class Dot(BilinearMap):
    """`lax.dot_general`, with the same `contracting` and `batch` axes."""

    operands: tuple[Shape, Shape]
    target: Shape
    contracting: tuple[Shape, Shape]
    batch: tuple[Shape, Shape] = ((), ())

    @property
    def fan_in(self) -> int:
        return math.prod(self.operands[0][axis] for axis in self.contracting[0])

    def __call__(self, left: Array, right: Array) -> Array:
        numbers = (self.contracting, self.batch)
        return lax.dot_general(left, right, numbers, precision=lax.Precision.HIGHEST)

    def fan_out(self, side: int) -> int:
        return math.prod(self.operands[1 - side][axis] for axis in self._free(1 - side))

    def pull_back(self, side: int, other: Array, rows: Array) -> Array:
        mine, theirs = self._result_axes(side), self._result_axes(1 - side)
        free = self._free(1 - side)
        contracting = (free, tuple(theirs[axis] for axis in free))
        batch = (self.batch[1 - side], tuple(range(len(self.batch[0]))))
        pulled = lax.dot_general(other, rows, (contracting, batch), precision=lax.Precision.HIGHEST)
        partner = dict(zip(self.contracting[1 - side], self.contracting[side], strict=True))
        order = [*self.batch[side], *(partner[axis] for axis in sorted(partner)), *self._free(side)]
        order.append(len(mine) + len(partner))
        return jnp.transpose(pulled, [order.index(axis) for axis in range(len(order))])

    def receptive_field(self, side: int) -> ReceptiveField:
        return same_index({at: axis for axis, at in self._result_axes(side).items()}, self.target)

    def _free(self, side: int) -> Shape:
        taken = (*self.contracting[side], *self.batch[side])
        return tuple(axis for axis in range(len(self.operands[side])) if axis not in taken)

    def _result_axes(self, side: int) -> dict[int, int]:
        """Where each axis of an operand that isn't contracted lands in the result."""
        start = len(self.batch[0]) + (len(self._free(0)) if side else 0)
        batch = {axis: at for at, axis in enumerate(self.batch[side])}
        return batch | {axis: start + at for at, axis in enumerate(self._free(side))}
