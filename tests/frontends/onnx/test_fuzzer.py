"""The fuzzer for ONNX graphs finds a fault that is put in, and shrinks it."""

import jax.numpy as jnp
import numpy as np
import pytest

from absint import Box, bounds
from absint.domains import FPSoundInterval
from benchmarks.fuzz.interpreter import interpreted
from benchmarks.fuzz.onnx_graphs import GraphCase, generate
from benchmarks.fuzz.search import draw, shrink
from tests.frontends.onnx.models import normal, written

pytestmark = pytest.mark.unoptimised


def test_a_graph_is_drawn_again_from_its_seed():
    first, again, other = (str(draw(generate, 0, number)) for number in (1, 1, 2))
    assert first == again != other


def test_a_missing_refusal_is_found_and_shrunk(monkeypatch):
    x = normal(4, 4)
    model = written("a=Abs(x) t=Transpose(a) p=MatMul(t,G) y=Neg(p)", x, G=normal(4))
    case = GraphCase("transposed product", model, {"x": x}, upper=x)
    assert case.check(compiled=False).refused
    monkeypatch.setattr("absint.frontends.onnx.evaluation.misreadings", lambda *_: [])
    smallest, outcome = shrink(case, case.check(compiled=False), compiled=False)
    assert "outside" in outcome.failure
    assert [node.op_type for node in smallest.model.graph.node] == ["Transpose", "MatMul"]


def test_numpy_runs_the_verifier_as_xla_does():
    x, w = normal(3), normal(2, 3)

    def verifier():
        return bounds(lambda x: jnp.tanh(w @ x).max(), Box(x, x + 0.5), domain=FPSoundInterval())

    quick, compiled = interpreted(verifier), verifier()
    # They may add in other orders, and only XLA fuses a product with a sum.
    np.testing.assert_allclose([quick.lower, quick.upper], [compiled.lower, compiled.upper], 1e-6)
    assert quick.maybe_nan == compiled.maybe_nan
