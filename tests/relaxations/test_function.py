"""Images and bounding lines hold at exact points of the box."""

from fractions import Fraction

import jax
import numpy as np
import pytest

from absint.numerics.arithmetic import OUTWARD, PLAIN
from absint.numerics.box import Box
from absint.relaxations.function import PiecewiseLinear
from absint.relaxations.table import RECIPROCAL, RELU
from tests.oracles.floats import assert_contains, awkward, fractions

FUNCTIONS = {
    "relu": (RELU, lambda x: np.maximum(x, 0)),
    "abs": (PiecewiseLinear("abs", -1), abs),
    "reciprocal": (RECIPROCAL, lambda x: 1 / np.where(x == 0, Fraction(1, 10**400), x)),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_image_and_the_lines_contain_the_function(name, dtype):
    function, reference = FUNCTIONS[name]
    ends = awkward(dtype, 1200).reshape(2, -1)
    ends = np.sort(np.where(np.abs(ends) < np.finfo(dtype).tiny, 0, ends), 0)

    def relax(box):
        relaxation = function.parallel_relaxation(box, OUTWARD)
        return function.image(box, OUTWARD), relaxation.slope, relaxation.offsets

    with jax.enable_x64(dtype == "float64"):
        image, slope, offsets = jax.jit(relax)(Box(*ends))
    lower, upper = fractions(ends)
    inner = [lower + (upper - lower) * Fraction(step, 7) for step in range(8)]
    x = np.stack([*inner, np.clip(Fraction(0), lower, upper)])
    assert_contains(image, reference(x))
    assert_contains(offsets, reference(x) - fractions(slope) * x)


def test_the_relaxation_of_relu_is_the_published_one():
    relaxation = RELU.parallel_relaxation(
        Box(*np.array([[-1, 1, -2], [3, 2, -1]], np.float32)), PLAIN
    )
    np.testing.assert_array_equal(relaxation.slope, [0.75, 1, 0])
    np.testing.assert_array_equal(relaxation.offsets.lower, [0, 0, 0])
    np.testing.assert_array_equal(relaxation.offsets.upper, [0.75, 0, 0])
