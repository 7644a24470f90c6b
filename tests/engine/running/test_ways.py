"""Every way of running is sound and repeatable, and work is shared between layers and calls."""

import gc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from threadpoolctl import threadpool_info

from absint import Box, bounds, certified_radius, verify_robustness
from absint.domains import FPSoundCrown, FPSoundInterval, FPSoundZonotope, Interval
from absint.engine.analysis import Analysis
from absint.engine.running.schedule import _reachable
from absint.engine.running.task import Task, running
from absint.properties.regions import Examples
from absint.testing import check_domain
from absint.verification.classifier import trace_classifier
from absint.verification.robustness import _verify
from examples.dense_zonotope import DenseZonotope
from tests.oracles.floats import assert_contains

INPUTS = np.float32(np.random.default_rng(0).normal(size=(50, 6)))


def network(depth, activation=jax.nn.relu):
    rng = np.random.default_rng(depth)
    layers = [np.float32(rng.normal(size=(6, 6))) / 2 for _ in range(depth)]

    def f(x):
        for w in layers[:-1]:
            x = activation(w @ x + w[0])
        return layers[-1] @ x

    return f


def margins(f, inputs=INPUTS, **options):
    return verify_robustness(f, inputs, [0] * len(inputs), eps=0.05, **options).margin


@contextmanager
def compilations():
    found = []

    def note(event, *_, **__):
        found.extend([event] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        yield found
    finally:
        jax.monitoring.unregister_event_duration_listener(note)


def task_of(f, domain):
    examples = Examples.checked(f, INPUTS, [0] * len(INPUTS), 0.05, None, None)
    traced = trace_classifier(f, examples, domain)
    static = (Analysis.of(traced.program, domain),)
    return Task.of(_verify, static, (traced.inputs[1:],), (examples.take(np.arange(1)),))


def test_all_ways_agree_and_each_repeats_its_bits():
    f, found = network(3), {}
    for way in ("by size", "numpy", "steps", "whole"):
        with running(way):
            found[way] = margins(f)
            assert margins(f).tobytes() == found[way].tobytes()
        np.testing.assert_allclose(found[way], found["by size"], atol=1e-4)
    assert margins(f, compile=True).tobytes() == found["whole"].tobytes()


def test_compiled_steps_contain_every_simulated_evaluation():
    with running("steps"):
        report = check_domain(FPSoundZonotope(), cases=["network"])
    assert report.finite > 0.5 * report.comparisons


@pytest.mark.parametrize("domain", [FPSoundZonotope(), DenseZonotope()], ids=lambda x: x.name)
def test_another_batch_size_or_entry_point_compiles_nothing(domain):
    f = network(3)
    margins(f, domain=domain)
    with compilations() as found:
        for count in (1, 7, 33):
            margins(f, INPUTS[:count], domain=domain)
        certified_radius(f, INPUTS[:5], [0] * 5, steps=2, domain=domain)
        bounds(f, Box.around(INPUTS[0], 0.1), domain=domain)
    assert found == []


@pytest.mark.parametrize("activation", [jax.nn.relu, jax.nn.gelu])
def test_more_layers_of_one_shape_add_no_step_but_their_passes(activation):
    shallow, deep = (task_of(network(depth, activation), FPSoundCrown()) for depth in (4, 8))

    def arithmetic(task):
        steps = (x for x in _reachable(task.routine) if not x.needs_xla and x is not task.routine)
        return sum(
            x.size - sum(y.size * n for y, n in (x.each.calls + x.shared.calls).items()) > 9
            for x in steps
        )

    assert 10 < arithmetic(deep) <= arithmetic(shallow) + 4


def test_a_large_batch_is_compiled_whole_and_a_small_one_is_not():
    task = task_of(network(3), FPSoundZonotope())
    assert all(routine.needs_xla for routine in task.compiled(100, calls=1))
    assert list(task.compiled(1024, calls=10_000)) == [task.routine]


def test_a_domain_with_an_effect_runs_compiled(capsys):
    @dataclass(frozen=True, kw_only=True)
    class Talking(Interval):
        def from_box(self, box):
            jax.debug.print("from {}", box.lower)
            return super().from_box(box)

    out = bounds(jnp.negative, Box(np.float32([1]), np.float32([2])), domain=Talking())
    jax.effects_barrier()
    assert (out.lower, out.upper) == (-2, -1) and "from [1.]" in capsys.readouterr().out


def test_concrete_bounds_can_be_asked_for_inside_a_trace():
    box = Box(np.float32([1]), np.float32([2]))
    assert jax.jit(lambda x: x + bounds(jnp.negative, box, domain=Interval()).lower)(1.0) == -1


def test_the_process_is_left_as_it_was():
    before = gc.isenabled(), [x["num_threads"] for x in threadpool_info()]
    margins(network(2), domain=FPSoundInterval())
    assert (gc.isenabled(), [x["num_threads"] for x in threadpool_info()]) == before


def test_threads_leave_the_process_as_it_was():
    before = gc.isenabled(), [x["num_threads"] for x in threadpool_info()]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda depth: margins(network(depth)), [2, 3, 4, 5] * 2))
    assert (
        gc.isenabled(),
        [x["num_threads"] for x in threadpool_info()][: len(before[1])],
    ) == before


def test_a_cast_to_four_bits_saturates_as_in_xla():
    w = np.float32([1, -30, 9, 100])
    out = bounds(
        lambda x, w: x * w.astype(jnp.int4).astype("float32"), Box(w * 0 + 1, w * 0 + 1), w
    )
    np.testing.assert_allclose([out.lower, out.upper], [[1, -8, 7, 7]] * 2, 1e-5)
    assert_contains(out, np.float32([[1, -8, 7, 7]]))


def test_a_random_key_may_be_an_argument_or_captured():
    key, box = jax.random.key(0), Box(np.float32([1, 2]), np.float32([1, 2]))

    def f(x, key=key):
        return x + (jax.random.key_data(key) % 7 + np.uint32([3, 0])).astype("float32")

    for out in (bounds(f, box, domain=Interval()), bounds(f, box, key, domain=Interval())):
        np.testing.assert_allclose(out.lower, [4, 2], 1e-5)
    assert verify_robustness(f, [[1.0, 2.0]], [0], eps=0.1, domain=Interval()).verified.all()
