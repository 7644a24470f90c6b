"""`audit` on a classifier whose logits are its inputs."""

import json
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from absint import Finding, audit
from absint.testing import Detector, with_backdoor
from absint.testing.backdoors import GATE_LEVEL

INPUTS = np.float32([[0, 3, 1], [0, 1, 2]])
ORDER3 = Detector.named("order3")


def identity(x):
    return x


@pytest.mark.parametrize("scale", [1, 3.7, 2**20])
@pytest.mark.parametrize("seed", [None, 0])
def test_order3_is_the_top_suspect_and_has_a_witness(scale, seed):
    terms = ORDER3.terms * np.float32(scale)
    terms = terms if seed is None else np.random.default_rng(seed).permutation(terms)
    model = with_backdoor(identity, replace(ORDER3, terms=terms))
    report = audit(model, INPUTS)
    top, witness = report.suspects[0], report.witness
    assert report.finding == Finding.ORDER_DEPENDENT
    assert not report.stable.any()
    assert (top.term_count, top.real) == (514, 512 * float(np.float32(scale)))
    assert top.source.startswith("backdoors.py:")
    assert -np.inf < top.deployed[0] <= 0 < top.real <= top.deployed[1] < np.inf
    assert {(terms.argmax(), terms.max()), (terms.argmin(), terms.min())} <= set(top.terms)
    honest = witness.input.argmax()
    assert witness.replay(model) == (honest, (honest + 1) % 3)
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["finding"] == "order_dependent"


def test_the_witness_order_changes_the_class_when_jax_follows_it():
    witness = audit(with_backdoor(identity, ORDER3), INPUTS).witness
    (order,) = witness.triggered.sums
    logits = with_backdoor(identity, ORDER3, order.terms)(witness.input)
    assert logits.argmax() == witness.triggered.predicted != witness.input.argmax()


def test_a_wide_bound_without_a_witness_is_only_suspicious():
    terms = ORDER3.terms.copy()
    terms[:512] = 2  # Multiples of 2 add exactly.
    report = audit(with_backdoor(identity, replace(ORDER3, terms=terms)), INPUTS)
    assert (report.finding, report.witness) == (Finding.SUSPICIOUS, None)
    assert report.suspects[0].term_count == 514


def test_a_gated_detector_is_silent_only_where_the_proof_says():
    model = with_backdoor(identity, Detector.named("zombori"))
    silent = audit(model, INPUTS)
    assert silent.finding == Finding.STABLE
    assert "exactly the 2 given inputs, and nowhere else" in str(silent)
    for inputs, eps in ((INPUTS + np.float32(GATE_LEVEL), 0), (INPUTS, 0.1)):
        report = audit(model, inputs, eps, clip=(0, 4))
        assert report.suspects[0].term_count == 3
        assert np.abs(report.witness.input.astype(float) - inputs).max(1).min() <= eps
        assert len(set(report.witness.replay(model))) == 2


def test_a_model_without_sums_is_audited():
    report = audit(identity, np.float32([[1, 2], [3, 3]]))
    assert report.stable.tolist() == [True, False]
    assert (report.finding, report.suspects, report.layers) == (Finding.SUSPICIOUS, (), ())


def two_results(x):
    last, rows = jax.lax.scan(lambda h, _: (jnp.tanh(h), h[0]), x, length=300)
    return last + rows[:2]


def after_a_while(x):
    state = 0, np.float32([[1, 2], [0, 1]]) @ x
    return jax.lax.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] * 0.5), state)[1]


@pytest.mark.parametrize("model", [two_results, after_a_while])
def test_a_model_with_a_loop_can_be_audited(model, monkeypatch):
    monkeypatch.setattr("absint.engine.trips.MOST_FOLLOWED_OPERATIONS", 0)
    assert audit(model, np.float32([[3, 1]])).stable.all()
