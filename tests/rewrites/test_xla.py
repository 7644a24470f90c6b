"""The rewrites of XLA in docs/rewrites.md.

Each test states what the rewritten program gives, since not every JAX does every rewrite, and also
runs the real thing. NumPy runs the verifier, which is many times quicker than compiling it.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from absint import Box, bounds
from absint.domains import FPSoundInterval, FPSoundZonotope
from absint.engine.tracing import trace
from benchmarks.fuzz.search import compare

f16, f32 = np.float16, np.float32
ONES, ZEROS, INFINITE = (np.full(2, value, f32) for value in (1, 0, np.inf))


def bounded(f, *points, domain=None):
    boxes = [Box(x, x) for x in points]
    return bounds(f, *boxes, domain=domain or FPSoundInterval())


def assert_covered(f, *points, rewritten, domain=None):
    results = {"eager": f(*map(jnp.asarray, points)), "jit": jax.jit(f)(*points)}
    results["rewritten"] = np.broadcast_to(rewritten, results["jit"].shape)
    assert compare(bounded(f, *points, domain=domain), results).failure == ""


def assert_tight(f, *points):
    out = bounded(f, *points)
    assert not out.maybe_nan
    assert np.all(out.width <= 1e-4 * np.abs(out.lower))


def one_trip(step, y):
    return lax.while_loop(lambda s: s[0] < 1, lambda s: (s[0] + 1, step(s[1])), (0, y))[1]


def one_by_one(y, weight):
    return (y[:, None] @ f32([[weight]]))[:, 0]


VANISHING = {
    "a folded condition": lambda y: jnp.where(jnp.asarray(ONES) * 2 > 0, y, 0),
    "a folded branch": lambda y: lax.cond(jnp.sum(ONES) > 0, lambda: y, lambda: -y),
    "a condition of known sign": lambda y: jnp.where(jnp.abs(y) >= 0, y, 0),
    "a condition or True": lambda y: jnp.where((y < 0) | (ONES > 0), y, 0),
    "equal cases": lambda y: jnp.where(y[::-1] > 0, y, y),
    "cases that become equal": lambda y: jnp.where(y > 0, y, y * ONES),
    "maximum with itself": lambda y: jnp.maximum(y, y + ZEROS),
    "infinite limits": lambda y: jnp.clip(y, -INFINITE, INFINITE),
    "maximum of one element": lambda y: y[None].max(0),
    "maximum of a concatenation": lambda y: jnp.stack([y, -INFINITE]).max(0),
    "maximum of copies": lambda y: jnp.broadcast_to(y, (3, 2)).max(0),
    "window of one element": lambda y: lax.reduce_window(y, -np.inf, lax.max, (1,), (1,), "VALID"),
    "first power": lambda y: y**ONES,
    "logarithm of an exponential": lambda y: jnp.log(jnp.exp(y) * ONES),
    "matrix of one 1": lambda y: one_by_one(y, 1),
    "loop of one trip": lambda y: one_trip(lambda h: h * 2, y) * 0.5,
    "loop that changes nothing": lambda y: lax.fori_loop(0, 3, lambda _, h: h * ONES, y),
}


@pytest.mark.parametrize("name", VANISHING)
def test_scalings_merge_across_a_step_that_vanishes(name):
    def f(x, c=1e20):
        return VANISHING[name](x * c) * c

    assert_covered(f, f32([1e-20, 1e-19]) / 100, rewritten=np.inf)
    assert_tight(partial(f, c=2.0), f32([1, 2]))


@pytest.mark.parametrize("name", VANISHING)
def test_sums_merge_across_a_step_that_vanishes(name):
    x = np.full(2, -3e38, f32)
    assert_covered(lambda x: VANISHING[name](x + 3e38) + 3e38, x, rewritten=np.inf)


def test_sums_merge_across_two_reciprocals():
    x = f32([-2.99e38, -2.995e38])
    assert_covered(lambda x: 1 / (1 / (x + 3e38)) + 3e38, x, rewritten=np.inf)


def test_merging_is_covered_in_a_relational_domain():
    def f(x):
        return VANISHING["a folded condition"](x + 3e38) + 3e38

    assert_covered(f, np.full(2, -3e38, f32), rewritten=np.inf, domain=FPSoundZonotope())


LARGE = f32([1e20, 2e20])
REAPPEARING = {
    "plus zero": lambda y: y + ZEROS,
    "plus and minus one": lambda y: y + 1 - 1,
    "plus a folded zero": lambda y: y + jnp.where(ONES > 0, 0, y),
    "times one between them": lambda y: (y + 1) * ONES - 1,
    "scalings that cancel between them": lambda y: (y + 1) * 2 * 0.5 - 1,
    "a choice between them": lambda y: jnp.maximum(y + 1, -INFINITE) - 1,
    "plus an empty sum": lambda y: y + y[:0].sum(),
    "absolute value": jnp.abs,
    "sum of copies": lambda y: jnp.broadcast_to(y, (2, 2)).sum(0),
    "sum of one term": lambda y: y[None].sum(0),
    "moved": lambda y: (y + ZEROS)[None].T.ravel(),
}


@pytest.mark.parametrize("name", REAPPEARING)
def test_a_product_reappears_when_constants_cancel(name):
    def f(x, c=LARGE):
        return REAPPEARING[name](x * c) ** 2

    assert_covered(f, f32([1e-18, 1e-18]), rewritten=np.inf)
    assert_tight(partial(f, c=f32([2, 3])), f32([1, 2]))


def test_a_constant_that_is_not_zero_ends_a_product():
    assert_tight(lambda x: (x * LARGE + ONES) ** 2, f32([1e-20, 1e-20]))


POWERS = {
    "square": jnp.square,
    "product with itself": lambda y: y * y,
    "cube": lambda y: y**3,
    "exponent in an array": lambda y: y ** (2 * ONES),
    "reciprocal of a square": lambda y: y**-2,
}


@pytest.mark.parametrize("name", POWERS)
@pytest.mark.parametrize("factor", [1e-25, 1e25])
def test_the_power_of_a_product_is_regrouped(name, factor):
    # One factor's power is 0, and the other's infinite.
    scale, x = f32([factor, 2 * factor]), f32([1 / factor, 1 / factor])
    assert_covered(lambda x: POWERS[name](x * scale), x, rewritten=np.nan)


def test_the_square_of_a_small_factor_underflows():
    scale = f16([2.0**-8, 2.0**-9])
    assert_covered(lambda x: (x * scale) ** 2, f16([60, 60]), rewritten=0)


@pytest.mark.parametrize(
    "undo", [jnp.abs, lambda y: jnp.sqrt(y) ** 2, lambda y: lax.rsqrt(y) ** -2]
)
def test_a_function_of_a_square_vanishes(undo):
    def f(x):
        return undo(jnp.square(x * f32([1e10, 2e10]))) * LARGE

    assert_covered(f, f32([1e-12, 1e-12]), rewritten=np.inf)


def test_the_logarithm_of_a_power_is_a_multiple():
    assert_covered(lambda x: jnp.log(x**60.0) * 1e37, f32([1, 1]), rewritten=np.nan)


def test_erfc_squares_its_operand():
    assert_covered(lambda x: lax.erfc(x / LARGE), LARGE, rewritten=np.nan)
    assert_tight(lambda x: lax.erfc(x / f32([2, 3])), f32([1, 1]))


@pytest.mark.parametrize(
    "f", [lambda a, y: (a + a) / y / y[::-1], lambda a, y: (a + a) / y * (1 / y[::-1])]
)
def test_the_divisors_of_a_sum_are_multiplied(f):
    assert_covered(f, f16([2000, 2000]), f16([260, 300]), rewritten=0)


@pytest.mark.parametrize("combine", [jnp.multiply, lambda y, e: y / e * e * e])
def test_a_product_of_exponentials_rounds_their_sum(combine):
    def f(a, b):
        y = jnp.exp(a)
        for _ in range(20):
            y = combine(y, jnp.exp(b))
        return y

    # Each b is lost beside a, or if the sum is rounded up counts as a whole unit.
    for exponent in (64, 64 + 20 * 2.0**-17):
        assert_covered(f, f32([64]), f32([2.0**-19]), rewritten=np.exp(exponent))


def test_a_power_of_an_exponential_rounds_a_sum():
    def f(a):
        y = jnp.exp(a)
        for _ in range(4):
            y = y * y
        return y

    # Four additions, each of which may err by μ for all that the bounds assume.
    a = f32([5.5])
    assert_covered(f, a, rewritten=np.exp(88 * (1 + 4 * 2.0**-23)))
    assert np.isfinite(bounded(f, a).upper).all()


SMALL_PRODUCTS = {
    "matrices": lambda x, c: one_by_one(one_by_one(x, c), c),
    "matrix and scale": lambda x, c: one_by_one(x, c)[::-1] ** 2,
    "convolutions": lambda x, c: lax.conv(
        lax.conv(x[None, None], f32([[[c]]]), (1,), "VALID"), f32([[[c]]]), (1,), "VALID"
    ),
    "vectors": lambda x, c: (x * c + ZEROS) @ f32([c, c]),
}


@pytest.mark.parametrize("name", SMALL_PRODUCTS)
def test_a_small_matrix_product_is_an_elementwise_one(name):
    assert_covered(partial(SMALL_PRODUCTS[name], c=1e20), f32([1e-30, 1e-30]), rewritten=np.inf)
    assert_tight(partial(SMALL_PRODUCTS[name], c=2.0), f32([1, 2]))


def test_a_product_with_ones_joins_two_reductions():
    x = np.full((16, 16), 2.0**-8, f32)
    x[0, 0] = 2**24
    # In one sum that rounds up, each of the 255 small terms adds 2.
    assert_covered(lambda x: x.sum(1) @ np.ones(16, f32), x, rewritten=2**24 + 510)
    assert bounded(lambda x: x.sum(1) @ np.linspace(1, 2, 16, dtype=f32), x).upper < 2**24 + 200


LOOPS = {
    "one trip": lambda y, c: one_trip(lambda h: h * c, y),
    "invariant code": lambda y, c: lax.fori_loop(0, 3, lambda _, h: jnp.maximum(h, y * c), 0 * y),
}


@pytest.mark.parametrize("name", LOOPS)
def test_code_moves_out_of_a_loop(name):
    def f(x, c=1e20):
        return LOOPS[name](x * c, c)

    assert_covered(f, f32([1e-30, 1e-30]), rewritten=np.inf)
    assert_tight(partial(f, c=2.0), f32([1, 2]))


@pytest.mark.parametrize("exponents", [[-1, -3], [-5, -2]])
def test_a_negative_power_of_zero_has_either_sign(exponents):
    assert_covered(lambda x: x ** f32(exponents), f32([-0.0, -0.0]), rewritten=-np.inf)
    assert_covered(jnp.power, f32([-0.0, -0.0]), f32(exponents), rewritten=-np.inf)


def test_no_step_of_an_ordinary_activation_is_marked():
    def f(x):
        h = np.ones((2, 2), f32) @ x + ONES
        names = "relu leaky_relu elu selu gelu silu softplus relu6 hard_tanh softmax log_softmax"
        by_hand = (
            jnp.log(1 + jnp.exp(h)),
            jnp.where(h > 0, h, h * (ONES / 4)),
            jnp.clip(h, -ONES, ONES),
        )
        return [getattr(jax.nn, name)(h) for name in names.split()], by_hand

    def marked(program):
        for operation in program.operations:
            # A single number that may be zero only keeps a product's factors in view.
            if operation.may_merge and operation.primitive not in ("add", "sub", "chain"):
                yield operation.primitive, operation.source
            for body in operation.kind.bodies:
                yield from marked(body)

    assert list(marked(trace(f, [Box(ONES, ONES)]).program)) == []
