"""CROWN on one shared graph, where each row of a pass has its own ReLU splits (Wang et al. 2021).

The graph is built from bounds that the caller already has, and needs no backward pass for that. So
one compiled pass, whose size is linear in the depth, bounds both inner neurons and properties.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from absint.domains.crown import Crown
from absint.linear import graph
from absint.linear.concretisation import bends_of, minimise, tighten
from absint.linear.graph import Vertex
from absint.linear.relaxation import Alpha, LinearRelaxation
from absint.linear.rows import Rows
from absint.linear.substitution import BackSubstitution, underflow
from absint.numerics.arithmetic import materialise, materialise_with_gradient
from absint.numerics.box import Box
from absint.program.nested import Softmax
from absint.program.operations import Operation
from absint.relaxations.function import Function, ParallelRelaxation, PiecewiseLinear

APART = Rows((), (), {})
"""No row is shared."""


class NeuronRange(NamedTuple):
    """An operand of a nonlinear operation, as a range of the flat list of all such neurons."""

    start: int
    stop: int
    is_loose: bool
    """Whether a backward pass can improve on interval arithmetic."""
    has_kink: bool = False


@dataclass(eq=False)
class Notes:
    """What one run of `Guided` reads and finds."""

    known: Box | None
    """Bounds on all neurons. They outlive the run, so no neuron's meaning may depend on a bound."""
    runs_passes: bool = False
    """Whether to bound each layer by a backward pass, as `Crown` does."""
    layers: dict[Vertex, NeuronRange] = field(default_factory=dict)
    kinks: dict[Vertex, Vertex] = field(default_factory=dict)
    """From the result of each ReLU or `abs` to its operand."""


@dataclass(frozen=True, kw_only=True)
class Guided(Crown):
    """Takes each operand's bounds from `notes`. It lives for one trace."""

    notes: Notes

    def final_box(self, value: Vertex) -> Box:
        notes = self.notes
        if value not in notes.layers:
            start = max((x.stop for x in notes.layers.values()), default=0)
            layer = notes.layers[value] = NeuronRange(
                start, start + value.centre.size, not value.tight
            )
            if notes.known is not None:
                known = notes.known.map(lambda x: x[start : layer.stop].reshape(value.shape))
                value.box = materialise(value.box & known)
            value.tight |= not notes.runs_passes
            tighten(value, self)
        return value.box

    def default(self, operation: Operation, *operands: Any) -> Vertex:
        if not isinstance(operation.kind, Softmax):
            return super().default(operation, *operands)
        # Its inner values are shifted by a bound on the logits, and so are not neurons.
        self.to_box(operands[0])
        unnoted = Crown(intermediate="interval", arithmetic=self.arithmetic)
        return unnoted.default(operation, *operands)

    def elementwise(self, function: Function, value: Vertex) -> Vertex:
        box = self.to_box(value)
        lines, image = (
            function.lines(box, self.arithmetic, True),
            function.image(box, self.arithmetic),
        )
        if isinstance(function, PiecewiseLinear):
            # Each arm is an upper line only where a split says so. See `Batch.mixes`.
            zero = jnp.zeros_like(box.lower)
            lines.upper.extend(
                ParallelRelaxation(zero + arm, Box(zero, zero)) for arm in (1, function.left)
            )
        result = graph.bend(value, lines, image)
        if isinstance(function, PiecewiseLinear):
            self.notes.kinks[result] = value
            self.notes.layers[value] = self.notes.layers[value]._replace(has_kink=True)
        return graph.restrict(result, image)


def upper_bound(
    target: Vertex, seeds: Mapping[Vertex, Array], mixes: Mapping[Vertex, Alpha]
) -> tuple[Array, BackSubstitution]:
    """For each row, bound Σ seed · node from above. `target` must be among the seeded nodes."""
    arithmetic, sweep = target.arithmetic, BackSubstitution(target, APART, mixes)
    total, lost = sweep.run(seeds), jnp.zeros((), bool)
    centres, sizes = [], [underflow(target)]
    for node, seed in seeds.items():
        unknown = jnp.isnan(node.centre)
        centre = jnp.where(unknown, 0, node.centre)
        relative = arithmetic.relative_error(node.centre.size + len(seeds), centre.dtype)
        # An unknown centre gives any coefficient but zero an infinite bound.
        error = jnp.where(unknown, 1, arithmetic.up(jnp.abs(centre) * relative))
        lost |= ((seed != 0) & unknown[..., None]).reshape(-1, seed.shape[-1]).any(0)
        centres.append(APART.total(node, seed, centre))
        sizes.append(APART.total(node, jnp.abs(seed), error))
    error = arithmetic.up(reduce(jnp.add, sizes), 2 * sum(x.centre.size for x in seeds) + 2)
    centre = reduce(jnp.add, centres)
    bound = arithmetic.up(arithmetic.up(total + error) + centre)
    return jnp.where(lost | ~jnp.isfinite(centre), jnp.inf, bound), sweep


class Parameters(NamedTuple):
    """What a search may change. Any values in range give a valid bound. Rows come last."""

    weights: Array
    """For each element of the target, a multiplier that isn't negative."""
    multipliers: list[Array]
    """For each layer and neuron, β ≥ 0 in units of its split's magnitude."""
    mixes: list[Alpha]


