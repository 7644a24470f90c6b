"""A file's functions, opsets and annotations have one meaning, or the file is refused."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.frontends.onnx.models import (
    assert_refused,
    at_each_level,
    imported,
    with_symbolic_axes,
    written,
)

X = np.float32([-4, 2])
LOCAL = ', "local" : 1'


def function(text, domain="local", opset=17):
    return f'<domain: "{domain}", opset_import: ["" : {opset}{LOCAL}]> {text} '


@pytest.mark.parametrize(("domain", "name"), [("", "Neg"), ("com.microsoft", "Gelu")])
def test_a_function_that_shadows_an_operator_is_refused(tmp_path, domain, name):
    call = f"{domain}.{name}".lstrip(".")
    functions = function(f"{name} (u) => (v) {{ v = Abs(u) }}", domain)
    model = written(f"y={call}(x)", X, imports=', "com.microsoft" : 1', functions=functions)
    assert not np.array_equal(at_each_level(model, X)[0], np.abs(X))
    assert_refused(tmp_path, model, X, f"{name}.* shadows")


@pytest.mark.parametrize(
    ("call", "slope"),
    [
        ("Inner(x)", 0.5),
        ("Inner<a=0.25>(x)", 0.25),
        ("Plain(x)", 0.5),
        ("Passing(x)", 0.5),
        ("Passing<b=0.25>(x)", 0.25),
        ("Defaulting(x)", 2),
    ],
)
def test_the_default_of_a_functions_attribute_is_used_at_any_depth(tmp_path, call, slope):
    passing = "(u) => (v) { v = local.Inner<a: float = @b>(u) }"
    definitions = (
        "Inner <a: float = 0.5> (u) => (v) { v = LeakyRelu<alpha: float = @a>(u) }",
        "Plain (u) => (v) { v = local.Inner(u) }",
        f"Passing <b> {passing}",
        f"Defaulting <b: float = 2.0> {passing}",
    )
    functions = "".join(map(function, definitions))
    model = written(f"y=local.{call}", X, imports=LOCAL, functions=functions)
    assert imported(tmp_path, model)(X).tolist() == [-4 * slope, 2]
    assert at_each_level(model, X)[-1].tolist() == [-4 * slope, 2]


@pytest.mark.parametrize(
    ("call", "functions", "cause"),
    [
        (
            "F(x)",
            function("F (u) => (v) { v = Softmax(u) }", opset=11),
            "opset 11, which conflicts",
        ),
        ("F(x)", function("F (u) => (v) { v = Abs(u) }") * 2, "defined twice"),
        ("F(x)", function("F (u) => (v) { v = local.F(u) }"), "call themselves"),
        ("F<a=1>(x)", function("F (u) => (v) { v = Abs(u) }"), "no attribute 'a'"),
    ],
)
def test_a_function_without_one_meaning_is_refused(tmp_path, call, functions, cause):
    model = written(f"y=local.{call}", X, imports=LOCAL, functions=functions)
    assert_refused(tmp_path, model, X, cause)


def test_a_function_may_have_another_opset_in_which_its_operators_are_the_same(tmp_path):
    functions = function("F (u) => (v) { v = Abs(u) }", opset=13)
    model = written("y=local.F(x)", X, imports=LOCAL, functions=functions)
    assert imported(tmp_path, model)(X).tolist() == [4, 2]


@pytest.mark.parametrize("domain", ["", "ai.onnx"])
def test_conflicting_opsets_are_refused(tmp_path, domain):
    model = written("y=Abs(x)", X, imports=f', "{domain}" : 11')
    assert_refused(tmp_path, model, X, "conflicting opsets 11 and 17")
    assert imported(tmp_path, written("y=Abs(x)", X, imports=f', "{domain}" : 17'))(X)[0] == 4


def dividing_by_the_length():
    model = written("t=Abs(x) h=Shape(t) c=Cast<to=1>(h) y=Div(t,c)", X)
    return with_symbolic_axes(model, "n")


def test_a_shape_annotation_is_checked_against_each_input(tmp_path):
    model = dividing_by_the_length()
    model.graph.value_info.append(helper.make_tensor_value_info("t", TensorProto.FLOAT, [1]))
    assert at_each_level(model, X)[-1].tolist() == [4, 2]
    assert_refused(tmp_path, model, X, r"'t' is declared as float32\[1\], but is float32\[2\]")
    assert imported(tmp_path, model)(X[:1]).tolist() == [4]


@pytest.mark.parametrize(
    ("name", "code", "shape"),
    [
        ("y", TensorProto.FLOAT, [3]),
        ("y", TensorProto.FLOAT, ["n", 1]),
        ("t", TensorProto.FLOAT16, None),
        ("h", TensorProto.INT32, [1]),
        ("h", TensorProto.INT64, ["n"]),
    ],
)
def test_a_wrong_annotation_is_refused(tmp_path, name, code, shape):
    model, annotation = dividing_by_the_length(), helper.make_tensor_value_info(name, code, shape)
    (model.graph.output[0] if name == "y" else model.graph.value_info.add()).CopyFrom(annotation)
    assert_refused(tmp_path, model, X, f"'{name}' is declared as")


def test_an_output_may_reuse_a_symbol_for_another_size(tmp_path):
    model = with_symbolic_axes(written("h=Shape(x) y=Cast<to=1>(h)", X), "n")
    model.graph.output[0].type.tensor_type.shape.dim.add().dim_param = "n"
    assert imported(tmp_path, model)(X).tolist() == [2]
