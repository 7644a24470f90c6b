"""Search for an input that meets a clause, by projected gradient descent from many starts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from absint.engine.analysis import Analysis
from absint.engine.running.task import by_xla
from absint.numerics.box import Box
from absint.search.problem import Clock, Model, Problem, Spec

STEPS = 40
STEPS_AT_ONCE = 10
NUMBERS_AT_ONCE = 2**18
"""Decides how many starts are run together."""
FIRST_STEP, LAST_STEP = 0.25, 0.004
"""As shares of the box's width."""


class Found(Exception):
    """Ends the search with an input that meets a clause when it is executed, and its output."""

    def __init__(self, x: np.ndarray, z: np.ndarray, problem: Problem | None = None) -> None:
        super().__init__(x, z)
        self.x, self.z, self.problem = x, z, problem


class _Points(NamedTuple):
    current: Any
    best: Any
    losses: Any


class Attack:
    def __init__(self, model: Model, problem: Problem, clock: Clock) -> None:
        self.model, self.problem, self.clock = model, problem, clock
        self.rng = np.random.default_rng(0)
        size = sum(model.analysis.program.computed_sizes)
        self.batch = int(np.clip(NUMBERS_AT_ONCE // max(size, 1) // 8 * 8, 16, 128))
        self.closest = problem.outer.lower
        """The point that came nearest to meeting a clause."""
        self._least = np.inf

    def anywhere(self, clauses: np.ndarray, rounds: int = 1) -> None:
        """Start from random points of the whole box, and aim at the clauses with these indices."""
        box = self.problem.inner
        for _ in range(rounds):
            for start in range(0, len(clauses), self.batch):
                # Counterexamples often lie on the box's faces, so many inputs start there.
                share = self.rng.uniform(-0.25, 1.25, (self.batch, *box.lower.shape)).clip(0, 1)
                share[0] = 0.5 if self._least == np.inf else share[0]
                starts = (1 - share) * box.lower + share * box.upper
                self.around(starts, clauses[start : start + self.batch], 1.0)

    def around(self, starts: np.ndarray, clauses: np.ndarray, reach: float | np.ndarray) -> None:
        """Start from these points, with steps that are `reach` times the usual ones."""
        box = self.problem.inner
        if np.any(box.lower > box.upper):
            return
        starts, clauses = (x[np.arange(self.batch) % len(x)] for x in (starts, clauses))
        starts = np.clip(starts.astype(box.lower.dtype), box.lower, box.upper)
        reach = np.resize(reach, starts.shape) * (0.5 * box.upper - 0.5 * box.lower) * 2
        members = self.problem.members[clauses].toarray() > 0
        points = _Points(starts, starts, np.full(self.batch, np.inf, self.model.analysis.reported))
        schedule = np.geomspace(FIRST_STEP, LAST_STEP, STEPS, dtype=np.float32)
        for sizes in schedule.reshape(-1, STEPS_AT_ONCE):
            self.clock.check()
            arrays = box, self.problem.spec, members, points, reach.astype(np.float32), sizes
            points = self.model.call(_descend, *arrays)
        order = np.argsort(points.losses, kind="stable")
        if points.losses[order[0]] < self._least:
            self._least, self.closest = points.losses[order[0]], points.best[order[0]]
        for at in order[:3]:
            self.execute(points.best[at])

    def execute(self, x: np.ndarray) -> None:
        """Raise `Found` if this input lies in the box and meets a clause."""
        if np.all((self.problem.inner.lower <= x) & (x <= self.problem.inner.upper)):
            z = self.model.call(_execute, x)
            if self.problem.is_met(z):
                raise Found(x, z, self.problem)

    def sample(self, points: np.ndarray) -> None:
        """Try each of these inputs once, at the nearest point of the region."""
        if len(points) and self.problem.clauses:
            self.around(points, np.arange(len(self.problem.clauses)), 0.0)

    def persist(self) -> None:
        """Spend one more slice of effort, on something that hasn't been tried."""
        self.anywhere(self.rng.permutation(len(self.problem.clauses))[: self.batch])


def attack_regions(model: Model, problems: Sequence[Problem], clock: Clock) -> None:
    """The first attack on each of many regions."""
    for problem in problems:
        attack = Attack(model, problem, clock)
        attack.anywhere(np.arange(min(len(problem.clauses), attack.batch)))


def _execute(analysis: Analysis, weights: list[Array], x: Array) -> Array:
    return by_xla(analysis.program)(x, *weights)[0].ravel()


def _descend(
    analysis: Analysis,
    weights: list[Array],
    box: Box,
    spec: Spec,
    members: Array,
    points: _Points,
    reach: Array,
    sizes: Array,
) -> _Points:
    def loss(x: Array, clause: Array) -> Array:
        z = analysis.program(x, *weights)[0].ravel().astype(spec.rows.lower.dtype)
        values = jnp.matmul(spec.rows.lower, z, precision="highest") + spec.offsets.lower
        return jnp.where(clause, values, -jnp.inf).max()

    def step(points: _Points, size: Array) -> tuple[_Points, None]:
        x = points.current
        losses, gradients = jax.vmap(jax.value_and_grad(loss))(x, members)
        better = losses < points.losses
        best = jnp.where(better.reshape(-1, *[1] * (x.ndim - 1)), x, points.best)
        moved = (x - size * reach * jnp.sign(jnp.nan_to_num(gradients))).astype(x.dtype)
        moved = jnp.clip(jnp.where(jnp.isnan(moved), x, moved), box.lower, box.upper)
        return _Points(moved, best, jnp.where(better, losses, points.losses)), None

    return lax.scan(step, points, sizes)[0]
