"""Add up terms in the order and the tree of an evaluation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from absint.simulator.evaluation import Evaluation
from absint.simulator.rounding import Unit

# Sorted by value, the large terms of one sign come first and absorb all small ones. Sorted by
# magnitude, they cancel before they meet those. Random orders find neither extreme.
KEYS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "descending": np.negative,
    "ascending": np.positive,
    "largest_first": lambda terms: -np.abs(terms),
    "smallest_first": np.abs,
}


class Summands(NamedTuple):
    """The products `left · right`, with the axes (term, example, element)."""

    left: np.ndarray
    right: np.ndarray

    @classmethod
    def of(cls, left: np.ndarray, right: np.ndarray | float = 1.0) -> "Summands":
        return cls(*np.broadcast_arrays(left, right))

    @classmethod
    def chain(cls, *parts: "Summands") -> "Summands":
        shape = np.broadcast_shapes(*(part.left.shape[1:] for part in parts))
        return cls(
            *(
                np.concatenate([np.broadcast_to(x, (len(x), *shape)) for x in side])
                for side in zip(*parts, strict=True)
            )
        )

    @property
    def length(self) -> int:
        return len(self.left)

    def at(self, index: object) -> "Summands":
        return Summands(self.left[index], self.right[index])  # type: ignore[call-overload]

    def along(self, positions: np.ndarray, axis: int) -> "Summands":
        return Summands(*(np.take_along_axis(x, positions, axis) for x in self))


def add_up(
    terms: Summands,
    unit: Unit,
    evaluation: Evaluation,
    truncating: bool,
    fixed: Mapping[int, Sequence[int]],
) -> np.ndarray:
    """The sums as (example, element). The elements in `fixed` go one by one in the given order."""
    total = _reduce(_ordered(terms, evaluation.order, unit.rng), unit, evaluation, truncating)
    if fixed:
        orders = np.array(list(fixed.values())).T[:, None]
        chosen = terms.at((..., list(fixed))).along(orders, 0)
        one_by_one = replace(evaluation, tree="sequential")
        total[:, list(fixed)] = _reduce(chosen, unit, one_by_one, truncating)
    return total


def _ordered(terms: Summands, order: str, rng: np.random.Generator) -> Summands:
    if order in ("forward", "reversed"):
        return terms if order == "forward" else terms.at(np.s_[::-1])
    if order == "shuffled":
        keys = rng.random((terms.length, 1, terms.left.shape[-1]))
    else:
        keys = KEYS[order](terms.left * terms.right)
    return terms.along(np.argsort(keys, 0, kind="stable"), 0)


def _reduce(terms: Summands, unit: Unit, evaluation: Evaluation, truncating: bool) -> np.ndarray:
    unit = unit.committed(terms.left.shape[-1])
    if truncating:
        return _truncated(terms, unit, evaluation.block)
    if not evaluation.fma:
        terms = Summands.of(unit.multiply(*terms))
    match evaluation.tree:
        case "blocked":
            terms = _blocks(terms, unit, evaluation.block)
        case "pairwise":
            while terms.length > 2:
                terms = _blocks(terms, unit, 2)
        case "random":
            while terms.length > 2:
                terms = _random_pairs(terms, unit)
    return _sequential(terms, unit)


def _sequential(terms: Summands, unit: Unit) -> np.ndarray:
    if terms.length == 1:
        return unit.multiply(*terms.at(0))
    # The first addition can fuse only one of its terms. That is the second, unless it is plain.
    first_two = terms.at(np.s_[:2])
    first_two = Summands(*(np.where(terms.right[1] == 1, x[::-1], x) for x in first_two))
    total = unit.multiply_add(*first_two.at(1), unit.multiply(*first_two.at(0)))
    for left, right in zip(*terms.at(np.s_[2:]), strict=True):
        total = unit.multiply_add(left, right, total)
    return total


def _blocks(terms: Summands, unit: Unit, size: int) -> Summands:
    """The sums of consecutive blocks. Zeros, whose addition is exact, fill the last one."""
    size, shape = min(size, terms.length), terms.left.shape[1:]
    terms = Summands.chain(terms, Summands.of(np.zeros((-terms.length % size, 1, 1))))
    blocks = (x.reshape(terms.length // size, size, *shape).swapaxes(0, 1) for x in terms)
    return Summands.of(_sequential(Summands(*blocks), unit))


def _random_pairs(terms: Summands, unit: Unit) -> Summands:
    """Add some disjoint pairs. Repeated, this can give any tree."""
    terms = _ordered(terms, "shuffled", unit.rng)
    paired = 2 * int(unit.rng.integers(terms.length // 2) + 1)
    return Summands.chain(_blocks(terms.at(np.s_[:paired]), unit, 2), terms.at(np.s_[paired:]))


def _truncated(terms: Summands, unit: Unit, size: int) -> np.ndarray:
    """A matrix unit takes a block of exact products and the sum so far."""
    total = np.zeros(terms.left.shape[1:])
    for start in range(0, terms.length, size):
        block = terms.at(np.s_[start : start + size])
        total = unit.aligned_sum(*Summands.chain(Summands.of(total[None]), block))
    return total
