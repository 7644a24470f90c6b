"""Bound each constraint of a property over one box."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array

from absint.domains import FPSoundCrown
from absint.engine.analysis import Analysis
from absint.linear.graph import Vertex, ancestors
from absint.linear.objective import upper_bound
from absint.linear.substitution import BackSubstitution
from absint.numerics.box import Box
from absint.program.operations import Add, Bilinear, Cast, Move, Role, Sum
from absint.relaxations.function import unbounded_where
from absint.search.problem import Model, Spec, constraints_of

SLOW_CROWN = 10**7
"""Where the neurons times all values are more, bounding every neuron takes many seconds."""


def bound_constraints(
    analysis: Analysis, target: Vertex, finite: Array
) -> tuple[Box, dict[Vertex, Array]]:
    """Also returns the pass's coefficients. The rows for the lower bounds come first."""
    count = target.centre.size
    seed = jnp.asarray(np.kron([[-1, 1]], np.eye(count)), analysis.working)
    upper, coefficients = upper_bound(BackSubstitution(ancestors(target)), {target: seed}, {})
    found = Box(-upper[:count], upper[count:]) & target.box
    # Two bounds that contradict each other prove nothing.
    is_valid = finite & (found.lower <= found.upper).all()
    return analysis.report(unbounded_where(~is_valid, found)), coefficients


def is_large(model: Model) -> bool:
    """Whether `quick_bounds` saves more than tracing it costs."""
    operations = model.analysis.operations
    nonlinear = (
        x for x in operations if not isinstance(x.kind, Add | Bilinear | Cast | Move | Sum)
    )
    neurons = sum(y.size for x in nonlinear for y in x.outputs if y.role == Role.VARYING)
    return neurons * sum(model.analysis.program.computed_sizes) > SLOW_CROWN


def quick_bounds(model: Model, spec: Spec, box: Box) -> Box:
    """One pass, with interval bounds on the neurons (CROWN-IBP)."""
    return model.call(_quick_bounds, spec, box)


def _quick_bounds(analysis: Analysis, weights: list[Array], spec: Spec, box: Box) -> Box:
    assert analysis.domain.covers is not None
    domain = FPSoundCrown(deployment=analysis.domain.covers, intermediate="interval")
    target, finite, _ = constraints_of(replace(analysis, domain=domain), weights, box, spec)
    return bound_constraints(analysis, target, finite)[0]
