"""The attack alone, with no proof to guide it. What it finds is checked in exact arithmetic."""

import math
import re
from fractions import Fraction
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from absint import verify
from absint.frontends import parse_vnnlib
from absint.search.attack import Attack, Found, attack_regions, descent, effort
from absint.search.problem import Clock
from absint.verification.networks import calls_of
from absint.verification.posing import Posed

TURNS = 4


def query_of(size, assertions, box=(-1, 1), outputs=1):
    lines = [f"(declare-const X_{at} Real)" for at in range(size)]
    lines += [f"(declare-const Y_{at} Real)" for at in range(outputs)]
    lines += [f"(assert (<= {box[0]} X_{at} {box[1]}))" for at in range(size) if box]
    return parse_vnnlib("".join([*lines, *(f"(assert {x})" for x in assertions)]))


def posed(f, query):
    return Posed(calls_of(f, query, None, None), query, "cpu")


def attacked(f, query):
    """The input that is found, or None. No clock limits the search, so it is always the same."""
    problem, clock = posed(f, query), Clock(math.inf)
    try:
        with np.errstate(all="ignore"):
            attack_regions(problem.model, problem.problems, clock)
            attack = Attack(problem.model, problem.problems[0], clock)
            for _ in range(TURNS):
                attack.persist()
    except Found as found:
        assert found.x.dtype == np.float32
        return found.x
    return None


def exact(x):
    return [Fraction(each) for each in x.tolist()]


def total(x):
    return x.sum(keepdims=True)


def test_an_inequality_between_inputs_is_kept():
    """The best corner of the box breaks it, and the best point that keeps it gives 3."""
    weights, limit = np.float32([[2, 1, 1]]), "(<= (+ X_0 X_1 X_2) 1.7)"
    x = attacked(lambda x: weights @ x, query_of(3, [limit, "(>= Y_0 2.699)"]))
    assert sum(exact(x)) <= Fraction("1.7")
    assert weights @ x >= 2.699
    assert attacked(lambda x: weights @ x, query_of(3, [limit, "(>= Y_0 2.701)"])) is None


def test_equalities_between_inputs_hold_exactly():
    assertions = ["(= (+ X_0 X_1 X_2 X_3) 1)", "(= (* 3 X_0) (* 0.7 X_1))", "(>= Y_0 0.5)"]
    x = exact(attacked(lambda x: x[:1] * x[1] - x[3] ** 2 + x[2], query_of(4, assertions)))
    assert sum(x) == 1
    assert 3 * x[0] == Fraction("0.7") * x[1]


def test_an_equality_that_no_floats_meet_has_no_counterexample():
    assert attacked(total, query_of(2, ["(= (+ X_0 X_1) 0.1)", "(>= Y_0 0)"])) is None


def test_each_clause_keeps_its_own_constraints_on_the_inputs():
    never = "(and (<= (+ X_0 X_1) 0) (>= Y_0 0.5))"
    reachable = "(and (>= (- X_0 X_1) 1.5) (>= Y_0 0.49))"
    x = exact(attacked(total, query_of(2, [f"(or {never} {reachable})"])))
    assert x[0] - x[1] >= Fraction("1.5")
    assert x[0] + x[1] >= Fraction("0.49")


@pytest.mark.parametrize("f", [total, lambda x: jnp.minimum(3 * total(x), 2)])
def test_a_tie_meets_only_a_comparison_that_is_not_strict(f):
    assert f(attacked(f, query_of(2, ["(>= Y_0 2)"]))) == 2
    assert attacked(f, query_of(2, ["(> Y_0 2)"])) is None


def test_a_strict_comparison_is_met_beside_a_plateau_of_ties():
    x = attacked(lambda x: jax.nn.relu(total(x) - 11), query_of(12, ["(> Y_0 0)"]))
    assert sum(exact(x)) > 11


STEPS = {
    "sign": jnp.sign,
    "round": jnp.round,
    "floor": lambda x: 2 * jnp.floor(x) + 1,
    "where": lambda x: jnp.where(x > 0, 1.0, -1.0),
    "boolean": lambda x: 2 * (x > 0).astype(np.float32) - 1,
}


