"""Subproblems that are waiting. Taking the newest first keeps their number near batch · depth."""

from typing import Any

import jax
import numpy as np

from absint.search.problem import Undecided

MOST_BYTES = 2**30


class Stack:
    """Holds pytrees of arrays whose first axis counts subproblems."""

    def __init__(self) -> None:
        self._chunks: list[Any] = []

    def __bool__(self) -> bool:
        return bool(self._chunks)

    def push(self, subproblems: Any) -> None:
        if count(subproblems):
            self._chunks.append(subproblems)
        if sum(x.nbytes for x in jax.tree.leaves(self._chunks)) > MOST_BYTES:
            raise Undecided(f"the open subproblems need more than {MOST_BYTES / 2**30:g} GiB")

    def pop(self, most: int) -> Any:
        taken: list[Any] = []
        while self._chunks and (room := most - sum(map(count, taken))):
            chunk = self._chunks.pop()
            taken.append(select(chunk, np.s_[-room:]))
            self.push(select(chunk, np.arange(count(chunk) - room)))
        return join(*taken)


def count(subproblems: Any) -> int:
    return len(jax.tree.leaves(subproblems)[0])


def select(subproblems: Any, which: Any) -> Any:
    return jax.tree.map(lambda x: x[which], subproblems)


def join(*parts: Any) -> Any:
    return jax.tree.map(lambda *each: np.concatenate(each), *parts)


def padded(subproblems: Any, size: int) -> Any:
    """The same with the last one repeated, up to `size` in all."""
    length = count(subproblems)
    return (
        subproblems if length == size else select(subproblems, np.minimum(range(size), length - 1))
    )
