"""A graph whose meaning onnxruntime changes is refused, and its harmless neighbours are not."""

import jax
import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.frontends.onnx.models import (
    assert_refused,
    at_each_level,
    bert_layer,
    imported,
    normal,
    with_symbolic_axes,
    written,
)

TOKENS, MATRIX = normal(1, 3, 3), normal(3, 3)
WEIGHTS = {"G": normal(3), "B": normal(3)[::-1], "two": 2.0, "one": 1.0, "zero": 0.0, "eps": 0.25}
TAIL = "v=ReduceMean<axes=[-1]>(q) e=Add(v,eps) s=Sqrt(e) n=Div(d,s) t=Mul(n,G) y=Add(t,B)"
LAYER_NORM = f"m=ReduceMean<axes=[-1]>(x) d=Sub(x,m) q=Pow(d,two) {TAIL}"
RMS_NORM = f"d=Neg(x) q=Pow(d,two) {TAIL}"


def is_misread(model, x):
    plain, *_, optimised = at_each_level(model, x)
    return plain.shape != optimised.shape or not np.allclose(plain, optimised, atol=1e-4)


def assert_misread_and_refused(folder, model, x, message):
    assert is_misread(model, x)
    assert_refused(folder, model, x, message)


def assert_accepted(folder, model, x):
    y = imported(folder, model)(x)
    for expected in at_each_level(model, x):
        np.testing.assert_allclose(y, expected, atol=1e-4, strict=True)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("d=Sub(x,m)", "d=Sub(m,x)", "subtraction is reversed"),
        ("n=Div(d,s)", "c=Sub(m,x) n=Div(c,s)", "subtraction is reversed"),
        ("d=Sub(x,m)", "i=Add(m,zero) j=Sub(i,x) d=Dropout(j)", "subtraction is reversed"),
        ("n=Div(d,s)", "n=Div(s,d)", "division is reversed"),
        ("n=Div(d,s)", "r=Div(one,d) n=Mul(s,r)", "division is reversed"),
        ("q=Pow(d,two)", "q=Pow(two,d)", "no square"),
        ("q=Pow(d,two)", "p=Mul(two,two) q=Pow(d,p)", "no square"),
        ("q=Pow(d,two)", "b=Mul(d,one) q=Pow(b,powers)", "no square"),
        ("[-1]>(x)", "[-1],keepdims=0>(x)", "keepdims=0"),
        ("[-1]>(q)", "[-1],keepdims=0>(q)", "keepdims=0"),
        ("Add(v,eps)", "Add(v,deep)", "adds axes"),
    ],
)
def test_a_near_miss_of_a_layer_norm_is_refused(tmp_path, old, new, cause):
    extra = {"powers": [2.0, 4.0, 2.0], "deep": [[[[0.25]]]]}
    model = written(LAYER_NORM.replace(old, new), TOKENS, **WEIGHTS, **extra)
    assert_misread_and_refused(tmp_path, model, TOKENS, f"Pow 'Pow_.*{cause}.*write the power")


def test_a_near_miss_of_a_root_mean_square_norm_is_refused(tmp_path):
    model = written(RMS_NORM.replace("[-1]", "[-1],keepdims=0"), TOKENS, **WEIGHTS)
    assert_misread_and_refused(tmp_path, model, TOKENS, "keepdims=0")


@pytest.mark.parametrize(
    "text",
    [
        LAYER_NORM,
        LAYER_NORM.replace("q=Pow(d,two)", "p=Add(one,one) q=Pow(d,p)"),
        LAYER_NORM.replace("[-1]", "[0,1],keepdims=0"),
        "g=ReduceMean<axes=[1]>(x) " + LAYER_NORM.replace("(x", "(g"),
        RMS_NORM.replace("q=Pow(d,two)", "p=Mul(two,two) q=Pow(d,p)"),
        # These two follow the advice of the error.
        LAYER_NORM.replace("Sub(x,m)", "Sub(m,x)").replace("Pow(d,two)", "Mul(d,d)"),
        LAYER_NORM.replace("Div(d,s)", "Div(s,d)").replace("Sqrt(e)", "Pow(e,half)"),
    ],
)
def test_normalisations_that_keep_their_meaning_are_accepted(tmp_path, text):
    assert_accepted(tmp_path, written(text, TOKENS, half=0.5, **WEIGHTS), TOKENS)


