"""Give the attack its turns while a proof is running."""

import time
from itertools import count

import numpy as np

from absint.search.attack import Attack
from absint.search.problem import Clock, Model, Problem

EARLY_SHARE, LATE_SHARE, EARLY_SECONDS = 0.25, 0.12, 10
"""Most counterexamples that can be found at all are found soon."""
LONG_WAIT = 2.0
LAST_TURNS = 8
REMEMBERED = 16


class Turns:
    """Each method raises `Found` if the attack succeeds."""

    def __init__(self, model: Model, clock: Clock) -> None:
        self.model, self.clock = model, clock
        self._attacks: dict[Problem, Attack] = {}
        self._start, self._seconds, self._turns = time.monotonic(), 0.0, count()

    def _attack(self, problem: Problem) -> Attack:
        attack = self._attacks.pop(problem, None) or Attack(self.model, problem, self.clock)
        self._attacks = dict([*self._attacks.items(), (problem, attack)][-REMEMBERED:])
        return attack

    @property
    def _owed(self) -> float:
        elapsed = time.monotonic() - self._start
        early = min(elapsed, EARLY_SECONDS)
        return EARLY_SHARE * early + LATE_SHARE * (elapsed - early) - self._seconds

    def is_due(self) -> bool:
        return self._owed > 0

    def catch_up(self, problem: Problem) -> None:
        while self._owed > LONG_WAIT:
            start = time.monotonic()
            self._attack(problem).persist()
            self._seconds += time.monotonic() - start

    def follow(self, problem: Problem, points: np.ndarray, clauses: np.ndarray) -> np.ndarray:
        start, attack = time.monotonic(), self._attack(problem)
        points, clauses = points[: attack.batch], clauses[: attack.batch]
        attack.sample(points)
        if next(self._turns) % 4 == 0:
            attack.around(points, clauses, 0.25)
        else:
            attack.persist()
        self._seconds += time.monotonic() - start
        return attack.closest

    def finish(self, problems: list[Problem]) -> None:
        """No proof can succeed. Try the regions that came up last, or else the first of these."""
        for problem in [x for x in self._attacks if x in problems][-2:] or problems[:1]:
            attack = self._attack(problem)
            attack.execute(attack.closest)
            for _ in range(LAST_TURNS):
                attack.persist()
