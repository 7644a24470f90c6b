"""`verify` on queries whose answers follow by hand from how they are read and posed."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import onnx.parser
import pytest

from absint import verify
from absint.frontends import from_onnx, parse_vnnlib
from absint.verification.decision import decide


def version_1(inputs, outputs, *assertions):
    names = [f"X_{at}" for at in range(inputs)] + [f"Y_{at}" for at in range(outputs)]
    return version_2("".join(f"(declare-const {x} Real)" for x in names), *assertions)


def version_2(declarations, *assertions):
    return parse_vnnlib(declarations + "".join(f"(assert {x})" for x in assertions))


def network(name, x, y, element_type="float32", relation=""):
    """With one scalar input and one scalar output."""
    tensors = f"(declare-input {x} {element_type} []) (declare-output {y} {element_type} [])"
    return f"(declare-network {name} {relation} {tensors})"


F = network("f", "A", "P")
COPY = network("g", "B", "Q", relation="(equal-to f)")


def double(x):
    return 2 * x


def answer(f, query):
    """An ONNX model is run in onnxruntime too, which must agree on a counterexample."""
    if not hasattr(f, "input_dtype"):
        return verify(f, query).answer
    decision = decide(f, query, 300, "default", ask_onnxruntime=True)
    assert decision.runtimes == ("jax", "onnxruntime")
    assert decision.counterexample is None or not decision.counterexample.not_reproduced_by
    return decision.answer


@pytest.fixture
def model(tmp_path):
    def load(graph):
        header = '<ir_version: 8, opset_import: ["" : 17]>'
        onnx.save(onnx.parser.parse_model(f"{header} g {graph}"), tmp_path / "model.onnx")
        return from_onnx(tmp_path / "model.onnx")

    return load


def test_an_input_fixed_at_a_decimal_gets_the_nearest_float_and_the_answer_says_so():
    query = version_1(2, 2, "(= X_0 0.1)", "(<= 0 X_1 1)", "(>= Y_1 1)")
    decision = verify(double, query)
    assert decision.counterexample.input[0] == np.float32(0.1)
    assert "For 1 of its inputs" in str(decision)
    assert json.loads(json.dumps(decision.to_dict()))["counterexample"]["rounded_inputs"] == 1


@pytest.mark.parametrize("unsafe", ["(> Y_0 0.1)", "(< Y_0 0.1)"])
def test_a_proof_covers_both_neighbours_of_a_decimal(unsafe):
    assert answer(jnp.abs, version_1(1, 1, "(= X_0 0.1)", unsafe)) != "unsat"


def test_a_counterexample_keeps_off_a_strict_bound():
    query = version_1(1, 1, "(< 1 X_0 2)", "(<= Y_0 2.5)")
    assert 1 < verify(double, query).counterexample.input[0] <= 1.25
    assert answer(jnp.abs, version_1(1, 1, "(< 1 X_0 2)", "(<= Y_0 1)")) != "sat"


@pytest.mark.parametrize(
    "contradiction",
    [
        "(and (< X_0 1) (>= X_0 1))",
        "(and (< Y_0 Y_1) (<= (* 3 Y_1) (* 3 Y_0)))",
        "(and (= X_0 X_1) (distinct X_0 X_1))",
    ],
)
def test_a_contradiction_needs_no_search(contradiction):
    decision = verify(double, version_1(2, 2, contradiction))
    assert (decision.answer, decision.subproblems, decision.runtimes) == ("unsat", 0, ())
    assert "contradict each other" in str(decision)


@pytest.mark.parametrize(("unsafe", "expected"), [("(> Y_0 4)", "unsat"), ("(> Y_0 2)", "sat")])
def test_an_input_may_be_unbounded(unsafe, expected):
    query = version_1(2, 1, "(<= 0 X_0 3)", unsafe)
    assert answer(lambda x: x[:1], query) == expected


@pytest.mark.parametrize(("limit", "expected"), [(3.1, "unsat"), (2.9, "sat")])
@pytest.mark.parametrize("element_type", ["float32", "real"])
def test_a_copy_is_bounded_by_its_distance_from_the_first_input(element_type, limit, expected):
    networks = (F + COPY).replace("float32", element_type)
    query = version_2(networks, "(<= 0 A 1)", "(<= -0.5 (- B A) 0.5)", f"(>= Q {limit})")
    assert answer(double, query) == expected


def test_an_implied_bound_allows_for_the_rounding_of_its_term():
    """In float32, 1e8 + 3 is 1e8."""
    query = version_2(F, "(>= A 0)", "(<= (+ A 100000000) 100000000)", "(>= P 6)")
    assert answer(double, query) != "unsat"


def test_no_float_lies_between_two_neighbours_of_a_declared_type():
    assertions = "(< 1 A 1.00000011920928955078125)", "(>= P 0)"
    assert answer(double, version_2(F, *assertions)) == "unsat"
    assert answer(double, version_2(network("f", "A", "P", "real"), *assertions)) == "sat"


@pytest.mark.parametrize(
    ("element_type", "unsafe", "expected"),
    [
        ("float32", "(<= (+ P 100000000) 100000000)", "sat"),
        ("real", "(<= (+ P 100000000) 100000000)", "unsat"),
        ("float16", "(<= (+ P 10000) 10000)", "sat"),
        ("float32", "(<= (+ P 10000) 10000)", "unsat"),
        ("float32", "(>= (/ P 4) 0.49)", "sat"),
        ("float32", "(>= (/ P 4) 0.51)", "unsat"),
        *((x, "(>= (* P A) 1.9)", "sat") for x in ("float32", "real")),
        *((x, "(>= (* P A) 2.6)", "unsat") for x in ("float32", "real")),
    ],
)
def test_an_assertion_is_computed_in_its_type(element_type, unsafe, expected):
    query = version_2(network("f", "A", "P", element_type), "(<= 0.5 A 1)", unsafe)
    assert answer(double, query) == expected


def test_a_proof_covers_both_readings_of_a_long_difference():
    """(10⁸ - 10⁸) - 1 is -1 in float32, and 10⁸ - (10⁸ + 1) is 0."""
    query = version_2(F, "(== A 50000000)", "(== (- P P 1) 0)")
    assert answer(double, query) != "unsat"


def test_a_constant_of_a_declared_type_is_the_nearest_float():
    """As a float32, 0.1 is above a tenth."""
    decision = verify(jnp.abs, version_2(F, "(== A 0.1)", "(<= P 0.1)"))
    assert (decision.answer, decision.rounded_inputs) == ("sat", 0)


@pytest.mark.parametrize(
    ("x", "unsafe"),
    [
        ("1.00000011920928955078125", "(> (* Y_0 X_0) 1.0000002384185791015625)"),
        ("1e-30", "(> (* Y_0 Y_0) 0)"),
        ("1e30", "(>= (* Y_0 Y_0) 1e59)"),
    ],
)
def test_a_real_product_is_not_taken_for_its_rounded_value(x, unsafe):
    assert answer(jnp.abs, version_1(1, 1, f"(= X_0 {x})", unsafe)) != "unsat"


def test_a_rounded_product_is_no_counterexample():
    """(1 + 2⁻²³)² is 1 + 2⁻²² in float32, and more than that exactly."""
    square = "(<= (* Y_0 Y_0) 1.0000002384185791015625)"
    assert answer(jnp.abs, version_1(1, 1, "(= X_0 1.00000011920928955078125)", square)) != "sat"


@pytest.mark.parametrize(("limit", "expected"), [(1.1, "unsat"), (0.9, "sat")])
@pytest.mark.parametrize("relation", ["", "(isomorphic-to f)"])
def test_two_networks_share_an_input(relation, limit, expected):
    networks = F + network("g", "B", "Q", relation=relation)
    query = version_2(networks, "(<= 0 A 1)", "(== A B)", f"(>= (- Q P) {limit})")
    decision = verify({"g": lambda x: 3 * x, "f": double}, query)
    assert decision.answer == expected
    if found := decision.counterexample:
        a, b = found.input
        assert (a, *found.output) == (b, 2 * a, 3 * a)
        names = [x.split()[0] for x in decision.to_vnncomp().splitlines()[1::2]]
        assert names == ["A", "P", "B", "Q"]


def test_each_network_has_its_own_type():
    networks = F + network("g", "B", "Q", "float16")
    query = version_2(networks, "(== A 0.1)", "(== B 0.1)", "(> P 0)", "(> Q 0)")
    found = verify({"f": double, "g": double}, query).counterexample
    assert found.input.tolist() == [float(np.float32(0.1)), float(np.float16(0.1))]


@pytest.mark.parametrize(
    ("models", "networks", "message"),
    [
        (double, F + network("g", "B", "Q"), "`g` has no model"),
        ({"f": double, "g": double}, F + COPY, "takes no model of its own"),
        ({"f": double, "h": double}, F, "declares no network `h`"),
        (lambda x: x.astype(np.float16), F, "declares float32 outputs"),
        (double, F.replace("(declare-o", '(declare-hidden H float32 [] "h")(declare-o'), "hidden"),
    ],
)
def test_models_that_do_not_match_the_query_are_refused(models, networks, message):
    with pytest.raises(ValueError, match=message):
        verify(models, version_2(networks, "(<= 0 A 1)"))


DIFFERENCE = "(float[1] a, float[1] b) => (float[1] y) { y = Sub(a, b) }"


@pytest.mark.parametrize(("limit", "expected"), [(0.9, "unsat"), (1.1, "sat")])
def test_version_1_counts_through_all_inputs(model, limit, expected):
    query = version_1(2, 1, "(<= 2 X_0 3)", "(<= 0 X_1 1)", f"(<= Y_0 {limit})")
    assert answer(model(DIFFERENCE), query) == expected


@pytest.mark.parametrize(
    ("unsafe", "expected"), [("(<= H[0] -0.9)", "sat"), ("(<= Y[0] -0.1)", "unsat")]
)
def test_a_hidden_tensor_is_read_by_its_name(model, unsafe, expected):
    f = model("(float[1] x) => (float[1] y) { h = Neg(x) y = Relu(h) }")
    declared = """(declare-network f (declare-input X float32 [1])
        (declare-hidden H float32 [1] "h") (declare-output Y float32 [1]))"""
    assert answer(f, version_2(declared, "(<= -1 X[0] 1)", unsafe)) == expected
    with pytest.raises(ValueError, match="an output named 'gone'"):
        verify(f, version_2(declared.replace('"h"', '"gone"'), unsafe))


@pytest.mark.parametrize(
    ("second", "assertions", "expected"),
    [
        ("", ["(<= Y[0] -4.5)"], "sat"),
        ("", ["(>= Y[0] -3)"], "unsat"),
        ("(declare-input B float32 [1] initialized)", ["(<= Y[0] -4.5)"], "sat"),
        ("(declare-input B float32 [1] initialized)", ["(>= Y[0] -3)"], "unsat"),
        ("(declare-input B float32 [1])", ["(<= 0 B[0] 5)", "(>= Y[0] -3)"], "sat"),
    ],
)
def test_a_declared_input_replaces_its_initializer_unless_initialized(
    model, second, assertions, expected
):
    f = model(DIFFERENCE.replace("{", "<float[1] b = {5}> {"))
    declared = f"(declare-input A float32 [1]) {second} (declare-output Y float32 [1])"
    query = version_2(f"(declare-network f {declared})", "(<= 0 A[0] 1)", *assertions)
    assert answer(f, query) == expected


@pytest.mark.parametrize("rows", [1, 3])
def test_a_query_gives_an_open_axis_its_length(model, rows):
    f = model("(float[batch, 2] x) => (float[batch, 2] y) { y = Softmax<axis=0>(x) }")
    tensors = f"(declare-input X float32 [{rows},2]) (declare-output Y float32 [{rows},2])"
    box = [f"(<= 0 X[{i},{j}] 0.1)" for i, j in np.ndindex(rows, 2)]
    query = version_2(f"(declare-network f {tensors})", *box, "(>= Y[0,0] 0.6)")
    assert answer(f, query) == ("sat" if rows == 1 else "unsat")


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ("(declare-input A float32 [1])", "declares 1 inputs"),
        ("(declare-input A float16 [1]) (declare-input B float32 [1])", "declares float16 inputs"),
        ("(declare-input A float32 [2]) (declare-input B float32 [1])", "have the shapes"),
        ("(declare-input A float32 [1]) (declare-input B float32 [1] initialized)", "no such"),
    ],
)
def test_declarations_that_do_not_match_the_file_are_refused(model, tensors, message):
    query = version_2(f"(declare-network f {tensors} (declare-output Y float32 [1]))")
    with pytest.raises(ValueError, match=message):
        verify(model(DIFFERENCE), query)


def test_an_output_of_another_size_is_refused_with_both_shapes():
    with pytest.raises(ValueError, match=r"shapes \[\(\)\], the model's \[\(2,\)\]"):
        verify(lambda x: jnp.stack([x, x]), version_2(F))


def test_the_example_in_the_docs_prints_what_it_says(capsys):
    page = (Path(__file__).parents[2] / "docs" / "vnnlib.md").read_text("utf-8")
    exec(page.split("```python")[1].split("```")[0], {})
    assert capsys.readouterr().out == "unsat\n"


def test_a_float64_query_is_decided_in_float64():
    query = version_2(network("f", "A", "P", "float64"), "(<= 0 A 1)", "(> (- P 2) 1e-10)")
    with jax.enable_x64(True):
        assert answer(double, query) == "unsat"
