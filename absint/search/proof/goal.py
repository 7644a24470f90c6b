"""The clauses that a proof must refute, for regions that differ only in their constants."""

import math
from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from absint.numerics.box import Box
from absint.properties.query import rounded
from absint.search.problem import ROW_MULTIPLE, Problem
from absint.search.proof.root import Root

Array = np.ndarray


def groups_of(problems: Sequence[Problem]) -> list[list[Problem]]:
    """The problems of each group can share a goal."""
    groups = defaultdict(list)
    for problem in problems:
        members, terms = problem.members, tuple((x.terms, x.strict) for x in problem.constraints)
        groups[terms, members.indices.tobytes(), members.indptr.tobytes()].append(problem)
    return list(groups.values())


class Goal:
    """Constraint t holds in a region only if target[t] ≤ limits[t, region]."""

    def __init__(self, problems: Sequence[Problem], outputs: int) -> None:
        self.problems, self.constraints = problems, [x.constraints for x in problems]
        first = self.constraints[0]
        count = max(math.ceil(len(first) / ROW_MULTIPLE), 1) * ROW_MULTIPLE
        self.rows = Box(*np.zeros((2, count, outputs)))
        """Encloses the coefficients of the constraints."""
        entries = {(at, i): x for at, each in enumerate(first) for i, x in each.terms}
        limits = [-x.constant for each in self.constraints for x in each]
        self.limits, self.least_limits = np.full((2, count, len(problems)), np.inf)
        for direction, end, limit in (
            (-1, self.rows.lower, self.least_limits),
            (1, self.rows.upper, self.limits),
        ):
            if entries:
                where = tuple(zip(*entries, strict=True))
                end[where] = rounded([*entries.values()], np.float64, direction)
                limit[: len(first)] = (
                    rounded(limits, np.float64, direction).reshape(-1, len(first)).T
                )
        members = problems[0].members
        self.use(
            [
                members.indices[a:b].tolist()
                for a, b in zip(members.indptr, members.indptr[1:], strict=False)
            ]
        )

    def use(self, clauses: list[list[int]]) -> None:
        """Take these lists of constraints for the clauses."""
        self.lists, longest = clauses, max(map(len, clauses), default=1)
        padded = [x + (x[:1] or [0]) * (longest - len(x)) for x in clauses]
        self.clauses = np.array(padded, int).reshape(len(clauses), longest).T
        """The constraints of each, as (constraint, clause). Short ones repeat their first."""
        self.lengths = np.array(list(map(len, clauses)), int)

    def survivors(self, fails: Array) -> Array:
        """From the constraints that fail, to the clauses that may still hold."""
        return ~fails[self.clauses].any(0) | (self.lengths == 0)[:, None]

    def alive_in(self, root: Root, regions: Array) -> Array:
        """The clauses that the root's bounds don't refute, with a column for each region."""
        fails = self.fails_below(root.target.lower[:, None], regions)
        if self.survivors(fails).any():
            shape = len(regions), len(root.outputs.lower)
            fails |= self.fails_within(
                root.outputs.map(lambda x: np.broadcast_to(x, shape)), regions
            )
        return self.survivors(fails & root.is_valid)

    def fails_below(self, lower: Array, regions: Array) -> Array:
        """Given lower bounds on the target. Finite outputs never give it an infinite value."""
        lower = lower[: len(self.limits)]
        return (lower > self.limits[:, regions]) & (lower < np.inf)

    def fails_within(self, outputs: Box, regions: Array) -> Array:
        """Given the deployed outputs' ranges, as rows. This is exact, and so decides ties."""
        rising, falling = np.maximum(self.rows.lower, 0), np.minimum(self.rows.lower, 0)
        lower, upper = (np.clip(x.T, -1e200, 1e200) for x in (outputs.lower, outputs.upper))
        least, limits = rising @ lower + falling @ upper, self.limits[: len(rising), regions]
        blur = 1e-9 * (rising @ np.abs(lower) - falling @ np.abs(upper))
        fails = np.zeros((len(self.limits), len(regions)), bool)
        for at, column in zip(*(least + blur >= limits).nonzero(), strict=True):
            constraint, ends = self.constraints[regions[column]][at], {}
            for index, factor in constraint.terms:
                ends[index] = (outputs.lower if factor > 0 else outputs.upper)[column, index]
            if all(map(math.isfinite, ends.values())):
                exact = {index: Fraction(float(end)) for index, end in ends.items()}
                fails[at, column] = not constraint.holds(exact)
        return fails
