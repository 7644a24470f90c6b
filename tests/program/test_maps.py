"""Images of boxes under linear and bilinear maps contain the exact ones."""

import jax
import numpy as np
import pytest

from absint.numerics.arithmetic import OUTWARD
from absint.numerics.box import Box
from absint.program.maps import Pattern
from absint.program.products import Dot
from tests.oracles.floats import assert_contains, fractions

SHAPE = (300, 6)
ROWWISE = Dot((SHAPE, SHAPE), SHAPE[:1], ((1,), (1,)), ((0,), (0,)))


@pytest.fixture(params=["float32", "float64"])
def data(request):
    """Two boxes whose rows range from underflow to overflow when multiplied. Half are points."""
    rng, info = np.random.default_rng(0), np.finfo(request.param)
    scales = [float(info.tiny) * 2**20, float(info.tiny) ** 0.5, 1, 1, 1, float(info.max) ** 0.5]

    def box():
        ends = rng.normal(size=(2, *SHAPE)) * rng.choice(scales, (SHAPE[0], 1))
        ends[1, ::2] = ends[0, ::2]
        return Box(*np.sort(ends, 0).astype(request.param))

    with jax.enable_x64(request.param == "float64"):
        yield box(), box()


def exact_hull(left, right):
    corners = fractions([left.lower, left.upper])[:, None] * fractions([right.lower, right.upper])
    return np.stack([corners.min((0, 1)).sum(1), corners.max((0, 1)).sum(1)])


def test_a_product_with_weights(data):
    box, weights = data[0], data[1].upper
    image = jax.jit(lambda box, w: ROWWISE.bind(0, w).image(box, OUTWARD))(box, weights)
    assert_contains(image, exact_hull(box, Box(weights, weights)))


def test_a_product_of_two_boxes(data):
    assert_contains(jax.jit(lambda a, b: ROWWISE.image(a, b, OUTWARD))(*data), exact_hull(*data))


def test_a_sum(data):
    total = Pattern(lambda x: x.sum(1), SHAPE, SHAPE[:1], fan_in=SHAPE[1], fan_out=0)
    image = jax.jit(lambda box: total.image(box, OUTWARD))(data[0])
    assert_contains(image, exact_hull(data[0], Box(np.ones(SHAPE), np.ones(SHAPE))))
