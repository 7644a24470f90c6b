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

    node: graph.Vertex

    @classmethod
    def of(cls, node: graph.Vertex) -> "_OfBall":
        return cls(node.box.lower, node.box.upper, node=node)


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
        return tighten(value.node, self) if isinstance(value, _OfBall) else value

    def enclosure(self, value: Box) -> Box:
        return Box(value.lower, value.upper)

    def affine(self, terms: Terms[Box], offset: Array | None) -> Box:
        nodes = [(linear, x.node) for linear, x in terms if isinstance(x, _OfBall)]
        if len(nodes) == len(terms):
            node = graph.combine(nodes, offset, self.arithmetic)
            mixes = any(isinstance(linear, Weighted) for linear, _ in terms)
            return node.box & tighten(node, self) if mixes else _OfBall.of(node)
        boxes = [
            linear.image(self.from_box(self.to_box(x)), self.arithmetic) for linear, x in terms
        ]
        if offset is not None:
            boxes.append(Box(offset, offset))
        return reduce(self.arithmetic.add, boxes)

    def add_error(self, value: Box, radius: Array) -> Box:
        if isinstance(value, _OfBall):
            return _OfBall.of(graph.disturb(value.node, radius))
        return self.arithmetic.widen(value, radius)

    def refine(self, value: Box, box: Box) -> Box:
        if isinstance(value, _OfBall):
            return _OfBall.of(graph.restrict(value.node, box))
        return value & box

    def move(self, movement: Movement, operands: Sequence[Box | Known]) -> Box:
        if all(isinstance(x, _OfBall | Known) for x in operands) and any(
            isinstance(x, _OfBall) for x in operands
        ):
            nodes: list[Any] = [x.node if isinstance(x, _OfBall) else x for x in operands]
            return _OfBall.of(graph.move(movement, nodes, self.arithmetic))
        return movement.image([x.box if isinstance(x, Known) else x for x in operands])

    def elementwise(self, function: Function, value: Box) -> Box:
        return function.image(self.to_box(value), self.arithmetic)

    def bilinear(self, form: BilinearMap, left: Box, right: Box) -> Box:
        return form.image(self.to_box(left), self.to_box(right), self.arithmetic)
