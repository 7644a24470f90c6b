"""Lowering refuses what it doesn't understand, and analyses the program that really runs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback

from absint import Ball, Box, UnsupportedPrimitiveError, bounds
from absint.domains import FPSoundInterval, Interval
from absint.engine.lowering import lower
from absint.engine.tracing import trace
from absint.program.nested import Softmax
from tests.oracles.floats import assert_contains

BOX = Box(np.float32([1, 2]), np.float32([2, 3]))


def program_of(f, *args):
    return trace(f, args or [BOX]).program


def with_parameter(f, **added):
    """The jaxpr of `f`, as a later JAX might write it."""
    closed = jax.make_jaxpr(f)(BOX.lower)
    (*earlier, last) = closed.eqns
    last = last.replace(params=last.params | added)
    return closed.replace(jaxpr=closed.jaxpr.replace(eqns=[*earlier, last]))


@pytest.mark.parametrize(
    "f", [jnp.sin, jnp.sum, jax.jit(jnp.cos), jax.nn.relu, lambda x: x @ x, lambda x: x[::-1]]
)
def test_a_new_parameter_is_refused_if_it_is_set(f):
    with pytest.raises(UnsupportedPrimitiveError, match="it sets `stochastic`"):
        lower(with_parameter(f, stochastic=True), [True], 0, lambda _: None)
    assert lower(with_parameter(f, stochastic=None), [True], 0, lambda _: None)[0].operations


@pytest.mark.parametrize("function", [lax.exp, lax.exp2, lax.tanh])
def test_another_accuracy_is_refused(function):
    with pytest.raises(UnsupportedPrimitiveError, match="`accuracy`"):
        program_of(lambda x: function(x, accuracy=lax.Tolerance(rtol=0.1)))


def test_a_product_in_another_type_converts_its_operands():
    x = np.float32([7e4, 1])
    out = bounds(
        lambda x: lax.mul(x, x[::-1] / 8, out_dtype=jnp.float16),
        Box(x, x),
        domain=FPSoundInterval(),
    )
    assert_contains(out, np.array([[np.inf, 8752]]))


def writes_a_ref(x):
    flag = jax.new_ref(False)
    flag[...] = x[0] > 0
    return jnp.where(flag[...], x, -x)


def calls_the_host(x):
    io_callback(print, None, x)
    return x


@pytest.mark.parametrize(
    "f",
    [
        writes_a_ref,
        calls_the_host,
        lambda x: lax.fori_loop(0, 900, lambda _, y: calls_the_host(y), x),
        lambda x: (jax.jit(writes_a_ref)(x), x)[1],
    ],
)
def test_an_effect_is_refused_even_if_its_result_is_unused(f):
    with pytest.raises(UnsupportedPrimitiveError, match=r"test_refusals\.py:\d+: it has an effect"):
        program_of(f)


def test_a_ref_from_outside_is_refused():
    count = jax.new_ref(jnp.int32(0))
    for f, args in [(lambda x: x[count[...]], [BOX]), (lambda x, at: x[at[...]], [BOX, count])]:
        with pytest.raises(UnsupportedPrimitiveError, match="`get`"):
            program_of(f, *args)


def test_random_integers_with_a_hidden_state_are_not_exact():
    with pytest.raises(UnsupportedPrimitiveError, match="rng_uniform"):
        program_of(lambda x: x + lax.rng_uniform(np.int32(0), np.int32(9), (2,)))


def test_printing_changes_nothing():
    def f(x):
        jax.debug.print("{}", x)
        return -x

    assert [x.primitive for x in program_of(f).operations] == ["input", "neg"]


def with_rule(rule):
    weights = np.float32([2, 3])
    f = jax.custom_batching.custom_vmap(lambda x: jnp.sin(x) * weights)
    f.def_vmap(lambda size, batched, x: (rule(jax.vmap(f.fun), x), True))
    return f


@pytest.mark.parametrize(
    "rule",
    [
        lambda plain, x: -plain(x),
        lambda plain, x: jnp.sin(x) * np.float32([2, 4]),
        lambda plain, x: plain(x[::-1]),
        lambda plain, x: plain(x.astype(jnp.bfloat16).astype(x.dtype)),
    ],
)
def test_a_rule_for_batches_that_differs_is_refused(rule):
    with pytest.raises(UnsupportedPrimitiveError, match="rule for batches"):
        program_of(with_rule(rule))


@pytest.mark.parametrize(
    "f", [with_rule(lambda plain, x: plain(x)), jax.custom_batching.sequential_vmap(jnp.sin)]
)
def test_a_plain_rule_for_batches_is_accepted(f):
    assert "sin" in [x.primitive for x in program_of(f).operations]


@pytest.mark.parametrize(
    "scalar",
    [jnp.asarray(0.9), Box(0.9, 0.9), Box.around(0.9, 0), Box.around(jnp.full(1, 0.9), 0.01)],
    ids=["array", "numbers", "around a number", "around an array"],
)
def test_a_weak_type_stays_weak(scalar):
    x = np.array([256], jnp.bfloat16)
    out = bounds(jnp.add, Box(x, x), scalar, domain=FPSoundInterval())
    assert_contains(out, jax.jit(jnp.add)(x, 0.9))


def test_a_strong_type_stays_strong():
    x = np.array([256], jnp.bfloat16)
    for scalar in (np.float32(0.9), Box(*np.float64([0.9, 1])), Box.around(np.array(0.9), 0)):
        assert program_of(jnp.add, Box(x, x), scalar).outputs[0].dtype == np.float32


def normalised(spread):
    def f(x):
        e = jnp.exp(x - x.max(1, keepdims=True))
        return e / spread(e.sum(1), e.shape)

    return f


def by_rows(totals, shape):
    return jnp.broadcast_to(totals[:, None], shape)


@pytest.mark.parametrize(
    ("spread", "is_softmax"),
    [
        (by_rows, True),
        (lambda t, shape: jnp.broadcast_to(t, shape).T, True),
        (lambda t, shape: jnp.broadcast_to(t, shape), False),
        (lambda t, shape: by_rows(t, shape)[::-1], False),
        (lambda t, shape: lax.reshape(by_rows(t, shape), shape, (1, 0)), False),
        (
            lambda t, shape: lax.broadcast_in_dim(by_rows(t, shape), (3, 3, 1), (1, 0))[..., 0],
            False,
        ),
    ],
)
def test_a_softmax_is_recognised_by_what_it_computes(spread, is_softmax):
    x = np.float32(np.random.default_rng(0).normal(size=(3, 3)))
    f = normalised(spread)
    assert np.allclose(f(x), jax.nn.softmax(x, 1)) == is_softmax
    assert any(isinstance(op.kind, Softmax) for op in program_of(f, Box(x, x)).operations) == (
        is_softmax
    )


@pytest.mark.parametrize("kind", [Interval, FPSoundInterval])
def test_a_ball_mixes_with_boxes(kind):
    def f(x, y):
        hidden = jax.nn.relu(x @ np.eye(2, dtype=np.float32))
        return x + hidden, y - x, jnp.concatenate([x, hidden]), jnp.maximum(x, y), x * y

    x = np.float32([1, 2])
    assert_contains(bounds(f, Ball.around(x, 0.1), BOX, domain=kind()), f(x, BOX.lower + 0.5))
