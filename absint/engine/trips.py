"""Follow a `scan` one trip at a time, so that a relational domain keeps its relations in it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import jax.numpy as jnp
from jax import Array, lax

from absint.contract.domain import Domain
from absint.engine.calls import call, join
from absint.program.maps import Shape
from absint.program.nested import Loop
from absint.program.operations import Known, Move, Operation, Role, Variable
from absint.program.program import Program

MOST_FOLLOWED_OPERATIONS = 50_000
"""A loop with more, over all its trips, would take minutes and gigabytes to trace."""


class Interpreter(Protocol):
    domain: Domain
    working_dtype: Any

    def step(self, operation: Operation, *operands: Any) -> Sequence[Any]: ...

    def as_varying(self, value: Any) -> Any: ...

    def merge(self, value: Any, earlier: Any) -> Any: ...


def can_follow(operation: Operation) -> bool:
    loop = operation.kind
    if not isinstance(loop, Loop) or loop.condition is not None:
        return False
    return 0 < _size(loop) <= MOST_FOLLOWED_OPERATIONS


def _size(loop: Loop) -> int:
    inner = (x.kind for x in loop.body.operations if isinstance(x.kind, Loop))
    return loop.length * (len(loop.body.operations) + sum(map(_size, inner)))


def followed_operations(program: Program) -> Iterator[Operation]:
    """Each operation as often as it is interpreted, with the loops that can be followed opened."""
    for operation in program.operations:
        if can_follow(operation) and isinstance(loop := operation.kind, Loop):
            yield from list(followed_operations(loop.body)) * loop.length
        else:
            yield operation


@dataclass(frozen=True)
class Trips:
    """One loop of a program, as `interpreter` runs it."""

    interpreter: Interpreter
    operation: Operation

    def results(self, operands: Sequence[Any]) -> list[Any]:
        loop, step = self.operation.kind, self.interpreter.step
        assert isinstance(loop, Loop)
        body, first_scanned = loop.body, loop.fixed + loop.carried
        operands = list(map(self._as_input, operands, self.operation.inputs, body.inputs))
        scanned = list(zip(operands, body.inputs, strict=True))[first_scanned:]

        def stored(state: Sequence[Any]) -> list[Any]:
            domain = self.interpreter.domain
            values = [x if isinstance(x, Known) else domain.stored(x) for x in state]
            # A compiler moves what doesn't change out of the loop, where it meets other code.
            for at in loop.unchanged:
                values[at] = self.interpreter.merge(values[at], operands[loop.fixed + at])
            return values

        state, emitted = stored(operands[loop.fixed : first_scanned]), []
        order = -1 if loop.reverse else 1
        for trip in range(loop.length)[::order]:
            rows = [self._row(x, like, trip, loop.length) for x, like in scanned]
            results = body.walk(step, [*operands[: loop.fixed], *state, *rows])
            results = list(map(self._as_input, results, body.outputs, self.operation.outputs))
            state = stored(results[: loop.carried])
            emitted.append(results[loop.carried :])
        columns = zip(*emitted[::order], strict=True)
        return [*state, *map(self._stacked, columns, self.operation.outputs[loop.carried :])]

    def _as_input(self, value: Any, source: Variable, target: Variable) -> Any:
        """A constant may stand where the body, or the code after it, expects a varying value."""
        becomes_varying = target.role == Role.VARYING and source.role != Role.VARYING
        return self.interpreter.as_varying(value) if becomes_varying else value

    def _move(
        self, kind: Move, name: str, inputs: Sequence[Variable], shape: Shape, *operands: Any
    ) -> Any:
        output = replace(inputs[-1], shape=shape)
        operation = replace(
            self.operation,
            kind=kind,
            primitive=name,
            inputs=tuple(inputs),
            outputs=(output,),
            execute=kind.rearrange,
        )
        return self.interpreter.step(operation, *operands)[0]

    def _row(self, x: Any, like: Variable, trip: int, length: int) -> Any:
        index = Known(jnp.asarray(trip, jnp.int32), self.interpreter.working_dtype)
        inputs = (
            Variable(like.id, (), index.stored.dtype, Role.EXACT),
            replace(like, shape=(length, *like.shape)),
        )
        return self._move(Move(_take_row, indices=1), "dynamic_slice", inputs, like.shape, index, x)

    def _stacked(self, rows: Sequence[Any], like: Variable) -> Any:
        """Halves are joined, so that the moves have only a few shapes and two operands each."""
        shape = len(rows), *like.shape[1:]
        if len(rows) == 1:
            kind = Move(call(lax.reshape, new_sizes=shape), is_reshape=True)
            return self._move(kind, "reshape", [replace(like, shape=shape[1:])], shape, rows[0])
        halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]
        inputs = [replace(like, shape=(len(half), *shape[1:])) for half in halves]
        parts = [self._stacked(half, like) for half in halves]
        return self._move(Move(call(join, axis=0)), "concatenate", inputs, shape, *parts)


def _take_row(index: Array, x: Array) -> Array:
    return lax.dynamic_index_in_dim(x, index, keepdims=False, allow_negative_indices=False)
