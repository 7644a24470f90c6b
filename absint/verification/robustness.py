"""Prove that a classifier keeps each example's label within a radius."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from absint.contract.domain import Domain
from absint.domains import FPSoundCrown
from absint.verification.batching import Batches
from absint.verification.complete.examples import LEAST_MARGIN, settle
from absint.verification.complete.problem import Model
from absint.verification.complete.solver import Answer
from absint.verification.examples import Example, Examples, check_labels
from absint.verification.propagation import Analysis, holds_nan, refuse_nan
from absint.verification.report import RobustnessReport, Status, joined, only
from absint.verification.specification import margin_of
from absint.verification.tracing import Traced, chosen_domain, trace_example


def verify_robustness(
    f: Callable[[Array], Array],
    inputs: Any,
    labels: Any,
    *,
    eps: Any,
    clip: tuple[Any, Any] | None = None,
    norm: Any = "inf",
    domain: Domain | None = None,
    dtype: Any = None,
    attack: bool = False,
    timeout: float | None = None,
    chunk_size: int | None = None,
    memory_limit: float | None = None,
    devices: Sequence[Any] | None = None,
    progress: Callable[[int], object] | None = None,
) -> RobustnessReport:
    """Check that `f` gives each example its label for all inputs within `eps`, cut to `clip`.

    `f` maps one example to its logits. `eps` and the ends of `clip` broadcast against `inputs`.
    `norm` is 1, 2 or "inf". `domain` and `dtype` are as for `bounds`.

    With `attack`, each example that stays unknown is searched for a counterexample. With `timeout`
    it also gets that many seconds of branch and bound.

    The function compiles once, and then works through chunks that need at most `memory_limit` bytes
    on each of the `devices`, by default all local ones. It calls `progress` with the number of
    examples that have just been finished.
    """
    examples, parts = Examples.checked(f, inputs, labels, eps, clip, dtype, norm), []
    batching = {"chunk_size": chunk_size, "memory_limit": memory_limit, "devices": devices}
    for part in reports(f, examples, chosen_domain(domain), attack, timeout, 0, **batching):
        parts.append(part)
        if progress is not None:
            progress(len(part.status))
    return joined(parts)


def reports(
    f: Callable[[Array], Array],
    examples: Examples,
    domain: Domain,
    attack: bool,
    timeout: float | None,
    start: int,
    **batching: Any,
) -> Iterator[RobustnessReport]:
    """A report for each run of examples as it is finished, from the example `start` on."""
    searches = attack or timeout is not None
    if searches:
        _check_search(timeout, domain, examples, batching.get("devices"))
    traced = trace_classifier(f, examples, domain)
    # A loop whose length depends on the data would make a GPU wait for its host.
    domain = replace(domain, sparing=jax.default_backend() == "cpu")
    analysis, weights = Analysis.of(traced.program, domain), traced.inputs[1:]
    batches = Batches.planned(_verify, analysis, examples, **batching)
    covers = None if domain.covers is None else str(domain.covers)
    for rows, (margin, finite, predicted, nan_weights) in batches.run(weights, start):
        refuse_nan(nan_weights.any())
        labels = examples.labels[rows]
        outcomes = {
            Status.OVERFLOW.value: ~finite,
            Status.MISCLASSIFIED.value: predicted != labels,
            Status.VERIFIED.value: margin > 0,
        }
        status = np.select(list(outcomes.values()), list(outcomes), Status.UNKNOWN.value)
        report = RobustnessReport(
            status, np.array(margin), labels, predicted, domain.name, examples.dtype.name, covers
        )
        if searches:
            yield from _searched(report, rows.start, examples, analysis, weights, timeout)
        else:
            yield report


def _searched(
    report: RobustnessReport,
    first: int,
    examples: Examples,
    analysis: Analysis,
    weights: list[Any],
    timeout: float | None,
) -> Iterator[RobustnessReport]:
    """The report again, an example at a time, after a search on each unknown one."""
    if timeout is not None:
        assert analysis.domain.covers is not None
        analysis = Analysis.of(analysis.program, FPSoundCrown(deployment=analysis.domain.covers))
    model = Model(analysis, jax.device_put(weights))
    for at in range(len(report.status)):
        one = only(report, at)
        if one.status[0] == Status.UNKNOWN:
            outcome = settle(model, examples, first + at, timeout)
            # The search also stops at a tie, which the label may win.
            if (found := outcome.counterexample) and found.output.argmax() != one.labels[0]:
                one.status[0], one.counterexamples[0] = Status.FALSIFIED, found.input
            elif outcome.answer == Answer.UNSAT:
                one.status[0], one.margin[0] = Status.VERIFIED, LEAST_MARGIN
        yield one


def _check_search(timeout: float | None, domain: Domain, examples: Examples, devices: Any) -> None:
    if examples.norm is not None:
        raise ValueError("Attacks and branch and bound need a box, which is the norm 'inf'.")
    if devices is not None and not set(devices) <= set(jax.local_devices()):
        raise ValueError("Attacks and branch and bound run on one host. Give each its own data.")
    if timeout is not None and not timeout > 0:
        raise ValueError(f"`timeout` must be a positive number of seconds, not {timeout}.")
    if timeout is not None and domain.covers is None:
        raise ValueError(f"Branch and bound needs a float-sound domain, and {domain.name} is none.")


def trace_classifier(f: Callable[[Array], Array], examples: Examples, domain: Domain) -> Traced:
    """Lower `f` for one example, and check that it returns logits that fit the labels."""
    traced = trace_example(domain, f, examples.inputs.shape[1:], examples.dtype)
    shapes = [output.shape for output in traced.program.outputs]
    classes = traced.program.outputs[0].size if len(shapes) == 1 else 0
    if classes < 2 or classes not in shapes[0]:
        raise ValueError(
            "The model must map one example to one vector of at least two logits, but its results "
            f"have the shapes {shapes}."
        )
    check_labels(examples.labels, classes)
    return traced


def _verify(analysis: Analysis, weights: list[Array], chunk: Example) -> tuple[Array, ...]:
    def one(example: Example) -> tuple[Array, Array]:
        return margin_of(analysis, analysis.run([example.region, *weights]), example.label)

    margin, finite = jax.vmap(one)(chunk)
    logits = jax.vmap(lambda x: analysis.program(x, *weights)[0].ravel())(chunk.point)
    nan_weights = jnp.broadcast_to(holds_nan(weights), margin.shape)
    return margin, finite, lax.argmax(logits, 1, np.int32), nan_weights
