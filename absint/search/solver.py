"""The search itself, and the thread that lets a caller stop waiting for it."""

import contextvars
import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import partial
from typing import TypeVar

import jax
import numpy as np

from absint.engine import progress
from absint.engine.running.process import one_blas_thread
from absint.numerics.box import Box
from absint.search.attack import Attack, Found
from absint.search.confirmation import Execution, RealModel
from absint.search.constraints import is_large, quick_bounds
from absint.search.inputs import InputSplitting
from absint.search.neurons import ReluSplitting
from absint.search.problem import Clock, Model, Problem, Undecided

T = TypeVar("T")

FEW_INPUTS = 16
"""Up to this many inputs, the box is split. With more, the ReLUs are."""
LAST_ATTACKS = 8

_RUNNING: set[Future] = set()
"""The searches whose threads haven't ended. Compiling can't be interrupted by a timeout."""


class Answer(StrEnum):
    """The words of VNN-COMP."""

    UNSAT = "unsat"
    """Proved: no input and no allowed evaluation is unsafe."""
    SAT = "sat"
    UNKNOWN = "unknown"
    TIMEOUT = "timeout"


@dataclass(frozen=True, eq=False)
class Counterexample:
    """An input of the model's own type, which was unsafe when it was executed."""

    input: np.ndarray
    output: np.ndarray
    """Flat, as this machine computed it."""
    in_every_evaluation: bool = False
    """Whether it is proved unsafe in all that the deployment allows, and not only in that one."""
    not_reproduced_by: tuple[str, ...] = ()
    """The runtimes that were asked, and whose own rounding doesn't make it unsafe."""


@dataclass(frozen=True, eq=False)
class Outcome:
    answer: Answer
    counterexample: Counterexample | None = None
    reason: str = ""
    subproblems: int = 0
    checked: bool = False
    """Whether the real model was run on the counterexample, or else on every region."""


@dataclass(eq=False)
class _Search:
    model: Model
    problems: Sequence[Problem]
    clock: Clock
    real: RealModel | None = None
    checked: bool = False
    counterexample: Counterexample | None = None
    quick_starts: int = 0
    searches: list[InputSplitting | ReluSplitting] = field(default_factory=list)

    def outcome(self, answer: Answer, reason: str = "") -> Outcome:
        count = self.quick_starts + sum(search.subproblems for search in self.searches)
        answer = answer if self.counterexample is None else Answer.SAT
        return Outcome(answer, self.counterexample, reason, count, self.checked)

    def run(self) -> Outcome:
        attacks, reason = [Attack(self.model, x, self.clock) for x in self.problems], ""
        try:
            for attack in attacks:
                attack.anywhere(np.arange(min(len(attack.problem.clauses), attack.batch)))
            for region, attack in enumerate(attacks):
                reason = self._decide(attack, f"region {region} of the property") or reason
        except Found as found:
            self.counterexample = Counterexample(*found.args)
            problem, x = attack.problem, self.counterexample.input
            bounds = (
                quick_bounds(self.model, problem.spec, Box(x, x)) if is_large(self.model) else None
            )
            if bounds is None or not problem.certain(bounds.upper):
                bounds = self.splitting(problem).at_point(x)
            where = f"the counterexample for region {attacks.index(attack)} of the property"
            for execution in (executions := self._execute(problem, x, where)):
                execution.check_bounds(bounds)
            others = tuple(each.runtime.name for each in executions if not each.is_unsafe)
            certain = problem.certain(bounds.upper) and bool(np.all(bounds.lower <= bounds.upper))
            self.counterexample = replace(
                self.counterexample,
                in_every_evaluation=certain and not others,
                not_reproduced_by=others,
            )
            self.checked = True
            return self.outcome(Answer.SAT)
        self.checked = True
        return self.outcome(Answer.UNKNOWN if reason else Answer.UNSAT, reason)

    def splitting(self, problem: Problem) -> InputSplitting | ReluSplitting:
        self.clock.check()
        kind = InputSplitting if problem.outer.lower.size <= FEW_INPUTS else ReluSplitting
        self.searches.append(kind(self.model, problem, self.clock))
        return self.searches[-1]

    def _execute(self, problem: Problem, x: np.ndarray, where: str) -> list[Execution]:
        self.clock.check()
        return [] if self.real is None else self.real.execute(problem, x, where)

    def _decide(self, attack: Attack, where: str) -> str:
        """`_prove`, unless a real execution contradicts the bounds at its point, or the proof."""
        problem, has_quick_start = attack.problem, is_large(self.model)
        quick = partial(quick_bounds, self.model, problem.spec)
        search = None if has_quick_start else self.splitting(problem)
        if executions := self._execute(problem, x := problem.point, where):
            bounds = quick(Box(x, x)) if search is None else search.at_point(x)
            for execution in executions:
                execution.check_bounds(bounds)
        is_proved = False
        if has_quick_start:
            lower = quick(problem.outer).lower
            # Without a clause there is nothing to refute, but the outputs must still be finite.
            is_proved = bool(problem.clauses) and bool(problem.refuted(lower).all())
            self.quick_starts += 1
            progress.report("searched the whole region")
        if not is_proved and (reason := self._prove(attack, search or self.splitting(problem))):
            return reason
        for execution in executions:
            execution.check_safe()
        return ""

    def _prove(self, attack: Attack, search: InputSplitting | ReluSplitting) -> str:
        """Why the problem isn't proved, or nothing if it is."""
        problem = attack.problem

        def check_point(x: np.ndarray) -> None:
            attack.execute(x)
            bounds = search.at_point(x)
            if not np.isfinite(bounds.width).all():
                raise Undecided("some evaluation may overflow or give NaN")
            if not problem.refuted(bounds.lower).all():
                raise Undecided(
                    "rounding error alone blocks the proof: at one input, the bounds on it are "
                    "wider than the margin, so no split can help"
                )

        try:
            if not all(problem.clauses):
                raise Undecided("every input is unsafe, but none of the model's type was confirmed")
            search.prove(attack, check_point)
        except Undecided as stop:
            attack.anywhere(np.arange(len(problem.clauses)), LAST_ATTACKS)
            return str(stop)
        return ""


