"""Specifications, intermediate bounds, comparisons and gradients."""

from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.nn import relu

from absint import Box, bounds, compare_domains, intermediate_bounds
from absint.domains import (
    Crown,
    FPSoundCrown,
    FPSoundInterval,
    FPSoundSymbolic,
    FPSoundZonotope,
    Interval,
    Product,
    Zonotope,
)

W = np.float32([[1, 1], [1, -1], [2, 0.5]])
BOX = Box(np.float32([0, 0]), np.float32([1, 1]))


def test_a_specification_is_bounded_directly():
    out = bounds(lambda x: W @ x, BOX, domain=Zonotope(), spec=[[1, 1, 0], [1, -1, 0]])
    np.testing.assert_allclose([out.lower, out.upper], [[0, 0], [2, 2]], atol=1e-6)


def test_a_coefficient_that_float32_lacks_is_enclosed():
    x, small = np.float32([2.0**100]), 1.2345e-42
    out = bounds(lambda x: x, Box(x, x), domain=FPSoundInterval(), spec=[[small]])
    assert float(out.lower[0]) <= Fraction(small) * 2**100 <= float(out.upper[0])


@pytest.mark.parametrize("spec", [[1, 2, 3], [[1, 2]], [[1, np.nan, 0]]])
def test_a_wrong_specification_is_refused(spec):
    with pytest.raises(ValueError, match="`spec`"):
        bounds(lambda x: W @ x, BOX, spec=spec)


def test_every_value_has_its_line_and_each_relu_its_unstable_count():
    def f(x):
        hidden = W @ x + 0.25
        return relu(hidden).sum()

    found = intermediate_bounds(f, BOX, domain=FPSoundInterval())
    line = f.__code__.co_firstlineno
    assert [(x.primitive, x.source, x.unstable) for x in found[1:]] == [
        ("dot_general", f"test_workbench.py:{line + 1}", None),
        ("add", f"test_workbench.py:{line + 1}", None),
        ("relu", f"test_workbench.py:{line + 2}", 1),
        ("reduce_sum", f"test_workbench.py:{line + 2}", None),
    ]
    np.testing.assert_allclose(found[2].box.lower, [0.25, -0.75, 0.25], 1e-4)
    assert "relu [3], width up to 2.5, 1 unstable" in str(found[3])


def test_domains_are_compared_in_a_table_and_a_plot(tmp_path):
    comparison = compare_domains(
        lambda x: W @ x, [[1, 0]], [2], eps=0.2, domains=[FPSoundInterval(), Zonotope()]
    )
    assert [(x.float_sound, x.verified) for x in comparison.scores] == [(True, 1), (False, 1)]
    assert [x.width for x in comparison.scores] == pytest.approx([1, 1], 1e-4)
    assert str(comparison).splitlines()[2].split()[:3] == ["Zonotope", "reals", "1/1"]
    comparison.plot(tmp_path / "scores.svg")
    assert "Zonotope" in (tmp_path / "scores.svg").read_text("utf-8")


@pytest.mark.parametrize(
    "domain",
    [
        FPSoundInterval(),
        FPSoundZonotope(),
        FPSoundCrown(),
        Product(Interval(), Crown(slope_steps=2)),
        FPSoundSymbolic(),
    ],
    ids=lambda domain: domain.name,
)
def test_gradients_are_finite_at_zero_width_and_match_differences(domain):
    @jax.jit
    @jax.value_and_grad
    def loss(weights, radius):
        def f(x):
            return jnp.tanh(weights.T[:1] @ relu(weights @ x) / 8)

        out = bounds(f, Box.around(jnp.float32([0.3, 0.2]), radius), domain=domain)
        return (out.upper - 0.5 * out.lower).sum()

    for weights in (W, 0 * W):
        assert np.isfinite(loss(weights, 0.0)[1]).all()
    step = 0.01 * np.float32([[1, -2], [0.5, 1], [-1, 1]])
    difference = (loss(W + step, 0.1)[0] - loss(W - step, 0.1)[0]) / 2
    assert np.vdot(loss(W, 0.1)[1], step) == pytest.approx(float(difference), rel=0.02)
