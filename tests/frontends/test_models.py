"""Flax and Equinox models as functions of one example."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx

from absint import Box, bounds
from absint.domains import FPSoundInterval, Interval
from absint.engine.tracing import trace
from absint.frontends import from_equinox, from_flax
from benchmarks.models import measure
from benchmarks.zoo import ZOO

X = np.float32([0.5, -1, 2])
KEY = jax.random.key(0)


def test_every_model_of_the_zoo_lowers():
    assert len(ZOO) >= 40
    for name, entry in ZOO.items():
        x = np.zeros(entry.shape, np.float32)
        assert trace(entry.build(), [Box(x, x)]).program.operations, name


def test_a_mixed_precision_model_contains_its_executions():
    (outcome,) = measure(ZOO["linen/mlp_bfloat16"], [FPSoundInterval()])
    assert (outcome.escapes, outcome.finite_at_zero) == (0, True)


def test_an_nnx_model_runs_in_inference_mode_and_is_left_as_it_was():
    rngs = nnx.Rngs(0)
    model = nnx.Sequential(nnx.BatchNorm(3, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))
    np.testing.assert_allclose(from_flax(model)(X), X, rtol=1e-4)
    norm, dropout = model.layers
    assert not (dropout.deterministic or norm.use_running_average)
    assert not norm.mean[...].any()


def test_an_equinox_model_takes_its_state():
    model, state = eqx.nn.make_with_state(eqx.nn.BatchNorm)(3, "batch", mode="batch")
    expected, _ = eqx.nn.inference_mode(model)(X, state)
    np.testing.assert_array_equal(from_equinox(model, state)(X), expected)
    with pytest.raises(ValueError, match=r"from_equinox\(model, state\)"):
        from_equinox(model)


class Noisy(linen.Module):
    @linen.compact
    def __call__(self, x):
        return linen.Dropout(0.5, deterministic=False)(x)


class Learning(linen.Module):
    @linen.compact
    def __call__(self, x):
        return linen.BatchNorm(use_running_average=False)(x)


class Sampling(nnx.Module):
    def __init__(self):
        self.rngs = nnx.Rngs(0)

    def __call__(self, x):
        return x + jax.random.normal(self.rngs(), x.shape)


class Counting(nnx.Module):
    def __init__(self):
        self.calls = nnx.BatchStat(jnp.zeros(()))

    def __call__(self, x):
        self.calls[...] += 1
        return x


class Keyed(eqx.Module):
    def __call__(self, x, key):
        return x + jax.random.normal(key, x.shape)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: from_flax(Noisy(), {}), "still random.*deterministic=True"),
        (lambda: from_flax(Learning(), Learning().init(KEY, X[None])), "use_running_average=True"),
        (lambda: from_flax(Sampling()), r"still random.*model.eval\(\)"),
        (lambda: from_flax(Counting()), r"updates its state \(calls\)"),
        (lambda: from_equinox(Keyed()), "still random.*inference_mode"),
        (lambda: from_equinox(Keyed(), key=jax.random.PRNGKey(0)), "still random"),
    ],
)
def test_a_random_or_changing_model_is_refused_with_the_remedy(make, message):
    with pytest.raises(ValueError, match=message):
        bounds(make(), Box(X, X), domain=Interval())


@pytest.mark.parametrize(
    "make",
    [
        lambda key: from_flax(linen.Dense(2), linen.Dense(2).init(key, X)),
        lambda key: from_flax(nnx.Linear(3, 2, rngs=nnx.Rngs(key))),
        lambda key: from_equinox(eqx.nn.Linear(3, 2, key=key)),
    ],
)
def test_new_weights_do_not_recompile(make, caplog):
    first, second = map(make, jax.random.split(KEY))
    before = bounds(first, Box(X, X), domain=Interval())
    with jax.log_compiles():
        after = bounds(second, Box(X, X), domain=Interval())
    assert "Compiling" not in caplog.text
    np.testing.assert_allclose(after.lower, second(X), rtol=1e-5)
    assert not np.allclose(before.lower, after.lower)


def test_a_box_on_the_weights_of_a_model():
    module = linen.Dense(2)
    variables = module.init(KEY, X)
    out = bounds(module.apply, Box.around(variables, 0.1), X, domain=FPSoundInterval())
    np.testing.assert_allclose(out.width, 0.2 * (np.abs(X).sum() + 1), rtol=1e-4)
