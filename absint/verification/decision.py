"""Decide a VNN-LIB query about a function."""

import math
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from absint.domains import FPSoundCrown
from absint.engine.analysis import Analysis, refuse_nan_weights
from absint.engine.progress import telling
from absint.engine.running.task import compiling
from absint.engine.tracing import check_model, model_dtype, trace
from absint.frontends.vnnlib import read_vnnlib
from absint.numerics.box import Box
from absint.numerics.deployment import Deployment
from absint.properties.query import Clause, Query, Tensor
from absint.search import solver
from absint.search.confirmation import RealModel
from absint.search.problem import Clock, Model, Problem
from absint.search.solver import Answer, Counterexample
from absint.veto.function import OwnFunction
from absint.veto.panel import Panel, Runtime, runtimes_json, runtimes_text

JSON_VERSION = 1
DEFAULT_TIMEOUT = 300.0


@dataclass(frozen=True, eq=False)
class Decision:
    answer: Answer
    counterexample: Counterexample | None
    reason: str
    """Why the answer is "unknown"."""
    subproblems: int
    seconds: float
    dtype: str
    deployment: str
    _query: Query = field(repr=False)
    runtimes: tuple[str, ...] = ()
    """Those that ran the counterexample, or else a point of every region, within the bounds."""
    not_asked: dict[str, str] = field(default_factory=dict)
    """For each other runtime, why."""

    def to_dict(self) -> dict[str, Any]:
        """The decision as strict JSON data."""
        found = self.counterexample
        return {
            "format": "absint.decision",
            "version": JSON_VERSION,
            "answer": self.answer.value,
            "reason": self.reason,
            "subproblems": self.subproblems,
            "seconds": round(self.seconds, 3),
            "dtype": self.dtype,
            "deployment": self.deployment,
            **runtimes_json(self.runtimes, self.not_asked),
            "counterexample": found
            and {
                "input": _flat(found.input),
                "output": _flat(found.output),
                "in_every_evaluation": found.in_every_evaluation,
                "not_reproduced_by": list(found.not_reproduced_by),
            },
        }

    def to_vnncomp(self) -> str:
        """The contents of a result file, with the assignment in the form of the query's version."""
        found, query, lines = self.counterexample, self._query, []
        if found is not None and query.inputs:
            values = iter(_flat(found.input) + _flat(found.output))
            for name, element_type, shape in (*query.inputs, *query.outputs):
                lines.append(f"{name} {element_type} [{','.join(map(str, shape))}]")
                lines += [_decimal(next(values)) for _ in range(math.prod(shape))]
        elif found is not None:
            sides = ("X", found.input), ("Y", found.output)
            pairs = [f"({s}_{at} {_decimal(x)})" for s, y in sides for at, x in enumerate(_flat(y))]
            lines = ["(" + "\n ".join(pairs) + ")"]
        return "\n".join([self.answer.value, *lines, ""])

    def __str__(self) -> str:
        scope = f"every {self.dtype} evaluation of the deployment {self.deployment}"
        if self.counterexample is not None and self.counterexample.in_every_evaluation:
            said = f"A counterexample is unsafe in {scope}."
        elif self.counterexample is not None:
            said = (
                "A counterexample was unsafe as this machine ran it. Other evaluations may differ."
            )
            if others := self.counterexample.not_reproduced_by:
                said += f"\nIt isn't unsafe in {' or in '.join(others)}."
        elif self.answer == Answer.UNSAT:
            said = f"Proved safe in {scope}."
        else:
            said = f"Not decided: {self.reason or 'the time ran out'}."
        work = f"Subproblems: {self.subproblems:,}; {self.seconds:.1f} s."
        return "\n".join([self.answer, said, *runtimes_text(self.runtimes, self.not_asked), work])


