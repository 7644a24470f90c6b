"""The fuzzer for ONNX graphs finds a fault that is put in, and shrinks it."""

from benchmarks.fuzz.onnx_graphs import GraphCase, generate
from benchmarks.fuzz.search import draw, shrink
from tests.frontends.onnx.models import normal, written


def test_a_graph_is_drawn_again_from_its_seed():
    first, again, other = (str(draw(generate, 0, number)) for number in (1, 1, 2))
    assert first == again != other


def test_a_missing_refusal_is_found_and_shrunk(monkeypatch):
    x = normal(4, 4)
    model = written("a=Abs(x) t=Transpose(a) p=MatMul(t,G) y=Neg(p)", x, G=normal(4))
    case = GraphCase("transposed product", model, {"x": x}, upper=x)
    assert case.check().refused
    monkeypatch.setattr("absint.frontends.onnx.evaluation.misreadings", lambda *_: [])
    smallest, outcome = shrink(case, case.check())
    assert "outside" in outcome.failure
    assert [node.op_type for node in smallest.model.graph.node] == ["Transpose", "MatMul"]
