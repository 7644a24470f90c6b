"""Indices that depend on the inputs, against onnxruntime."""

import jax
import numpy as np
import pytest

from absint import Box, bounds
from absint.domains import FPSoundInterval
from tests.frontends.onnx.models import assert_refused, at_each_level, imported, normal, written
from tests.oracles.floats import assert_contains

WEIGHTS = {"T": normal(4, 3), "U": normal(2, 3), "P": normal(1, 2), "row": [1, 2], "tall": [2, 1]}
WEIGHTS |= {"zero": [0], "one": [1], "three": [3], "places": np.arange(4), "nine": np.float32([9])}
LIMITS = "a=Gather(i,zero) b=Gather(i,one) "
# What PyTorch exports for `T[a:b] = 9`.
ASSIGNMENT = LIMITS + (
    "part=Slice(T,a,b,zero) s=Shape(part) u=Expand(nine,s) r=Slice(places,a,b,zero) "
    "at=Unsqueeze(r,one) y=ScatterND(T,at,u)"
)
MODELS = {
    "Gather": "y=Gather<axis=1>(T,i)",
    "GatherElements": "j=Reshape(i,row) y=GatherElements(T,j)",
    "GatherND": "j=Reshape(i,row) y=GatherND(T,j)",
    "GatherND in a batch": "j=Reshape(i,tall) y=GatherND<batch_dims=1>(U,j)",
    "ScatterElements": "j=Reshape(i,row) y=ScatterElements(T,j,P)",
    "ScatterND": "j=Reshape(i,row) y=ScatterND(T,j,nine)",
    "adding ScatterND": 'j=Reshape(i,tall) y=ScatterND<reduction="add">(T,j,U)',
    "ArgMax": "j=ArgMax(i) y=Gather(T,j)",
    "last ArgMin": "j=ArgMin<select_last_index=1,keepdims=0>(i) y=Gather(T,j)",
    "Mod and Div": "j=Mod(i,three) k=Div(i,three) l=Sub(j,k) m=Min(l,three) y=Gather(T,m)",
    "assignment": ASSIGNMENT,
}


def model_of(text, x):
    weights = {name: value for name, value in WEIGHTS.items() if name in text}
    return written(f"i=Cast<to=7>(x) {text}", x, **weights)


@pytest.mark.parametrize("name", MODELS)
def test_a_traced_index_is_read_as_onnxruntime_does(tmp_path, name):
    points = np.float32([[0.5, 2.5], [-3.5, -1.5], [1.2, 1.7], [2, -0.5]])
    model = model_of(MODELS[name], points[0])
    f = imported(tmp_path, model)
    whole = bounds(f, Box(points.min(0), points.max(0)), domain=FPSoundInterval())
    assert not whole.maybe_nan
    for x, actual in zip(points, jax.jit(jax.vmap(f))(points), strict=True):
        out = bounds(f, Box(x, x), domain=FPSoundInterval())
        assert out.width.max() < 1e-5
        for y in at_each_level(model, x):
            np.testing.assert_allclose(actual, y, atol=1e-6, strict=True)
            assert_contains(out, y)
            assert_contains(whole, y)


def test_an_assignment_is_known_up_to_the_last_float_before_the_next_index(tmp_path):
    lower, beyond = np.float32([1, 2]), np.float32([2, 3])
    last, model = np.nextafter(beyond, lower), model_of(ASSIGNMENT, lower)
    f = imported(tmp_path, model)
    known, wider = (bounds(f, Box(lower, x), domain=FPSoundInterval()) for x in (last, beyond))
    assert_contains(known, at_each_level(model, last)[0])
    assert_contains(wider, at_each_level(model, beyond)[0])
    assert known.width.max() < 1e-5


@pytest.mark.parametrize("name", ["Gather", "GatherElements", "GatherND", "ScatterND"])
def test_an_index_on_which_onnxruntime_fails_is_flagged(tmp_path, name):
    for x in np.float32([[4, 0], [-5, 0]]):
        model = model_of(MODELS[name], x)
        with pytest.raises(Exception, match=r"(?i)indices|ind(ex|ice)|range"):
            at_each_level(model, x)
        assert bounds(imported(tmp_path, model), Box(x, x), domain=FPSoundInterval()).maybe_nan


@pytest.mark.parametrize(
    "text",
    [
        LIMITS + "y=Slice(T,a,b,zero)",
        LIMITS + "part=Slice(T,a,b,zero) y=ReduceMax(part)",
        ASSIGNMENT.replace("places,a,b", "places,b,a"),
    ],
)
def test_any_other_slice_with_traced_limits_is_refused(tmp_path, text):
    x = np.float32([0, 2])
    assert_refused(tmp_path, model_of(text, x), x, "depends on the values of the inputs")
