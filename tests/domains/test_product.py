from dataclasses import dataclass, fields

import jax.numpy as jnp
import numpy as np
import pytest
from jax.nn import relu

from absint import Box, Deployment, bounds
from absint.domains import (
    Crown,
    Domain,
    FPSound,
    FPSoundCrown,
    FPSoundInterval,
    FPSoundZonotope,
    Interval,
    Product,
    Zonotope,
)
from absint.testing import check_domain
from examples.dense_zonotope import DenseZonotope


def test_each_component_relaxes_with_the_bounds_of_all():
    """Intervals know that the sum of ReLUs isn't negative, and the zonotope that it cancels."""

    def f(x):
        total = np.ones((1, 2), np.float32) @ relu(np.float32([[1, 1], [1, -1]]) @ x)
        return np.float32([1, -1]) @ jnp.concatenate([relu(total + 0.1), total])

    box = Box(-np.ones(2, np.float32), np.ones(2, np.float32))
    interval, zonotope, both = (
        bounds(f, box, domain=x) for x in (Interval(), Zonotope(), Product(Interval(), Zonotope()))
    )
    assert min(interval.width, zonotope.width) > 0.5
    assert (both.lower, both.upper) == pytest.approx((0.1, 0.1), abs=1e-5)


def test_it_is_sound_only_if_every_component_is():
    sound = Product(FPSoundInterval(deployment="tpu"), FPSoundCrown(deployment="tpu"))
    assert sound.covers == Deployment.preset("tpu")
    assert sound == FPSound(Product(Interval(), Crown()), deployment="tpu")
    assert sound == Product(FPSoundInterval(), FPSoundCrown(), deployment="tpu")
    assert Product(FPSoundInterval(), FPSoundCrown(error_bound="paper")).error_bound == "paper"
    assert Product(FPSoundInterval(), Zonotope()).covers is None
    with pytest.raises(ValueError, match="one deployment"):
        Product(FPSoundInterval(), FPSoundZonotope(deployment="tpu"))
    with pytest.raises(ValueError, match="pays_own_rounding"):
        FPSound(Product(Interval(), DenseZonotope()))


def test_no_simulated_evaluation_escapes_a_sound_product():
    report = check_domain(Product(FPSoundInterval(), FPSoundCrown()), cases=["network"])
    assert (report.mode, report.finite > 0) == ("floating point", True)


@pytest.mark.parametrize("components", [(), (Interval,), (Interval(), "zonotope")])
def test_what_is_no_domain_is_refused(components):
    with pytest.raises(TypeError, match="Product takes domains"):
        Product(*components)


def test_a_product_has_its_own_version_of_every_hook():
    hooks = {name for name in vars(Domain) if not name.startswith("_")}
    settings = {field.name for field in fields(Domain)}
    # `apply` only chooses between `default` and an `on_` method, and `covers` is `FPSound`'s.
    assert hooks - settings - set(vars(Product)) == {"apply", "covers"}


def test_a_components_own_doubts_reach_the_result():
    @dataclass(frozen=True, kw_only=True)
    class Doubting(Interval):
        def undefined(self, operation, *operands):
            return np.True_

    box = Box(np.float32([1]), np.float32([2]))
    assert bounds(lambda x: -x, box, domain=Product(Zonotope(), Doubting())).maybe_nan
    assert not bounds(lambda x: -x, box, domain=Product(Zonotope(), Interval())).maybe_nan
