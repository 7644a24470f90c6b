"""Bound and simulate many trials of one function with one compilation, and compare the two."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax import Array

from absint.contract.domain import Domain
from absint.engine.cache import cached_jit
from absint.engine.tracing import Traced, trace
from absint.numerics.box import Box
from absint.numerics.deployment import Deployment
from absint.simulator.evaluation import Evaluation
from absint.simulator.machine import Machine
from absint.testing.trials import Trials
from absint.verification.bounds import bounds


def bound_trials(function: Callable[..., Array], domain: Domain, trials: Trials) -> Box:
    """Bounds on `function(x, *weights)` as (trial, 1, output), found under `jit` and `vmap`."""
    box = _bound(function, domain, trials.lower, trials.upper, trials.weights)
    lower, upper, maybe_nan = (
        np.asarray(x).reshape(len(trials), 1, -1) for x in (box.lower, box.upper, box.maybe_nan)
    )
    return Box(lower.astype(np.float64), upper.astype(np.float64), maybe_nan)


@cached_jit(static=2)
def _bound(function: Callable[..., Array], domain: Domain, *arrays: Any) -> Box:
    def one(lower: Array, upper: Array, weights: tuple[Array, ...]) -> Box:
        return bounds(function, Box(lower, upper), *weights, domain=domain, dtype=lower.dtype)

    return jax.vmap(one)(*arrays)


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
