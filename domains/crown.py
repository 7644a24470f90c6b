"""Backward linear bounds (Zhang et al. 2018), with optimised slopes (Xu et al. 2021) on request."""

from dataclasses import dataclass
from numbers import Integral
from typing import Literal

from absint.domains.zonotope import Zonotope
from absint.linear import graph
from absint.linear.concretisation import tighten
from absint.linear.graph import Vertex
from absint.numerics.box import Box
from absint.relaxations.function import Function


@dataclass(frozen=True, kw_only=True)
class Crown(Zonotope):
    """Like `Zonotope`, but a function's lower and upper lines needn't be parallel.

    Usually tighter than `Zonotope`, for twice the work. It holds no floating-point guarantee;
    `FPSoundCrown` does.
    """

    slope_steps: int = 0
    """Steps of Adam that tune the lines for each bound (α-CROWN). 20 is usual."""
    intermediate: Literal["backward", "interval"] = "backward"
    """With "interval", only the results get a backward pass (CROWN-IBP)."""

    def __post_init__(self) -> None:
        if not isinstance(self.slope_steps, Integral) or self.slope_steps < 0:
            raise ValueError(
                f"`slope_steps` must be a whole number from 0, not {self.slope_steps}."
            )
        if self.intermediate not in ("backward", "interval"):
            raise ValueError(
                f"`intermediate` must be 'backward' or 'interval', not {self.intermediate!r}."
            )
        super().__post_init__()

    @property
    def name(self) -> str:
        options = [f"slope_steps={self.slope_steps}"] * (self.slope_steps > 0)
        options += ["intermediate='interval'"] * (self.intermediate == "interval")
        return type(self).__name__ + (f"({', '.join(options)})" if options else "")

    def to_box(self, value: Vertex) -> Box:
        if self.intermediate == "interval" and not value.is_linear_in_ball:
            return value.box
        return self.final_box(value)

    def final_box(self, value: Vertex) -> Box:
        return tighten(value, self, self.slope_steps)

    def operand_box(self, function: Function, value: Vertex) -> Box:
        wanted = self._wanted(function, value)
        if wanted is None or self.intermediate == "interval":
            return self.to_box(value)
        return tighten(value, self, self.slope_steps, wanted)

    def elementwise(self, function: Function, value: Vertex) -> Vertex:
        box = self.operand_box(function, value)
        lines = function.lines(box, self.arithmetic, spare=self.slope_steps > 0)
        image = function.image(box, self.arithmetic)
        return graph.restrict(graph.bend(value, lines, image), image)
