"""Linear programs on small integers, whose exact range follows from JAX's own Jacobian."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from absint import Box, bounds
from absint.domains import FPSoundInterval, FPSoundZonotope, Interval, Zonotope
from tests.oracles.floats import assert_contains
from tests.oracles.forms import PRODUCTS, integers

SHAPE = (2, 3, 4)
KNOWN = integers(SHAPE, 5)

MOVEMENTS = {
    "reshape": lambda x: x.reshape(4, 6),
    "permuting reshape": lambda x: lax.reshape(x, (6, 4), (2, 0, 1)),
    "transpose": lambda x: x.transpose(2, 0, 1),
    "squeeze": lambda x: x[None, :, None].squeeze(0),
    "broadcast": lambda x: jnp.broadcast_to(x[:, :1], (3, 2, 5, 4)),
    "permuting broadcast": lambda x: lax.broadcast_in_dim(x, (4, 2, 2, 3), (1, 3, 0)),
    "reverse": lambda x: jnp.flip(x, (0, 2)),
    "slice": lambda x: lax.slice(x, (1, 0, 1), (2, 3, 4), (1, 2, 2)),
    "dynamic slice": lambda x: lax.dynamic_slice(x, (0, 1, 9), (2, 2, 2)),
    "update": lambda x: lax.dynamic_update_slice(x, x[:1, :2, 2:], (1, 1, 0)),
    "gather": lambda x: x[:, np.array([2, 0, 2, 2, -1])],
    "take with a fill": lambda x: jnp.take(x, np.array([1, 7]), axis=2, fill_value=5),
    "concatenate": lambda x: jnp.concatenate([x, KNOWN, x], 1),
    "stack": lambda x: jnp.stack([x, KNOWN], 2),
    "split": lambda x: jnp.split(x, [1], 2)[1],
    "unstack": lambda x: jnp.unstack(x, axis=1)[2],
    "tile": lambda x: jnp.tile(x, (2, 1, 2)),
    "roll": lambda x: jnp.roll(x, 1, 2),
    "pad": lambda x: lax.pad(x, 7.0, [(0, 1, 0), (-1, 2, 1), (1, 0, 2)]),
    "pad with an input": lambda x: lax.pad(x, x[0, 0, 0], [(1, 1, 0)] * 3),
    "known mask": lambda x: jnp.where(KNOWN > 0, x, 2),
    "copy": lambda x: jnp.copy(lax.stop_gradient(x)),
}

ARITHMETIC = {
    "negate": lambda x: -x,
    "broadcast bias": lambda x: x + KNOWN[0, 0],
    "subtract from": lambda x: KNOWN - x,
    "broadcast operands": lambda x: x[:1, :1] - x[1:, :, :1],
    "scale": lambda x: KNOWN[:, :1] * x,
    "scale that broadcasts the input": lambda x: x[:, :1] * KNOWN,
    "integer scale": lambda x: x * np.arange(4),
    "sum": lambda x: x.sum((0, 2)),
    "total": jnp.sum,
    "sum of no axes": lambda x: lax.reduce_sum(x, ()),
    "sum of nothing": lambda x: x[:, :0].sum(1),
    "window sum": lambda x: lax.reduce_window(x, 0.0, lax.add, (1, 2, 3), (1, 1, 2), "SAME"),
    "dilated window sum": lambda x: lax.reduce_window(
        x, 0.0, lax.add, (1, 2, 2), (1, 1, 1), [(0, 0), (1, 0), (0, 1)], (1, 2, 1), (1, 1, 2)
    ),
    "divide": lambda x: x / 4,
    "mean": lambda x: x.mean(2),
}


def integer_box(shape, seed=0):
    centre = integers(shape, seed)
    radius = np.abs(integers(shape, seed + 1)) - 1
    return Box(centre - radius, centre + radius)


def exact_range(f, box):
    """The two ends of an affine function's range, on the first axis."""
    centre, radius = (box.lower + box.upper) / 2, box.width / 2
    steps = np.eye(centre.size, dtype=np.float32).reshape(-1, *centre.shape) * radius
    results = jax.jit(jax.vmap(f))(np.concatenate([centre[None], centre + steps]))

    def ends(y):
        spread = np.abs(y[1:] - y[0]).sum(0)
        return np.stack([y[0] - spread, y[0] + spread])

    return jax.tree.map(ends, jax.device_get(results))


