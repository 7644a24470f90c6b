"""What a VNN-LIB file asks: is there an input in some region that meets one of its clauses?"""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from absint.numerics.box import Box
from absint.numerics.conversion import convert


class Constraint(NamedTuple):
    """Σ coefficient · z[index] + constant ≤ 0, or < 0 if `strict`.

    z holds the flat inputs, then the flat outputs.
    """

    terms: tuple[tuple[int, Fraction], ...]
    constant: Fraction
    strict: bool

    def holds(self, z: Sequence[Fraction]) -> bool:
        total = sum((factor * z[index] for index, factor in self.terms), self.constant)
        return total < 0 if self.strict else total <= 0


Clause = tuple[Constraint, ...]
"""A conjunction."""


@dataclass(frozen=True)
class Region:
    """A closed box of inputs, and the clauses of which one must hold in it."""

    lower: tuple[Fraction, ...]
    upper: tuple[Fraction, ...]
    clauses: tuple[Clause, ...]
    open_ends: Clause = ()
    """The strict inequalities among the box's. A proof covers the closed box."""

    def outer(self, dtype: Any) -> Box:
        """The box, rounded outward."""
        return Box(rounded(self.lower, dtype, -1), rounded(self.upper, dtype, 1))

    def inner(self, dtype: Any) -> Box:
        """The numbers of this type in the box. Where there is none, the ends cross."""
        box = Box(rounded(self.lower, dtype, 1), rounded(self.upper, dtype, -1))
        for ((index, factor),), constant, _ in self.open_ends:
            end = box.upper if factor > 0 else box.lower
            if float(end[index]) == -constant / factor:
                end[index] = np.nextafter(end[index], end.dtype.type(-np.inf * factor))
        return box


class Tensor(NamedTuple):
    """A variable of a 2.0 query."""

    name: str
    element_type: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Query:
    """The unsafe cases of a property. `read_vnnlib` makes one."""

    input_count: int
    output_count: int
    regions: tuple[Region, ...]
    inputs: tuple[Tensor, ...] = ()
    """The declared tensors. VNN-LIB 1.0 has none."""
    outputs: tuple[Tensor, ...] = ()


def rounded(numbers: Sequence[Fraction], dtype: Any, direction: int) -> np.ndarray:
    """Round exact numbers upward (`direction` 1) or downward (-1)."""
    nearest = [float(x) for x in numbers]
    short = [x > y if direction > 0 else x < y for x, y in zip(numbers, nearest, strict=True)]
    with np.errstate(over="ignore"):
        wide = np.where(short, np.nextafter(nearest, direction * np.inf), nearest)
    return convert(wide, dtype, direction)
