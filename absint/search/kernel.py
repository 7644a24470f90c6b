"""The traced functions of ReLU splitting, and the arrays that they take and return."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from absint.domains import FPSound
from absint.engine.analysis import Analysis
from absint.numerics.box import Box
from absint.numerics.materialising import materialise
from absint.search.constants import Constants, WithConstants
from absint.search.guided import Guided, NeuronRange, Neurons
from absint.search.problem import Spec, constraints_of
from absint.search.subproblems import Subproblems

CANDIDATES = 3
"""How many neurons each of two scores proposes for the next split."""


class Tasks(NamedTuple):
    """Each bounds sign · neuron, or if `sign` is 0 the negated constraints of a clause."""

    neuron: Any
    sign: Any
    members: Any
    """1 for the clause's constraints. -1 alone bounds that constraint from above."""
    splits: Any
    """For each neuron, 0 or the side that it is on. The magnitude is the unit of its multiplier."""
    parameters: Any
    """Flat. Zeros are a good start."""


class Results(NamedTuple):
    upper: Any
    """Where this is negative, no point that obeys the splits meets the clause."""
    parameters: Any
    candidates: Any
    scores: Any
    """Of the candidates. One that is 0 can't be split."""
    units: Any
    """The magnitudes of their coefficients."""
    corners: Any
    """The input at which the relaxation is worst."""


class Shared(NamedTuple):
    neurons: Box
    constraints: Box
    finite: Any
    gains: Any
    """For each neuron, how much its relaxation costs all tasks together."""


class Layout(NamedTuple):
    layers: tuple[NeuronRange, ...]
    neurons: int
    parameters: int


def _domain(analysis: Analysis, inner: Guided, constants: Constants | None) -> WithConstants:
    assert isinstance(analysis.domain, FPSound)
    return WithConstants(
        inner,
        deployment=analysis.domain.deployment,
        operations=frozenset(map(id, analysis.operations)),
        given=constants,
    )


def _subproblems(
    analysis: Analysis,
    weights: list[Array],
    box: Box,
    spec: Spec,
    *,
    constants: Constants | None = None,
    known: Box | None = None,
    tasks: Tasks | None = None,
    runs_passes: bool = False,
) -> tuple[Subproblems, Array, Any]:
    """Also whether all outputs are finite, and the input's vertex. By default, one empty row."""
    neurons = Neurons()
    inner = Guided(neurons=neurons, known=known, runs_passes=runs_passes)
    guided = replace(analysis, domain=_domain(analysis, inner, constants))
    target, finite, leaf = constraints_of(guided, weights, box, spec)
    # One spare neuron keeps the arrays from being empty.
    count = neurons.count + 1
    if tasks is None:
        arrays = np.zeros((count, 1)), np.zeros((count, 1)), np.zeros((*target.shape, 1))
    else:
        chosen = lax.iota(np.int32, count)[:, None] == tasks.neuron
        arrays = chosen * tasks.sign, tasks.splits.T, tasks.members.T
    objective, splits, included = (materialise(jnp.asarray(x, analysis.working)) for x in arrays)
    rows = Subproblems(target, neurons, objective=objective, splits=splits, included=included)
    return rows, finite, leaf


@lru_cache(maxsize=64)
def layout_of(analysis: Analysis, constraints: int) -> Layout:
    found = []

    def note(weights: list[Array], box: Box, spec: Spec) -> None:
        batch, _, _ = _subproblems(analysis, weights, box, spec)
        size = sum(x.size for x in jax.tree.leaves(batch.start()))
        found.append(Layout(tuple(batch.layers.values()), len(batch.splits), size))

    x, *weights = (jax.ShapeDtypeStruct(v.shape, v.dtype) for v in analysis.program.inputs)
    shapes = (constraints, analysis.program.outputs[0].size), (constraints,)
    ends = (jax.ShapeDtypeStruct(shape, analysis.reported) for shape in shapes)
    jax.eval_shape(note, weights, Box(x, x), Spec(*(Box(end, end) for end in ends)))
    return found[0]


def ideal_constants(analysis: Analysis, weights: list[Array], box: Box) -> Constants:
    """They don't depend on the box, so all that does is dead code."""
    domain = _domain(analysis, Guided(neurons=Neurons(), known=None), None)
    replace(analysis, domain=domain).run([box, *weights])
    return domain.computed


def run_tasks(
    analysis: Analysis,
    weights: list[Array],
    constants: Constants,
    box: Box,
    spec: Spec,
    known: Box,
    tasks: Tasks,
    steps: Array,
    rate: Array,
) -> tuple[Results, Shared]:
    batch, finite, leaf = _subproblems(
        analysis, weights, box, spec, constants=constants, known=known, tasks=tasks
    )
    structure: Any
    likes, structure = jax.tree.flatten(batch.start())
    cuts = np.cumsum([math.prod(x.shape[:-1]) for x in likes])[:-1]
    parts = zip(jnp.split(tasks.parameters.T, cuts), likes, strict=True)
    start = structure.unflatten([x.reshape(like.shape).astype(like.dtype) for x, like in parts])
    parameters = batch.optimised(start, steps, rate)
    upper, arrived = found = batch.bound(parameters)
    flat = jnp.concatenate([x.reshape(-1, len(upper)) for x in jax.tree.leaves(parameters)]).T

    coefficients, heights = batch.gains(found)
    # The chord is in use where a coefficient is positive, and a split removes its whole height.
    signed = jnp.nan_to_num(jnp.where(batch.splits == 0, coefficients * heights[:, None], 0)).T
    count = min(CANDIDATES, len(heights))
    picks = [lax.top_k(jnp.maximum(x, 0).astype(np.float32), count) for x in (signed, -signed)]
    scores, candidates = (jnp.concatenate(each, 1) for each in zip(*picks, strict=True))
    units = jnp.abs(jnp.take_along_axis(coefficients.T, candidates, 1))
    rises = arrived.get(leaf, jnp.zeros((*leaf.shape, len(upper)))) > 0
    corners = jnp.where(jnp.moveaxis(rises, -1, 0), box.upper, box.lower)

    shared = Shared(batch.neuron_bounds(known), batch.target.box, finite, jnp.abs(signed).sum(0))
    return Results(upper, flat.astype(np.float32), candidates, scores, units, corners), shared


def bound_layers(
    analysis: Analysis, weights: list[Array], constants: Constants, box: Box, spec: Spec, known: Box
) -> Box:
    """Bound all neurons at once. That takes a trace of its own, but a convolution's share rows."""
    batch, _, _ = _subproblems(
        analysis, weights, box, spec, constants=constants, known=known, runs_passes=True
    )
    expected = layout_of(analysis, len(spec.offsets.lower)).layers
    if [(x.start, x.stop) for x in batch.layers.values()] != [(x.start, x.stop) for x in expected]:
        raise RuntimeError("Two passes over one model number its neurons differently.")
    return batch.neuron_bounds(known)