def check(f, box, domain):
    expected, out = exact_range(f, box), bounds(f, box, domain=domain)
    assert not out.maybe_nan
    if out.float_sound:
        assert_contains(out, expected)

    def compare(path, lower, upper, ends):
        slack = 1e-4 * np.abs(ends).max() + 1e-30
        np.testing.assert_allclose(
            np.stack([lower, upper]), ends, 0, slack, err_msg=str(path), strict=True
        )

    jax.tree.map_with_path(compare, out.lower, out.upper, expected)


def entangle(x):
    """Make neighbours share inputs, so that only a correct backward pass finds the exact range."""
    return x - 2 * jnp.roll(x, 1)


def on_both_sides(case, prepare=lambda x: x):
    """One function of a flat input that feeds each operand of a product in turn."""
    left, right = integers(case.shapes[0], 3), integers(case.shapes[1], 4)

    def f(x):
        x = prepare(x)
        first, second = x[: left.size].reshape(left.shape), x[: right.size].reshape(right.shape)
        return case.function(first, right), case.function(left, second)

    return f, integer_box(max(left.size, right.size))


@pytest.mark.parametrize("name", PRODUCTS)
def test_sound_intervals_are_tight_on_every_product(name):
    check(*on_both_sides(PRODUCTS[name]), FPSoundInterval())


@pytest.mark.parametrize("name", PRODUCTS)
def test_zonotopes_are_exact_on_every_product(name):
    check(*on_both_sides(PRODUCTS[name], entangle), Zonotope())


@pytest.mark.parametrize("name", ["crossed batch", "all dilated", "batch groups"])
def test_sound_zonotopes_are_tight_on_products(name):
    check(*on_both_sides(PRODUCTS[name], entangle), FPSoundZonotope())


def run_all(table, prepare, x):
    x = prepare(x)
    return {name: f(x) for name, f in table.items()}


@pytest.mark.parametrize("table", [MOVEMENTS, ARITHMETIC], ids=["movement", "arithmetic"])
@pytest.mark.parametrize("kind", [Interval, FPSoundInterval, Zonotope, FPSoundZonotope])
def test_movements_sums_and_scalings_are_tight(table, kind):
    prepare = entangle if kind().relational else jnp.asarray
    check(partial(run_all, table, prepare), integer_box(SHAPE), kind())


@pytest.mark.parametrize("kind", [FPSoundInterval, FPSoundZonotope])
def test_moving_data_adds_no_rounding_error(kind):
    f, box = partial(run_all, MOVEMENTS, jnp.asarray), integer_box(SHAPE)
    out = bounds(f, box, domain=kind())
    jax.tree.map(
        np.testing.assert_array_equal, (out.lower, out.upper), (f(box.lower), f(box.upper))
    )


@pytest.mark.parametrize("kind", [FPSoundInterval, FPSoundZonotope])
@pytest.mark.parametrize("name", ["inner batch", "feature groups"])
def test_a_product_of_two_boxes_contains_its_corners(name, kind):
    case = PRODUCTS[name]
    boxes = [integer_box(shape, seed) for seed, shape in enumerate(case.shapes)]
    rng = np.random.default_rng(0)
    corners = [np.where(rng.random((500, *b.lower.shape)) < 0.5, b.lower, b.upper) for b in boxes]
    out = bounds(case.function, *boxes, domain=kind())
    assert_contains(out, jax.vmap(case.function)(*corners))
    assert np.all(out.width <= 2.01 * case.function(*(box.magnitude for box in boxes)))
