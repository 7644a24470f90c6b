"""What a runtime may compute in place of the nodes of a file is covered."""

import mpmath
import numpy as np
import pytest
from onnx.helper import make_node

from absint import Box, bounds
from absint.domains import FPSoundInterval
from absint.frontends import from_onnx
from tests.frontends.onnx.models import save


@pytest.mark.parametrize("divisor", ["root", "copy"])
def test_a_gelu_with_a_rounded_root_contains_the_one_with_the_exact_root(tmp_path, divisor):
    nodes = [
        make_node("Identity", ["root"], ["copy"]),
        make_node("Div", ["x", divisor], ["scaled"]),
        make_node("Erf", ["scaled"], ["y"]),
    ]
    f = from_onnx(save(tmp_path, nodes, {"x": [2]}, {"root": np.float32(1.4142)}))
    x = np.float32([0.75, 1])
    out = bounds(f, Box(x, x), domain=FPSoundInterval())
    for low, point, high in zip(out.lower.tolist(), x.tolist(), out.upper.tolist(), strict=True):
        assert low <= mpmath.erf(point / mpmath.sqrt(2)) <= high < low + 1e-3


def test_an_index_that_a_reciprocal_would_change_is_not_taken_for_certain(tmp_path):
    nodes = [
        make_node("Div", ["size", "size"], ["ratio"]),
        make_node("Floor", ["ratio"], ["whole"]),
        make_node("Cast", ["whole"], ["index"], to=7),
        make_node("Gather", ["x", "index"], ["y"]),
    ]
    x = np.float32([5, 7])

    def bounded(size):
        f = from_onnx(save(tmp_path, nodes, {"x": [2]}, {"size": np.float32(size)}))
        return bounds(f, Box(x, x), domain=FPSoundInterval())

    assert np.float32(41) * (1 / np.float32(41)) < 1
    assert bounded(41).lower <= 5
    assert 6 < bounded(3).lower <= 7
