"""Bounds on the neurons and the clauses of one box, which each call can only tighten."""

import math
import time

import jax
import numpy as np

from absint.engine.running.translation import GUESSED_TRIPS
from absint.numerics.box import Box
from absint.program.operations import Role
from absint.search import stack
from absint.search.constants import Constants
from absint.search.kernel import (
    Results,
    Shared,
    Tasks,
    bound_layers,
    ideal_constants,
    layout_of,
    run_tasks,
)
from absint.search.problem import Clock, Model, Problem

NUMBERS_AT_ONCE = 2**18
MOST_BOUNDED_APART = 5000
"""With more neurons, a row for each takes longer than `bound_layers` does to compile."""
ROOT_STEPS, ROOT_RATE = 20, 0.5


def _constants(model: Model, box: Box) -> Constants:
    """Most models have none, and needn't be traced for them."""
    outputs = (x for operation in model.analysis.operations for x in operation.outputs)
    if all(x.role != Role.CONSTANT for x in outputs):
        return []
    return model.call(ideal_constants, box)


class Relaxation:
    def __init__(self, model: Model, problem: Problem, box: Box, clock: Clock) -> None:
        self.model, self.problem, self.box, self.clock = model, problem, box, clock
        self.layout = layout_of(model.analysis, problem.members.shape[1])
        self.batch = int(np.clip(NUMBERS_AT_ONCE // self.layout.neurons // 16 * 16, 32, 64))
        ends = np.full(self.layout.neurons, np.inf, model.analysis.working)
        self.known = Box(-ends, ends)
        self.constants = _constants(model, box)
        self.shared: Shared
        """From the last call."""
        self.seconds_per_step = math.inf

    def tasks(self, count: int) -> Tasks:
        """Tasks that bound nothing yet."""
        shapes = self.problem.members.shape[1], self.layout.neurons, self.layout.parameters
        arrays = (np.zeros((count, size), np.float32) for size in shapes)
        return Tasks(np.zeros(count, np.int32), np.zeros(count, np.float32), *arrays)

    def run(self, tasks: Tasks, steps: int = 0, rate: float = ROOT_RATE) -> Results:
        found = []
        for start in range(0, stack.count(tasks), self.batch):
            self.clock.check()
            some, began = stack.select(tasks, slice(start, start + self.batch)), time.monotonic()
            arrays = self.box, self.problem.spec, self.known, stack.padded(some, self.batch)
            results, self.shared = self.model.call(
                run_tasks,
                self.constants,
                *arrays,
                np.int32(steps),
                np.float32(rate),
                effort=max(steps / GUESSED_TRIPS, 1),
            )
            if steps:
                self.seconds_per_step = (time.monotonic() - began) / steps
            found.append(stack.select(results, slice(stack.count(some))))
        return found[0] if len(found) == 1 else stack.join(*found)

    def tighten(self, steps: int = 0, among: np.ndarray | None = None) -> None:
        """Bound each neuron whose relaxation depends on that, a layer at a time."""
        loose = [x for x in self.layout.layers if x.is_loose]
        if not steps and sum(x.stop - x.start for x in loose) > MOST_BOUNDED_APART:
            self.clock.check()
            arrays = self.constants, self.box, self.problem.spec, self.known
            found = self.model.call(bound_layers, *arrays)
            self.known = jax.tree.map(np.array, found)
            return
        for layer in loose:
            if not steps:
                self.run(self.tasks(1))
                self.known = jax.tree.map(np.array, self.shared.neurons)
            neurons = np.arange(layer.start, layer.stop)
            lower, upper = self.known.lower[neurons], self.known.upper[neurons]
            wanted = (lower < 0) & (upper > 0) if layer.can_split else lower < upper
            neurons = neurons[wanted if among is None else wanted & among[neurons]]
            for start in range(0, len(neurons), self.batch // 2):
                some = neurons[start : start + self.batch // 2]
                tasks = self.tasks(2 * len(some))
                tasks.neuron[:], tasks.sign[:] = np.tile(some, 2), np.repeat([-1, 1], len(some))
                below, above = self.run(tasks, steps).upper.reshape(2, -1)
                self.known.lower[some] = np.maximum(self.known.lower[some], -below)
                self.known.upper[some] = np.minimum(self.known.upper[some], above)

    def constraints(self) -> Box:
        """Bounds on each constraint."""
        count = self.problem.members.shape[1]
        tasks = self.tasks(2 * count)
        tasks.members[:] = np.vstack([np.eye(count), -np.eye(count)])
        below, above = np.where(np.isnan(upper := self.run(tasks).upper), np.inf, upper).reshape(
            2, -1
        )
        cheap = self.shared.constraints
        found = Box(np.maximum(-below, cheap.lower), np.minimum(above, cheap.upper))
        # Two bounds that contradict each other prove nothing.
        if self.shared.finite and (found.lower <= found.upper).all():
            return found
        return Box(np.full(count, -np.inf), np.full(count, np.inf))
