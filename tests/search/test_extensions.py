"""A user's domain and primitives work in a search, or are refused by name."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from absint import UnsupportedPrimitiveError, verify, verify_robustness
from absint.domains import FPSound, Interval
from tests.search.support import query

SCALED_SQUARE = Primitive("scaled_square")


def scaled_square(x, *, scale):
    return scale * x**2


SCALED_SQUARE.def_abstract_eval(lambda x, *, scale: x)
SCALED_SQUARE.def_impl(scaled_square)
mlir.register_lowering(SCALED_SQUARE, mlir.lower_fun(scaled_square, multiple_results=False))
batching.defvectorized(SCALED_SQUARE)


@dataclass(frozen=True, kw_only=True)
class Mine(Interval):
    def expand_scaled_square(self, x, *, scale):
        return scaled_square(x, scale=scale)


def classifier(x):
    """The first logit leads by 3x² - 3x + 1 - y, which is at least 1/4 - y."""
    square = SCALED_SQUARE.bind(x[0], scale=3.0)
    return jnp.stack([square + 1, 3 * x[0] + x[1]])


def test_verify_refuses_a_primitive_without_a_rule_by_name():
    with pytest.raises(UnsupportedPrimitiveError, match="scaled_square"):
        verify(classifier, query([0, 0], [1, 0], 2, "(<= Y_0 Y_1)"))


def test_branching_goes_on_from_a_users_domain_and_through_its_primitive():
    inputs, labels = np.float32([[0.9, 0], [0.9, 0.5]]), np.zeros(2, int)
    options = {"eps": np.float32([0.9, 0]), "domain": FPSound(Mine())}
    assert verify_robustness(classifier, inputs, labels, **options).status[0] == "unknown"
    report = verify_robustness(classifier, inputs, labels, timeout=600, **options)
    assert report.status.tolist() == ["verified", "falsified"]


def test_branching_refuses_a_domain_for_real_arithmetic_by_name():
    with pytest.raises(ValueError, match="float-sound domain, and Mine is none"):
        verify_robustness(classifier, np.float32([[1, 0]]), [0], eps=1, domain=Mine(), timeout=1)