def solve(
    model: Model, problems: Sequence[Problem], clock: Clock, real: RealModel | None = None
) -> Outcome:
    """The `real` model runs in the search's thread, so that it can't overrun the clock either."""
    search = _Search(model, problems, clock, real)
    try:
        return _in_thread(search.run, clock)
    except TimeoutError:
        return search.outcome(Answer.TIMEOUT)
    finally:
        clock.stop()


def attack_only(model: Model, problem: Problem) -> Outcome:
    try:
        with np.errstate(all="ignore"):
            Attack(model, problem, Clock(math.inf)).anywhere(np.arange(len(problem.clauses)), 2)
    except Found as found:
        return Outcome(Answer.SAT, Counterexample(*found.args))
    return Outcome(Answer.UNKNOWN)


def prepare(model: Model, problem: Problem) -> None:
    """Trace and compile what a search starts with, by running it on the input 0."""
    zero = np.zeros_like(problem.outer.lower)
    clock, model = Clock(math.inf), Model(model.analysis, model.weights)

    def work() -> None:
        point = replace(problem, outer=Box(zero, zero), inner=Box(zero, zero), clauses=())
        Attack(model, point, clock).around(zero[None], np.zeros(1, int), 0.0)
        _Search(model, [], clock).splitting(point).at_point(zero)
        if is_large(model):
            quick_bounds(model, problem.spec, point.outer)

    try:
        _in_thread(work, clock)
    finally:
        clock.stop()


def is_busy() -> bool:
    """Whether a search that was given up is still compiling."""
    return bool(wait(_RUNNING.copy(), 0.05).not_done)


def _in_thread(work: Callable[[], T], clock: Clock) -> T:
    """Each search has its own, so none waits for another. A late one ends at its next layer."""
    # These settings belong to the caller's thread.
    wide, precision = jax.enable_x64.value, jax.default_matmul_precision.value

    def run() -> T:
        with (
            jax.enable_x64(wide),
            jax.default_matmul_precision(precision),
            np.errstate(all="ignore"),
            progress.listening(lambda _: clock.check()),
        ):
            return work()

    # Set here, the limit ends when the caller stops waiting, even if the search hasn't ended.
    with one_blas_thread():
        thread = ThreadPoolExecutor(1, "absint")
        _RUNNING.add(future := thread.submit(contextvars.copy_context().run, run))
        future.add_done_callback(_RUNNING.discard)
        thread.shutdown(wait=False)
        return future.result(max(clock.left, 0) if clock.left < 1e9 else None)
