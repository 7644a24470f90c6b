"""The bounds of a search, against exact values at the points that obey its splits."""

import itertools
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
import pytest
from jax.nn import relu, softmax

from absint.domains.sound.rules import Rules
from absint.domains.sound.value import Tracked
from absint.program.operations import Known
from absint.search.proof.relaxation import Relaxation
from absint.search.proof.tuning import Conditions, Parameters, Tuner
from tests.oracles.floats import fractions
from tests.search.support import query, root_and_goal

RNG = np.random.default_rng(0)
WEIGHTS = [RNG.normal(size=shape).astype(np.float32) for shape in ((3, 2), (3, 3), (1, 3))]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def bounded(root):
    root.tighten("bending")
    for sign in (-1, 1):
        root.bound(np.arange(1), sign)
    return root.target.lower[0], root.target.upper[0]


def test_any_parameters_give_a_bound_on_the_points_that_obey_the_splits():
    u, v, w = WEIGHTS
    asked = query([-1, -1], [1, 1], 1, "(<= Y_0 0)")
    root, _ = root_and_goal(lambda x: w @ relu(v @ relu(u @ x)), asked)
    root.tighten("bending")
    assert root.neurons.lower.dtype == root.target.lower.dtype == np.float64

    points = fractions(np.array(list(itertools.product(np.linspace(-1, 1, 17), repeat=2)))).T
    first = fractions(u) @ points
    second = fractions(v) @ np.maximum(first, 0)
    neurons, outputs = np.vstack([first, second]), (fractions(w) @ np.maximum(second, 0))[0]
    assert (fractions(root.neurons.lower[2:]) <= neurons.min(1)).all()
    assert (fractions(root.neurons.upper[2:]) >= neurons.max(1)).all()

    focus, signs = root.focus(narrows=False), RNG.choice([-1, 0, 0, 0, 1], (6, 128))
    lower, upper = focus.start(128)
    lower[2:][signs > 0], upper[2:][signs < 0] = 0, 0
    nodes = [root.network.target, *np.repeat(list(root.network.neurons)[1:], 3)]
    places = (np.tile(np.c_[x], 128) for x in (nodes, [0, 0, 1, 2, 0, 1, 2]))
    signed, ones = np.vstack([-np.ones(128), signs]), np.ones((7, 128))
    tuner = Tuner(
        Relaxation(focus, lower, upper, [root.noise]),
        Conditions(*places, signed, 0 * ones, 10 * ones, ones, 1),
    )
    wild = tuner.clipped(Parameters(*(np.float32(RNG.normal(size=x.shape)) for x in tuner.start())))
    tuned = tuner.tuned(wild, 30, 0.3, root.clock, until=-np.inf)
    wild, tuned = (tuner.bound(x).bound for x in (wild, tuned))
    assert tuned.mean() < wild.mean()
    compared = 0
    for splits, bound in zip(signs.T, np.minimum(wild, tuned).tolist(), strict=True):
        obeying = -outputs[(splits[:, None] * neurons >= 0).all(0)]
        compared += len(obeying)
        assert all(value <= Fraction(bound) for value in obeying)
    assert compared > 1000


def test_tightening_the_logits_of_a_softmax_cuts_off_no_point():
    """The first logit is 0, which intervals don't see. The second is largest at (1, 1)."""
    first, bias = np.float32([[1, 0], [1, 0], [1, 1]]), np.float32([2, 2, -1])
    second = np.float32([[0.9, -0.9, 0], [0, 0, 1]])

    def f(x):
        return softmax(second @ relu(first @ x + bias))

    lower, upper = bounded(root_and_goal(f, query([-1, -1], [1, 1], 2, "(<= Y_1 0)"))[0])
    ends = [f(np.float32([x, x]))[1] for x in (-1, 1)]
    assert ends[0] - 0.5 < lower <= ends[0] < ends[1] <= upper


def test_passes_that_round_a_constant_differently_share_valid_bounds(monkeypatch):
    """Any float serves as the ideal value of a constant. Here one trace takes a far one."""
    apply, shifted = Rules.apply, []

    def apply_with_other_roundings(self, operation, operands):
        result = apply(self, operation, operands)
        if not isinstance(result.ideal, Known):
            return result
        shifted.append(operation)
        ideal = Known(result.ideal.value + 0.5, result.ideal.working_dtype)
        return Tracked(ideal, result.state).with_slack(jnp.full_like(ideal.value, 0.501))

    def f(x):
        bias = jnp.sum(np.float32([[1, 2]]), axis=1)
        return relu(np.float32([[1, 1]]) @ relu(x) + bias)

    with monkeypatch.context() as patch:
        patch.setattr(Rules, "apply", apply_with_other_roundings)
        root, _ = root_and_goal(f, query([-1, -1], [1, 1], 1, "(<= Y_0 0)"))
    root.measure()
    assert shifted
    # The output takes every value from 3 to 5.
    lower, upper = bounded(root)
    assert lower <= 3 < 5 <= upper < 6.01


def test_heavy_weights_whose_copies_are_not_kept_give_the_same_bounds(monkeypatch):
    def ends():
        u, v, w = WEIGHTS
        asked = query([-1, -1], [1, 1], 1, "(<= Y_0 0)")
        root, _ = root_and_goal(lambda x: w @ jnp.tanh(v @ relu(u @ x)), asked)
        root.measure()
        return [*bounded(root), *root.noise.radii]

    usual = ends()
    monkeypatch.setattr("absint.search.network.network.MOST_SHARED_WEIGHTS", 0)
    monkeypatch.setattr("absint.engine.running.task.MOST_KEPT", 0)
    np.testing.assert_allclose(ends(), usual, rtol=1e-9)
