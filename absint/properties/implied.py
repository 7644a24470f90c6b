"""Bounds for an unbounded input, from the linear constraints that tie it to bounded ones."""

from fractions import Fraction

import numpy as np

from absint.numerics.box import Box
from absint.numerics.formats import format_of
from absint.properties.query import Region, rounded

LONGEST_CHAIN = 8
"""Of inputs that each take their bound from the one before."""


def implied_box(region: Region, outer: Box) -> Box:
    """The region's `outer` box, with each missing end that follows. The ends may cross."""
    ends, dtype = np.array([outer.lower, outer.upper]), outer.lower.dtype
    is_known = np.isfinite([region.lower.nearest, region.upper.nearest]) & np.isfinite(ends)
    if is_known.all():
        return outer
    common = set.intersection(
        *({x for x in clause if x.terms[-1][0] < ends.shape[1]} for clause in region.clauses)
    )
    largest = Fraction(format_of(dtype).largest)
    for _ in range(LONGEST_CHAIN):
        found: dict[tuple[int, int], list[Fraction]] = {}
        for terms, constant, _ in common:
            # Each term is least at its input's lower end (0) or upper end (1).
            least = [(int(factor < 0), at, factor) for at, factor in terms]
            known = {at: x * Fraction(float(ends[s, at])) for s, at, x in least if is_known[s, at]}
            total = sum(known.values(), constant)
            for side, at, factor in least:
                if len(known) - (at in known) == len(terms) - 1 and not is_known[1 - side, at]:
                    # factor · x + (the least that the rest can be) ≤ 0.
                    limit = (known.get(at, 0) - total) / factor
                    if abs(limit) < largest:
                        found.setdefault((1 - side, at), []).append(limit)
        if not found:
            break
        for (side, at), limits in found.items():
            (ends[side, at],) = rounded([min(limits) if side else max(limits)], dtype, 2 * side - 1)
            is_known[side, at] = True
    return Box(*ends)
