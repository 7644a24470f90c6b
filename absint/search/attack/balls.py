"""Steps, projections and membership for an ℓ1 or ℓ2 ball that is cut by a box."""

import math
from fractions import Fraction

import numpy as np

from absint.search.problem import NormLimit

BISECTIONS = 24
INSIDE = 1 - 2.0**-40
"""Projections aim at this share of the radius, which pays for the rounding of their own norms."""


def step(ball: NormLimit, gradient: np.ndarray) -> np.ndarray:
    """Along each gradient, and as long as the ball is wide in the dual norm."""
    length = np.linalg.norm(gradient, 2 if ball.norm == 2 else np.inf, axis=1, keepdims=True)
    return 2 * _finite_radius(ball) * (gradient / np.where(length > 0, length, 1))


def project(ball: NormLimit, x: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """The nearest points of both the ball and the box.

    They are clip(centre + shrunk offset), where ℓ2 scales the offset and ℓ1 takes the same amount
    off each of its elements. The least shrinking that suffices is found by bisection.
    """
    offset, below, above = x - ball.centre, lower - ball.centre, upper - ball.centre
    largest = np.abs(offset).max(1, keepdims=True)

    def shrunk(share: np.ndarray) -> np.ndarray:
        if ball.norm == 2:
            kept = (1 - share) * offset
        else:
            kept = offset - np.minimum(np.maximum(offset, -share * largest), share * largest)
        return np.minimum(np.maximum(kept, below), above)

    def fits(share: np.ndarray) -> np.ndarray:
        lengths = np.linalg.norm(shrunk(share), ball.norm, axis=1, keepdims=True)
        return lengths <= INSIDE * ball.radius

    low = np.zeros_like(largest)
    high = np.where(fits(low), 0.0, 1.0)
    for _ in range(BISECTIONS if high.any() else 0):
        middle = (low + high) / 2
        is_enough = fits(middle)
        low, high = np.where(is_enough, low, middle), np.where(is_enough, middle, high)
    return np.clip(ball.centre + shrunk(high), lower, upper)


def rounded_inward(ball: NormLimit, x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Of the two neighbours of each element in `dtype`, the one that is nearer to the centre."""
    nearest = x.astype(dtype)
    other = np.nextafter(nearest, np.where(nearest < x, np.inf, -np.inf).astype(dtype))
    is_nearer = np.abs(other - ball.centre) < np.abs(nearest - ball.centre)
    return np.where(is_nearer & (nearest != x), other, nearest)


def contains(ball: NormLimit, x: np.ndarray) -> bool:
    """In exact arithmetic, for one finite point."""
    if ball.radius == math.inf:
        return True
    moved = x != ball.centre
    pairs = zip(x[moved].tolist(), ball.centre[moved].tolist(), strict=True)
    total = sum(abs(Fraction(a) - Fraction(b)) ** ball.norm for a, b in pairs)
    return total <= Fraction(ball.radius) ** ball.norm


def _finite_radius(ball: NormLimit) -> float:
    return min(ball.radius, 1e30)
