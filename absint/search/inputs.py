"""Branch and bound that halves the input box, for models with few inputs."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from absint.engine import progress
from absint.engine.analysis import Analysis
from absint.linear.graph import ancestors
from absint.numerics.box import Box
from absint.search import stack
from absint.search.attack import Attack
from absint.search.constraints import bound_constraints
from absint.search.problem import (
    Clock,
    Model,
    Problem,
    Spec,
    Undecided,
    constraints_of,
)
from absint.search.shares import shares_of_inputs

NUMBERS_AT_ONCE = 2**20
ROUNDS_PER_ATTACK = 16


class _Boxes(NamedTuple):
    box: Box
    alive: np.ndarray
    """The clauses that may still hold in each."""
    shares: np.ndarray
    """How much halving each input promises."""


class InputSplitting:
    def __init__(self, model: Model, problem: Problem, clock: Clock) -> None:
        self.model, self.problem, self.clock = model, problem, clock
        widest = max([1, *model.analysis.program.computed_sizes])
        self.batch = int(np.clip(NUMBERS_AT_ONCE // (2 * widest**2) // 16 * 16, 2, 128))
        self.subproblems = 0

    def _bound(self, boxes: Box) -> tuple[Box, np.ndarray, np.ndarray]:
        self.clock.check()
        return self.model.call_each(_bound_box, self.problem.spec, boxes, self.batch)

    def at_point(self, x: np.ndarray) -> Box:
        """Bounds on the constraints at one input."""
        return stack.select(self._bound(Box(x[None], x[None]))[0], 0)

    def prove(self, attack: Attack, check_point: Callable[[np.ndarray], None]) -> None:
        """Return once every clause is refuted everywhere."""
        waiting, everything = stack.Stack(), np.ones((1, len(self.problem.clauses)), bool)
        boxes, alive, rounds = self.problem.outer.map(lambda x: x[None]), everything, 0
        while True:
            bounds, shares, corners = self._bound(boxes)
            self.subproblems += len(alive)
            progress.report(f"searched {self.subproblems:,} subproblems")
            alive = alive & ~self.problem.refuted(bounds.lower)
            clauses, rows, margins = self._hardest(bounds.lower, alive)
            order = np.argsort(-margins, kind="stable")
            order = order[alive[order].any(1)]
            waiting.push(
                stack.select(_Boxes(boxes, alive, shares[np.arange(len(rows)), rows]), order)
            )
            if len(order) and rounds % ROUNDS_PER_ATTACK == 0:
                worst = order[::-1]
                reach = np.nan_to_num(
                    boxes.width[worst]
                    / np.where(self.problem.outer.width > 0, self.problem.outer.width, 1)
                )
                attack.anywhere(np.flatnonzero(alive.any(0))[: attack.batch])
                attack.around(corners[worst, rows[worst]], clauses[worst], reach)
                check_point(
                    attack.closest
                    if rounds % (2 * ROUNDS_PER_ATTACK)
                    else corners[worst[0], rows[worst[0]]]
                )
            if not waiting:
                return
            parents, rounds = waiting.pop(self.batch // 2), rounds + 1
            boxes, alive = self._halved(parents, check_point), np.tile(parents.alive, (2, 1))

    def _hardest(self, lower: np.ndarray, alive: np.ndarray) -> tuple[np.ndarray, ...]:
        """For each box: the clause that is furthest from refuted, its best constraint and bound."""
        members, lower = self.problem.members, np.maximum(lower, -1e30)
        best = np.maximum.reduceat(lower[:, members.indices], members.indptr[:-1], 1)
        clauses = np.where(alive, best, np.inf).argmin(1)
        rows = np.where(members[clauses].toarray() > 0, lower, -np.inf).argmax(1)
        return clauses, rows, lower[np.arange(len(rows)), rows]

    def _halved(self, parents: _Boxes, check_point: Callable[[np.ndarray], None]) -> Box:
        """Both halves of each box. They share the cut, so they cover it exactly."""
        lower, upper = (x.reshape(len(x), -1) for x in (parents.box.lower, parents.box.upper))
        middle = (0.5 * lower + 0.5 * upper).astype(lower.dtype)
        possible = (lower < middle) & (middle < upper)
        for stuck in np.flatnonzero(~possible.any(1))[:1]:
            check_point(parents.box.lower[stuck])
            raise Undecided("rounding error alone blocks the proof: a box is too small to halve")
        # The width counts a little too, so that no input is passed over for ever.
        width = (upper - lower) / np.maximum(self.problem.outer.width.ravel(), np.finfo("f").tiny)
        shares = np.nan_to_num(parents.shares / (parents.shares.sum(1, keepdims=True) + 1e-30))
        promise = np.where(possible, shares + 0.01 * width / width.max(1, keepdims=True), -1)
        cut = np.arange(lower.shape[1]) == promise.argmax(1)[:, None]
        lows = np.concatenate([lower, np.where(cut, middle, lower)])
        highs = np.concatenate([np.where(cut, middle, upper), upper])
        return Box(lows, highs).map(lambda x: x.reshape(-1, *parents.box.lower.shape[1:]))


def _bound_box(analysis: Analysis, weights: list[Array], spec: Spec, box: Box) -> tuple:
    """For each constraint: bounds, the inputs' shares in them, and the worst corner."""
    target, finite, leaf = constraints_of(analysis, weights, box, spec)
    (bounds, coefficients), count = bound_constraints(analysis, target, finite), target.centre.size
    coefficients.setdefault(leaf, jnp.zeros((*leaf.shape, 2 * count), analysis.working))
    shares = shares_of_inputs(ancestors(target), leaf, coefficients).T[:count].astype(np.float32)
    rises = jnp.moveaxis(coefficients[leaf], -1, 0)[:count] > 0
    return bounds, shares, jnp.where(rises, box.upper, box.lower)
