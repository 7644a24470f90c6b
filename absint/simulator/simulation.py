"""Run a function as a deployment may, in NumPy.

The simulator asks the deployment for its formats and for nothing else, so it shares no error bound
with the domains.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from absint.engine.tracing import Traced, trace
from absint.numerics.box import Box
from absint.numerics.deployment import Deployment, chosen_deployment
from absint.simulator.evaluation import Evaluation
from absint.simulator.machine import Machine


def simulate(
    f: Callable[..., Any],
    *args: Any,
    evaluation: Evaluation | None = None,
    deployment: Deployment | str = "default",
    dtype: Any = None,
) -> Any:
    """The result of `f(*args)`, as NumPy arrays, under one evaluation that `deployment` allows.

    The arguments and `dtype` are those of `bounds`, but a box must be one point. The operations
    have the ids that they have in `bounds` if the same arguments are boxes, as in `Box(x, x)`.
    """
    traced = trace(f, args, dtype)
    results = _machine(traced, deployment, evaluation).run(_points(traced))
    return traced.structure.unflatten([x[0] for x in results])


def sum_terms(
    f: Callable[..., Any],
    *args: Any,
    operation: int,
    evaluation: Evaluation | None = None,
    deployment: Deployment | str = "default",
    dtype: Any = None,
) -> np.ndarray:
    """The terms that the operation with this id adds up in `simulate`, along a new last axis.

    They are numbered as `Evaluation.fixed` numbers them. Products are taken in float64, which is
    exact unless the operands are float64.
    """
    traced = trace(f, args, dtype)
    return _machine(traced, deployment, evaluation).terms(_points(traced), operation)[0]


def _machine(traced: Traced, deployment: Any, evaluation: Any) -> Machine:
    if not isinstance(evaluation, Evaluation | None):
        raise TypeError(f"`evaluation` must be an Evaluation, not {evaluation!r}.")
    return Machine(traced.program, chosen_deployment(deployment), evaluation or Evaluation())


def _points(traced: Traced) -> Sequence[Any]:
    for box in (x for x in traced.inputs if isinstance(x, Box)):
        if not np.array_equal(box.lower, box.upper):
            raise ValueError(
                f"The simulator runs one point, so a box must have the same {box.lower.dtype} "
                "numbers at both ends."
            )
    return [(x.lower if isinstance(x, Box) else x)[None] for x in traced.inputs]
