"""Bound and simulate many trials of one function with one trace, and compare the two."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from jax import Array

from absint.contract.domain import Domain
from absint.engine.running.task import Runner, Way, current_way, running
from absint.engine.tracing import Traced, trace
from absint.numerics.box import Box
from absint.numerics.deployment import Deployment
from absint.simulator.evaluation import Evaluation
from absint.simulator.machine import Machine
from absint.testing.trials import Trials
from absint.verification.bounds import bounds


def bound_trials(function: Callable[..., Array], domain: Domain, trials: Trials) -> Box:
    """Bounds on `function(x, *weights)` as (trial, 1, output).

    Unless a way of running has been chosen, they are found both by NumPy and compiled under `vmap`.
    The result is then the intersection, which only holds what both do.
    """
    ways: list[Way] = ["numpy", "whole"] if current_way() == "by size" else [current_way()]
    lower, upper, maybe_nan = zip(
        *(_bound_in(way, function, domain, trials) for way in ways), strict=True
    )
    return Box(np.max(lower, 0), np.min(upper, 0), np.all(maybe_nan, 0))


def _bound_in(
    way: Way, function: Callable[..., Array], domain: Domain, trials: Trials
) -> list[np.ndarray]:
    arrays = trials.lower, trials.upper, trials.weights
    with running(way):
        box = Runner()(_bound, (function, domain), (), arrays)
    ends = box.lower.astype(np.float64), box.upper.astype(np.float64)
    return [x.reshape(len(trials), 1, -1) for x in (*ends, box.maybe_nan)]


def _bound(
    function: Callable[..., Array], domain: Domain, lower: Array, upper: Array, weights: tuple
) -> Box:
    return bounds(function, Box(lower, upper), *weights, domain=domain, dtype=lower.dtype)


class Simulation:
    """Runs `function(x, *weights)` at every point of the trials."""

    def __init__(self, function: Callable[..., Array], trials: Trials) -> None:
        self.function, self.trials = function, trials

    @cached_property
    def traced(self) -> Traced:
        first = self.trials.at(0)
        arguments = (Box(first.lower, first.upper), *first.weights)
        return trace(self.function, arguments, first.lower.dtype)

    def __call__(self, deployment: Deployment, evaluation: Evaluation) -> np.ndarray:
        """The results as (trial, point, output)."""
        count, points, *shape = self.trials.points.shape
        inputs = [self.trials.points.reshape(count * points, *shape)]
        inputs += [np.repeat(w, points, 0) for w in self.trials.weights]
        inputs += [np.asarray(x)[None] for x in self.traced.inputs[len(inputs) :]]
        (results,) = Machine(self.traced.program, deployment, evaluation).run(inputs)
        return results.reshape(count, points, -1)


def escapes(box: Box, results: np.ndarray, tolerance: float = 0.0) -> np.ndarray:
    """Where a result contradicts its bounds. Bounds that are NaN or crossed contain nothing."""
    lower, upper = box.lower, box.upper
    with np.errstate(invalid="ignore"):
        results = results.astype(np.float64)
    if tolerance:
        lower, upper = lower - tolerance * (1 + abs(lower)), upper + tolerance * (1 + abs(upper))
    announced = np.isnan(results) & box.maybe_nan & (lower <= upper)
    return ~(announced | ((lower <= results) & (results <= upper)))
