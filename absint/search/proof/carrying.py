"""Carry constraints across a final softmax or function, to the logits.

Each new constraint follows from an old one, and joins its clauses. It is the row of the target that
applies the old one's signs to the logits.
"""

from fractions import Fraction
from typing import Any

import jax
import numpy as np

from absint.numerics.arithmetic import OUTWARD
from absint.numerics.box import Box
from absint.numerics.formats import FLOAT64
from absint.properties.query import Constraint, rounded
from absint.relaxations.function import Function
from absint.search.proof.goal import Goal
from absint.search.proof.root import Root

SPARE = 1 + 2**-40
"""More than the rounding of the few operations that make a limit."""
GRID = 256


def carry(goal: Goal, root: Root) -> None:
    """For a goal with one region. The root's outputs must be finite."""
    graph, (constraints,), count = root.network.graph, goal.constraints, len(goal.rows.lower)
    if graph.last_function is None and graph.last_softmax is None:
        return
    limits = np.full((2 * count, 1), np.inf)
    limits[:count] = goal.limits[:count]
    for at, constraint in enumerate(constraints):
        sizes = {abs(x) for _, x in constraint.terms}
        # The target has the signs of the rounded coefficients, and a subnormal one may become 0.
        if len(sizes) == 1 and min(sizes) >= FLOAT64.tiny:
            across = _across_function if graph.last_softmax is None else _across_softmax
            limits[count + at] = across(constraint, goal, root)
    goal.limits = limits
    originals = ([x for x in clause if x < count] for clause in goal.lists)
    goal.use([[*x, *(count + at for at in x if limits[count + at] < np.inf)] for x in originals])


def _ideal_limit(constraint: Constraint, root: Root) -> float:
    """An upper bound on Σ sign · ideal output, where the constraint holds."""
    errors = [root.errors[at] for at, _ in constraint.terms]
    if not np.isfinite(errors).all():
        return np.inf
    limit = sum(map(Fraction, errors), -constraint.constant / abs(constraint.terms[0][1]))
    return float(rounded([limit], np.float64, 1)[0]) if abs(limit) <= FLOAT64.largest else np.inf


def _pair(constraint: Constraint) -> tuple[int, int] | None:
    """(i, j), if it bounds yᵢ - yⱼ from above."""
    terms = sorted(constraint.terms, key=lambda term: -term[1])
    return (terms[0][0], terms[1][0]) if len(terms) == 2 and terms[0][1] == -terms[1][1] else None


def _across_softmax(constraint: Constraint, goal: Goal, root: Root) -> float:
    """yᵢ - yⱼ = yᵢ·(1 - exp(xⱼ - xᵢ)), so yᵢ - yⱼ ≤ δ gives xᵢ - xⱼ ≤ -log(1 - δ / yᵢ)."""
    pair, classes = _pair(constraint), len(root.errors)
    if pair is None or root.network.graph.last_softmax != classes:
        return np.inf
    if (delta := _ideal_limit(constraint, root)) <= 0:
        return 0.0
    least = (root.outputs.lower[pair[0]] - root.errors[pair[0]]) / SPARE
    if _has_all_rivals(goal, root, pair[0]):
        least = max(least, 0.5 / classes / SPARE)
    return -np.log1p(-delta / least * SPARE) * SPARE + 1e-300 if 2 * delta < least else np.inf


def _has_all_rivals(goal: Goal, root: Root, label: int) -> bool:
    """Whether a clause holds, carried part and all, wherever yᵢ < 1/2n. Some share is ≥ 1/n."""
    classes, rivals = len(root.errors), {label}
    for clause in goal.problems[0].clauses:
        if len(clause) == 1 and (pair := _pair(clause[0])) and pair[0] == label:
            room = -clause[0].constant / abs(clause[0].terms[0][1]) + Fraction(1, 4 * classes)
            if room > 0 and root.errors[[*pair]].sum() < 0.2 / classes:
                rivals.add(pair[1])
    return len(rivals) == classes


def _across_function(constraint: Constraint, goal: Goal, root: Root) -> float:
    network, delta = root.network, _ideal_limit(constraint, root)
    function, logits = network.graph.last_function, root.neurons.map(lambda x: x[network.logits])
    if jax.tree.leaves(function) or delta == np.inf:
        return np.inf
    places = [at for at, _ in constraint.terms]
    hull = Box(logits.lower[places].min(keepdims=True), logits.upper[places].max(keepdims=True))
    if not np.isfinite(hull.width).all():
        return np.inf
    if _pair(constraint):
        # The mean value theorem: xᵢ - xⱼ is yᵢ - yⱼ divided by a slope.
        (slope,) = network.run(_slopes, function, hull).lower
        return max(delta, 0) / slope * SPARE + 1e-300 if slope > 0 else np.inf
    if len(places) > 1:
        return np.inf
    # The least t past which sign · f(sign · t) stays above δ, on ever finer grids.
    sign = 1 if constraint.terms[0][1] > 0 else -1
    hull = hull if sign > 0 else -hull
    low, limit = hull.lower[0], np.inf
    for _ in range(4):
        grid = np.linspace(low, min(limit, hull.upper[0]), GRID)
        beyond = Box(grid, np.full(GRID, hull.upper[0]))
        image = network.run(_image, function, beyond if sign > 0 else -beyond)
        if not (fails := (image if sign > 0 else -image).lower > delta).any():
            break
        low, limit = grid[max(fails.argmax() - 1, 0)], grid[fails.argmax()]
    return limit


def _slopes(function: Function, box: Box) -> Any:
    return function.slopes(box, OUTWARD)


def _image(function: Function, box: Box) -> Any:
    return function.image(box, OUTWARD)
