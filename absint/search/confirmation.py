"""Compare real executions with what a search has proved about a region."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from absint.numerics.box import Box
from absint.search.problem import Problem
from absint.veto.panel import Panel, Runtime, vetoed


@dataclass(frozen=True, eq=False)
class Execution:
    """One runtime's result at one point of a region."""

    runtime: Runtime
    problem: Problem
    where: str
    values: np.ndarray
    """What the constraints read: the flat outputs, after the flat input if they need that."""
    outputs: np.ndarray

    def check_bounds(self, bounds: Box) -> None:
        """Raise `VetoError` if it leaves the bounds on the constraints at its point.

        Those are all infinite unless every output is proved to be finite.
        """
        if not (np.isfinite(bounds.lower) | np.isfinite(bounds.upper)).any():
            return
        self._check_finite()
        exact = list(map(Fraction, self.values.tolist()))
        ends = zip(bounds.lower.tolist(), bounds.upper.tolist(), strict=True)
        for constraint, (lower, upper) in zip(self.problem.constraints, ends, strict=False):
            value = sum((c * exact[at] for at, c in constraint.terms), constraint.constant)
            if value < lower or value > upper:
                self._refuse(
                    f"so that the two sides of a constraint differ by {float(value)}, which is "
                    f"bounded by [{lower}, {upper}]"
                )

    @property
    def is_unsafe(self) -> bool:
        return self.problem.is_met(self.values)

    def check_safe(self) -> None:
        """Raise `VetoError` if it is unsafe. Call this once the region is proved safe."""
        self._check_finite()
        if self.is_unsafe:
            self._refuse("which are unsafe, although the region was proved safe")

    def _check_finite(self) -> None:
        if not np.isfinite(self.values).all():
            self._refuse("although all were proved to be finite")

    def _refuse(self, finding: str) -> None:
        shown = np.array2string(self.outputs, threshold=10, max_line_width=10**6, separator=", ")
        raise vetoed(self.runtime, self.where, f"gives the outputs {shown}, {finding}")


@dataclass(frozen=True, eq=False)
class RealModel:
    """The model of a query, as its runtimes execute it."""

    panel: Panel
    arguments: Callable[[np.ndarray], list[np.ndarray]]
    """From a point to the arguments of the model."""
    output_count: int
    reads_inputs: bool
    terms: Callable[[np.ndarray, np.ndarray], np.ndarray] = lambda x, outputs: np.zeros(0)
    """From a point and its outputs to the values that the constraints read after those."""

    def execute(self, problem: Problem, x: np.ndarray, where: str) -> list[Execution]:
        executions = []
        for runtime, (outputs,) in self.panel.ask(*(y[None] for y in self.arguments(x))):
            if len(outputs) != self.output_count:
                finding = f"gives {len(outputs)} outputs, and not {self.output_count}"
                raise vetoed(runtime, where, finding)
            copies = [x.astype(np.float64).ravel()] * self.reads_inputs
            values = np.concatenate([*copies, outputs, self.terms(x, outputs)])
            executions.append(Execution(runtime, problem, where, values, outputs))
        return executions
