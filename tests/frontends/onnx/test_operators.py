"""Single operators agree with onnxruntime, and keep their arithmetic in the trace."""

import jax
import numpy as np
import pytest
from onnx.helper import make_node

from absint.frontends import from_onnx
from tests.frontends.onnx.models import run_onnxruntime, save

IMAGE = (2, 4, 7, 6)
WINDOW = {"kernel_shape": [3, 2], "strides": [2, 3]}
# Operator, opset, operands, attributes. A tuple is the shape of a random operand.
CASES = [
    *((name, 13, [(2, 1, 3), (4, 1)], {}) for name in ("Add", "Sub", "Mul", "Div")),
    *((name, 13, [(2, 3), (3,), ()], {}) for name in ("Sum", "Max", "Min")),
    *((name, 13, [(2, 3)], {}) for name in ("Neg", "Relu", "Sigmoid", "Tanh", "Identity")),
    ("Cast", 13, [(2, 3)], {"to": 10}),
    ("Dropout", 8, [(2, 3)], {"ratio": 0.5}),
    ("MatMul", 13, [(3,), (2, 3, 4)], {}),
    ("MatMul", 13, [(2, 4, 3), (3,)], {}),
    ("MatMul", 13, [(2, 1, 4, 3), (5, 3, 2)], {}),
    ("Gemm", 13, [(2, 3), (4, 3), (4,)], {"transB": 1}),
    ("Gemm", 13, [(3, 2), (3, 4), (2, 1)], {"transA": 1, "alpha": 0.3, "beta": -2.0}),
    ("BatchNormalization", 9, [IMAGE, (4,), (4,), (4,), np.float32([1, 2, 3, 0.1])], {}),
    ("ReduceSum", 13, [IMAGE, [-1, 1]], {}),
    ("ReduceSum", 13, [IMAGE], {"noop_with_empty_axes": 1}),
    ("ReduceProd", 13, [[[2, 3], [-4, 5]]], {"axes": [1]}),
    ("Not", 13, [[True, False]], {}),
    ("ReduceMean", 11, [IMAGE], {"axes": [1], "keepdims": 0}),
    ("ReduceMean", 18, [IMAGE], {}),
    ("GlobalAveragePool", 13, [IMAGE], {}),
    ("Conv", 13, [IMAGE, (6, 2, 3, 2), (6,)], {"group": 2, "dilations": [2, 1]}),
    ("Conv", 13, [(1, 2, 9), (3, 2, 4)], {"pads": [0, 2], "strides": [2]}),
    ("Conv", 13, [IMAGE, (3, 4, 2, 3)], {"auto_pad": "SAME_LOWER", "strides": [2, 2]}),
    ("Conv", 13, [IMAGE, (3, 4, 1, 1)], {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
    ("AveragePool", 13, [IMAGE], {**WINDOW, "pads": [1, 0, 2, 1]}),
    ("AveragePool", 13, [IMAGE], {**WINDOW, "pads": [1, 0, 2, 1], "count_include_pad": 1}),
    ("AveragePool", 19, [IMAGE], {**WINDOW, "pads": [1, 1, 1, 1], "dilations": [2, 2]}),
    ("MaxPool", 13, [IMAGE], {**WINDOW, "pads": [1, 0, 0, 1], "ceil_mode": 1}),
    ("MaxPool", 13, [IMAGE], {"kernel_shape": [2, 2], "auto_pad": "SAME_UPPER"}),
    ("Shape", 15, [IMAGE], {"start": 1, "end": -1}),
    ("ConstantOfShape", 13, [[2, 3]], {}),
    ("Expand", 13, [(3, 1), [2, 1, 4]], {}),
    ("Flatten", 13, [IMAGE], {"axis": -1}),
    ("Reshape", 13, [IMAGE, [0, -1]], {}),
    ("Transpose", 13, [IMAGE], {"perm": [0, 2, 3, 1]}),
    ("Squeeze", 11, [(1, 3, 1)], {"axes": [-1]}),
    ("Squeeze", 13, [(1, 3, 1)], {}),
    ("Unsqueeze", 13, [(2, 3), [-1, 0]], {}),
    ("Concat", 13, [(2, 3), (2, 1)], {"axis": -1}),
    ("Gather", 13, [IMAGE, [[0, -1], [2, 2]]], {"axis": 2}),
    ("Gather", 13, [IMAGE, -1], {"axis": 1}),
    ("Slice", 9, [IMAGE], {"starts": [1], "ends": [2**63 - 1]}),
    ("Slice", 13, [IMAGE, [-1, 1, -9], [-99, 5, -99], [2, -1, 1], [-2, 3, -1]], {}),
    ("Pad", 9, [(2, 3)], {"pads": [1, 0, 0, 2], "value": 1.5}),
    ("Pad", 18, [(2, 3), [-1, 2], None, [1]], {}),
]


@pytest.mark.parametrize(("name", "opset", "operands", "attributes"), CASES)
def test_operator_agrees_with_onnxruntime(tmp_path, name, opset, operands, attributes):
    rng = np.random.default_rng(0)
    names = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
    weights = {
        key: rng.standard_normal(x, np.float32) if isinstance(x, tuple) else x
        for key, x in zip(names, operands, strict=True)
        if key
    }
    inputs = {"x0": weights.pop("x0")} if isinstance(operands[0], tuple) else {}
    shapes = {key: x.shape for key, x in inputs.items()}
    node = make_node(name, names, ["y"], **attributes)
    path = save(tmp_path, [node], shapes, weights, opset=opset)
    (expected,) = run_onnxruntime(path, **inputs)
    actual = from_onnx(path)(*inputs.values())
    assert actual.shape == expected.shape
    assert actual.dtype == jax.dtypes.canonicalize_dtype(expected.dtype)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def traced(f, *inputs):
    (call,) = jax.make_jaxpr(f)(*inputs).eqns
    return [(e.primitive.name, str(e.source_info.name_stack)) for e in call.params["jaxpr"].eqns]


@pytest.mark.parametrize("shape", [(), (2,)])
def test_sum_of_constants_stays_in_the_trace_under_the_name_of_its_node(tmp_path, shape):
    nodes = [
        make_node("Constant", [], ["one"], value_float=1.0),
        make_node("Add", ["big", "one"], ["sum"], name="detector"),
        make_node("Sub", ["sum", "big"], ["y"]),
    ]
    f = from_onnx(save(tmp_path, nodes, {}, {"big": np.full(shape, 2**24, np.float32)}))
    assert traced(f) == [("add", "onnx:detector"), ("sub", "onnx:Sub_2")]


@pytest.mark.parametrize(("alpha", "products"), [(1.0, []), (0.1, ["mul"])])
def test_gemm_scales_its_product_and_not_its_weights(tmp_path, alpha, products):
    node = make_node("Gemm", ["x", "w"], ["y"], alpha=alpha)
    w = np.ones((2, 2), np.float32)
    f = from_onnx(save(tmp_path, [node], {"x": [2, 2]}, {"w": w}))
    assert [name for name, _ in traced(f, w)] == ["dot_general", *products]


def test_shape_arithmetic_is_done_while_tracing(tmp_path):
    nodes = [
        make_node("Shape", ["x"], ["shape"]),
        make_node("Gather", ["shape", "zero"], ["batch"]),
        make_node("Div", ["minus_three", "two"], ["minus_one"]),
        make_node("Unsqueeze", ["batch"], ["head"], axes=[0]),
        make_node("Concat", ["minus_one", "head"], ["target"], axis=0),
        make_node("Reshape", ["x", "target"], ["y"]),
    ]
    weights = {"zero": 0, "two": 2, "minus_three": [-3]}
    f = from_onnx(save(tmp_path, nodes, {"x": ["n", 2, 3]}, weights, opset=11))
    x = np.ones((4, 2, 3), np.float32)
    assert f(x).shape == (6, 4)
    assert [name for name, _ in traced(f, x)] == ["reshape"]
