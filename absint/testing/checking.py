"""Check that a domain's bounds contain what the simulator computes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import jax
import numpy as np

from absint.contract.domain import Domain
from absint.domains.default import chosen_domain
from absint.numerics.deployment import Deployment, chosen_deployment
from absint.simulator.evaluation import Evaluation, varied_evaluations
from absint.testing.cases import CASES, Case
from absint.testing.containment import Simulation, bound_trials, escapes
from absint.testing.trials import MILD, STYLES, Trials, draw_trials

REAL_TOLERANCE = 2.0**-12
"""A bound b in real arithmetic may be off by this times 1 + |b|, for its own float32 rounding."""
POINTS = 4
EVALUATIONS = 16


@dataclass(frozen=True)
class DomainReport:
    """What a domain has passed. Only the mode "floating point" says anything about deployments."""

    domain: str
    mode: Literal["floating point", "real arithmetic"]
    tolerance: float
    cases: tuple[str, ...]
    comparisons: int
    finite: int
    """How many of the comparisons had two finite bounds."""

    def __str__(self) -> str:
        tolerance = f"tolerance {self.tolerance:.2g}" if self.tolerance else "no tolerance"
        return (
            f"{self.domain} passed in {self.mode}, with {tolerance}: {self.comparisons:,} "
            f"comparisons ({self.finite:,} with finite bounds) in {len(self.cases)} cases."
        )


@dataclass(eq=False)
class ContainmentError(AssertionError):
    """A result outside its bounds.

    `simulate(function, Box(point, point), *weights, evaluation=evaluation, deployment=deployment)`
    gives `result` at the flat index `output`, where the domain gave `bounds` for the box from
    `lower` to `upper`.
    """

    domain: str
    case: str
    function: Callable[..., Any]
    weights: tuple[np.ndarray, ...]
    lower: np.ndarray
    upper: np.ndarray
    point: np.ndarray
    deployment: Deployment
    evaluation: Evaluation
    output: int
    result: float
    bounds: tuple[float, float]

    def __str__(self) -> str:
        arrays = {"lower": self.lower, "upper": self.upper, "point": self.point}
        arrays |= {f"weights[{at}]": w for at, w in enumerate(self.weights)}
        return "\n  ".join(
            [
                f"{self.domain} fails the case `{self.case}`: output {self.output} is "
                f"{self.result}, but its bounds are {list(self.bounds)}.",
                f"{self.evaluation} on the deployment {self.deployment}",
                *(f"{name} = {x.astype(np.float64).tolist()}" for name, x in arrays.items()),
            ]
        )


def check_domain(
    domain: Domain,
    *,
    deployment: Deployment | str | None = None,
    cases: Sequence[str] | None = None,
    trials: int = 256,
    seed: int = 0,
) -> DomainReport:
    """Try `domain` on every kind of operation, with `trials` generated weights and boxes for each.

    A float-sound domain must contain every simulated evaluation of its deployment, or of the one
    given, with no tolerance. Any other domain must contain the float64 evaluation of ordinary
    numbers, within `REAL_TOLERANCE`. Raises `ContainmentError` with a simplified failing input.
    """
    domain, names = chosen_domain(domain), _case_names(cases)
    if trials < 1:
        raise ValueError(f"`trials` must be at least 1, not {trials}.")
    target = domain.covers if deployment is None else chosen_deployment(deployment)
    comparisons = finite = 0
    for name in names:
        check = _Check(domain, name, CASES[name], target or Deployment(), real=target is None)
        compared, bounded = check.run(trials, seed)
        comparisons, finite = comparisons + compared, finite + bounded
    if target is None:
        return DomainReport(
            domain.name, "real arithmetic", REAL_TOLERANCE, names, comparisons, finite
        )
    return DomainReport(domain.name, "floating point", 0.0, names, comparisons, finite)


def _case_names(cases: Sequence[str] | None) -> tuple[str, ...]:
    names = tuple(CASES if cases is None else [cases] if isinstance(cases, str) else cases)
    if not names or not set(names) <= set(CASES):
        raise ValueError(f"`cases` must name some of {', '.join(CASES)}, not {list(names)}.")
    return names


@dataclass(frozen=True)
class _Check:
    domain: Domain
    name: str
    case: Case
    deployment: Deployment
    real: bool

    @property
    def tolerance(self) -> float:
        return REAL_TOLERANCE if self.real else 0.0

    def run(self, count: int, seed: int) -> tuple[int, int]:
        """The number of comparisons, and of those with finite bounds."""
        case, rng = self.case, np.random.default_rng([seed, *self.name.encode()])
        styles = MILD if self.real else STYLES
        trials = draw_trials(rng, case.input, case.weights, "float32", count, POINTS, styles)
        evaluations = varied_evaluations(self.deployment, EVALUATIONS, seed)
        evaluations = [Evaluation(precision="float64")] if self.real else evaluations
        box = bound_trials(case.function, self.domain, trials)
        simulation = Simulation(case.function, trials)
        for evaluation in evaluations:
            found = escapes(box, simulation(self.deployment, evaluation), self.tolerance)
            if found.any():
                trial, point, _ = np.argwhere(found)[0]
                failing = replace(trials.at(trial), points=trials.points[trial, point, None])
                raise self._simplified(failing, evaluation, count)
        repeats = POINTS * len(evaluations)
        finite = np.isfinite(box.lower) & np.isfinite(box.upper)
        return repeats * finite.size, repeats * int(finite.sum())

    def _simplified(self, trial: Trials, evaluation: Evaluation, count: int) -> ContainmentError:
        """Take simplifications for as long as one still fails."""
        found = self._first_failure([trial], evaluation, count)
        assert found is not None, "A trial's result depends on its place in the batch."
        while found is not None:
            trial, error = found
            found = self._first_failure(list(_simpler(trial)), evaluation, count)
        return error

    def _first_failure(
        self, candidates: list[Trials], evaluation: Evaluation, count: int
    ) -> tuple[Trials, ContainmentError] | None:
        function = self.case.function
        for start in range(0, len(candidates), count):
            # A batch of the first one's size needs no new compilation.
            some = candidates[start : start + count]
            batch = jax.tree.map(lambda *x: np.stack(x), *some).at(np.arange(count) % len(some))
            box = bound_trials(function, self.domain, batch)
            results = Simulation(function, batch)(self.deployment, evaluation)
            for at, _, output in np.argwhere(escapes(box, results, self.tolerance))[:1]:
                x, where = batch.at(at), (at, 0, output)
                return x, ContainmentError(
                    *(self.domain.name, self.name, function, x.weights, x.lower, x.upper),
                    *(x.points[0], self.deployment, evaluation, int(output), float(results[where])),
                    (float(box.lower[where]), float(box.upper[where])),
                )
        return None


def _simpler(trial: Trials) -> Iterator[Trials]:
    """The trial with a box closed to its point, or with one number replaced by 0 or 1."""
    point = trial.points[0]
    if (trial.lower != trial.upper).any():
        yield replace(trial, lower=point, upper=point)
    for value, final in ((0, (0,)), (1, (0, 1))):
        for at, weight in enumerate(trial.weights):
            for index in np.flatnonzero(~np.isin(weight, final)):
                changed = (
                    *trial.weights[:at],
                    _put(weight, index, value),
                    *trial.weights[at + 1 :],
                )
                yield replace(trial, weights=changed)
        for index in np.flatnonzero(~np.isin(point, final) | (trial.lower != trial.upper)):
            arrays = (_put(x, index, value) for x in (trial.lower, trial.upper, trial.points))
            yield Trials(trial.weights, *arrays)


def _put(x: np.ndarray, index: np.integer, value: float) -> np.ndarray:
    changed = np.array(x)
    changed.flat[index] = value
    return changed
