"""A function between a lower and an upper line, of which a backward pass takes one for each row."""

from dataclasses import dataclass
from functools import reduce
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from absint.numerics.arithmetic import Arithmetic
from absint.numerics.box import Box
from absint.numerics.materialising import materialise
from absint.relaxations.function import Lines, ParallelRelaxation

ROUNDINGS = 8
"""More than a slope or a gap meets when two lines are mixed and multiplied by a coefficient."""


class Line(NamedTuple):
    """With d = x - x.centre, y - y.centre is at most slope·d + gap, or at least slope·d - gap."""

    slope: Array
    gap: Array


class Alpha(NamedTuple):
    """For each element and row, how far to move from a side's first line to one of its others.

    The range is [0, 1] with one other line, and [-1, 1] with two. None stands for 0.
    """

    lower: Array | None
    upper: Array | None


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class LinearRelaxation:
    """Takes the place of a linear map. Any convex combination of a side's lines is valid."""

    lower: tuple[Line, ...]
    upper: tuple[Line, ...]
    fan_out: ClassVar[int] = ROUNDINGS

    @classmethod
    def around(
        cls, lines: Lines, centre: Array, arithmetic: Arithmetic
    ) -> tuple["LinearRelaxation", Array]:
        """The lines relative to the operand's centre, and the result's centre, halfway up."""
        point = Box(centre, centre)

        def height(relaxation: ParallelRelaxation) -> Box:
            return arithmetic.add(arithmetic.scale(point, relaxation.slope), relaxation.offsets)

        lows = [height(relaxation).lower for relaxation in lines.lower]
        highs = [height(relaxation).upper for relaxation in lines.upper]
        middle = materialise(0.5 * lows[0] + 0.5 * highs[0])
        lost = ~reduce(jnp.logical_and, map(jnp.isfinite, (*lows, *highs)))

        def line(relaxation: ParallelRelaxation, gap: Array) -> Line:
            return materialise(Line(relaxation.slope, jnp.where(lost, 0, arithmetic.up(gap))))

        lower = tuple(
            line(relaxation, middle - x) for relaxation, x in zip(lines.lower, lows, strict=True)
        )
        upper = tuple(
            line(relaxation, x - middle) for relaxation, x in zip(lines.upper, highs, strict=True)
        )
        return cls(lower, upper), jnp.where(lost, jnp.nan, middle)

    @property
    def is_adjustable(self) -> bool:
        return len(self.lower) > 1 or len(self.upper) > 1

    @jax.jit
    def largest_gap(self) -> Array:
        """Noise that covers the gap of either first line."""
        return jnp.maximum(jnp.maximum(self.lower[0].gap, self.upper[0].gap), 0)

    def largest(self) -> Line:
        """The largest magnitudes of any slope and of any gap."""
        parts = zip(*self.lower, *self.upper, strict=True)
        return Line(*(reduce(jnp.maximum, map(jnp.abs, each)) for each in parts))

    def start(self, rows: int) -> Alpha:
        zeros = jnp.zeros((*self.lower[0].slope.shape, rows), self.lower[0].slope.dtype)
        return Alpha(*(zeros if len(side) > 1 else None for side in (self.lower, self.upper)))

    def clip(self, alpha: Alpha) -> Alpha:
        pairs = zip(alpha, (self.lower, self.upper), strict=True)
        return Alpha(*(None if x is None else jnp.clip(x, 2 - len(side), 1) for x, side in pairs))

    def chosen(self, rows: Array, alpha: Alpha) -> Line:
        """For each coefficient, the line that bounds its term from above."""
        lower, upper = _mixed(self.lower, alpha.lower), _mixed(self.upper, alpha.upper)
        return Line(*(jnp.where(rows > 0, a, b) for a, b in zip(upper, lower, strict=True)))


def _mixed(lines: tuple[Line, ...], share: Array | None) -> Line:
    first, *others = (Line(x.slope[..., None], x.gap[..., None]) for x in lines)
    if share is None:
        return first
    steps = [[b - a for a, b in zip(first, other, strict=True)] for other in others]
    if len(steps) == 2:
        steps = [[jnp.where(share >= 0, a, -b) for a, b in zip(*steps, strict=True)]]
    return Line(*(a + share * step for a, step in zip(first, steps[0], strict=True)))
