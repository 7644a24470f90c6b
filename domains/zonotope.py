"""Zonotopes (Singh et al. 2018), kept lazy and evaluated backward."""

from collections.abc import Sequence
from dataclasses import dataclass

from jax import Array

from absint.contract.domain import Domain, Terms
from absint.linear import graph
from absint.linear.concretisation import tighten
from absint.linear.graph import Vertex
from absint.numerics.ball import Ball
from absint.numerics.box import Box
from absint.program.operations import Known, Movement
from absint.relaxations.function import Function
from absint.relaxations.table import RELU


@dataclass(frozen=True, kw_only=True)
class Zonotope(Domain[Vertex]):
    """Each element is an affine function of noise symbols in [-1, 1], in real arithmetic.

    Far tighter than `Interval` on ordinary networks. No generator matrix is stored, so a symbol
    costs nothing until a bound is needed. It holds no floating-point guarantee;
    `FPSoundZonotope` does.
    """

    pays_own_rounding = True

    def from_box(self, box: Box) -> Vertex:
        return graph.leaf(box, self.arithmetic)

    def from_ball(self, ball: Ball) -> Vertex:
        return graph.ball_leaf(ball, self.arithmetic)

    def to_box(self, value: Vertex) -> Box:
        return tighten(value, self)

    def operand_box(self, function: Function, value: Vertex) -> Box:
        wanted = self._wanted(function, value)
        return self.to_box(value) if wanted is None else tighten(value, self, 0, wanted)

    def _wanted(self, function: Function, value: Vertex) -> Array | None:
        """The operands worth a backward pass, or None for all. A ReLU that is off needs none."""
        return value.box.upper > 0 if self.skip_inactive and function is RELU else None

    def affine(self, terms: Terms[Vertex], offset: Array | None) -> Vertex:
        return graph.combine(terms, offset, self.arithmetic)

    def add_error(self, value: Vertex, radius: Array) -> Vertex:
        return graph.disturb(value, radius)

    def move(self, movement: Movement, operands: Sequence[Vertex | Known]) -> Vertex:
        return graph.move(movement, operands, self.arithmetic)

    def enclosure(self, value: Vertex) -> Box:
        return value.box

    def refine(self, value: Vertex, box: Box) -> Vertex:
        return graph.restrict(value, box)
