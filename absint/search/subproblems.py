"""Back-substitution in which each row has its own ReLU splits (β-CROWN, Wang et al. 2021)."""

from collections import defaultdict
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from absint.linear.graph import Vertex, ancestors
from absint.linear.objective import upper_bound
from absint.linear.relaxation import Alpha, LinearRelaxation
from absint.linear.substitution import BackSubstitution, Pass
from absint.linear.tuning import minimise
from absint.numerics.box import Box
from absint.numerics.materialising import materialise, materialise_with_gradient
from absint.search.guided import Neurons


class Parameters(NamedTuple):
    """What a search may change. Any values in range give a valid bound. Rows come last."""

    weights: Array
    """For each element of the target, a multiplier that isn't negative."""
    multipliers: list[Array]
    """For each layer and neuron, β ≥ 0 in units of its split's magnitude."""
    alphas: list[Alpha]


class Subproblems:
    """Rows that bound Σ objective · neuron - Σ weight · target, wherever the `splits` hold.

    `objective` and `splits` are (neuron, row). A split is positive where the neuron is at least 0,
    and negative where it is at most 0. There the objective is zero, or has the sign of the split.
    `included` is (element of the target, row): the sign of each weight, or 0 if it is left out.
    """

    def __init__(
        self, target: Vertex, neurons: Neurons, *, objective: Array, splits: Array, included: Array
    ) -> None:
        vertices = ancestors(target)
        related = set(vertices)
        self.target, self.neurons, self.included = target, neurons, included
        self.layers = {x: layer for x, layer in neurons.ranges.items() if x in related}
        self.relaxations = {
            x: x.relaxation for x in vertices if x.relaxation and x.relaxation.is_adjustable
        }
        self.splits = splits
        self._objectives = {x: layer.of(objective, x.shape) for x, layer in self.layers.items()}
        self._splits = {x: layer.of(splits, x.shape) for x, layer in self.layers.items()}
        self._plan = BackSubstitution(vertices, seeded=self.layers, tuned=self.relaxations)

    def start(self) -> Parameters:
        alphas = [each.start(self.splits.shape[-1]) for each in self.relaxations.values()]
        free = [
            alpha._replace(upper=None) if x in self.neurons.splittable else alpha
            for x, alpha in zip(self.relaxations, alphas, strict=True)
        ]
        multipliers = list(map(jnp.zeros_like, self._splits.values()))
        return Parameters(jnp.zeros_like(self.included), multipliers, free)

    def clip(self, parameters: Parameters) -> Parameters:
        members = jnp.abs(self.included)
        weights = jnp.maximum(parameters.weights, 0) * members
        weights = jnp.where(weights.sum(0) > 2**-10, weights, members)
        # A division may round. But a single weight must be 1, as its bound is read off directly.
        weights = jnp.where(members.sum(0) == 1, members, weights / (weights.sum(0) + 2**-20))
        return Parameters(
            materialise(weights),
            [jnp.maximum(x, 0) for x in parameters.multipliers],
            list(map(LinearRelaxation.clip, self.relaxations.values(), parameters.alphas)),
        )

    def alphas(self, free: list[Alpha]) -> dict[Vertex, Alpha]:
        alphas = dict(zip(self.relaxations, free, strict=True))
        for x, relaxation in self.relaxations.items():
            if x in self.neurons.splittable:
                splits = self._splits[self.neurons.splittable[x]]
                alphas[x] = _alpha_of_splits(relaxation, splits, alphas[x].lower)
        return alphas

    def bound(self, parameters: Parameters) -> Pass:
        # Where the splits hold, each term β·split·neuron is at least 0.
        seeds = {
            x: materialise_with_gradient(self._objectives[x] + beta * self._splits[x])
            for x, beta in zip(self.layers, parameters.multipliers, strict=True)
        }
        seeds[self.target] = -parameters.weights * self.included
        return upper_bound(self._plan, seeds, self.alphas(parameters.alphas))

    def optimised(self, start: Parameters, steps: Any, rate: Any) -> Parameters:
        return minimise(lambda x: self.bound(x).bound, self.clip(start), self.clip, steps, rate)

    def neuron_bounds(self, known: Box) -> Box:
        """`known`, with the bounds that the graph has."""
        boxes = [
            self.neurons.bounded[x].box.map(jnp.ravel)
            if x in self.layers
            else known.map(lambda end, layer=layer: end[layer.start : layer.stop])  # type: ignore[misc]
            for x, layer in self.neurons.ranges.items()
        ]
        boxes.append(known.map(lambda end: end[self.neurons.count :]))
        return jax.tree.map(lambda *ends: jnp.concatenate(ends), *boxes)

    def gains(self, found: Pass) -> tuple[Array, Array]:
        """For each neuron and row its coefficient, and for each the height of its chord at zero."""
        parts, rows = defaultdict(list), self.splits.shape[-1]
        for x, operand in self.neurons.splittable.items():
            if x in found.coefficients:
                parts[operand].append(found.coefficients[x].reshape(-1, rows))
        coefficients, heights = [], []
        for x, bounded in self.neurons.bounded.items():
            none = jnp.zeros((x.centre.size, rows), self.splits.dtype)
            coefficients.append(reduce(jnp.add, parts[x]) if parts[x] else none)
            heights.append(_chord_height(bounded.box, bounded.centre) if parts[x] else none[:, 0])
        spare = jnp.zeros_like(self.splits[self.neurons.count :])
        return jnp.concatenate([*coefficients, spare]), jnp.concatenate([*heights, spare[:, 0]])


@jax.jit
def _alpha_of_splits(relaxation: LinearRelaxation, splits: Array, free: Array) -> Alpha:
    """At a split neuron, both lines must be the arm that it is on. Elsewhere the lower one is free.

    The upper lines are the chord, the right arm and the left arm, which α = 0, 1 and -1 select. The
    lower lines are the two arms, which α = 0 and 1 select. Either may come first.
    """
    side = jnp.sign(splits)
    right_arm_is_first = relaxation.lower[0].slope[..., None] > 0
    needs_second_line = right_arm_is_first != (side > 0)
    return Alpha(lower=jnp.where(side == 0, free, needs_second_line), upper=side)


@jax.jit
def _chord_height(box: Box, centre: Array) -> Array:
    unstable = (box.lower < 0) & (box.upper > 0) & ~jnp.isnan(centre)
    return jnp.where(unstable, -box.lower * box.upper / box.width, 0).ravel()
