"""The paper's method gives the paper's figures, and is never labelled sound."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.nn import relu

from absint import Box, bounds
from absint.domains import FPSoundSymbolic, Zonotope
from absint.testing import ContainmentError, Detector, check_domain


@pytest.mark.parametrize(("scale", "error"), [(1, 2056), (0.25, 514), (0, 0)])
def test_a_sum_of_constants_is_widened_by_the_scaled_delta(scale, error):
    with jax.enable_x64(True):
        terms = Detector.named("order3", "float64").terms
        out = bounds(jnp.sum, terms, domain=FPSoundSymbolic(scale=scale), dtype="float64")
        assert (out.lower, out.upper) == pytest.approx((512 - error, 512 + error))
    assert not out.float_sound


def test_a_bias_is_a_term_of_its_neuron():
    x = np.ones(99, np.float32)
    out = bounds(lambda x: x.sum() + 2.0**24, Box(x, x), domain=FPSoundSymbolic())
    assert out.width > 2 * 100 * 2  # 2·Δ·S


def test_on_a_wide_box_it_is_the_zonotope():
    u, v = np.random.default_rng(0).normal(size=(2, 4, 4)).astype(np.float32)
    box = Box.around(np.zeros(4), 1)
    ours, zonotope = (
        bounds(lambda x: v @ relu(u @ x + 0.5), box, domain=domain)
        for domain in (FPSoundSymbolic(), Zonotope())
    )
    np.testing.assert_allclose([ours.lower, ours.upper], [zonotope.lower, zonotope.upper], 1e-4)


def test_it_misses_what_the_paper_assumes_away():
    with pytest.raises(ContainmentError):
        check_domain(FPSoundSymbolic(), deployment="cpu", cases=["dot"])
