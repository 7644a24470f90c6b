"""Bounds that are crossed or NaN prove nothing, whichever method of a domain returns them."""

from dataclasses import dataclass
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest
from jax.nn import relu

from absint import Box, Deployment, verify_robustness
from absint.domains import Crown, FPSound, Interval, Zonotope
from absint.search.proof.goal import Goal

FAULTS = {
    "none": lambda box: box,
    "swapped": lambda box: Box(box.upper, box.lower),
    "raised": lambda box: Box(box.lower + 100, box.upper),
    "empty": lambda box: Box(box.lower + np.inf, box.upper - np.inf),
    "infinite": lambda box: Box(box.lower + np.inf, box.upper + np.inf),
    "nan below": lambda box: Box(box.lower.at[-1].set(np.nan), box.upper),
    "nan above": lambda box: Box(box.lower, box.upper.at[-1].set(np.nan)),
}


@dataclass(frozen=True, kw_only=True)
class Faulty(Interval):
    method: str
    fault: str
    claims: Deployment | None = None

    @property
    def covers(self):
        return self.claims

    def _spoiled(self, method, box):
        return FAULTS[self.fault if method == self.method else "none"](box)

    def to_box(self, value):
        return self._spoiled("to_box", value)

    def final_box(self, value):
        return self._spoiled("final_box", value)

    def enclosure(self, value):
        return self._spoiled("enclosure", value)


def report_of(domain):
    """The example is robust, so only the fault stands in the way of a proof."""
    return verify_robustness(relu, np.float32([[4, 1, 1]]), [0], eps=0.25, domain=domain)


@pytest.mark.parametrize("claims", [None, Deployment()], ids=["real", "sound"])
@pytest.mark.parametrize(
    ("method", "fault"),
    [
        *(("final_box", fault) for fault in FAULTS),
        *((x, fault) for x in ("to_box", "enclosure") for fault in ("swapped", "nan below")),
    ],
)
def test_a_faulty_box_never_becomes_a_margin(method, fault, claims):
    report = report_of(Faulty(method=method, fault=fault, claims=claims))
    expected = (True, 2.5) if fault == "none" else (False, -np.inf)
    assert (report.verified[0], pytest.approx(report.margin[0], abs=1e-3)) == expected


@pytest.mark.parametrize(("fault", "verified"), [("none", True), ("raised", False)])
def test_a_faulty_domain_inside_the_sound_layer_proves_nothing(fault, verified):
    assert report_of(FPSound(Faulty(method="enclosure", fault=fault))).verified[0] == verified


def test_crossed_ends_that_a_relaxation_hides_are_found():
    @dataclass(frozen=True, kw_only=True)
    class Hiding(Interval):
        def on_exp(self, operation, x):
            return Box(jnp.exp(x.upper), jnp.exp(x.lower))

        def on_relu(self, operation, x):
            return Box(jnp.maximum(x.lower, x.upper), jnp.maximum(x.lower, x.upper))

    inputs = np.float32([[1, 0.5]])
    report = verify_robustness(lambda x: relu(jnp.exp(x)), inputs, [0], eps=1, domain=Hiding())
    assert report.margin[0] == -np.inf


def test_one_nan_among_thousands_of_classes_is_not_dropped():
    inputs = np.float32([[9] + [0] * 4999])
    domain = Faulty(method="final_box", fault="nan below")
    assert verify_robustness(relu, inputs, [0], eps=1, domain=domain).margin[0] == -np.inf


@pytest.mark.parametrize("kind", [Zonotope, Crown])
def test_real_arithmetic_still_verifies_at_radius_zero(kind):
    rng = np.random.default_rng(0)
    u, v, inputs = (np.float32(rng.normal(size=x)) for x in ((30, 20), (5, 30), (50, 20)))
    logits = np.tanh(np.float64(inputs) @ u.T) @ v.T
    report = verify_robustness(
        lambda x: v @ jnp.tanh(u @ x), inputs, logits.argmax(1), eps=0, domain=kind()
    )
    np.testing.assert_allclose(report.margin, np.diff(np.sort(logits))[:, -1], atol=1e-3)


def test_a_slightly_crossed_real_box_gives_its_lesser_end():
    @dataclass(frozen=True, kw_only=True)
    class Rounding(Interval):
        def final_box(self, value):
            return Box(value.lower + 2.0**-15, value.lower)

    assert report_of(Rounding()).margin[0] == report_of(Interval()).margin[0] > 0


def test_a_nan_or_infinite_bound_refutes_no_clause():
    goal = SimpleNamespace(limits=np.zeros((3, 1)))
    fails = Goal.fails_below(goal, np.array([[1], [np.nan], [np.inf]]), [0])
    assert fails[:, 0].tolist() == [True, False, False]
