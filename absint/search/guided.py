"""CROWN that takes its neurons' bounds from a search, and lists those neurons for it.

The graph is then built with no back-substitution. So one pass, whose size is linear in the depth,
serves both the inner neurons and the property.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from absint.domains.crown import Crown
from absint.linear import graph
from absint.linear.concretisation import tighten
from absint.linear.graph import Vertex
from absint.numerics.box import Box
from absint.program.nested import Softmax
from absint.program.operations import Operation
from absint.relaxations.function import (
    Function,
    ParallelRelaxation,
    PiecewiseLinear,
    relaxing_lines,
)


class NeuronRange(NamedTuple):
    """An operand of a nonlinear operation, as a range of the flat list of all such neurons."""

    start: int
    stop: int
    is_loose: bool
    """Whether back-substitution can improve on interval arithmetic."""
    can_split: bool = False
    """Whether it is the operand of a ReLU or of `abs`."""

    def of(self, flat: Array, shape: tuple[int, ...]) -> Array:
        """This layer's part of an array whose first axis counts all neurons."""
        return flat[self.start : self.stop].reshape(*shape, *flat.shape[1:])


@dataclass(eq=False)
class Neurons:
    """What one run of `Guided` finds."""

    ranges: dict[Vertex, NeuronRange] = field(default_factory=dict)
    bounded: dict[Vertex, Vertex] = field(default_factory=dict)
    """For each of those operands, the same array with the bounds that were used."""
    operands: dict[Vertex, Vertex] = field(default_factory=dict)
    """The reverse of `bounded`."""
    splittable: dict[Vertex, Vertex] = field(default_factory=dict)
    """From the result of each ReLU or `abs` to its operand."""

    @property
    def count(self) -> int:
        return next(reversed(self.ranges.values())).stop if self.ranges else 0


@dataclass(frozen=True, kw_only=True)
class Guided(Crown):
    """Fills in `neurons`. It lives for one trace."""

    neurons: Neurons
    known: Box | None
    """Bounds on all neurons. They outlive the run, so no neuron's meaning may depend on a bound."""
    runs_passes: bool = False
    """Whether to bound each layer by back-substitution too, as `Crown` does."""

    def tightened(self, value: Vertex) -> Vertex:
        neurons = self.neurons
        if value in neurons.operands:
            return value
        if value not in neurons.ranges:
            stop = neurons.count + value.centre.size
            layer = neurons.ranges[value] = NeuronRange(neurons.count, stop, not value.tight)
            box = tighten(value, self).box if self.runs_passes else value.box
            if self.known is not None:
                box &= self.known.map(lambda end: layer.of(end, value.shape))
            bounded = neurons.bounded[value] = graph.with_box(value, box)
            neurons.operands[bounded] = value
        return neurons.bounded[value]

    def final_box(self, value: Vertex) -> Box:
        return self.to_box(value)

    def default(self, operation: Operation, *operands: Any) -> Vertex:
        if not isinstance(operation.kind, Softmax):
            return super().default(operation, *operands)
        # Its inner values are shifted by a bound on the logits, and so are not neurons.
        unlisted = Crown(intermediate="interval", arithmetic=self.arithmetic)
        return unlisted.default(operation, self.tightened(operands[0]), *operands[1:])

    def elementwise(self, function: Function, value: Vertex) -> Vertex:
        bounded = self.tightened(value)
        lines, image = relaxing_lines(function, bounded.box, self.arithmetic, True)
        if not isinstance(function, PiecewiseLinear):
            return graph.restrict(graph.relax(bounded, lines, image), image)
        # Each arm is an upper line only where a split says so. See `Subproblems.alphas`.
        zero = jnp.zeros_like(image.lower)
        arms = [ParallelRelaxation(zero + arm, Box(zero, zero)) for arm in (1, function.left)]
        result = graph.relax(bounded, lines._replace(upper=lines.upper + arms), image)
        operand = self.neurons.splittable[result] = self.neurons.operands[bounded]
        self.neurons.ranges[operand] = self.neurons.ranges[operand]._replace(can_split=True)
        return graph.restrict(result, image)
