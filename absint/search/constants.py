"""Give a computed constant the same ideal value in every pass of a search.

The ideal value of a constant such as `scale * rsqrt(variance)` is a float that the verifier
computes. Two executables, or two runs on a GPU, may round it differently. Every later neuron would
then be another quantity in each, and a bound or a split from one would say nothing about the other.
So a search computes these floats once, and hands them to each pass.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from jax import Array

from absint.domains import FPSound
from absint.domains.sound.value import Tracked
from absint.numerics.arithmetic import OUTWARD
from absint.numerics.box import Box
from absint.program.operations import Known, Operation
from absint.program.program import Program

Constants = Mapping[int, Array]
"""The ideal value of each computed constant, by the id of its variable."""


@dataclass(frozen=True, kw_only=True)
class WithConstants(FPSound):
    """Takes the ideal values of the computed constants from `given`. It lives for one trace."""

    program: Program
    given: Constants | None
    """None only computes them."""
    computed: dict[int, Array] = field(default_factory=dict)

    def apply(self, operation: Operation, *operands: Any) -> Tracked:
        result = super().apply(operation, *operands)
        # What a loop returns is a deployed value, whatever the ideal values in its body are.
        if not isinstance(result.ideal, Known) or not self._is_outside_loops(operation):
            return result
        own = self.computed[operation.output.id] = result.ideal.value
        if self.given is None:
            return result
        # By the triangle inequality, the error grows by at most the distance between the two.
        ideal = Known(self.given[operation.output.id], own.dtype)
        moved = OUTWARD.distance(Box(own, own), Box(ideal.value, ideal.value))
        return replace(result, ideal=ideal).with_slack(moved)

    def _is_outside_loops(self, operation: Operation) -> bool:
        return any(operation is x for x in self.program.operations)
