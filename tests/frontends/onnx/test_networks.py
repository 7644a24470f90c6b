"""The reference networks agree with an independent runtime."""

import gzip

import jax
import numpy as np
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

from absint.frontends import from_onnx

NETWORKS = [
    "wk17a/wk17a_f32.onnx",
    "onnx/NN_rul_small_window_20.onnx.gz",
    *(
        f"vnncomp/{folder}/onnx/{name}.onnx"
        for folder, names in {
            "acasxu": [f"ACASXU_run2a_{n}_batch_2000" for n in ("1_1", "3_5", "5_9")],
            "cifar10_resnet": ["resnet_2b", "resnet_4b"],
            "eran": ["ffnnSIGMOID__Point_6x200", "mnist_relu_9_200"],
            "mnistfc": [f"mnist-net_256x{depth}" for depth in (2, 4, 6)],
            "oval21": [f"cifar_{kind}_kw" for kind in ("base", "deep", "wide")],
            "test": [f"test_{kind}" for kind in ("nano", "tiny", "small", "sat", "unsat")],
            "verivital": ["Convnet_avgpool", "Convnet_maxpool"],
        }.items()
        for name in names
    ),
]


@pytest.mark.parametrize("name", NETWORKS)
def test_network_agrees_with_onnxruntime(shared_data, name):
    path = shared_data / name
    contents = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(contents, options)
    f = from_onnx(path)
    for x in np.random.default_rng(0).random((3, *f.input_shape), np.float32):
        (expected,) = session.run(None, {session.get_inputs()[0].name: np.asarray(x)[None]})
        actual = f(x)
        assert (actual.shape, actual.dtype) == (expected.shape[1:], np.float32)
        np.testing.assert_allclose(actual, expected[0], atol=2e-5 * np.abs(expected).max())


def test_float64_network_agrees_with_the_onnx_reference(shared_data):
    # onnxruntime has no float64 convolution.
    path = shared_data / "wk17a/wk17a_f64.onnx"
    x = np.random.default_rng(0).random((2, 1, 28, 28))
    (expected,) = ReferenceEvaluator(str(path)).run(None, {"image": x})
    with jax.enable_x64(True):
        actual = np.asarray(from_onnx(path)(x))
    assert actual.dtype == np.float64
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("name", ["patch-1", "patch-3"])
def test_a_patch_at_a_position_among_the_inputs_is_placed_as_in_onnxruntime(shared_data, name):
    path = shared_data / f"vnncomp2024/cctsdb_yolo_2023/onnx/{name}.onnx.gz"
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(gzip.decompress(path.read_bytes()), options)
    f, image = jax.jit(from_onnx(path)), np.random.default_rng(0).random(3 * 64 * 64)
    results = set()
    for position in [(0, 0), (1.5, 7.9), (2, 62), (62, 62), (-1, 3), (-2, -5), (70, 3)]:
        # The result is the overlap with this frame, for the class that the model finds.
        for label in range(3):
            x = np.float32([*image, *position, 0, label, 0, 0, 1, 1])
            (expected,) = session.run(None, {session.get_inputs()[0].name: x})
            np.testing.assert_allclose(f(x), expected, atol=2e-5)
            results.add(expected.item())
    assert len(results) > 4
