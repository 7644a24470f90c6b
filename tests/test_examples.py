import numpy as np
import pytest
from flax import nnx

from absint.data.digits import load_digits
from examples import certified_training, equinox_model, linen_model, nnx_model, onnx_model
from tests.oracles.floats import assert_contains


@pytest.mark.parametrize("example", [linen_model, nnx_model])
def test_the_flax_examples_verify_their_inputs(example):
    report = example.main()
    assert report.float_sound
    assert report.verified.mean() > 0.5


def test_the_equinox_example_bounds_its_loop():
    assert np.all(equinox_model.main().width < 1)


def test_the_onnx_example_contains_onnxruntime():
    out, result = onnx_model.main()
    assert_contains(out, result)
    assert out.width.max() < 1e-4


def test_certified_training_lowers_the_robust_loss():
    images, labels = load_digits()
    images = images.astype(np.float32)[..., None]
    before = certified_training.Classifier(nnx.Rngs(0))
    after = certified_training.train(images, labels, 30)
    loss = nnx.jit(certified_training.robust_loss)
    assert loss(after, images, labels, 0.1) < loss(before, images, labels, 0.1) / 2
