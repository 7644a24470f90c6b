"""Bounds for an unbounded input, from the linear constraints that tie it to bounded ones."""

from collections import defaultdict
from collections.abc import Iterable
from fractions import Fraction

import numpy as np

from absint.numerics.box import Box
from absint.numerics.formats import format_of
from absint.properties.query import Constraint, Query, Region, rounded
from absint.properties.terms import Operation, Term, Variable

LONGEST_CHAIN = 8
"""Of values that each take their bound from the one before."""

_Ends = dict[tuple[int, int], Fraction]
"""By (0 for lower or 1 for upper, index). An end that isn't known is missing."""


def implied_box(query: Query, region: Region, outer: Box) -> Box:
    """The region's `outer` box, with each missing end that follows. The ends may cross."""
    box = np.array([outer.lower, outer.upper])
    is_known = np.isfinite([region.lower.nearest, region.upper.nearest]) & np.isfinite(box)
    if is_known.all():
        return outer
    constraints = set.intersection(*map(set, region.clauses))
    read = {at for x in constraints for at, _ in x.terms}
    types: dict[int, np.dtype | None] = {}
    for at, term in enumerate(query.terms, query.input_count + query.output_count):
        if at in read and (equation := _equation(at, term, query.sources)):
            constraints |= equation
            types[at] = term.dtype
    inputs = {at for x in constraints for at, _ in x.terms if at < query.input_count}
    types |= dict.fromkeys(inputs, box.dtype)
    usable = [x for x in constraints if all(at in types for at, _ in x.terms)]
    ends = {
        (s, at): Fraction(float(box[s, at])) for s in (0, 1) for at in inputs if is_known[s, at]
    }
    for _ in range(LONGEST_CHAIN):
        if not (found := _new_ends(usable, ends)):
            break
        for (side, at), limit in found.items():
            outward, dtype = 2 * side - 1, np.dtype(types[at])
            if abs(limit) > format_of(dtype).largest / 2:
                continue
            (end,) = rounded([limit], dtype, outward)
            if at in inputs:
                box[side, at] = end
            else:
                # A term's equation holds only before rounding. Rounding is monotone, so one more
                # float on each side encloses both the exact result and the rounded one.
                end = np.nextafter(end, dtype.type(outward * np.inf))
            ends[side, at] = Fraction(float(end))
    return Box(*box)


def _new_ends(constraints: Iterable[Constraint], ends: _Ends) -> _Ends:
    limits = defaultdict(list)
    for terms, constant, _ in constraints:
        # Each term is least at its variable's lower end (0) or upper end (1).
        least = [(int(factor < 0), at, factor) for at, factor in terms]
        known = {at: factor * ends[side, at] for side, at, factor in least if (side, at) in ends}
        total = sum(known.values(), constant)
        for side, at, factor in least:
            if len(known) - (at in known) == len(terms) - 1 and (1 - side, at) not in ends:
                # factor · x + (the least that the rest can be) ≤ 0.
                limits[1 - side, at].append((known.get(at, 0) - total) / factor)
    return {(side, at): min(x) if side else max(x) for (side, at), x in limits.items()}


def _equation(at: int, term: Term, sources: np.ndarray | None) -> set[Constraint]:
    """That the value `at` is the term's exact result, if the term is one linear step."""
    operator, operands = term.operation
    if term.dtype is None or len(operands) != 2 or any(isinstance(x, Operation) for x in operands):
        return set()
    a, b = operands
    if operator in ("+", "-"):
        summands = [(a, 1.0), (b, 1.0 if operator == "+" else -1.0)]
    elif operator == "*" and isinstance(a, float):
        summands = [(b, a)]
    elif operator == "*" and isinstance(b, float):
        summands = [(a, b)]
    else:
        return set()
    factors, constant = defaultdict(Fraction, {at: Fraction(-1)}), Fraction()
    for x, factor in summands:
        if isinstance(x, float):
            constant += Fraction(x) * Fraction(factor)
        elif isinstance(x, Variable):
            index = x.at if sources is None or x.at >= len(sources) else int(sources[x.at])
            factors[index] += Fraction(factor)
    terms = sorted((index, x) for index, x in factors.items() if x)
    return {
        Constraint(tuple((i, sign * x) for i, x in terms), sign * constant, strict=False)
        for sign in (1, -1)
    }
