"""Examples are attacked and branched on in their ℓ1 or ℓ2 ball, and not in the box around it."""

from fractions import Fraction

import jax.numpy as jnp
import numpy as np
import pytest
from jax.nn import relu

from absint import verify_robustness

WEIGHTS = np.float32(np.random.default_rng(0).normal(size=30))


def linear(x):
    return jnp.stack([1 - WEIGHTS @ x, 0.0])


def is_within(x, centre, eps, norm):
    pairs = zip(x.tolist(), centre.tolist(), strict=True)
    return sum(abs(Fraction(a) - Fraction(b)) ** norm for a, b in pairs) <= Fraction(eps) ** norm


@pytest.mark.parametrize(("norm", "dual"), [(1, np.inf), (2, 2)])
def test_the_attack_reaches_the_radius_that_the_dual_norm_gives(norm, dual):
    centres = np.full((2, 30), 0.01)
    radius = (1 - WEIGHTS @ centres[0]) / np.linalg.norm(WEIGHTS, dual)
    eps = radius * np.array([[0.99], [1.01]])
    report = verify_robustness(linear, centres, [0, 0], eps=eps, norm=norm, attack=True)
    assert report.status.tolist() == ["verified", "falsified"]
    assert is_within(report.counterexamples[1], centres[1], eps[1, 0], norm)
    assert linear(report.counterexamples[1]).argmax() == 1


@pytest.mark.parametrize("norm", [1, 2])
def test_the_attack_reaches_the_best_point_of_a_ball_that_is_clipped(norm):
    # By the KKT conditions, each of these is the best point at its own distance.
    best = 0.25 * (WEIGHTS > 0.5) if norm == 1 else np.clip(WEIGHTS / 4, 0, 0.25)
    centre, eps = np.zeros(30, np.float32), np.linalg.norm(best, norm).item()

    def f(x):
        return jnp.stack([0.99 * WEIGHTS @ np.float32(best) - WEIGHTS @ x, 0.0])

    report = verify_robustness(f, [centre], [0], eps=eps, clip=(0, 0.25), norm=norm, attack=True)
    assert is_within(x := report.counterexamples[0], centre, eps, norm)
    assert 0 <= x.min() <= x.max() <= 0.25


@pytest.mark.parametrize("norm", [1, 2])
def test_an_unsafe_corner_outside_the_ball_is_no_counterexample(norm):
    def f(x):
        return jnp.stack([0.1 - relu(x.min() - 0.75), 0.0])

    def status(norm):
        centres = np.zeros((1, 2), np.float32)
        return verify_robustness(f, centres, [0], eps=1, norm=norm, timeout=5).status[0]

    assert status("inf") == "falsified"
    assert status(norm) != "falsified"


@pytest.mark.parametrize("norm", [1, 2])
def test_branching_proves_a_ball_that_bounds_leave_open(norm):
    def f(x):
        return jnp.stack([0.25 + relu(x[0] + x[1]) - relu(x[1] + x[0] - 0.125), 0.0])

    arguments = f, np.zeros((1, 2), np.float32), [0]
    assert verify_robustness(*arguments, eps=1, norm=norm, attack=True).status[0] == "unknown"
    report = verify_robustness(*arguments, eps=1, norm=norm, timeout=60)
    assert (report.status[0], report.searched) == ("verified", {0})