def verify(
    f: Callable[..., Any],
    query: Query | str | os.PathLike[str],
    *,
    timeout: float | None = DEFAULT_TIMEOUT,
    deployment: Deployment | str = "default",
    input_shape: tuple[int, ...] | None = None,
    dtype: Any = None,
    progress: Callable[..., object] | None = None,
    compile: bool = False,
) -> Decision:
    """Find an input that a VNN-LIB query calls unsafe, or prove that no evaluation of `f` has one.

    `query` is a path, or comes from `parse_vnnlib`. `timeout` is in seconds, and counts compiling.
    `input_shape` is by default the query's or the front end's, else flat. `compile` and `progress`
    are as for `verify_robustness`. The search's thread calls the latter.

    `f` itself is run on a point of each region, and on a counterexample. If its outputs contradict
    the bounds, this raises `VetoError`.
    """
    with telling(progress) as tell, compiling(compile):
        decision = decide(f, query, timeout, deployment, input_shape=input_shape, dtype=dtype)
        tell(1)
    return decision


def decide(
    f: Callable[..., Any],
    query: Query | str | os.PathLike[str],
    timeout: float | None,
    deployment: Deployment | str,
    *,
    input_shape: tuple[int, ...] | None = None,
    dtype: Any = None,
    others: Sequence[Runtime] = (),
) -> Decision:
    """`verify`, where the `others` have a veto too."""
    if timeout is not None and not timeout >= 0:
        raise ValueError(f"`timeout` must be a number of seconds or None, not {timeout}.")
    if isinstance(query, str) and "(declare-" in query:
        raise ValueError("`query` must be a path. Pass text through `frontends.parse_vnnlib`.")
    check_model(f)
    clock = Clock(math.inf if timeout is None else timeout)
    query = query if isinstance(query, Query) else read_vnnlib(query)
    model, problems = _posed(f, query, deployment, input_shape, dtype)
    real = _real_model(f, query, model, others)
    outcome = solver.solve(model, list(problems), clock, real)
    not_asked = dict(real.panel.not_asked)
    if not outcome.checked:
        not_asked = dict.fromkeys(real.panel.names, "the time ran out") | not_asked
    if (found := outcome.counterexample) is not None:
        found = replace(found, output=found.output[-query.output_count :])
    return Decision(
        answer=outcome.answer,
        counterexample=found,
        reason=outcome.reason,
        subproblems=outcome.subproblems,
        seconds=time.monotonic() - clock.start,
        dtype=model.analysis.program.inputs[0].dtype.name,
        deployment=str(model.analysis.domain.covers),
        _query=query,
        runtimes=real.panel.names if outcome.checked else (),
        not_asked=not_asked,
    )


def prepare(f: Callable[..., Any], query: Query, deployment: Deployment | str) -> None:
    """Trace and compile what `verify` starts with, without looking into the query's regions."""
    model, problems = _posed(f, query, deployment)
    # Regions with as many constraints share their code.
    for problem in {x.members.shape[1]: x for x in problems}.values():
        solver.prepare(model, problem)
    real, first = _real_model(f, query, model), model.analysis.program.inputs[0]
    real.panel.ask(*(x[None] for x in real.arguments(np.zeros(first.shape, first.dtype))))


def _real_model(
    f: Callable[..., Any], query: Query, model: Model, others: Sequence[Runtime] = ()
) -> RealModel:
    panel = Panel.of(model.analysis, [OwnFunction(f), *others])
    return RealModel(panel, partial(_arguments, query), query.output_count, _reads_inputs(query))


def _arguments(query: Query, x: Any) -> list[Any]:
    """One array for each input that the query declares."""
    if len(query.inputs) <= 1:
        return [x]
    cuts = np.cumsum([math.prod(tensor.shape) for tensor in query.inputs])[:-1]
    parts: Any = np.split(x, cuts) if isinstance(x, np.ndarray) else jnp.split(x, cuts)
    return [part.reshape(tensor.shape) for part, tensor in zip(parts, query.inputs, strict=True)]


def _reads_inputs(query: Query) -> bool:
    constraints = (x for region in query.regions for clause in region.clauses for x in clause)
    return any(x.terms[0][0] < query.input_count for x in constraints)


