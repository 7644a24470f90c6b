"""Run a loop as a loop, on arrays or on boxes."""

from collections.abc import Callable, Sequence
from typing import Any

from jax import Array, lax

from absint.program.nested import Loop
from absint.program.program import Program

Run = Callable[[Program, Sequence[Any]], tuple[list[Any], Any]]
"""From a program and its inputs to its outputs, and whether they may be undefined."""


def scan_layout(equation: Any) -> tuple[int, int]:
    """How many operands of a `scan` are fixed, and how many carried. It scans over the rest.

    The ranks tell them apart. The parameters that do so change between JAX versions.
    """
    body = getattr(equation.params["jaxpr"], "jaxpr", equation.params["jaxpr"])
    operands = zip(equation.invars, body.invars, strict=True)
    results = zip(equation.outvars, body.outvars, strict=True)
    scanned = sum(outer.aval.ndim > inner.aval.ndim for outer, inner in operands)
    carried = sum(outer.aval.ndim == inner.aval.ndim for outer, inner in results)
    return len(equation.invars) - scanned - carried, carried


def iterate(loop: Loop, run: Run, operands: Sequence[Any], undefined: Any) -> tuple[list[Any], Any]:
    """The results of the loop, and whether they may be undefined."""
    fixed, scanned = operands[: loop.fixed], operands[loop.fixed + loop.carried :]
    start = list(operands[loop.fixed : loop.fixed + loop.carried]), undefined

    def advance(state: Any, row: Any) -> tuple[Any, list[Any]]:
        results, spoiled = run(loop.body, [*fixed, *state[0], *row])
        return (results[: loop.carried], state[1] | spoiled), results[loop.carried :]

    if (condition := loop.condition) is None:
        end, stacked = lax.scan(advance, start, scanned, loop.length, loop.reverse)
        return [*end[0], *stacked], end[1]

    def decide(state: Any) -> tuple[Any, Array]:
        (again,), spoiled = run(condition, [*fixed, *state[0]])
        return (state[0], state[1] | spoiled), again

    return lax.while_loop(lambda x: x[1], lambda x: decide(advance(x[0], ())[0]), decide(start))[0]


def execute_loop(*operands: Array, loop: Loop) -> list[Array]:
    return iterate(loop, lambda program, inputs: (program(*inputs), False), operands, False)[0]
