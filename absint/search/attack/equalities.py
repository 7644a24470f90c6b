"""Move a point a little, so that linear equalities between its floats hold exactly.

Each input is a whole multiple of a power of two, which makes the equalities equations in integers.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from absint.numerics.formats import format_of
from absint.properties.query import Clause, Constraint
from absint.search.attack.polytope import direction_of, on_inputs
from absint.search.attack.region import Region

GRIDS = ((1, 0), (2, 0), (2, 16), (2, 1024))
"""A spacing in ulps, and how many such spacings an input keeps from the ends of its range."""
CONSTANT = -1

Equation = dict[int, int]
"""Σ coefficient · unknown = 0, by the unknown's index. The unknown `CONSTANT` is 1."""


def equalities_of(clause: Clause, copied_inputs: int) -> list[Constraint]:
    """One of each two opposite constraints on the inputs."""
    own = {direction_of(x): x for x in clause if on_inputs(x, copied_inputs)}
    return [x for key, x in own.items() if key[0][1] > 0 and direction_of(x, -1) in own]


def snapped(x: np.ndarray, equalities: Sequence[Constraint], region: Region) -> np.ndarray | None:
    """A flat point of the region near `x` at which the equalities hold, if one is found."""
    held, sizes = format_of(region.dtype), np.zeros_like(x)
    for equality in equalities:
        inputs = [at for at, _ in equality.terms]
        sizes[inputs] = np.maximum(sizes[inputs], max(np.abs(x[inputs]).max(), held.tiny))
    ulps = np.ldexp(held.epsilon, np.frexp(sizes)[1] - 1)
    for spacing, inset in GRIDS:
        grid = spacing * ulps
        first, last = np.ceil(region.lower / grid) + inset, np.floor(region.upper / grid) - inset
        free = np.flatnonzero((sizes > 0) & (first < last)).tolist()
        start = np.clip(np.round(x / grid), first, last)
        room = np.minimum(start - first, last - start)
        unknowns = {at: int(start[at]) for at in free}
        equations = [_in_integers(each, x, grid, unknowns) for each in equalities]
        if _solve(equations, unknowns, room) and all(abs(unknowns[at]) < 2**62 for at in free):
            moved = x.copy()
            moved[free] = grid[free] * [unknowns[at] for at in free]
            if region.contains(moved) and np.array_equal(moved, moved.astype(region.dtype)):
                return moved
    return None


def _in_integers(
    equality: Constraint, x: np.ndarray, grid: np.ndarray, unknowns: dict[int, int]
) -> Equation:
    terms = {CONSTANT: equality.constant}
    for at, factor in equality.terms:
        if at in unknowns:
            terms[at] = factor * Fraction(grid[at])
        else:
            terms[CONSTANT] += factor * Fraction(x[at])
    multiple = math.lcm(*(factor.denominator for factor in terms.values()))
    return {at: int(factor * multiple) for at, factor in terms.items()}


def _solve(equations: list[Equation], unknowns: dict[int, int], room: np.ndarray) -> bool:
    """Change `unknowns` to a solution near them, if there is any.

    As in Euclid's algorithm, changes of variable shrink an equation's coefficients until one is
    left. That unknown is then known, and the others keep their values.
    """
    substitutions = []
    while equations:
        equation = equations[-1]
        present = [at for at, factor in equation.items() if factor and at != CONSTANT]
        if not present:
            if equations.pop()[CONSTANT]:
                return False
            continue
        pivot = min(present, key=lambda at: (abs(equation[at]), -room[at]))
        if len(present) == 1:
            # A remainder stays in the equation, and fails it in the next round.
            unknowns[pivot] = -equation[CONSTANT] // equation[pivot]
            for each in equations:
                each[CONSTANT] += each.pop(pivot, 0) * unknowns[pivot]
            continue
        # The new unknown is the old one plus Σ quotient · other.
        quotients = {at: equation[at] // equation[pivot] for at in present if at != pivot}
        unknowns[pivot] += sum(q * unknowns[at] for at, q in quotients.items())
        substitutions.append((pivot, quotients))
        for each in (each for each in equations if each.get(pivot)):
            for at, quotient in quotients.items():
                each[at] = each.get(at, 0) - quotient * each[pivot]
    for pivot, quotients in reversed(substitutions):
        unknowns[pivot] -= sum(q * unknowns[at] for at, q in quotients.items())
    return True
