"""`FPSound` makes any domain that pays for its own rounding sound, and loses none of its rules."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from absint import Box, bounds
from absint.contract.domain import Domain
from absint.domains import FPSound, FPSoundInterval, FPSoundZonotope, Interval, Zonotope
from absint.numerics.deployment import Deployment
from examples.dense_zonotope import DenseZonotope
from tests.oracles.floats import assert_contains

BOX = Box(np.float32([-1, 0, 1]), np.float32([1, 2, 3]))
W = np.float32([[1, -2, 3], [0.5, 1, -1], [2, 0, 1]])
PROGRAMS = {
    "relu": jax.nn.relu,
    "dot_general": lambda x: W @ x,
    "conv_general_dilated": lambda x: lax.conv(x[None, None], W[:1, None], (1,), "SAME")[0, 0],
    "add": lambda x: x + 1,
    "mul": lambda x: x * 3,
    "reduce_sum": jnp.sum,
    "rev": jnp.flip,
}


class FourMethods(Domain):
    """Intervals with nothing but the required methods."""

    pays_own_rounding = True
    from_box, to_box = Interval.from_box, Interval.to_box
    affine, add_error = Interval.affine, Interval.add_error


def program(x):
    hidden = jax.nn.relu(W @ x + 1)
    return jnp.concatenate([hidden[::-1] * x, hidden.sum(keepdims=True)])


def hooks_used(wrap):
    """The methods of `Domain` that bounding `program` calls on a domain."""
    used = set()

    def spy(name):
        def method(self, *args, **kwargs):
            used.add(name)
            return getattr(FourMethods, name)(self, *args, **kwargs)

        return method

    names = [name for name, _ in inspect.getmembers(Domain, inspect.isfunction) if name[0] != "_"]
    bounds(program, BOX, domain=wrap(type("Spy", (FourMethods,), {n: spy(n) for n in names})()))
    return used


def test_every_hook_is_forwarded():
    bare, wrapped = hooks_used(lambda domain: domain), hooks_used(FPSound)
    assert bare >= {"affine", "add_error", "move", "elementwise", "bilinear", "refine", "apply"}
    # The layer tracks NaN itself.
    assert wrapped >= (bare - {"undefined", "maybe_nan"}) | {"enclosure"}


@pytest.mark.parametrize("inner", [Interval(), Zonotope()], ids=lambda domain: domain.name)
def test_properties_are_forwarded(inner):
    assert FPSound(inner).relational == inner.relational
    assert inner.name in FPSound(inner).name
    assert (inner.covers, FPSound(inner).covers) == (None, Deployment())


@pytest.mark.parametrize("primitive", PROGRAMS)
def test_a_rule_for_one_primitive_is_used_bare_and_wrapped(primitive):
    seen = []

    def rule(self, operation, *operands):
        seen.append((operation.primitive, self.arithmetic.outward))
        value = self.default(operation, *operands)
        return self.add_error(value, jnp.full(operation.output.shape, 100, jnp.float32))

    domain = type("Custom", (Zonotope,), {f"on_{primitive}": rule})()
    bounds(PROGRAMS[primitive], BOX, domain=domain)
    bounds(PROGRAMS[primitive], BOX, domain=FPSound(domain))
    assert seen == [(primitive, False), (primitive, True)]


def test_the_result_of_a_rule_reaches_the_output():
    class Cancelling(Interval):
        def on_sub(self, operation, left, right):
            assert operation.inputs[0] == operation.inputs[1]
            return left.map(jnp.zeros_like)

    assert bounds(lambda x: x - x, BOX, domain=FPSound(Cancelling())).width.max() < 1e-4
    assert bounds(lambda x: x - x, BOX, domain=FPSound(Interval())).width.min() >= 4


def test_four_methods_are_enough_for_float_soundness():
    x = np.float32([2**24, 1, -(2**24)])
    out = bounds(lambda x: jax.nn.relu(x.sum()), Box(x, x), domain=FPSound(FourMethods()))
    assert out.float_sound
    assert_contains(out, np.array([0, 1, 2]))


def test_a_domain_that_does_not_pay_for_its_own_rounding_is_refused():
    with pytest.raises((TypeError, ValueError), match="pays_own_rounding"):
        FPSound(DenseZonotope())


@pytest.mark.parametrize(
    ("named", "inner"), [(FPSoundInterval, Interval), (FPSoundZonotope, Zonotope)]
)
def test_the_named_domains_are_the_layer_over_the_plain_ones(named, inner):
    ours, theirs = (bounds(program, BOX, domain=d) for d in (named(), FPSound(inner())))
    np.testing.assert_array_equal([ours.lower, ours.upper], [theirs.lower, theirs.upper])


@pytest.mark.parametrize("kind", [FPSoundInterval, FPSoundZonotope])
def test_a_deployment_with_narrow_operands_is_covered(kind):
    x = np.float32([1 + 2**-9, 1])

    def difference(x):
        return x @ np.float32([1, -1])

    narrow = bounds(difference, Box(x, x), domain=kind(deployment=Deployment(operand="bfloat16")))
    assert_contains(narrow, np.array([0, 2.0**-9, 2.0**-7]))
    assert (
        bounds(difference, Box(x, x), domain=kind(deployment=Deployment(backend="cpu"))).lower > 0
    )


@pytest.mark.parametrize("kind", [Interval, Zonotope, FPSoundInterval, FPSoundZonotope])
def test_a_domain_is_hashable_configuration(kind):
    assert len({kind(), kind(), kind(working_dtype="float64"), kind(working_dtype=np.float64)}) == 2
    with pytest.raises(ValueError, match="working_dtype"):
        kind(working_dtype="float16")