def _posed(
    f: Callable[..., Any], query: Query, deployment: Any, input_shape: Any = None, dtype: Any = None
) -> tuple[Model, Iterator[Problem]]:
    """The model as one array to another, and a problem for each region of the query."""
    domain = FPSoundCrown(deployment=deployment)
    dtype = model_dtype(f, dtype, np.float32)
    for tensor in query.inputs:
        if tensor.element_type.lower() not in ("real", dtype.name):
            raise ValueError(
                f"The query declares {tensor.element_type} inputs, but the model takes {dtype}."
            )
    shape, count = _input_shape(f, query, input_shape), query.input_count
    reads_inputs = _reads_inputs(query)

    def flat(x: Array) -> Array:
        arguments = _arguments(query, x)
        try:
            result = f(*arguments)
        except TypeError as error:
            error.add_note(f"The property's {count} inputs were passed in the shape {shape}.")
            raise
        outputs = [x.ravel()] * reads_inputs + _outputs(result, query)
        return outputs[0] if len(outputs) == 1 else jnp.concatenate(outputs)

    def renumbered(clause: Clause) -> Clause:
        shift = 0 if reads_inputs else count
        return tuple(x._replace(terms=tuple((i - shift, c) for i, c in x.terms)) for x in clause)

    traced = trace(flat, [Box(np.zeros(shape, dtype), np.zeros(shape, dtype))], dtype)
    refuse_nan_weights(traced.inputs)
    weights = jax.device_put(traced.inputs[1:])
    model = Model(Analysis.of(traced.program, domain), weights, count * reads_inputs)
    return model, (
        Problem.of(
            x.outer(dtype).map(lambda end: end.reshape(shape)),
            x.inner(dtype).map(lambda end: end.reshape(shape)),
            tuple(map(renumbered, x.clauses)),
            model,
        )
        for x in query.regions
    )


def _input_shape(f: Any, query: Query, given: Any) -> tuple[int, ...]:
    if len(query.inputs) > 1:
        return (query.input_count,)
    shape = given if given is not None else getattr(f, "input_shape", None)
    if query.inputs and given is None and (shape is None or None in shape):
        shape = query.inputs[0].shape
    try:
        axes = [-1 if size is None else size for size in ((-1,) if shape is None else shape)]
        shape = np.empty(query.input_count, bool).reshape(axes).shape
    except ValueError:
        raise ValueError(
            f"The property has {query.input_count} inputs, but the model takes the shape {shape}."
        ) from None
    _check_shapes("inputs", query.inputs, [shape])
    return shape


def _outputs(result: Any, query: Query) -> list[Array]:
    """The model's flat results, in the order in which the query counts them."""
    outputs = jax.tree.leaves(result)
    if isinstance(result, Mapping) and len(outputs) > 1:
        raise ValueError("The model returns a dict. Return a tuple, in the property's order.")
    if (found := sum(map(jnp.size, outputs))) != query.output_count:
        raise ValueError(f"The property has {query.output_count} outputs, but the model {found}.")
    _check_shapes("outputs", query.outputs, list(map(jnp.shape, outputs)))
    return list(map(jnp.ravel, outputs))


def _check_shapes(side: str, tensors: Sequence[Tensor], shapes: list[tuple[int, ...]]) -> None:
    """Declared tensors may differ from the model's only by axes of size 1, or by being flat."""

    def agree(*pair: tuple[int, ...]) -> bool:
        a, b = ([size for size in shape if size != 1] for shape in pair)
        return a == b or (min(len(a), len(b)) == 1 and math.prod(a) == math.prod(b))

    declared = [x.shape for x in tensors]
    if declared and not (len(declared) == len(shapes) and all(map(agree, declared, shapes))):
        raise ValueError(f"The property's {side} have the shapes {declared}, the model's {shapes}.")


def _flat(x: np.ndarray) -> list[float]:
    return x.astype(np.float64).ravel().tolist()


def _decimal(x: float) -> str:
    """Digits that read back as the same float64, and so as the same float32."""
    return np.format_float_positional(x, trim="0")
