"""Calls, `lax.scan` and `lax.while_loop`, driven from the host. `run` runs a routine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from absint.engine.running.routine import Routine
from absint.engine.running.structural import stretched

Arrays = Sequence[np.ndarray]
Run = Callable[..., list[np.ndarray]]


def _as_state(arrays: Arrays, batched: Sequence[bool], count: int) -> list[np.ndarray]:
    return [stretched(x, count) if own else x for x, own in zip(arrays, batched, strict=True)]


@dataclass(frozen=True)
class Call:
    routine: Routine

    def __call__(self, run: Run, *operands: np.ndarray) -> list[np.ndarray]:
        return run(self.routine, *operands)


@dataclass(frozen=True)
class Scan:
    """The operands are `fixed` ones, then `carried` ones, then those that are scanned over."""

    body: Routine
    fixed: int
    carried: int
    length: int
    reverse: bool

    def __call__(self, run: Run, *operands: np.ndarray) -> list[np.ndarray]:
        count, carry = (
            max(map(len, operands), default=1),
            slice(self.fixed, self.fixed + self.carried),
        )
        state, emitted = _as_state(operands[carry], self.body.batched[carry], count), []
        for trip in range(self.length)[:: -1 if self.reverse else 1]:
            rows = [x[:, trip] for x in operands[carry.stop :]]
            results = run(self.body, *operands[: self.fixed], *state, *rows)
            state = _as_state(results[: self.carried], self.body.batched[carry], count)
            emitted.append(results[self.carried :])
        columns = zip(*emitted[:: -1 if self.reverse else 1], strict=True)
        return [*state, *(stretched(np.stack(column, 1), count) for column in columns)]


@dataclass(frozen=True)
class While:
    """The operands are the condition's own, then the body's own, then the state.

    Each example leaves the loop when it is done.
    """

    condition: Routine
    body: Routine
    own: int
    fixed: int

    def __call__(self, run: Run, *operands: np.ndarray) -> list[np.ndarray]:
        count, carried = max(map(len, operands)), self.condition.batched[self.own :]
        fixed, state = operands[: self.fixed], _as_state(operands[self.fixed :], carried, count)
        results, active = [np.empty(x.shape, x.dtype) for x in state], np.arange(count)
        while True:
            (goes_on,) = run(self.condition, *fixed[: self.own], *state)
            if not goes_on.all():
                goes_on = stretched(goes_on, len(active))
                for result, x in zip(results, state, strict=True):
                    result[active[~goes_on]] = x[~goes_on]
                if not goes_on.any():
                    return results
                fixed = tuple(x[goes_on] if len(x) > 1 else x for x in fixed)
                state, active = [x[goes_on] for x in state], active[goes_on]
            state = _as_state(run(self.body, *fixed[self.own :], *state), carried, len(active))
