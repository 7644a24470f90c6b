"""Balls are bounded by the dual norm, which is exact for a linear map."""

from dataclasses import replace
from fractions import Fraction

import jax
import numpy as np
import pytest
from jax import lax

from absint import Ball, bounds, certified_radius, verify_robustness
from absint.domains import Crown, FPSoundInterval, FPSoundZonotope, Interval, Zonotope

RNG = np.random.default_rng(0)
KERNEL = RNG.normal(size=(2, 1, 2, 2)).astype(np.float32)
IMAGE = RNG.random((1, 1, 5, 5)).astype(np.float32)


def linear(x):
    return lax.conv((x - 0.5) * 3, KERNEL, (1, 1), "SAME")


@pytest.mark.parametrize(("norm", "dual"), [(1, np.inf), (2, 2)])
@pytest.mark.parametrize("domain", [Interval(), FPSoundInterval(), Crown()], ids=lambda x: x.name)
def test_a_convolution_has_its_exact_range(domain, norm, dual):
    out = bounds(linear, Ball.around(IMAGE, 0.5, norm=norm), domain=domain)
    rows = np.reshape(jax.jacobian(linear)(IMAGE), (-1, IMAGE.size))
    np.testing.assert_allclose(out.width.ravel(), np.linalg.norm(rows, dual, 1), 1e-3)


@pytest.mark.parametrize("norm", [1, 2])
def test_the_dual_norm_is_rounded_outward(norm):
    scales = 2.0 ** np.repeat([0, -70, 30], 100)[:, None]
    weights = np.float32(RNG.normal(size=(300, 7)) * scales)
    ball = Ball.around(np.zeros(7, np.float32), 1.5, norm=norm)
    out = bounds(lambda x: x, ball, domain=FPSoundZonotope(), spec=weights)
    for row, upper in zip(weights.tolist(), out.upper.tolist(), strict=True):
        squares = [Fraction(w) ** 2 for w in row]
        assert (Fraction(upper) / Fraction(1.5)) ** 2 >= (sum if norm == 2 else max)(squares)


def test_the_clip_range_still_counts():
    ball = Ball.around(np.zeros(4), 10, clip=(-1, 1))
    assert bounds(lambda x: x.sum(), ball, domain=Zonotope()).upper == pytest.approx(4)


@pytest.mark.parametrize(("norm", "radius"), [("inf", 1 / 7), (2, 1 / 5), (1, 1 / 4)])
def test_the_certified_radius_is_the_distance_to_the_boundary(norm, radius):
    weights, inputs = np.float32([[3, 4], [0, 0]]), np.float32([[-1, 1], [-2, 2], [-1, 0], [9, 9]])
    found = certified_radius(
        lambda x: weights @ x, inputs, [0] * 4, norm=norm, domain=FPSoundInterval()
    )
    assert found == pytest.approx([radius, 2 * radius, 0, 1], abs=3e-4)
    assert found[0] < radius


@pytest.mark.parametrize(
    ("options", "message"),
    [({"eps": 1, "norm": 3}, "must be 1, 2 or"), ({"eps": [1, 2], "norm": 2}, "one number")],
)
def test_a_wrong_ball_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Ball.around(np.zeros(2), **options)
    with pytest.raises(ValueError, match=message):
        verify_robustness(lambda x: x, np.zeros((1, 2)), [0], **options)


def test_a_ball_that_is_not_one_ball_is_refused():
    balls = jax.vmap(Ball.around)(np.zeros((2, 3)), np.float32([0.1, 1]))
    with pytest.raises(ValueError, match="one centre and one radius"):
        bounds(lambda x: x.sum(), balls)
    ball = Ball.around(np.zeros(3), 1)
    with pytest.raises(ValueError, match="1 or 2"):
        replace(ball, norm=np.inf)
    with pytest.raises(ValueError, match="above its upper"):
        bounds(lambda x: x.sum(), replace(ball, radius=np.float32(-1)))
