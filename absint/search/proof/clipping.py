"""Shrink a box of inputs to where linear inequalities can hold (Zhou et al. 2025)."""

import numpy as np

from absint.search.proof.columns import UNDERFLOW, magnitude

Array = np.ndarray

MIXING_STEPS = 12


def clipped(
    lower: Array, upper: Array, constants: Array, slopes: Array, gamma: float
) -> tuple[Array, Array]:
    """For each column, a box around the points with constant + slopes · x ≥ 0 in every inequality.

    `constants` is (inequality, column) and `slopes` (input, inequality, column). The ends cross
    where there is no such point.
    """
    size = magnitude(lower, upper)[:, None]
    pad = 4 * gamma * (np.abs(constants) + (np.abs(slopes) * size).sum(0)) + UNDERFLOW
    is_usable = np.isfinite(pad)
    constants, slopes = np.where(is_usable, constants + pad, 0), np.where(is_usable, slopes, 0)
    if len(constants) > 1:
        shares = _best_mixture(lower, upper, constants, slopes)
        # The pads above also cover the rounding of this sum.
        constants = np.concatenate([constants, [(shares * constants).sum(0)]])
        slopes = np.concatenate([slopes, (shares * slopes).sum(1, keepdims=True)], 1)
    for _ in range(1 + (len(constants) > 1)):
        low, high = lower[:, None], upper[:, None]
        slack = constants + np.maximum(slopes * low, slopes * high).sum(0)
        # From the best corner, no input can move further than the slack pays for.
        room = np.where(slopes != 0, np.maximum(slack, 0) / np.abs(slopes), np.inf)
        room = room * (1 + gamma) + gamma * size + UNDERFLOW
        lower = np.fmax(lower, np.where(slopes > 0, high - room, -np.inf).max(1))
        upper = np.fmin(upper, np.where(slopes < 0, low + room, np.inf).min(1))
        is_empty = (slack < 0).any(0) | (lower > upper).any(0)
        if is_empty.any():
            lower, upper = np.where(is_empty, np.inf, lower), np.where(is_empty, -np.inf, upper)
    return lower, upper


def _best_mixture(lower: Array, upper: Array, constants: Array, slopes: Array) -> Array:
    """Weights under which the sum of the inequalities has little slack. Any weights are valid."""
    middle, radius = 0.5 * lower + 0.5 * upper, 0.5 * upper - 0.5 * lower
    reach = slopes * radius[:, None]
    scale = 1 / (np.abs(reach).sum(0) + 1e-30)
    centred, reach = (constants + (slopes * middle[:, None]).sum(0)) * scale, reach * scale
    slack = centred + np.abs(reach).sum(0)
    shares = np.exp(-2 * np.minimum(slack - slack.min(0), 20))
    best, least = shares, np.full(shares.shape[1], np.inf)
    for step in range(MIXING_STEPS):
        shares = shares / shares.sum(0)
        corner = np.sign(np.einsum("ikc,kc->ic", reach, shares))
        slack = centred + np.einsum("ikc,ic->kc", reach, corner)
        total = (shares * slack).sum(0)
        best, least = np.where(total < least, shares, best), np.fmin(total, least)
        shares = shares * np.exp(np.clip((total - slack) * (2 / (1 + step) ** 0.5), -5, 5))
    best = np.nan_to_num(best * scale)
    return best / (best.sum(0) + 1e-300)