@pytest.mark.parametrize("name", STEPS)
def test_the_descent_passes_through_a_step_function(name):
    """Its own derivative is 0, and a random point has a chance of at most 2⁻⁴⁰."""
    signs = np.float32(np.random.default_rng(0).choice([-1, 1], 40))
    query = query_of(40, ["(>= Y_0 40)"], (-0.9, 0.9))
    x = attacked(lambda x: total(signs * STEPS[name](x)), query)
    assert np.array_equal(np.sign(x), signs)


def test_a_binarised_network_is_attacked_through_its_saturated_softmax():
    rng = np.random.default_rng(0)
    first, second = (np.float32(rng.choice([-1, 1], shape)) for shape in [(64, 50), (3, 64)])

    def f(x):
        return jax.nn.softmax(20 * second @ jnp.sign(first @ x + 0.5) + np.float32([1000, 0, 0]))

    x = attacked(f, query_of(50, ["(or (>= Y_1 Y_0) (>= Y_2 Y_0))"], outputs=3))
    assert f(x)[1:].max() >= f(x)[0]


def test_a_saturated_sigmoid_is_attacked_on_its_logit():
    query = query_of(40, ["(>= Y_0 0.5)"])
    assert sum(exact(attacked(lambda x: jax.nn.sigmoid(50 * (total(x) - 39)), query))) >= 39


def test_a_convolution_is_attacked_up_to_its_exact_maximum():
    kernel = np.float32(np.random.default_rng(0).normal(size=(2, 1, 3, 3)))

    def f(x):
        image = lax.conv_transpose(
            x.reshape(1, 1, 4, 4), kernel, (2, 2), "SAME", None, ("NCHW", "OIHW", "NCHW")
        )
        return total(lax.conv(image, kernel.reshape(1, 2, 3, 3), (2, 2), "VALID").ravel())

    most = np.abs(jax.jacobian(f)(np.zeros(16, np.float32))).sum()
    assert f(attacked(f, query_of(16, [f"(>= Y_0 {0.999 * most})"]))) >= 0.999 * most


def test_a_narrow_cell_is_found_where_the_gradient_is_zero():
    def f(x):
        return total(lax.stop_gradient(jnp.abs(jnp.floor(x) - np.float32([17, 41]))))

    assert np.floor(attacked(f, query_of(2, ["(<= Y_0 0)"], (0, 62)))).tolist() == [17, 41]


def test_a_plateau_of_a_slow_model_is_sampled_before_any_proof(monkeypatch):
    monkeypatch.setattr(effort, "INPUT", 1e-3)

    def f(x):
        is_cell = jnp.floor(x) == np.float32([7, 21])
        return total(lax.stop_gradient(is_cell[:1] * is_cell[1] * np.float32(1)))

    problem = posed(f, query_of(2, ["(>= Y_0 1)"], (0, 30)))
    with pytest.raises(Found) as hit:
        attack_regions(problem.model, problem.problems, Clock(math.inf))
    assert np.floor(hit.value.x).tolist() == [7, 21]


def test_a_hit_is_deepened_until_it_holds_in_every_evaluation():
    """At the middle, 5, a product with the reciprocal meets the limit and a division doesn't."""
    assert float(np.float32(5) / 3) < 1.6666667 <= float(5 * np.float32(1 / 3))
    query = query_of(1, ["(>= Y_0 1.6666667)"], (0, 10))
    problem = posed(lambda x: x / 3, query)
    with pytest.raises(Found) as hit:
        Attack(problem.model, problem.problems[0], Clock(math.inf)).execute(np.float32([5.000001]))
    assert hit.value.x > 6
    assert verify(lambda x: x / 3, query).counterexample.in_every_evaluation


@pytest.mark.parametrize("target", [0.3, -700, 1e9])
@pytest.mark.parametrize("size", [1, 12])
def test_unbounded_inputs_are_searched_at_every_scale(size, target):
    query = query_of(size, ["(<= Y_0 0.05)"], None)
    x = attacked(lambda x: total(jnp.abs(x / target - 1)) / size, query)
    assert np.abs(x / target - 1).mean() <= 0.0501