@dataclass(frozen=True, eq=False)
class Batch:
    """Rows that bound Σ objective · neuron - Σ weight · target, wherever the `splits` hold."""

    target: Vertex
    notes: Notes
    objective: Array
    """As (neuron, row). At a split neuron it is zero, or has the sign of the split."""
    splits: Array
    """As (neuron, row). Positive where the neuron is at least 0, negative where at most 0."""
    included: Array
    """As (element of the target, row): the sign of each weight, or 0 if it is left out."""

    @property
    def bends(self) -> dict[Vertex, LinearRelaxation]:
        return {x: bend for x, bend in bends_of(self.target).items() if bend.is_adjustable}

    @property
    def layers(self) -> dict[Vertex, NeuronRange]:
        """Those that the target is related to."""
        related = set(self.target.ancestors)
        return {node: layer for node, layer in self.notes.layers.items() if node in related}

    def start(self) -> Parameters:
        mixes = {node: bend.start(self.splits.shape[-1]) for node, bend in self.bends.items()}
        free = [
            x._replace(upper=None) if node in self.notes.kinks else x for node, x in mixes.items()
        ]
        multipliers = [jnp.zeros_like(self.part(self.splits, node)) for node in self.layers]
        return Parameters(jnp.zeros_like(self.included), multipliers, free)

    def clip(self, parameters: Parameters) -> Parameters:
        weights = jnp.maximum(parameters.weights, 0) * jnp.abs(self.included)
        weights = jnp.where(weights.sum(0) > 2**-10, weights, jnp.abs(self.included))
        # A division may round. But a single weight must be 1, as its bound is read off directly.
        single = jnp.abs(self.included).sum(0) == 1
        return Parameters(
            materialise(
                jnp.where(single, jnp.abs(self.included), weights / (weights.sum(0) + 2**-20))
            ),
            [jnp.maximum(x, 0) for x in parameters.multipliers],
            list(map(LinearRelaxation.clip, self.bends.values(), parameters.mixes)),
        )

    def mixes(self, free: list[Alpha]) -> dict[Vertex, Alpha]:
        """At a split neuron, both lines are the arm that it is on."""
        mixes = dict(zip(self.bends, free, strict=True))
        for node, bend in self.bends.items():
            if node in self.notes.kinks:
                side = jnp.sign(self.part(self.splits, self.notes.kinks[node]))
                other_arm = (bend.lower[0].slope[..., None] > 0) != (side > 0)
                free_arm: Any = mixes[node].lower
                mixes[node] = Alpha(jnp.where(side == 0, free_arm, other_arm), side)
        return mixes

    def neurons(self, known: Box) -> Box:
        """`known`, with the bounds that the graph has."""
        lower, upper = known.lower, known.upper
        for node, layer in self.layers.items():
            lower = lower.at[layer.start : layer.stop].set(node.box.lower.ravel())
            upper = upper.at[layer.start : layer.stop].set(node.box.upper.ravel())
        return Box(lower, upper)

    def part(self, flat: Array, node: Vertex) -> Array:
        layer = self.notes.layers[node]
        return flat[layer.start : layer.stop].reshape(*node.shape, flat.shape[-1])

    def bound(self, parameters: Parameters) -> tuple[Array, BackSubstitution]:
        # Where the splits hold, each term β·split·neuron is at least 0.
        seeds = {
            node: materialise_with_gradient(
                self.part(self.objective, node) + beta * self.part(self.splits, node)
            )
            for node, beta in zip(self.layers, parameters.multipliers, strict=True)
        }
        seeds[self.target] = -parameters.weights * self.included
        return upper_bound(self.target, seeds, self.mixes(parameters.mixes))

    def optimised(self, start: Parameters, steps: Any, rate: Any) -> Parameters:
        return minimise(lambda x: self.bound(x)[0], self.clip(start), self.clip, steps, rate)

    def gains(self, sweep: BackSubstitution) -> tuple[Array, Array]:
        """For each neuron and row: its coefficient, and the height of its chord at the kink."""
        coefficients, heights = jnp.zeros_like(self.splits), jnp.zeros_like(self.splits[:, 0])
        for node, operand in self.notes.kinks.items():
            if node in sweep.coefficients:
                where, box = np.s_[slice(*self.notes.layers[operand][:2])], operand.box
                unstable = (box.lower < 0) & (box.upper > 0) & ~jnp.isnan(node.centre)
                height = jnp.where(unstable, -box.lower * box.upper / box.width, 0)
                found = sweep.coefficients[node].reshape(-1, self.splits.shape[-1])
                coefficients = coefficients.at[where].add(found)
                heights = heights.at[where].set(height.ravel())
        return coefficients, heights


def shares_of_inputs(target: Vertex, leaf: Vertex, sweep: BackSubstitution) -> Array:
    """Estimate, as (input, row), how much of each row's bound is due to each input's width."""
    assert leaf.noise is not None
    count = leaf.centre.size
    tangents = {leaf: jnp.diag(leaf.noise.ravel()).reshape(count, *leaf.shape)}
    shares = 0.5 * jnp.abs(sweep.coefficients[leaf] * leaf.noise[..., None]).reshape(count, -1)
    for node in reversed(target.ancestors):
        reached: list[Any] = [(step, tangents[x]) for step, x in node.parents if x in tangents]
        if reached and (bend := node.bend):
            tangent = reached[0][1]
            tangents[node] = tangent * bend.upper[0].slope
            # A relaxation's gap grows with its operand's width, which the inputs share.
            gap = jnp.abs(tangent) / (jnp.abs(tangent).sum(0) + 1e-30) * 2 * bend.spread
            rows = jnp.abs(sweep.coefficients[node]).reshape(node.centre.size, -1)
            shares += jnp.matmul(gap.reshape(count, -1), rows)
        elif reached:
            tangents[node] = reduce(jnp.add, (jax.vmap(step)(x) for step, x in reached))
    return shares
