"""The bounds hold what onnxruntime's fused and approximate kernels give, at each level."""

import jax
import numpy as np
import pytest

from absint import Box, bounds
from absint.domains import FPSoundInterval
from tests.frontends.onnx.models import (
    assert_covered,
    at_each_level,
    bert_layer,
    imported,
    normal,
    written,
)
from tests.oracles.floats import assert_contains

POINTS = np.float32([0.25, 0.5, 0.75, 1, 1.5, 2])
HALVED = "a=Add(e,one) h=Mul(x,half) y=Mul(h,a)"
GELU = f"d=Div(x,r) e=Erf(d) {HALVED}"


def primitives(folder, model, x):
    (call,) = jax.make_jaxpr(imported(folder, model))(x).eqns
    return [equation.primitive.name for equation in call.params["jaxpr"].eqns]


@pytest.mark.parametrize(
    ("route", "stored"),
    [("r=Squeeze(c)", [1.4142]), ("n=Neg(c) r=ReduceMax<keepdims=0>(n)", [0.0, -1.4142])],
)
def test_a_constant_near_gelus_is_covered_however_it_arrives(tmp_path, route, stored):
    model = written(f"{route} {GELU}", POINTS, c=stored, one=1.0, half=0.5)
    assert not np.allclose(*at_each_level(model, POINTS)[::3], rtol=1e-6, atol=0)
    assert_covered(tmp_path, model, POINTS)


def test_an_exponent_near_that_of_the_fast_gelu_is_covered(tmp_path):
    model = written("y=Pow(x,three) t=Tanh(y)", POINTS, three=3.00002)
    out = bounds(imported(tmp_path, model), Box(POINTS, POINTS), domain=FPSoundInterval())
    assert_contains(out, POINTS**3)


def test_an_exported_gelu_gets_no_extra_error(tmp_path):
    model = written(GELU, POINTS, r=2**0.5, one=1.0, half=0.5)
    assert primitives(tmp_path, model, POINTS) == ["div", "erf", "add", "mul", "mul"]


@pytest.mark.parametrize(
    ("node", "c"), [("Mul(n,a)", 1 + 3e-8), ("Div(a,n)", 1 - 2e-8), ("Sub(a,n)", 1e-50)]
)
def test_a_float64_operand_that_is_neutral_in_float32_is_covered(tmp_path, node, c):
    x = np.float64([0, 3])
    model = written(f"n=Neg(c) a=Abs(x) b={node} y=Neg(b)", x, c=-c)
    assert not np.array_equal(*at_each_level(model, x)[::3])
    assert_covered(tmp_path, model, x)


def test_shrink_in_float64_is_covered(tmp_path):
    x = np.float64([0.5 + 1e-9, -1.1, 1e6 / 3])
    assert_covered(tmp_path, written("y=Shrink<bias=0.125>(x)", x), x)


@pytest.mark.parametrize(
    ("text", "opset"),
    [
        ("y=Clip(x,c)", 17),
        ("y=Clip<max=1.0>(x)", 10),
        ("w=Where(K,x,M) n=Neg(w) y=Clip(n)", 17),
        ("y=MaxPool<kernel_shape=[2]>(x)", 17),
        ("s=Tanh(x) p=Pad(s,P,M) y=MaxPool<kernel_shape=[2]>(p)", 17),
        ("s=Tanh(x) w=Where(K,s,M) y=GlobalMaxPool(w)", 17),
    ],
)
def test_an_infinity_that_onnxruntime_makes_finite_is_covered(tmp_path, text, opset):
    x = np.float32([[[-np.inf, -np.inf], [1, np.inf]]])
    model = written(text, x, opset=opset, c=1.0, K=[[False], [True]], P=[0] * 5 + [2], M=-np.inf)
    assert (np.abs(at_each_level(model, x)[0]) == np.finfo(np.float32).max).any()
    assert_covered(tmp_path, model, x)


