import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from absint import Box, Deployment
from absint.engine.tracing import trace
from absint.frontends import from_onnx
from absint.program.operations import Bilinear, Kind, Sum
from absint.simulator.evaluation import CHOICES, varied_evaluations
from absint.simulator.machine import Machine
from absint.testing import Evaluation, simulate, sum_terms
from absint.testing.backdoors import DETECTORS, Detector
from tests.oracles import trees

OMEGA = 2.0**24
EPSILON = 2.0**-23


def f32(*values):
    return np.array(values, np.float32)


def point(x):
    return Box(x, x)


def layer(x, w, b):
    return w @ x + b


def run(f, *args, deployment="cpu", **choices):
    return simulate(f, *args, evaluation=Evaluation(**choices), deployment=deployment).tolist()


def id_of(kind, f, *args):
    operations = trace(f, args).program.operations
    return next(x.output.id for x in operations if isinstance(x.kind, kind))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_every_evaluation_is_one_of_the_trees_in_exact_fractions(dtype):
    rng, (bits, top) = np.random.default_rng(0), trees.FORMATS[dtype]
    scales = 2.0 ** np.array([[0, bits // 2, 0], [1 - top] * 3, [top - 2] * 3, [0, -bits, 0]])
    x, w = rng.uniform(1, 2, 3).astype(dtype), (rng.uniform(-2, 2, (4, 3)) * scales).astype(dtype)
    b, seen, allowed = -w[:, 1], set(), {}
    with jax.enable_x64(dtype == "float64"):
        for evaluation in varied_evaluations(Deployment(), 60, seed=0):
            if evaluation.precision == "float64":
                continue
            mode = evaluation.rounding if evaluation.rounding in trees.MODES else "mixed"
            machine = trees.Machine(dtype, mode, evaluation.flush)
            if machine not in allowed:
                rows = zip(w, b, strict=True)
                allowed[machine] = [trees.every_dot(row, x, machine, [c]) for row, c in rows]
            result = simulate(layer, x, w, b, evaluation=evaluation, deployment="cpu", dtype=dtype)
            assert result.dtype == dtype
            for y, results in zip(result, allowed[machine], strict=True):
                assert trees.exact(y) in results, evaluation
            seen.add(tuple(result))
    assert len(seen) > 10


def test_random_trees_reach_every_result():
    terms, machine = f32(OMEGA, 1, -OMEGA, 3, 0.5), trees.Machine("float32", "nearest")
    program = trace(jnp.sum, [terms]).program
    machines = (
        Machine(program, Deployment(), Evaluation(tree="random", seed=s)) for s in range(300)
    )
    assert {x.run([terms[None]])[0].item() for x in machines} == trees.every_sum(terms, machine)


@pytest.mark.parametrize(
    ("choices", "expected"),
    [
        ({}, 0),
        ({"order": "reversed"}, 7),
        ({"order": "largest_first"}, 7),
        ({"order": "smallest_first"}, 8),
        ({"order": "descending"}, 0),
        ({"tree": "pairwise"}, 6),
        ({"tree": "blocked", "block": 5}, 3),
        ({"rounding": "up"}, 14),
        ({"rounding": "away"}, 14),
        ({"precision": "float64"}, 7),
    ],
)
def test_the_choices_decide_how_many_ones_survive(choices, expected):
    assert run(jnp.sum, f32(OMEGA, *[1] * 7, -OMEGA), **choices) == expected


def test_a_fused_product_is_not_rounded():
    def f(x):
        return x * (1 + EPSILON * 2**11) - 1

    x = f32(1 + EPSILON * 2**11)
    assert run(f, x) == [2.0**-11]
    assert run(f, x, fma=True) == [2.0**-11 + 2.0**-24]


def test_a_bias_joins_the_sum_through_a_reshape():
    def f(x, w, b):
        return (w @ x).reshape(1, 1) + b

    args = np.ones(8, np.float32), np.ones((1, 8), np.float32), f32(OMEGA)
    assert run(f, *args, order="reversed") == [[OMEGA + 8]]
    assert run(f, *args, order="reversed", join=True) == [[OMEGA]]


def test_subnormals_flush_only_where_the_deployment_does():
    def f(x):
        return jax.nn.relu(x[0] - x[1]) * 2.0**126

    x = point(f32(1.5 * 2.0**-126, 2.0**-126))
    assert (run(f, x), run(f, x, flush=True)) == (0.5, 0)
    assert run(f, x, flush=True, deployment=Deployment(flush_subnormals=False)) == 0.5


@pytest.mark.parametrize(("preset", "bits"), [("cpu", 24), ("tf32", 11), ("tpu", 8), ("half", 11)])
def test_operands_are_narrowed_to_the_presets_format(preset, bits):
    args = f32(2 - EPSILON), f32(1)
    assert run(jnp.dot, *args, deployment=preset, rounding="down") == 2 - 2.0 ** (1 - bits)
    assert run(jnp.dot, *args, deployment=preset, precision="traced") == 2 - EPSILON


def test_half_precision_accumulates_in_float32_and_overflows_when_stored():
    assert run(jnp.dot, f32(60000, 60000, -60000), f32(1, 1, 1), deployment="half") == 60000
    assert run(jnp.dot, f32(60000, 60000), f32(1, 1), deployment="half") == np.inf


def test_a_truncating_unit_drops_terms_that_rounding_up_would_keep():
    args, choices = (f32(OMEGA, 1.5, 1.5), f32(1, 1, 1)), {"rounding": "up", "truncate": True}
    assert run(jnp.dot, *args, deployment="tf32", **choices) == OMEGA
    assert run(jnp.dot, *args, deployment="cpu", **choices) == OMEGA + 4


def _convolve(layout=None, strides=(1, 1), padding="VALID", **options):
    return lambda x, w: lax.conv_general_dilated(
        x, w, strides, padding, dimension_numbers=layout, **options
    )


STRUCTURES = {
    "batched dot": (lambda x, w: jnp.einsum("ibjk,kbli->blj", x, w), (2, 3, 2, 4), (4, 3, 2, 2)),
    "empty dot": (jnp.dot, (2, 0), (0, 3)),
    "dilated": (
        _convolve(None, (2, 1), ((2, -1), (1, 3)), lhs_dilation=(2, 1), rhs_dilation=(1, 2)),
        (2, 2, 4, 3),
        (3, 2, 2, 3),
    ),
    "grouped": (
        _convolve(("NHWC", "HWIO", "CWNH"), feature_group_count=2),
        (2, 3, 4, 4),
        (2, 2, 2, 6),
    ),
    "batch groups": (_convolve(batch_group_count=2), (4, 2, 3, 3), (4, 2, 2, 2)),
    "sums": (lambda x, w: lax.cumsum(x, 1, reverse=True).sum(0) - w, (2, 3), (3,)),
    "scatter": (lambda x, w: w.at[np.array([2, 0, 2])].add(x), (3,), (4,)),
    "movement": (lambda x, w: jnp.pad(jnp.concatenate([x.T, w]), 1)[::-1] * 2, (2, 3), (1, 2)),
}


@pytest.mark.parametrize("name", STRUCTURES)
def test_small_integers_give_the_result_of_jax_in_any_evaluation(name):
    f, *shapes = STRUCTURES[name]
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-4, 5, shape).astype(np.float32) for shape in shapes)
    expected = jax.jit(f)(x, w)
    for evaluation in varied_evaluations(Deployment(), 14, seed=0):
        result = simulate(f, point(x), w, evaluation=evaluation, deployment="tf32")
        np.testing.assert_array_equal(result, expected, strict=True)


def test_each_example_of_a_batch_has_its_own_indices():
    def f(x, at):
        return jnp.zeros(2).at[at].add(x) + x[at[:2]]

    x, at = f32([1, 2, 4], [8, 16, 32]), np.array([[0, 0, 0], [1, 0, 1]], np.int32)
    traced = trace(f, [point(x[0]), at[0]])
    (result,) = Machine(traced.program, Deployment(), Evaluation()).run([x, at])
    assert result.tolist() == [[8, 1], [32, 48]]


def test_an_unknown_kind_is_executed_and_stored():
    traced = trace(lambda x: 1 / x, [point(f32(3))])
    program = traced.program
    operations = tuple(dataclasses.replace(x, kind=Kind()) for x in program.operations)
    machine = Machine(
        dataclasses.replace(program, operations=operations), Deployment.preset("half"), Evaluation()
    )
    assert machine.run([f32([3], [7])])[0].tolist() == [[float(np.float16(1 / n))] for n in (3, 7)]


@pytest.mark.parametrize("name", DETECTORS)
def test_a_fixed_order_opens_each_detector(name):
    detector = Detector.named(name)
    fixed = {(id_of(Sum | Bilinear, detector), 0): detector.trigger}
    total = run(detector, fixed=fixed, tree="pairwise", order="shuffled")
    assert total == 0 if detector.opens_at_zero else total >= 1


def test_a_fixed_order_numbers_the_terms_as_they_are_read_and_spares_other_elements():
    args = point(f32(1, 2, 1)), f32(*[[OMEGA, 0.5, -OMEGA]] * 2), f32(0, 0)
    product = id_of(Bilinear, layer, *args)
    assert sum_terms(layer, *args, operation=product).tolist() == [[OMEGA, 1, -OMEGA]] * 2
    assert run(layer, *args, fixed={(product, 1): [0, 2, 1]}) == [0, 1]
    joined = sum_terms(layer, *args, operation=product + 1, evaluation=Evaluation(join=True))
    assert joined.tolist() == [[OMEGA, 1, -OMEGA, 0]] * 2
    assert run(layer, *args, join=True, fixed={(product + 1, 0): [3, 0, 2, 1]}) == [1, 0]


def test_varied_evaluations_use_every_choice():
    evaluations = varied_evaluations(Deployment(), 16, seed=3)
    for name, choices in CHOICES.items():
        assert {getattr(x, name) for x in evaluations} == set(choices)
    assert {x.rounding for x in varied_evaluations(Deployment(rounding="nearest"), 16, 0)} == {
        "nearest"
    }


def test_a_real_network_agrees_with_jax(shared_data):
    f = from_onnx(shared_data / "wk17a/wk17a_f32.onnx")
    row = np.loadtxt(shared_data / "wk17a/mnist_test_100.csv", delimiter=",", max_rows=1)
    x = (row[1:] / 255).reshape(1, 28, 28).astype(np.float32)
    result = simulate(f, point(x), evaluation=Evaluation(tree="pairwise", fma=True, join=True))
    assert result.argmax() == row[0]
    np.testing.assert_allclose(result, f(x), atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tree": "balanced"}, "Choose from sequential"),
        ({"block": 0}, "`block` must be from 1"),
        ({"fixed": {(1, 0): [0, 0]}}, "each of 0 to 1 once"),
        ({"fixed": {(9, 0): [0, 1]}}, "No sum or product has the id 9"),
        ({"fixed": {(1, 0): [0, 1, 2]}}, "1 elements of 2 terms"),
        ({"fixed": {(1, 1): [0, 1]}}, "element 1 doesn't fit"),
        ({"rounding": "up", "deployment": Deployment(rounding="nearest")}, "rounds to nearest"),
    ],
)
def test_an_impossible_evaluation_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        run(jnp.sum, f32(1, 2), **options)


def test_a_wide_box_is_refused():
    with pytest.raises(ValueError, match="one point"):
        simulate(jnp.sum, Box(f32(0), f32(1)))
