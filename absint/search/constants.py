"""Give a computed constant the same ideal value in every pass of a search.

The ideal value of a constant such as `scale * rsqrt(variance)` is a float that the verifier
computes. Two executables, or two runs on a GPU, may round it differently. Every later neuron would
then be another quantity in each, and a bound or a split from one would say nothing about the other.
So a search computes these floats once, and hands them to each pass.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from jax import Array

from absint.domains import FPSound
from absint.domains.sound.value import Tracked
from absint.numerics.arithmetic import OUTWARD
from absint.numerics.box import Box
from absint.program.operations import Known, Operation

Constants = Sequence[Array]
"""The ideal value of each computed constant, in the order in which they are computed."""


@dataclass(frozen=True, kw_only=True)
class WithConstants(FPSound):
    """Takes the ideal values of the computed constants from `given`. It lives for one trace."""

    operations: frozenset[int]
    """The identities of the operations that aren't in a loop on boxes."""
    given: Constants | None
    """None only computes them."""
    computed: list[Array] = field(default_factory=list)

    def apply(self, operation: Operation, *operands: Any) -> Tracked:
        result = super().apply(operation, *operands)
        # A loop on boxes returns a deployed value, whatever the ideal values in its body are.
        if not isinstance(result.ideal, Known) or id(operation) not in self.operations:
            return result
        self.computed.append(own := result.ideal.value)
        if self.given is None:
            return result
        # By the triangle inequality, the error grows by at most the distance between the two.
        ideal = Known(self.given[len(self.computed) - 1], own.dtype)
        moved = OUTWARD.distance(Box(own, own), Box(ideal.value, ideal.value))
        return replace(result, ideal=ideal).with_slack(moved)
