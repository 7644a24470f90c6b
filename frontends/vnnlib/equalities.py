"""Inputs that a query asserts to be equal, as it does to give two networks the same input."""

from collections import defaultdict
from collections.abc import Iterable
from fractions import Fraction

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from absint.properties.query import Constraint


def sources_of(constraints: Iterable[Constraint], input_count: int) -> np.ndarray | None:
    """For each input, the first that these constraints make it equal to. None if they tie none."""
    at_most = []
    for terms, constant, _ in constraints:
        if len(terms) == 2 and terms[1][0] < input_count and not constant:
            (i, a), (j, b) = terms
            if a == -b:
                at_most.append((i, j) if a > 0 else (j, i))
    if not at_most:
        return None
    # The inputs on a cycle of ≤ are equal.
    edges = np.ones(len(at_most)), tuple(np.transpose(at_most))
    graph = sparse.csr_matrix(edges, (input_count, input_count))
    count, labels = connected_components(graph, connection="strong")
    return np.unique(labels, return_index=True)[1][labels] if count < input_count else None


def substituted(constraints: Iterable[Constraint], sources: np.ndarray) -> list[Constraint] | None:
    """The constraints on the sources, without those that always hold. None if one never does."""
    result = []
    for constraint in constraints:
        factors: dict[int, Fraction] = defaultdict(Fraction)
        for at, x in constraint.terms:
            factors[int(sources[at]) if at < len(sources) else at] += x
        reduced = constraint._replace(terms=tuple(sorted(x for x in factors.items() if x[1])))
        if reduced.terms:
            result.append(reduced)
        elif not reduced.holds([]):
            return None
    return result
