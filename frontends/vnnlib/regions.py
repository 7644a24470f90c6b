"""Sort the clauses of a disjunction by the box of inputs that they apply to."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from fractions import Fraction

import numpy as np

from absint.frontends.vnnlib.contradictions import Consistency
from absint.frontends.vnnlib.equalities import substituted
from absint.frontends.vnnlib.formulas import Bound, Conjunction, check_size
from absint.frontends.vnnlib.syntax import SExpression
from absint.properties.query import Clause, Constraint, Reals, Region

MOST_ENDS = 20_000_000
"""Inputs times boxes."""


class _Bounds:
    """The atoms that are bounds, with integers in place of their limits.

    The limit of rank r among the sorted limits has the position 3r + 1. A strict bound lies next
    to it, on the side that it allows. So positions compare exactly as the bounds do.
    """

    def __init__(self, atoms: Sequence[Bound | Constraint], sources: np.ndarray) -> None:
        self.is_bound = np.array([isinstance(x, Bound) for x in atoms], bool)
        bounds = [x for x in atoms if isinstance(x, Bound)]
        # Fractions are slow to hash and to compare.
        ratios = [x.limit.as_integer_ratio() for x in bounds]
        limits = dict(zip(ratios, (x.limit for x in bounds), strict=True))
        order = sorted(limits, key=lambda ratio: (ratio[0] / ratio[1], limits[ratio]))
        ranks = {ratio: rank for rank, ratio in enumerate(order, 1)}
        numbers: list[Fraction | float] = [-math.inf, *(limits[x] for x in order), math.inf]
        self._limits = Reals.of(numbers)
        self._table = np.zeros((len(atoms), 3), int)
        self._table[self.is_bound] = np.array(
            [
                (x.input, x.is_upper, 3 * ranks[ratio] + 1 + x.strict * (-1 if x.is_upper else 1))
                for x, ratio in zip(bounds, ratios, strict=True)
            ],
            int,
        ).reshape(-1, 3)
        self._table[:, 0] = sources[self._table[:, 0]]
        self.unbounded = np.repeat([[1], [3 * len(numbers) - 2]], len(sources), axis=1)

    def key(self, atoms: np.ndarray) -> bytes:
        """Equal for equal bounds in the same order."""
        return self._table[atoms].astype(np.int32).tobytes()

    def cut(self, ends: np.ndarray, atoms: np.ndarray) -> np.ndarray:
        """A box as (lower or upper, input), within these bounds too."""
        ends, (inputs, sides, positions) = ends.copy(), self._table[atoms].T
        np.maximum.at(ends[0], inputs[sides == 0], positions[sides == 0])
        np.minimum.at(ends[1], inputs[sides == 1], positions[sides == 1])
        return ends

    def region(self, ends: np.ndarray, clauses: Sequence[Clause]) -> Region:
        ranks, offsets = np.divmod(ends, 3)
        distinct = dict.fromkeys(clauses) if len(clauses) > 1 else clauses
        return Region(self._limits[ranks[0]], self._limits[ranks[1]], offsets != 1, tuple(distinct))


def regions_of(
    atoms: Sequence[Bound | Constraint],
    common: Conjunction,
    choices: Sequence[Conjunction],
    sources: np.ndarray | None,
    input_count: int,
    form: SExpression,
) -> tuple[Region, ...]:
    """The regions in which `common` and one of the `choices` may hold. Errors point at `form`."""
    bounds = _Bounds(atoms, np.arange(input_count) if sources is None else sources)

    def split(conjunction: Conjunction) -> tuple[np.ndarray, list[Constraint] | None]:
        members = np.array(conjunction, int)
        is_bound = bounds.is_bound[members]
        others = constraints_in(atoms, members[~is_bound].tolist())
        return members[is_bound], others if sources is None else substituted(others, sources)

    common_bounds, shared = split(common)
    if shared is None:
        return ()
    check_size(len(choices), len(choices) * len(shared), form)
    consistency = Consistency(shared)
    boxes: dict[bytes, np.ndarray] = {}
    clauses = defaultdict(list)
    for own_bounds, own in map(split, choices):
        if own is not None and consistency.allows(own):
            boxes[key := bounds.key(own_bounds)] = own_bounds
            clauses[key].append((*shared, *own))
    if len(boxes) * input_count > MOST_ENDS:
        raise form.error(f"the input boxes pass the limit of {MOST_ENDS:,} numbers")
    whole, regions = bounds.cut(bounds.unbounded, common_bounds), []
    for key, own_bounds in boxes.items():
        ends = bounds.cut(whole, own_bounds)
        if np.all(ends[0] <= ends[1]):
            regions.append(
                bounds.region(ends if sources is None else ends[:, sources], clauses[key])
            )
    return tuple(regions)


def constraints_in(atoms: Sequence[Bound | Constraint], members: Iterable[int]) -> list[Constraint]:
    return [atom for at in members if isinstance(atom := atoms[at], Constraint)]
