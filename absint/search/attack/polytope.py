"""The linear constraints that a clause puts on the inputs alone, and projection on them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from absint.properties.query import Constraint
from absint.search.problem import Problem


def on_inputs(constraint: Constraint, copied_inputs: int) -> bool:
    return bool(constraint.terms) and all(at < copied_inputs for at, _ in constraint.terms)


def direction_of(constraint: Constraint, sign: int = 1) -> tuple:
    """Equal for constraints that are positive multiples of each other, or with -1 negative ones."""
    terms = sorted(constraint.terms)
    size = sign * abs(terms[0][1]) or 1
    return *((at, factor / size) for at, factor in terms), constraint.constant / size


@dataclass(frozen=True, eq=False)
class Polytope:
    """The constraints rows · x + offsets ≤ 0. Each clause, or each point, has some of them."""

    rows: Any
    offsets: np.ndarray
    opposites: np.ndarray
    """For each constraint, the one with which it makes an equality, or -1."""
    members: Any
    """A sparse matrix from the clauses or the points to their constraints."""
    margin: float = 0
    """How far inside an inequality a projection aims, relative to the size of its terms."""
    iterations: int = 30

    @classmethod
    def of(cls, problem: Problem, copied_inputs: int) -> "Polytope | None":
        constraints = problem.constraints if copied_inputs else []
        kept = [at for at, x in enumerate(constraints) if on_inputs(x, copied_inputs)]
        if not kept:
            return None
        places = {direction_of(constraints[at]): place for place, at in enumerate(kept)}
        opposites = np.array([places.get(direction_of(constraints[at], -1), -1) for at in kept])
        entries = [(row, *term) for row, at in enumerate(kept) for term in constraints[at].terms]
        row, column, factor = zip(*entries, strict=True)
        shape = len(kept), problem.inner.lower.size
        rows = sparse.csr_array((np.array(factor, float), (row, column)), shape)
        offsets = np.array([constraints[at].constant for at in kept], float)
        return cls(rows, offsets, opposites, problem.members[:, kept])

    def for_clauses(self, clauses: np.ndarray) -> "Polytope | None":
        """For points that aim at these clauses."""
        members = self.members[clauses]
        return replace(self, members=members) if members.nnz else None

    def misses(self, x: np.ndarray, tolerance: float) -> np.ndarray:
        """Whether each point breaks a constraint by more than that share of its terms."""
        excess = x @ self.rows.T + self.offsets - tolerance * self._magnitudes(x)
        return ((excess > 0) & (self.members.toarray() > 0)).any(1)

    def project(
        self, x: np.ndarray, lower: np.ndarray, upper: np.ndarray, scale: np.ndarray
    ) -> np.ndarray:
        """Nearly the nearest points of the box that meet the constraints, in units of `scale`.

        This is accelerated ascent on the dual, where the box costs only a clip.
        """
        own = self.members.toarray() > 0
        is_equality = own & own[:, self.opposites] & (self.opposites >= 0)
        offsets = self.offsets + np.where(is_equality, 0, self.margin * self._magnitudes(x))
        # One multiplier of either sign serves both halves of an equality.
        own &= ~is_equality | (self.opposites > np.arange(len(self.opposites)))
        floor = np.where(is_equality, -np.inf, 0)
        weights = np.square(scale / np.maximum(scale.max(-1, keepdims=True), 1e-300))
        rows, columns, sizes = self.rows, self.rows.T.tocsr(), abs(self.rows)
        # Gershgorin's bound on the dual's curvature, with the rows scaled to length 1.
        lengths = np.sqrt(np.broadcast_to(weights, x.shape) @ sizes.power(2).T)
        shares = own / np.where(lengths > 0, lengths, np.inf)
        curvatures = lengths * ((weights * (shares @ sizes)) @ sizes.T)
        rates = own / np.where(curvatures > 0, curvatures, np.inf)

        def point(multipliers: np.ndarray) -> np.ndarray:
            return np.minimum(np.maximum(x - weights * (columns @ multipliers.T).T, lower), upper)

        multipliers = ahead = np.zeros(own.shape)
        age = np.zeros((len(x), 1))
        for _ in range(self.iterations):
            values = (rows @ point(ahead).T).T + offsets
            change = np.maximum(ahead + rates * values, floor) - multipliers
            if np.all(np.abs(change) <= 1e-10 * np.abs(multipliers)):
                break
            # The momentum starts anew where it has overshot.
            age = np.where((change * values).sum(1, keepdims=True) > 0, age + 1, 0)
            multipliers = multipliers + change
            ahead = multipliers + age / (age + 3) * change
        return point(multipliers)

    def _magnitudes(self, x: np.ndarray) -> np.ndarray:
        return np.abs(x) @ abs(self.rows).T + np.abs(self.offsets)
