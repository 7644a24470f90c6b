"""A vertex never changes, so no bound depends on which were asked for before."""

from dataclasses import FrozenInstanceError
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
import pytest

from absint import Box
from absint.domains import LinearMap, Zonotope
from absint.linear import tighten
from absint.numerics.arithmetic import OUTWARD
from absint.program.maps import Scale
from absint.program.products import Dot
from examples import own_crown


class Reversal(LinearMap):
    """A user's own kind of map, which JAX can't take apart."""

    source = target = (2,)
    fan_in = fan_out = 0

    def __call__(self, x):
        return x[::-1]

    def absolute(self):
        return self


def test_a_bound_is_returned_and_not_written():
    domain = Zonotope()
    x = domain.from_box(Box(jnp.zeros(2), jnp.ones(2)))
    twice = domain.affine([(Reversal(), domain.affine([(Reversal(), x)], None))], None)
    zero = domain.affine([(Scale(1, (2,)), x), (Scale(-1, (2,)), twice)], None)
    np.testing.assert_array_equal(domain.to_box(zero).width, [0, 0])
    np.testing.assert_array_equal(domain.enclosure(zero).width, [2, 2])
    np.testing.assert_array_equal(domain.enclosure(tighten(zero, domain)).width, [0, 0])
    with pytest.raises(FrozenInstanceError):
        zero.tight = True


def test_crown_can_be_written_from_exported_names(capsys):
    own_crown.main()
    zonotope, own, ours = (x.split(maxsplit=1)[1] for x in capsys.readouterr().out.splitlines())
    assert zonotope != own == ours


def test_a_coefficient_that_underflows_in_a_pass_is_paid_for():
    """The coefficient of x is 1e-50, which float32 lacks, and x is large enough for it to count."""
    domain, weight, reach = Zonotope(arithmetic=OUTWARD), np.float32(1e-25), np.float32(1e18)
    product = Dot(((1, 1), (1,)), (1,), ((1,), (0,))).bind(1, jnp.full((1, 1), weight))
    x = domain.from_box(Box(jnp.full(1, -reach), jnp.full(1, reach)))
    box = domain.to_box(domain.affine([(product, domain.affine([(product, x)], None))], None))
    exact = Fraction(float(weight)) ** 2 * Fraction(float(reach))
    assert float(box.lower[0]) <= -exact and exact <= float(box.upper[0]) < 1e-15