def test_infinite_padding_that_fills_no_window_costs_a_pool_nothing(tmp_path):
    x = normal(1, 1, 3)
    model = written(
        "t=Tanh(x) p=Pad(t,P,M) y=MaxPool<kernel_shape=[2]>(p)", x, P=[0] * 5 + [1], M=-np.inf
    )
    assert primitives(tmp_path, model, x) == ["tanh", "pad", "reduce_window_max"]


def test_a_clip_of_a_sum_gets_no_second_limit(tmp_path):
    model = written("a=Add(x,x) y=Clip(a,c)", POINTS, c=0.0)
    assert primitives(tmp_path, model, POINTS) == ["add", "max"]


def test_a_fused_variance_is_covered_across_nodes_that_vanish(tmp_path):
    x = normal(2, 3) + 4000
    text = (
        "m=ReduceMean<axes=[-1]>(x) d=Sub(x,m) i=Dropout(d) t=Transpose(i) p=Pow(t,two) "
        "q=Mul(p,one) y=ReduceMean<axes=[0]>(q)"
    )
    f = imported(tmp_path, written(text, x, two=2.0, one=1.0))
    # SkipLayerNormalization has computed it so.
    cancelling = (x * x).mean(1) - x.mean(1) ** 2
    assert not np.allclose(cancelling, x.var(1), rtol=0.1)
    assert_contains(bounds(f, Box(x, x), domain=FPSoundInterval()), cancelling[None])


def test_a_fused_attention_that_truncates_its_mask_is_covered(tmp_path):
    x = normal(1, 3, 4) + np.float32([0, 0.5, 1])[:, None]
    plain, *_, fused = at_each_level(bert_layer(x, "X=Identity(x)", "Sigmoid"), x)
    assert not np.allclose(plain, fused, atol=0.01)

    def weights(mask):
        text = (
            "u=Unsqueeze<axes=[1]>(M) v=Unsqueeze<axes=[2]>(u) w=Sub(one,v) b=Mul(w,low) "
            "s=Add(x,b) y=Softmax<axis=3>(s)"
        )
        scores = np.zeros((1, 1, 1, 2), np.float32)
        f = imported(tmp_path, written(text, scores, opset=11, M=mask, one=1.0, low=-10.0))
        return bounds(f, Box(scores, scores), domain=FPSoundInterval())

    # As integers, both numbers are 0.
    assert_contains(weights([[0.1, 0.9]]), np.full((1, 1, 1, 2), 0.5))
    assert weights([[0.0, 1.0]]).width.max() < 1e-3


def test_a_divisor_near_the_root_of_a_heads_size_is_covered(tmp_path):
    model = written("y=Div(x,root) s=Softmax(y)", POINTS, root=1.7320351)
    out = bounds(imported(tmp_path, model), Box(POINTS, POINTS), domain=FPSoundInterval())
    assert_contains(out, POINTS / np.sqrt(np.float32(3)))


REGROUPED = {
    "products": ("t=Transpose(x) a=Mul(t,k) p=MatMul(a,W) e=Add(p,G) y=Relu(e)", (4, 4)),
    "convolutions": (
        "p=Pad(x,pads) c=Conv(p,K) m=Mul(c,C) a=Add(m,C) s=Add(a,x) r=Relu(s) y=Clip(r,,k)",
        (1, 4, 3, 3),
    ),
    "elementwise": ("r=Div(one,x) q=Mul(r,G) a=Mul(q,k) s=Sigmoid(a) y=Mul(q,s)", (4, 4)),
    "norms": ("a=Add(x,x) y=LayerNormalization(a,G,V)", (1, 3, 4)),
}


@pytest.mark.parametrize("family", REGROUPED)
def test_fusions_that_only_regroup_are_covered(tmp_path, family):
    text, shape = REGROUPED[family]
    weights = {"W": normal(4, 4), "K": normal(4, 4, 3, 3), "G": normal(4), "C": normal(4, 1, 1)}
    numbers = {"V": [1.0, 2, 3, 0.5], "k": 1.7, "one": 1.0, "two": 2.0, "pads": [0, 0, 1, 1] * 2}
    assert_covered(tmp_path, written(text, normal(*shape), **weights, **numbers), normal(*shape))