@pytest.mark.parametrize("total", ["a=Add(x,r)", "b=Add(r,B) c=Add(x,b) a=Mul(c,one)"])
@pytest.mark.parametrize("axis", [1, -2])
def test_a_sum_before_a_layer_norm_over_several_axes_is_refused(tmp_path, total, axis):
    text = f"r=Exp(x) {total} y=LayerNormalization<axis={axis}>(a,G)"
    model = written(text, TOKENS, **WEIGHTS)
    assert_misread_and_refused(tmp_path, model, TOKENS, "Add .* last axis alone. Give the scale")
    assert_accepted(tmp_path, written(text, TOKENS, **WEIGHTS | {"G": MATRIX}), TOKENS)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("w0=Gather", "w0=Gather<axis=1>", "gathers along axis 0"),
        ("w2=Gather", "w2=Gather<axis=-1>", "gathers along axis 0"),
        ("axes=[0]", "axes=[1]", "counts positions"),
    ],
)
def test_embeddings_that_the_fused_kernel_looks_up_otherwise_are_refused(tmp_path, old, new, cause):
    embedding = (
        "g=ReduceMax<axes=[2],keepdims=0>(x) i=Cast<to=7>(g) h=Shape(i) n0=Gather<axis=0>(h,i1) "
        "n1=Cast<to=7>(n0) p0=Range(i0,n1,i1) p1=Unsqueeze<axes=[0]>(p0) p2=Expand(p1,h) "
        "w0=Gather(E,i) w1=Gather(E,p2) w2=Gather(F,i) w3=Add(w0,w1) X=Add(w3,w2)"
    )
    x, weights = np.ones((4, 4, 4), np.float32), {"E": normal(4, 4), "F": -normal(4, 4).T}
    x[:, 1] = 2
    plain, changed = (
        bert_layer(x, text, "Sign", i0=0, i1=1, **weights)
        for text in (embedding, embedding.replace(old, new))
    )
    assert jax.eval_shape(imported(tmp_path, plain), x).shape == x.shape
    assert_misread_and_refused(tmp_path, changed, x, cause)


@pytest.mark.parametrize(
    ("text", "x"),
    [
        ("u=Transpose(x)", MATRIX),
        ("u=Transpose<perm=[0,2,1]>(x)", TOKENS),
        ("t=Transpose(x) u=Mul(t,two)", MATRIX),
        ("t=Transpose<perm=[1,0]>(x) u=Add(t,t)", MATRIX),
        ("t=Transpose<perm=[1,0,2]>(x) u=ReduceMax<axes=[2],keepdims=0>(t)", normal(3, 3, 2)),
    ],
)
def test_a_transposed_matrix_times_a_vector_is_refused(tmp_path, text, x):
    model = written(f"{text} y=MatMul(u,G)", x, **WEIGHTS)
    assert_misread_and_refused(tmp_path, model, x, "Transpose .* MatMul .* one column")


def test_a_transposed_weight_times_a_vector_is_refused_only_if_it_is_not_folded(tmp_path):
    x = normal(3)
    model = written("t=Transpose(W) y=MatMul(t,x)", x, W=MATRIX)
    assert_accepted(tmp_path, model, x)
    model.graph.input.append(helper.make_tensor_value_info("W", TensorProto.FLOAT, [3, 3]))
    assert_misread_and_refused(tmp_path, model, x, "untransposed")


@pytest.mark.parametrize(
    "text",
    [
        "t=Transpose<perm=[0,2,1]>(x) y=MatMul(G,t)",
        "t=Transpose<perm=[0,2,1]>(x) y=MatMul(t,column)",
        't=Transpose<perm=[0,2,1]>(x) y=Einsum<equation="bij,j->bi">(t,G)',
        "t=Transpose<perm=[0,2,1]>(x) u=MatMul(t,x) y=MatMul(u,G)",
        "t=Transpose<perm=[1,0,2]>(x) u=Tanh(t) y=MatMul(u,G)",
    ],
)
def test_other_transposed_products_are_accepted(tmp_path, text):
    x = normal(3, 3, 3)
    assert_accepted(tmp_path, written(text, x, column=normal(3, 1), **WEIGHTS), x)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("r=Div(i,j) k=Mul(r,j) c=Cast<to=1>(k) y=Add(x,c)", "differs for integers"),
        ("r=Div(deep,x) y=Mul(r,G)", "loses the axes"),
    ],
)
def test_a_product_with_a_reciprocal_that_is_no_quotient_is_refused(tmp_path, text, cause):
    model = written(text, MATRIX, i=1, j=2, deep=[[[1.0]]], **WEIGHTS)
    assert_misread_and_refused(tmp_path, model, MATRIX, cause)


@pytest.mark.parametrize(
    ("node", "shape"),
    [
        ("MaxPool<kernel_shape=[2],strides=[3],pads=[1,1],ceil_mode=1>(x)", (1, 1, 5)),
        ('Resize<nearest_mode="floor">(x,,S)', (10,)),
        ('ConvTranspose<strides=[2],auto_pad="SAME_UPPER",output_padding=[1]>(x,K)', (1, 1, 4)),
    ],
)
def test_the_shape_of_a_result_that_is_inferred_wrongly_is_refused(tmp_path, node, shape):
    x, weights = normal(*shape), {"S": [0.7], "K": normal(1, 1, 3)}
    model = written(f"p={node} n=Neg(p) h=Shape(n) y=Cast<to=1>(h)", x, **weights)
    assert_misread_and_refused(tmp_path, model, x, "Shape .* inferred")
    assert_accepted(tmp_path, written(f"y={node}", x, **weights), x)


