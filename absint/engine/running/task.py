"""Trace a function once, for one example, and run it on any number of examples."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import jax
import numpy as np
from jax.extend.core import jaxprs_in_params

from absint.engine.cache import ANALYSES, require_hashable
from absint.engine.running.job import Job
from absint.engine.running.process import COLLECTOR_PAUSED, ONE_BLAS_THREAD
from absint.engine.running.routine import Routine
from absint.engine.running.schedule import compiled_routines
from absint.engine.running.translation import XLA_ONLY, for_xla, translate

Way = Literal["by size", "numpy", "steps", "whole"]
"""What to compile: what pays, only what NumPy can't run, each step, or all as one function."""

_WAY = ContextVar[Way]("way", default="by size")


@contextmanager
def running(way: Way) -> Iterator[None]:
    """Choose the way of running, for this thread and the searches that it starts."""
    token = _WAY.set(way)
    try:
        yield
    finally:
        _WAY.reset(token)


def current_way() -> Way:
    return _WAY.get()


def runs_whole() -> bool:
    """Whether to compile the analysis as one function. Between steps a GPU would be idle."""
    return _WAY.get() == "whole" or jax.default_backend() != "cpu"


def by_xla(function: Callable[..., Any]) -> Callable[..., Any]:
    """A step that is always compiled, as the user's model is when it is deployed."""

    def step(*arguments: Any) -> Any:
        return function(*arguments)

    step.__name__ = XLA_ONLY
    return jax.jit(step)


@dataclass(frozen=True, eq=False)
class Task:
    """`function(static, shared, example)`, for arguments of given shapes."""

    routine: Routine
    structure: Any
    """Of the result."""
    _schedules: dict[Hashable, dict[Routine, int]] = field(default_factory=dict)

    @staticmethod
    def of(
        function: Callable[..., Any], static: tuple, shared: tuple, stacks: tuple = ()
    ) -> "Task":
        """The task for `function(*static, *shared, *example)`, with an example from `stacks`."""
        require_hashable(static)
        leaves, structure = jax.tree.flatten((*shared, *stacks))
        fixed = len(jax.tree.leaves(shared))
        batched = tuple(at >= fixed for at in range(len(leaves)))
        types = tuple(
            (np.shape(x)[own:], jax.dtypes.canonicalize_dtype(_dtype(x), True))
            for x, own in zip(leaves, batched, strict=True)
        )
        key = function, static, structure, types, batched, jax.enable_x64.value
        return ANALYSES.get(key, partial(_trace, partial(function, *static), *key[2:5]))

    def compiled(self, batch: int, calls: int) -> dict[Routine, int]:
        """The routines to compile for that many calls, each on `batch` examples."""
        way = "whole" if runs_whole() else _WAY.get()
        if (way, batch, calls) not in self._schedules:
            if way == "whole":
                width = 1 << (batch - 1).bit_length()
                on_cpu = jax.default_backend() == "cpu"
                chosen = {self.routine: min(width, self.routine.block) if on_cpu else width}
            else:
                expected = 0 if way == "numpy" else calls
                chosen = compiled_routines(self.routine, batch, expected, every=way == "steps")
            self._schedules.clear()
            self._schedules[way, batch, calls] = chosen
        return self._schedules[way, batch, calls]

    def run(self, job: Job, shared: tuple, stacks: tuple = ()) -> Any:
        """The result as NumPy arrays. With `stacks`, each has a first axis for the examples."""
        leaves, routine = jax.tree.leaves((*shared, *stacks)), self.routine
        operands = [
            np.asarray(x, aval.dtype) if own else np.asarray(x, aval.dtype)[None]
            for x, aval, own in zip(leaves, routine.jaxpr.in_avals, routine.batched, strict=True)
        ]
        with np.errstate(all="ignore"), ONE_BLAS_THREAD:
            results = job.run(routine, *operands)
        # The copies can be written to, and keep no larger array alive.
        return self.structure.unflatten(np.array(x if stacks else x[0]) for x in results)


def _dtype(x: Any) -> Any:
    return x.dtype if hasattr(x, "dtype") else np.result_type(x)


def _trace(function: Callable[..., Any], structure: Any, types: tuple, batched: tuple) -> Task:
    arguments = structure.unflatten(jax.ShapeDtypeStruct(*each) for each in types)
    with COLLECTOR_PAUSED:
        jaxpr, result = jax.make_jaxpr(function, return_shape=True)(*arguments)
        make = translate if _suits_numpy(jaxpr.jaxpr, set()) else for_xla
        routine = make(jaxpr, batched)
    # With smaller blocks here, hardly any step has to cut its own.
    routine = replace(routine, block=max(routine.block // 4, 1), is_whole=True)
    return Task(routine, jax.tree.structure(result))


def _suits_numpy(jaxpr: Any, seen: set[Any]) -> bool:
    """Effects, such as a domain's `jax.debug.print`, and random keys exist only in JAX."""
    if jaxpr in seen:
        return True
    seen.add(jaxpr)
    results = (x for equation in jaxpr.eqns for x in equation.outvars)
    variables = (*jaxpr.constvars, *jaxpr.invars, *results)
    if jaxpr.effects or not all(
        isinstance(getattr(x.aval, "dtype", None), np.dtype) for x in variables
    ):
        return False
    return all(_suits_numpy(x, seen) for each in jaxpr.eqns for x in jaxprs_in_params(each.params))


class Runner:
    """Runs the tasks of one call of absint, and compiles more of each the more often it runs."""

    def __init__(self) -> None:
        self._jobs: dict[Task, tuple[Job, int, int]] = {}
        """With the calls so far, and the most examples in one."""

    def __call__(
        self, function: Callable[..., Any], static: tuple, shared: tuple, stacks: tuple = ()
    ) -> Any:
        task = Task.of(function, static, shared, stacks)
        job, calls, batch = self._jobs.get(task, (None, 0, 0))
        count = len(jax.tree.leaves(stacks)[0]) if stacks else 1
        calls += 1
        if job is None or count > batch or calls.bit_count() == 1:
            # A task that has run so often is expected to run as often again.
            job = Job(task.compiled(batch := max(batch, count), calls))
        self._jobs[task] = job, calls, batch
        return task.run(job, shared, stacks)
