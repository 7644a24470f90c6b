"""A record of how each array deviates from its centre, in terms of earlier deviations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import count
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from absint.contract.domain import Terms
from absint.linear.relaxation import LinearRelaxation
from absint.numerics.arithmetic import Arithmetic, materialise
from absint.numerics.ball import Ball
from absint.numerics.box import Box
from absint.numerics.formats import format_of
from absint.program.maps import LinearMap, Scale, Shape, Weighted
from absint.program.operations import Known, Movement
from absint.relaxations.function import Lines

_clock = count()


class BallNoise(NamedTuple):
    """The noise of a leaf is within `slack` of a vector whose norm is at most `radius`."""

    norm: int
    radius: Array
    slack: Array


@dataclass(eq=False)
class Vertex:
    """An array y with y - centre = Σ linear(x - x.centre) + e, where |e| ≤ `noise`.

    Each element of e is a noise symbol of its own, shared by everything computed from y. The centre
    is NaN where nothing finite is known, and that spreads to whatever depends on the element.
    With a `LinearRelaxation` for its one linear map, y is only bounded by that sum on each side.
    """

    centre: Array
    parents: tuple[tuple[LinearMap | LinearRelaxation, "Vertex"], ...]
    noise: Array | None
    box: Box
    """Bounds by interval arithmetic from the nearest tight ones."""
    arithmetic: Arithmetic
    tight: bool = False
    """Whether `box` is as good as a backward pass."""
    meets_box: bool = True
    """Whether a backward pass is intersected with `box`. Right after a matrix product it isn't,
    which makes the bounds of a ReLU network those of the published methods."""
    independent: bool = False
    """Whether no two elements share a noise symbol."""
    rearrange: Callable[[Callable[["Vertex"], Box]], Box] | None = None
    """If this only copies elements: its box, from a way to bound its parents."""
    ball: BallNoise | None = None
    age: int = field(default_factory=lambda: next(_clock))

    @property
    def shape(self) -> Shape:
        return self.centre.shape

    @property
    def bend(self) -> LinearRelaxation | None:
        return next((step for step, _ in self.parents if isinstance(step, LinearRelaxation)), None)

    @property
    def is_linear_in_ball(self) -> bool:
        return any(x.ball for x in self.ancestors) and not any(x.bend for x in self.ancestors)

    @property
    def deviation(self) -> Array:
        """Bound |y - centre|. Zero where the centre is NaN, which no finite result depends on."""
        distance = self.arithmetic.distance(self.box, Box(self.centre, self.centre))
        return materialise(jnp.where(jnp.isnan(self.centre), 0, distance))

    @cached_property
    def ancestors(self) -> list["Vertex"]:
        """This node and all that it depends on, each before its parents."""
        seen, stack = {self}, [self]
        while stack:
            fresh = {parent for _, parent in stack.pop().parents} - seen
            seen |= fresh
            stack.extend(fresh)
        return sorted(seen, key=lambda node: -node.age)


def _finite(centre: Array, noise: Array | None, box: Box) -> tuple[Array, Array | None]:
    """Give up on an element that deviates so far that it would amplify our underflow errors."""
    far = format_of(centre.dtype).tiny ** -0.5
    known = (box.upper - centre < far) & (centre - box.lower < far) & jnp.isfinite(centre)
    if noise is None:
        return jnp.where(known, centre, jnp.nan), None
    known &= jnp.isfinite(noise)
    return materialise((jnp.where(known, centre, jnp.nan), jnp.where(known, noise, 0)))


def leaf(box: Box, arithmetic: Arithmetic) -> Vertex:
    middle, radius = arithmetic.split(box)
    centre, noise = _finite(middle, radius, box)
    return Vertex(centre, (), noise, Box(box.lower, box.upper), arithmetic, True, independent=True)


def ball_leaf(ball: Ball, arithmetic: Arithmetic) -> Vertex:
    middle, slack = arithmetic.split(ball.centre)
    box = Box(ball.lower, ball.upper)
    centre, noise = _finite(middle, arithmetic.distance(box, Box(middle, middle)), box)
    limit = BallNoise(ball.norm, ball.radius, jnp.where(jnp.isnan(centre), 0, slack))
    return Vertex(centre, (), noise, box, arithmetic, True, ball=limit)


def bend(x: Vertex, lines: Lines, image: Box) -> Vertex:
    """The node f(x), for a function that lies between `lines` and within `image`."""
    arithmetic, noise = x.arithmetic, None
    step, centre = LinearRelaxation.around(lines, x.centre, arithmetic)
    if arithmetic.outward:
        # A slope or a gap errs relative to the largest, or by underflow, in each backward step.
        largest, dtype = step.largest(), centre.dtype
        # Doubled, a gap overflows here if the difference of two could in a mix.
        size = arithmetic.up(largest.slope * x.deviation + 2 * largest.gap, 2)
        lost = arithmetic.underflow(step.fan_out, dtype) * (1 + x.deviation)
        noise = arithmetic.up(size * arithmetic.relative_error(2 * step.fan_out, dtype) + lost, 3)
    centre, noise = _finite(jnp.where(jnp.isnan(x.centre), jnp.nan, centre), noise, image)
    return Vertex(centre, ((step, x),), noise, image, arithmetic, x.tight, True, x.independent)


def combine(terms: Terms[Vertex], offset: Array | None, arithmetic: Arithmetic) -> Vertex:
    """The node Σ linear(x) + offset."""
    parts = [linear(x.centre) for linear, x in terms]
    boxes = [linear.image(x.box, arithmetic) for linear, x in terms]
    if offset is not None:
        parts.append(offset)
        boxes.append(Box(offset, offset))
    centre, noise = reduce(jnp.add, parts), None
    if arithmetic.outward:
        errors = [_own_error(linear, x) for linear, x in terms if linear.fan_in or linear.fan_out]
        if len(parts) > 1:
            relative = arithmetic.relative_error(len(parts), centre.dtype)
            errors += [jnp.abs(part) * relative for part in parts]
        if errors:
            # The pad's absolute part covers the underflow of the additions.
            noise = arithmetic.up(reduce(jnp.add, errors), len(errors) + 1)
    box = materialise(reduce(arithmetic.add, boxes))
    centre, noise = _finite(centre, noise, box)
    (first, parent), alone = terms[0], len(terms) == 1
    copies = isinstance(first, Scale) or first.fan_in == 0
    return Vertex(
        centre,
        tuple(terms),
        noise,
        box,
        arithmetic,
        tight=alone and (parent.independent or (copies and parent.tight)),
        meets_box=any(x.meets_box and not isinstance(linear, Weighted) for linear, x in terms),
        independent=alone and parent.independent and copies and first.fan_out <= 1,
    )


def move(movement: Movement, operands: Sequence[Vertex | Known], arithmetic: Arithmetic) -> Vertex:
    """The node that copies elements of the operands, which is exact."""

    def image(bound: Callable[[Vertex], Box]) -> Box:
        return movement.image([bound(x) if isinstance(x, Vertex) else x.box for x in operands])

    parents = tuple(
        (movement.part(at), x) for at, x in enumerate(operands) if isinstance(x, Vertex)
    )
    centre = movement(*(x.centre if isinstance(x, Vertex) else x.value for x in operands))
    noise, copies, box = None, movement.kind.fan_out, image(lambda x: x.box)
    if arithmetic.outward and copies > 1:
        # A backward step adds up the coefficients of the copies.
        spread = (
            x.deviation if isinstance(x, Vertex) else jnp.zeros_like(x.value) for x in operands
        )
        noise = arithmetic.up(movement(*spread) * arithmetic.relative_error(copies, centre.dtype))
    centre, noise = _finite(centre, noise, box)
    nodes = [x for _, x in parents]
    return Vertex(
        centre,
        parents,
        noise,
        box,
        arithmetic,
        tight=all(x.tight for x in nodes),
        meets_box=any(x.meets_box for x in nodes),
        independent=len(nodes) == 1 and nodes[0].independent and copies <= 1,
        rearrange=image,
    )


def _own_error(linear: LinearMap, x: Vertex) -> Array:
    """Pay for computing the centre, and in advance for every backward step through `linear`.

    Rounding `rows · W` errs by at most γ·|rows|·|W|, and so moves a bound by at most
    |rows| · (γ·|W|·|x - centre|): just what that much more noise on the result would.
    """
    relative = x.arithmetic.relative_error(linear.fan_out + 1, x.centre.dtype)
    backward = x.arithmetic.up(x.deviation * relative)
    return linear.rounding(jnp.abs(x.centre), x.arithmetic, backward)


def disturb(x: Vertex, radius: Array) -> Vertex:
    """The node x + e, where |e| ≤ `radius`."""
    box = x.arithmetic.widen(x.box, radius)
    centre, noise = _finite(x.centre, jnp.broadcast_to(radius, x.shape), box)
    parents = ((Scale(1, x.shape), x),)
    return Vertex(centre, parents, noise, box, x.arithmetic, x.tight, x.meets_box, x.independent)


def restrict(x: Vertex, box: Box) -> Vertex:
    """The node x, known to lie in `box`. Elements with no finite relation start afresh from it."""
    box = materialise(x.box & box)
    lost = jnp.isnan(x.centre)
    middle, radius = x.arithmetic.split(box)
    centre, noise = _finite(jnp.where(lost, middle, x.centre), jnp.where(lost, radius, 0), box)
    parents = ((Mask(~lost, x.centre.dtype), x),)
    return Vertex(centre, parents, noise, box, x.arithmetic, x.tight, True, x.independent)


class Mask(Scale):
    """Multiplication by 0 or 1, which is exact."""

    def __init__(self, keep: Array, dtype: jnp.dtype) -> None:
        super().__init__(keep.astype(dtype), keep.shape)
        self.fan_in = self.fan_out = 0