def test_a_gathered_range_is_refused_where_a_slice_would_differ(tmp_path):
    x = normal(5)

    def gathering(limits):
        text = f"h=Shape(x) n=Gather(h,z) m=Add(n,e) r=Range({limits}) y=Gather(x,r)"
        return with_symbolic_axes(written(text, x, z=0, e=-1, o=1), "n")

    assert_misread_and_refused(tmp_path, gathering("m,e,e"), x, "Range .* Slice")
    assert_misread_and_refused(tmp_path, gathering("e,m,o"), x, "Range .* Slice")
    assert_accepted(tmp_path, gathering("m,z,e"), x)


def test_a_cast_of_a_float_that_the_integer_type_lacks_is_refused(tmp_path):
    model = written("n=Neg(c) i=Cast<to=2>(n) f=Cast<to=1>(i) y=Mul(x,f)", MATRIX, c=-300.0)
    assert np.array_equal(at_each_level(model, MATRIX)[0], MATRIX * (300 - 256))
    assert_refused(tmp_path, model, MATRIX, "uint8 can't hold")


@pytest.mark.parametrize(
    ("text", "weights"),
    [
        ("k=Pow(i,j)", {"i": 7, "j": 21}),
        ("k=ReduceSum(i)", {"i": np.int32([2**31 - 1, 7])}),
        ("k=ReduceProd(i)", {"i": [2**31 + 1, 2**31 + 1]}),
    ],
)
def test_integers_that_onnxruntime_rounds_or_saturates_are_refused(tmp_path, text, weights):
    model = written(f"{text} c=Cast<to=1>(k) y=Mul(x,c)", MATRIX, **weights)
    assert_refused(tmp_path, model, MATRIX, "runtimes disagree on a result this large")


def test_causal_attention_of_one_query_to_a_past_and_several_keys_is_refused(tmp_path):
    x, past = normal(1, 2, 1, 4), normal(1, 2, 3, 4)

    def attention(keys, causal):
        text = f"y,k,v=Attention<is_causal={causal}>(x,K,K,,P,P)"
        return written(text, x, opset=23, K=normal(1, 2, keys, 4), P=past)

    assert np.array_equal(at_each_level(attention(2, 1), x), at_each_level(attention(2, 0), x))
    assert_refused(tmp_path, attention(2, 1), x, "is_causal=1 with a past")
    assert_accepted(tmp_path, attention(1, 1), x)


@pytest.mark.parametrize(("mode", "toward"), [("floor", -1), ("ceil", 1)])
def test_a_nearest_neighbour_is_refused_where_onnxruntime_sees_a_tie(tmp_path, mode, toward):
    x = np.arange(4, dtype=np.float32)
    attributes = f'coordinate_transformation_mode="asymmetric",nearest_mode="round_prefer_{mode}"'
    outcomes = set()
    for exponent in range(-22, -13):
        scale = 2 + toward * 2.0**exponent
        model = written(f"y=Resize<{attributes}>(x,,S)", x, opset=18, S=np.float32([scale]))
        try:
            jax.eval_shape(imported(tmp_path, model), x)
        except ValueError as error:
            assert "nearest neighbours" in str(error)
            outcomes.add("refused")
        else:
            assert_accepted(tmp_path, model, x)
            outcomes.add("accepted")
    assert outcomes == {"refused", "accepted"}


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ("y=ReduceSum<keepdims=2>(x)", "keepdims=2"),
        ("y=Cast<to=10,saturate=-1>(x)", "saturate=-1"),
        ("y=Attention<is_causal=2>(x,x,x)", "is_causal=2"),
        ("y=Attention<q_num_heads=2>(x,x,x)", "numbers of heads"),
        ("y=Attention<softcap=-1.0>(x,x,x)", "negative softcap"),
        ("y,z=Split<axis=2,num_outputs=3>(x)", "num_outputs=3"),
    ],
)
def test_an_attribute_whose_value_would_go_unread_is_refused(tmp_path, node, cause):
    x = normal(1, 1, 3, 3)
    assert_refused(tmp_path, written(node, x, opset=23), x, cause)


def test_an_operator_that_a_newer_opset_redefines_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("absint.frontends.onnx.graph.REVIEWED_OPSET", 12)
    assert_refused(tmp_path, written("y=Softmax(x)", MATRIX), MATRIX, "Softmax as it is defined")
