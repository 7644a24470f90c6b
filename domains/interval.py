"""Interval bound propagation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from jax import Array

from absint.contract.domain import Domain, Terms
from absint.linear import graph
from absint.linear.concretisation import tighten
from absint.numerics.ball import Ball
from absint.numerics.box import Box
from absint.program.maps import BilinearMap, Weighted
from absint.program.operations import Known, Movement
from absint.relaxations.function import Function


@dataclass(frozen=True, eq=False, kw_only=True)
class _OfBall(Box):
    """A linear function of a ball, kept until a matrix product can use the dual norm."""

    vertex: graph.Vertex

    @classmethod
    def of(cls, vertex: graph.Vertex) -> "_OfBall":
        return cls(vertex.box.lower, vertex.box.upper, vertex=vertex)


@dataclass(frozen=True, kw_only=True)
class Interval(Domain[Box]):
    """A lower and an upper bound for each element, in real arithmetic.

    The fastest domain and the loosest: choose it for certified training, and for networks that
    were trained that way. It holds no floating-point guarantee; `FPSoundInterval` does.
    """

    pays_own_rounding = True

    @property
    def relational(self) -> bool:
        return False

    def is_box(self, value: Box) -> bool:
        return not isinstance(value, _OfBall)

    def from_box(self, box: Box) -> Box:
        return Box(box.lower, box.upper)

    def from_ball(self, ball: Ball) -> Box:
        return _OfBall.of(graph.ball_leaf(ball, self.arithmetic))

    def to_box(self, value: Box) -> Box:
        return tighten(value.vertex, self).box if isinstance(value, _OfBall) else value

    def tightened(self, value: Box) -> Box:
        return _OfBall.of(tighten(value.vertex, self)) if isinstance(value, _OfBall) else value

    def enclosure(self, value: Box) -> Box:
        return Box(value.lower, value.upper)

    def affine(self, terms: Terms[Box], offset: Array | None) -> Box:
        vertices = [(linear, x.vertex) for linear, x in terms if isinstance(x, _OfBall)]
        if len(vertices) == len(terms):
            vertex = graph.combine(vertices, offset, self.arithmetic)
            mixes = any(isinstance(linear, Weighted) for linear, _ in terms)
            return vertex.box & tighten(vertex, self).box if mixes else _OfBall.of(vertex)
        boxes = [
            linear.image(self.from_box(self.to_box(x)), self.arithmetic) for linear, x in terms
        ]
        if offset is not None:
            boxes.append(Box(offset, offset))
        return reduce(self.arithmetic.add, boxes)

    def add_error(self, value: Box, radius: Array) -> Box:
        if isinstance(value, _OfBall):
            return _OfBall.of(graph.disturb(value.vertex, radius))
        return self.arithmetic.widen(value, radius)

    def refine(self, value: Box, box: Box) -> Box:
        if isinstance(value, _OfBall):
            return _OfBall.of(graph.restrict(value.vertex, box))
        return value & box

    def move(self, movement: Movement, operands: Sequence[Box | Known]) -> Box:
        if all(isinstance(x, _OfBall | Known) for x in operands) and any(
            isinstance(x, _OfBall) for x in operands
        ):
            vertices: list[Any] = [x.vertex if isinstance(x, _OfBall) else x for x in operands]
            return _OfBall.of(graph.move(movement, vertices, self.arithmetic))
        return movement.image([x.box if isinstance(x, Known) else x for x in operands])

    def elementwise(self, function: Function, value: Box) -> Box:
        return function.image(self.to_box(value), self.arithmetic)

    def bilinear(self, form: BilinearMap, left: Box, right: Box) -> Box:
        return form.image(self.to_box(left), self.to_box(right), self.arithmetic)
