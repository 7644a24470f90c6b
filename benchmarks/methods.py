"""The verifiers that the benchmarks compare. Add a row to `METHODS` for another.

Each imports its library only when it is prepared, so that no process pays for another's memory.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from benchmarks.tasks import Task

Verifier = Callable[[], np.ndarray]
"""Returns whether each example is verified."""

STEPS = 20


@dataclass(frozen=True)
class Ours:
    domain_name: str
    rival: str
    """The method whose time is divided by this one's."""
    steps: int = 0
    compile: bool = False
    library = "absint"

    def batch_sizes(self, count: int) -> list[int | None]:
        return [None]

    @property
    def domain(self) -> Any:
        from absint import domains

        options = {"slope_steps": self.steps} if self.steps else {}
        return getattr(domains, self.domain_name)(**options)

    def prepare(self, task: Task, batch_size: int | None) -> Verifier:
        from absint import verify_robustness
        from absint.frontends import from_onnx

        problem = from_onnx(task.model), task.inputs, task.labels
        options = {
            "eps": task.eps,
            "clip": task.clip,
            "domain": self.domain,
            "compile": self.compile,
        }
        return lambda: verify_robustness(*problem, **options, chunk_size=batch_size).verified

    def operations(self, task: Task) -> float:
        """XLA's count for one example, with no neuron spared. It would count a loop only once."""
        import jax

        from absint import Box, bounds
        from absint.frontends import from_onnx

        f, x = from_onnx(task.model), task.inputs[0]
        identity = np.eye(f(x).size, dtype=np.float32)
        options = {"domain": replace(self.domain, workspace=2**40), "spec": identity[0] - identity}
        margins = jax.jit(lambda box: bounds(f, box, **options).lower)
        return margins.lower(Box(x, x)).compile().cost_analysis()["flops"]


@dataclass(frozen=True)
class Peer:
    method: str
    steps: int = 0
    library = "auto_LiRPA"
    rival = None

    def batch_sizes(self, count: int) -> list[int | None]:
        return sorted({max(count // parts, 1) for parts in (1, 2, 5, 10, 20, 50, 100)})

    def prepare(self, task: Task, batch_size: int | None) -> Verifier:
        from benchmarks.peer import verifier

        return verifier(task, self.method, batch_size, self.steps)


METHODS: dict[str, Ours | Peer] = {
    "IBP": Peer("IBP"),
    "FPSoundInterval": Ours("FPSoundInterval", "IBP"),
    "FPSoundInterval-compiled": Ours("FPSoundInterval", "IBP", compile=True),
    "Interval-compiled": Ours("Interval", "IBP", compile=True),
    "CROWN": Peer("CROWN"),
    "FPSoundZonotope": Ours("FPSoundZonotope", "CROWN"),
    "FPSoundZonotope-compiled": Ours("FPSoundZonotope", "CROWN", compile=True),
    "Zonotope-compiled": Ours("Zonotope", "CROWN", compile=True),
    "FPSoundCrown": Ours("FPSoundCrown", "CROWN"),
    "FPSoundCrown-compiled": Ours("FPSoundCrown", "CROWN", compile=True),
    "alpha-CROWN": Peer("alpha-CROWN", STEPS),
    "FPSoundCrown-tuned": Ours("FPSoundCrown", "alpha-CROWN", STEPS),
}


def is_installed(method: str) -> bool:
    return find_spec(METHODS[method].library) is not None
