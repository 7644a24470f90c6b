"""Attack, or branch and bound on, the examples of a classifier that bounds alone left open."""

from fractions import Fraction

import numpy as np

from absint.numerics.box import Box
from absint.numerics.conversion import convert
from absint.numerics.formats import FLOAT32
from absint.properties.query import Constraint
from absint.properties.regions import Examples
from absint.search import solver
from absint.search.problem import Clock, Model, Problem

LEAST_MARGIN = FLOAT32.tiny
"""What a proof by branching shows the margin to exceed."""


def search_example(
    model: Model, examples: Examples, row: int, timeout: float | None
) -> solver.Outcome:
    """Attack one example, and with a timeout go on to branch for that long."""
    label, classes = int(examples.labels[row]), model.analysis.program.outputs[0].size
    clauses = tuple(
        (Constraint(((label, Fraction(1)), (other, Fraction(-1))), -Fraction(LEAST_MARGIN), False),)
        for other in range(classes)
        if other != label
    )
    clip = examples.limits.lower[row], examples.limits.upper[row]
    box = Box.around(np.asarray(examples.inputs[row]), examples.eps[row], clip)
    outer = Box(convert(box.lower, examples.dtype, -1), convert(box.upper, examples.dtype, 1))
    problem = Problem.of(outer, examples.inner(row), clauses, model)
    if timeout is None:
        return solver.attack_only(model, problem)
    solver.prepare(model, problem, compile=False)
    return solver.solve(model, [problem], Clock(timeout))
