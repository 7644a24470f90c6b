"""Branch and bound that fixes the signs of ReLUs, for models with many inputs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from absint.engine import progress
from absint.numerics.box import Box
from absint.search import stack
from absint.search.attack import Attack
from absint.search.kernel import Results, Tasks
from absint.search.problem import Clock, Model, Problem, Undecided
from absint.search.relaxation import ROOT_RATE, ROOT_STEPS, Relaxation

STEPS, RATE = 8, 0.3
LEAF_STEPS = (50, 200)
"""A subproblem in which no split helps gets these further searches, in turn."""
TIGHTENING_SHARE = 0.4
"""Of the time that is left, what tuning the bounds of inner neurons may take."""
LONGEST_TIGHTENING = 60.0
ROUNDS_PER_ATTACK = 64


class _Open(NamedTuple):
    tasks: Tasks
    clauses: np.ndarray
    results: Results


class ReluSplitting:
    def __init__(self, model: Model, problem: Problem, clock: Clock) -> None:
        self.model, self.problem, self.clock = model, problem, clock
        self.root = Relaxation(model, problem, problem.outer, clock)
        self.subproblems = 0
        self.gains = np.zeros(self.root.layout.neurons)

    def at_point(self, x: np.ndarray) -> Box:
        """Bounds on the constraints at one input."""
        relaxation = Relaxation(self.model, self.problem, Box(x, x), self.clock)
        relaxation.tighten()
        return relaxation.constraints()

    def prove(self, attack: Attack, check_point: Callable[[np.ndarray], None]) -> None:
        """Return once every clause is refuted everywhere."""
        self.root.tighten()
        clauses = np.flatnonzero(~self.problem.refuted(self.root.constraints().lower))
        progress.report("searched the whole region")
        if not self.root.shared.finite:
            raise Undecided("some evaluation may overflow or give NaN")
        roots = self._roots(clauses)
        if roots is None:
            return
        attack.around(roots.results.corners, roots.clauses, 0.5)
        attack.anywhere(roots.clauses)
        check_point(attack.closest)
        self._tighten_what_matters()
        if (roots := self._roots(roots.clauses)) is not None:
            self._branch(roots, attack, check_point)

    def _roots(self, clauses: np.ndarray) -> _Open | None:
        if not len(clauses):
            return None
        tasks = self.root.tasks(len(clauses))
        tasks.members[:] = self.problem.members[clauses].toarray()
        roots = self._bounded(tasks, clauses, 2 * ROOT_STEPS, ROOT_RATE)
        return roots if len(roots.clauses) else None

    def _tighten_what_matters(self) -> None:
        """Tune the bounds of as many neurons as there is time for, the costliest first."""
        seconds = min(TIGHTENING_SHARE * self.clock.left, LONGEST_TIGHTENING)
        count = int(seconds / self.root.seconds_per_step / ROOT_STEPS * self.root.batch / 2)
        loose = np.zeros(self.root.layout.neurons, bool)
        for layer in self.root.layout.layers:
            where = slice(layer.start, layer.stop)
            unstable = (self.root.known.lower[where] < 0) & (self.root.known.upper[where] > 0)
            loose[where] = layer.is_loose & (unstable | (not layer.can_split))
        order = np.argsort(-self.gains, kind="stable")
        chosen = order[loose[order]][: max(count, 0)]
        self.root.tighten(ROOT_STEPS, np.isin(np.arange(len(loose)), chosen))

    def _bounded(self, tasks: Tasks, clauses: np.ndarray, steps: int, rate: float) -> _Open:
        """Those that stay open, the worst last."""
        results = self.root.run(tasks, steps, rate)
        self.subproblems, self.gains = self.subproblems + len(clauses), self.root.shared.gains
        progress.report(f"searched {self.subproblems:,} subproblems")
        order = np.argsort(results.upper, kind="stable")
        tasks = tasks._replace(parameters=results.parameters)
        found = _Open(tasks, clauses, results._replace(parameters=None))
        return stack.select(found, order[~(results.upper[order] < 0)])

    def _branch(
        self, roots: _Open, attack: Attack, check_point: Callable[[np.ndarray], None]
    ) -> None:
        waiting, rounds = stack.Stack(), 0
        waiting.push(roots)
        while waiting:
            parents, rounds = waiting.pop(self.root.batch // 2), rounds + 1
            if rounds % ROUNDS_PER_ATTACK == 0:
                attack.around(parents.results.corners, parents.clauses, 0.5)
            splittable = (parents.results.scores > 0).any(1)
            if not splittable.all():
                waiting.push(self._leaves(stack.select(parents, ~splittable), attack, check_point))
                parents = stack.select(parents, splittable)
            if splittable.any():
                children = _children(parents, self._best_candidates(parents))
                waiting.push(self._bounded(children, np.tile(parents.clauses, 2), STEPS, RATE))

    def _best_candidates(self, parents: _Open) -> np.ndarray:
        """Try each candidate without a search, and take the one whose children gain most."""
        gains = []
        for at, scores in enumerate(parents.results.scores.T):
            children = _children(parents, np.full(len(scores), at))
            gain = parents.results.upper - self.root.run(children).upper.reshape(2, -1)
            gain = np.nan_to_num(gain, posinf=0, neginf=0)
            gains.append(np.where(scores > 0, gain.max(0) + 1e-3 * scores, -np.inf))
        return np.argmax(gains, 0)

    def _leaves(
        self, leaves: _Open, attack: Attack, check_point: Callable[[np.ndarray], None]
    ) -> _Open:
        """Search longer where no split helps, then try to show that no point is left there."""
        freed = []
        for steps in LEAF_STEPS:
            leaves = self._bounded(leaves.tasks, leaves.clauses, steps, ROOT_RATE)
            splittable = (leaves.results.scores > 0).any(1)
            freed.append(stack.select(leaves, splittable))
            if not len((leaves := stack.select(leaves, ~splittable)).clauses):
                return stack.join(*freed)
        attack.around(leaves.results.corners, leaves.clauses, 0.5)
        if not leaves.tasks.sign.any() and (leaves.tasks.splits < 0).any(1).all():
            empty = self._bounded(_emptiness(leaves.tasks), leaves.clauses, ROOT_STEPS, ROOT_RATE)
            return stack.join(*freed, empty)
        check_point(attack.closest)
        raise Undecided("the bounds are too wide, and no split of a ReLU narrows them")


def _emptiness(tasks: Tasks) -> Tasks:
    """Tasks that try to prove each subproblem empty.

    Of the neurons that are split to be inactive, each takes the one with the largest coefficient,
    and bounds it from below. If that neuron must be active, no point obeys the splits. This is
    needed because an inactive neuron hides all before it from a clause's bound, so that no split
    of those has a score.
    """
    neuron, sign = tasks.splits.argmin(1).astype(np.int32), np.full_like(tasks.sign, -1)
    members, parameters = np.zeros_like(tasks.members), np.zeros_like(tasks.parameters)
    return Tasks(neuron, sign, members, tasks.splits, parameters)


def _children(parents: _Open, choices: np.ndarray) -> Tasks:
    """Each parent with its chosen neuron at least 0, then each with it at most 0."""
    rows = np.arange(len(choices))
    neurons, units = (x[rows, choices] for x in (parents.results.candidates, parents.results.units))
    units = np.clip(np.nan_to_num(units), 1e-20, 1e20)
    children = stack.join(parents.tasks, parents.tasks)
    children.splits[np.arange(2 * len(rows)), np.tile(neurons, 2)] = np.concatenate([units, -units])
    return children
