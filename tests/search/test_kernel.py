"""The bound of a subproblem, against exact values at the points that obey its splits."""

import itertools
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
from jax.nn import relu, softmax

from absint.domains.sound.rules import Rules
from absint.domains.sound.value import Tracked
from absint.frontends import parse_vnnlib
from absint.program.operations import Known
from absint.search import stack
from absint.search.neurons import _emptiness
from absint.search.problem import Clock
from absint.search.relaxation import Relaxation
from absint.verification.decision import _posed
from tests.oracles.floats import fractions

RNG = np.random.default_rng(0)
WEIGHTS = [RNG.normal(size=shape).astype(np.float32) for shape in ((3, 2), (3, 3), (1, 3))]


def test_any_parameters_give_a_bound_on_the_points_that_obey_the_splits():
    names = "".join(f"(declare-const {name} Real)" for name in ("X_0", "X_1", "Y_0"))
    query = parse_vnnlib(names + "(assert (and (<= -1 X_0 1) (<= -1 X_1 1) (<= Y_0 0)))")
    u, v, w = WEIGHTS
    model, (problem,) = _posed(lambda x: w @ relu(v @ relu(u @ x)), query, "default")
    relaxation = Relaxation(model, problem, problem.outer, Clock(np.inf))
    relaxation.tighten()

    points = fractions(np.array(list(itertools.product(np.linspace(-1, 1, 17), repeat=2)))).T
    first = fractions(u) @ points
    second = fractions(v) @ np.maximum(first, 0)
    neurons, outputs = np.vstack([first, second]), (fractions(w) @ np.maximum(second, 0))[0]
    assert (fractions(relaxation.known.lower[:6]) <= neurons.min(1)).all()
    assert (fractions(relaxation.known.upper[:6]) >= neurons.max(1)).all()

    tasks = relaxation.tasks(128)
    tasks.members[:, 0] = 1
    tasks.splits[:, :6] = RNG.normal(size=(128, 6)) * (RNG.random((128, 6)) < 0.4)
    empty = _emptiness(stack.select(tasks, (tasks.splits < 0).any(1)))
    for some, bounded in ((tasks, [-outputs] * 128), (empty, -neurons[empty.neuron])):
        some.parameters[:] = RNG.normal(size=some.parameters.shape)
        wild, tuned = (relaxation.run(some, steps).upper for steps in (0, 30))
        assert tuned.mean() < wild.mean()
        compared, uppers = 0, np.minimum(wild, tuned).tolist()
        for splits, values, upper in zip(some.splits[:, :6], bounded, uppers, strict=True):
            obeying = values[(np.sign(splits).astype(int)[:, None] * neurons >= 0).all(0)]
            compared += len(obeying)
            assert all(value <= Fraction(upper) for value in obeying)
        assert compared > 1000
    # The origin obeys every split, so none of these subproblems is empty.
    assert min(uppers) >= 0


def test_tightening_the_logits_of_a_softmax_cuts_off_no_point():
    """The first logit is 0, which intervals don't see. The second is largest at (1, 1)."""
    first, bias = np.float32([[1, 0], [1, 0], [1, 1]]), np.float32([2, 2, -1])
    second = np.float32([[0.9, -0.9, 0], [0, 0, 1]])

    def f(x):
        return softmax(second @ relu(first @ x + bias))

    names = "".join(f"(declare-const {name} Real)" for name in ("X_0", "X_1", "Y_0", "Y_1"))
    query = parse_vnnlib(names + "(assert (and (<= -1 X_0 1) (<= -1 X_1 1) (<= Y_1 0)))")
    model, (problem,) = _posed(f, query, "default")
    relaxation = Relaxation(model, problem, problem.outer, Clock(np.inf))
    relaxation.tighten()
    box, ends = relaxation.constraints(), [f(np.float32([x, x]))[1] for x in (-1, 1)]
    assert ends[0] - 0.5 < box.lower[0] <= ends[0] < ends[1] <= box.upper[0]


def test_passes_that_round_a_constant_differently_share_valid_bounds(monkeypatch):
    """Any float serves as the ideal value of a constant. Here one executable takes a far one."""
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

    names = "".join(f"(declare-const {name} Real)" for name in ("X_0", "X_1", "Y_0"))
    query = parse_vnnlib(names + "(assert (and (<= -1 X_0 1) (<= -1 X_1 1) (<= Y_0 0)))")
    model, (problem,) = _posed(f, query, "default")
    relaxation = Relaxation(model, problem, problem.outer, Clock(np.inf))
    with monkeypatch.context() as patch:
        patch.setattr("absint.search.relaxation.MOST_BOUNDED_APART", -1)
        patch.setattr(Rules, "apply", apply_with_other_roundings)
        relaxation.tighten()
    assert shifted
    # The sum before the last ReLU takes every value from 3 to 5.
    assert relaxation.known.lower[2] <= 3 < 5 <= relaxation.known.upper[2]
    box = relaxation.constraints()
    assert box.lower[0] <= 3 < 5 <= box.upper[0] < 5.01
