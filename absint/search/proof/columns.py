"""Arithmetic on stacks of columns."""

from typing import Any

import numpy as np

UNDERFLOW = 1e-150
"""More than all that a pass can lose to underflow, as no value that it reads exceeds 1e100."""


def weighed(coefficients: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each column, Σ coefficient · value, in which 0 · ∞ is 0."""
    if values.shape[1] == 1:
        total = values[:, 0] @ coefficients
    else:
        total = np.einsum("ij,ij->j", coefficients, values)
    return times(coefficients, values).sum(0) if np.isnan(total).any() else total


def times(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """A product in which 0 · ∞ is 0."""
    return np.where((a == 0) | (b == 0), 0, a * b)


def magnitude(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    return np.maximum(-lower, upper)


def middle_and_radius(
    lower: np.ndarray, upper: np.ndarray, gamma: float
) -> tuple[np.ndarray, np.ndarray]:
    """A finite middle. The radius has `gamma` times the magnitude to spare."""
    middle = 0.5 * lower + 0.5 * upper
    radius = (0.5 * upper - 0.5 * lower) + (2 * gamma * magnitude(lower, upper) + UNDERFLOW**2)
    is_bounded = radius < 1e100
    if is_bounded.all():
        return middle, radius
    return np.where(is_bounded, middle, 0), np.where(is_bounded, radius, np.inf)


def picked(x: Any, owners: np.ndarray | None, dtype: Any) -> Any:
    """The columns of these subproblems, or with None of all, in the given type."""
    if x is None:
        return None
    x = x.astype(dtype, copy=False)
    return x if owners is None or x.shape[-1] == 1 else x.take(owners, -1)