def test_an_output_that_is_not_finite_is_no_counterexample():
    assert attacked(jnp.sqrt, query_of(1, ["(<= Y_0 -1)"])) is None
    assert attacked(lambda x: jnp.exp(100 + x), query_of(1, ["(>= Y_0 0)"])) is None
    assert 0 <= attacked(jnp.sqrt, query_of(1, ["(<= Y_0 0.1)"], (-9, 1))) <= 0.0101


def test_an_input_fixed_at_a_decimal_takes_the_nearest_float():
    x = attacked(total, query_of(2, ["(= X_0 0.1)", "(>= Y_0 1)"]))
    assert x[0] == np.float32(0.1)


def test_the_one_unsafe_region_among_many_is_found():
    regions = [
        f"(and (<= {at} X_0 {at + 0.5}) (>= Y_0 {2 * at + (0.99 if at == 137 else 1.01)}))"
        for at in range(200)
    ]
    x = attacked(lambda x: 2 * x, query_of(1, [f"(or {' '.join(regions)})"], None))
    assert 137.495 <= x <= 137.5


def test_a_point_outside_the_region_is_not_accepted():
    problem = posed(total, query_of(2, ["(>= Y_0 3)"]))
    attack = Attack(problem.model, problem.problems[0], Clock(math.inf))
    attack.execute(np.float32([2, 2]))
    attack.sample(np.float32([[2, 2]]))
    assert attack.found is None
    assert attack.closest.tolist() == [1, 1]


def test_the_same_problem_gives_the_same_counterexample():
    query = query_of(12, ["(>= Y_0 11)"], (-9, 9))
    first, second = (attacked(lambda x: total(jnp.sin(x)), query) for _ in range(2))
    assert first.tolist() == second.tolist()


class SteppedClock(Clock):
    """Only the steps of a descent take time."""

    def __init__(self, monkeypatch, seconds_a_step):
        super().__init__(1000)
        self.seconds_a_step, self.steps, step = seconds_a_step, [], descent.Descent.step
        monkeypatch.setattr(descent.Descent, "step", lambda x: (self.steps.append(x), step(x)))

    @property
    def left(self):
        return 1000 - self.seconds_a_step * len(self.steps)


@pytest.mark.parametrize(("expected", "real", "steps"), [(0, 0.11, 3), (0, 5, 1), (5, 0, 1)])
def test_a_turn_on_a_slow_model_stops_and_the_next_goes_on(monkeypatch, expected, real, steps):
    monkeypatch.setattr(effort, "OPERATION", expected)
    problem, clock = posed(total, query_of(12, ["(>= Y_0 13)"])), SteppedClock(monkeypatch, real)
    attack, leads = Attack(problem.model, problem.problems[0], clock), np.zeros((1, 12))
    attack.around(leads, np.zeros(1, int), 0.25)
    assert len(clock.steps) == steps
    attack.persist()
    attack.around(leads, np.zeros(1, int), 0.25)
    assert clock.steps == [clock.steps[0]] * 3 * steps


def test_a_near_miss_is_executed_once_the_attack_has_lasted(monkeypatch):
    """XLA may round otherwise than NumPy, but asking it takes a compilation."""
    problem, executed = posed(total, query_of(12, ["(>= Y_0 13)"])), []
    attack = Attack(problem.model, problem.problems[0], Clock(math.inf))
    monkeypatch.setattr(attack, "execute", executed.append)
    attack.anywhere(np.zeros(1, int))
    attack.persist()
    assert executed == []
    for _ in range(TURNS):
        attack.persist()
    assert executed[-1].tolist() == [1] * 12


def test_the_example_in_the_docs_prints_what_it_says(capsys):
    page = Path(__file__).resolve().parents[2] / "docs" / "counterexamples.md"
    (code,) = re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    exec(code, {})
    assert capsys.readouterr().out == code.rpartition("# ")[2]
