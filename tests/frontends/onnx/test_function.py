"""How the imported function treats its arguments."""

import jax
import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node

from absint.domains import FPSoundInterval
from absint.frontends import from_onnx
from absint.frontends.onnx import onnx_input_dtype
from absint.verification.classifier import trace_example
from tests.frontends.onnx.models import save


def doubling(folder, shape, dtype=np.float32):
    node = make_node("Mul", ["x", "two"], ["y"])
    return save(folder, [node], {"x": shape}, {"two": np.full(1, 2, dtype)}, dtype=dtype)


@pytest.mark.parametrize(
    ("declared", "example"),
    [([1, 3], (3,)), (["n", 3], (3,)), ([-1, "t", 3], (None, 3)), ([2, 3], (2, 3)), (None, None)],
)
def test_input_shape_is_that_of_one_example(tmp_path, declared, example):
    assert from_onnx(doubling(tmp_path, declared)).input_shape == example


@pytest.mark.parametrize("shape", [(3,), (1, 3), (5, 3)])
def test_leading_axis_may_be_left_out(tmp_path, shape):
    y = from_onnx(doubling(tmp_path, ["n", 3]))(np.ones(shape, np.uint8))
    np.testing.assert_array_equal(y, np.full(shape, 2, np.float32), strict=True)


def test_function_loaded_under_jit_composes_with_transformations(tmp_path):
    path, loaded = doubling(tmp_path, [1, 3]), []
    jax.jit(lambda: loaded.append(from_onnx(path)))()
    gradient = jax.jit(jax.vmap(jax.grad(lambda x: loaded[0](x).sum())))
    np.testing.assert_array_equal(gradient(np.ones((4, 3))), np.full((4, 3), 2))


def test_several_inputs_and_outputs(tmp_path):
    nodes = [make_node("Add", ["a", "b"], ["sum"]), make_node("Sub", ["a", "b"], ["difference"])]
    f = from_onnx(save(tmp_path, nodes, {"a": [1, 1], "b": [1, 1]}, outputs=["difference", "sum"]))
    assert [y.tolist() for y in f([5.0], [3.0])] == [[2], [8]]
    with pytest.raises(ValueError, match=r"\('a', 'b'\), but got 1"):
        f([5.0])


def test_wrong_shape_or_type_is_refused(tmp_path):
    f = from_onnx(doubling(tmp_path, [1, 3]))
    with pytest.raises(ValueError, match=r"shape \[4, 3\].*\[1, 3\], or \[3\]"):
        f(np.ones((4, 3)))
    with pytest.raises(ValueError, match="type complex"):
        f(np.ones(3, complex))


def test_float64_data_does_not_promote_a_float32_model(tmp_path):
    with jax.enable_x64(True):
        f = from_onnx(doubling(tmp_path, [1, 3]))
        assert f(np.ones(3)).dtype == jax.jit(f)(np.ones(3)).dtype == f.input_dtype == np.float32


def test_float64_model_needs_x64_at_load_and_at_call(tmp_path):
    path = doubling(tmp_path, [1, 3], np.float64)
    with jax.enable_x64(True):
        f = from_onnx(path)
        assert f(np.full(3, 0.1)).tolist() == [0.2] * 3
    with jax.enable_x64(False):
        assert onnx_input_dtype(path) == np.float64
        with pytest.raises(ValueError, match="JAX_ENABLE_X64=1"):
            from_onnx(path)
        with pytest.raises(ValueError, match="enable_x64"):
            f(np.ones(3))


def test_cast_to_float64_needs_x64(tmp_path):
    path = save(tmp_path, [make_node("Cast", ["x"], ["y"], to=TensorProto.DOUBLE)], {"x": [3]})
    with jax.enable_x64(False), pytest.raises(ValueError, match="float64"):
        from_onnx(path)


def test_large_integer_is_not_wrapped(tmp_path):
    node = make_node("Cast", ["n"], ["y"], to=TensorProto.FLOAT)
    with jax.enable_x64(False), pytest.raises(ValueError, match="64-bit integers"):
        from_onnx(save(tmp_path, [node], {}, {"n": [2**40]}))()


def test_a_model_is_lowered_again_when_the_precision_changes(tmp_path):
    weights = {"w": np.eye(2, dtype=np.float32)}
    f = from_onnx(save(tmp_path, [make_node("MatMul", ["x", "w"], ["y"])], {"x": [1, 2]}, weights))
    domain, traces = FPSoundInterval(), []
    for precision in ("highest", "highest", "BF16_BF16_F32"):
        with jax.default_matmul_precision(precision):
            traces.append(trace_example(domain, f, (2,), np.dtype(np.float32)))
    assert traces[0] is traces[1]
    assert traces[1].program != traces[2].program
