"""A relational domain keeps its relations through a long `scan`, and stays sound."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from absint import Box, bounds, verify
from absint.domains import FPSoundCrown, FPSoundInterval, FPSoundZonotope, Product, Zonotope
from absint.engine.running.task import running
from absint.frontends import parse_vnnlib
from absint.linear import concretisation
from tests.oracles.floats import assert_contains, points_in

TURN = np.float32(0.99 * np.array([[np.cos(0.5), -np.sin(0.5)], [np.sin(0.5), np.cos(0.5)]]))
BOX = Box.around(np.float32([1, 0]), 1e-3)


@pytest.fixture
def no_loop_is_written_out(monkeypatch):
    monkeypatch.setattr("absint.engine.tracing.UNROLLED_OPERATIONS", 0)


def spiral(length):
    return lambda x: lax.scan(lambda x, _: (x + 0.1 * (TURN @ x - x), None), x, length=length)[0]


def assert_sound(f, box, out):
    points = points_in(box.lower, box.upper, 50)
    for results in (jax.jit(jax.vmap(f))(points), np.stack(list(map(jax.jit(f), points)))):
        assert_contains(out, results)


def test_a_long_linear_loop_keeps_its_relations():
    f = spiral(120)
    out = bounds(f, BOX)
    assert (out.width < 1.2 * 2e-3 * np.abs(jax.jacobian(f)(BOX.lower)).sum(1)).all()
    assert_sound(f, BOX, out)


def everything(x):
    """Constants, counters and scanned rows in, rows out, and a loop within a loop."""
    gain, rows = jnp.sqrt(jnp.float32(2)) / 2, jnp.outer(jnp.arange(5.0), x)

    def trip(carry, row):
        y, count, total, kept, reset = carry
        y = lax.fori_loop(0, 2, lambda _, y: jnp.tanh(gain * (TURN @ y)), y + row[0] / 9 + reset)
        return (y, count + 1, total + y * row[1], kept, jnp.ones(2) * gain), (
            y - kept,
            count,
            gain * 3,
        )

    start = x, 0, jnp.zeros(2), 2 * x, jnp.zeros(2)
    (y, count, total, kept, reset), (ys, counts, gains) = lax.scan(
        trip, start, (rows, np.float32([1, 2, 3, 4, 5])), reverse=True
    )
    return jnp.concatenate([y * count, total, kept, reset, ys.ravel(), counts * x[0], gains])


@pytest.mark.parametrize(
    "domain",
    [FPSoundZonotope(), FPSoundCrown(), Product(FPSoundInterval(), FPSoundZonotope()), Zonotope()],
    ids=lambda x: x.name,
)
def test_a_followed_loop_is_as_tight_as_one_written_out(domain, request):
    box = Box.around(np.float32([1, -0.5]), 0.01)
    written_out = bounds(everything, box, domain=domain)
    request.getfixturevalue("no_loop_is_written_out")
    out = bounds(everything, box, domain=domain)
    np.testing.assert_allclose(
        [out.lower, out.upper], [written_out.lower, written_out.upper], atol=1e-3
    )
    if domain.covers:
        assert_sound(everything, box, out)


def test_the_rounding_of_each_trip_is_kept(no_loop_is_written_out):
    def f(x):
        return lax.scan(lambda y, _: (y + np.float32(2**-25), None), x, length=64)[0] - x

    # In float32 the verifier's own rounding would cover the model's.
    domain = FPSoundZonotope(working_dtype="float64")
    out = bounds(f, Box(np.float32(1), np.float32(1)), domain=domain)
    assert f(jnp.float32(1)) == 0 and out.lower <= 0 < 2**-19 <= out.upper < 1e-4


def test_nan_outlives_a_trip(no_loop_is_written_out):
    def f(x):
        return lax.scan(lambda y, _: (jnp.tanh(y), None), jnp.log(x), length=3)[0]

    assert bounds(f, Box(np.float32(-1), np.float32(1))).maybe_nan


def test_a_pass_that_stops_short_of_the_inputs_is_sound(monkeypatch, no_loop_is_written_out):
    def f(x):
        return lax.scan(lambda y, _: (jnp.tanh(TURN @ y), None), x, length=12)[0]

    box = Box.around(np.float32([1, 0]), 0.05)
    whole = bounds(f, box, domain=FPSoundCrown())
    monkeypatch.setattr(concretisation, "_least_depth", lambda vertex: max(vertex.depth - 12, 0))
    out = bounds(f, box, domain=FPSoundCrown(working_dtype="float32"))
    assert_sound(f, box, out)
    assert (
        whole.width.sum() < out.width.sum() < bounds(f, box, domain=FPSoundInterval()).width.sum()
    )


def test_under_a_callers_jit_a_long_loop_compiles_as_a_loop():
    def size(length):
        return len(jax.jit(lambda box: bounds(spiral(length), box).lower).lower(BOX).as_text())

    assert size(1000) < 1.01 * size(100)


def test_a_search_follows_a_loop_with_computed_constants(no_loop_is_written_out):
    def f(x):
        def trip(y, gain):
            return jax.nn.relu(y[::-1] * (gain / 3) + 1) - 1, None

        return (lax.scan(trip, x, np.float32([3, 1.5, 6, 3]))[0] - x).sum(keepdims=True)

    names = "".join(f"(declare-const X_{at} Real)(assert (<= 0 X_{at} 1))" for at in range(17))
    query = parse_vnnlib(names + "(declare-const Y_0 Real)(assert (>= Y_0 0.01))")
    assert verify(f, query).answer == "unsat"


@pytest.mark.parametrize("domain", [Zonotope(), FPSoundZonotope()], ids=lambda x: x.name)
def test_a_long_delay_line_needs_no_deep_recursion(domain):
    def f(x):
        def shift(line, new):
            return jnp.concatenate([line[1:], new[None]]), None

        return lax.scan(shift, TURN @ jnp.tanh(TURN @ x), np.arange(200, dtype=np.float32))[0]

    out = bounds(f, BOX, domain=domain)
    np.testing.assert_allclose([out.lower, out.upper], [[198, 199]] * 2, 1e-5)


def test_the_factors_of_different_trips_are_not_regrouped():
    def f(x):
        return lax.scan(lambda y, u: (y * u, None), x, np.float32([2, 0.5] * 140))[0]

    out = bounds(f, BOX)
    assert not out.maybe_nan and (out.width < 3e-3).all()
    assert_sound(f, BOX, out)


@pytest.mark.parametrize("compiled", [False, True], ids=["followed", "on boxes"])
def test_two_consumers_of_what_leaves_a_loop_may_round_it_differently(
    compiled, no_loop_is_written_out
):
    """Once the loop is gone, one consumer may read the product rounded, and the other unrounded."""

    def f(x, w):
        def trip(total, _):
            return total + (jnp.stack([narrow, -narrow]).astype("float32").sum()), None

        narrow = w * w
        return lax.scan(trip, x, length=2)[0]

    w = jnp.asarray(1 + 2**-4 + 2**-7, "bfloat16")
    lost = abs(float(w) ** 2 - float(w * w))
    with running("whole" if compiled else "numpy"):
        out = bounds(f, Box(np.float32(0), np.float32(0)), w)
    assert out.lower <= -2 * lost < 0 < 2 * lost <= out.upper < 1
