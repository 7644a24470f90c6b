"""The lines of a search, for any α, against exact values."""

import itertools
from fractions import Fraction

import jax.numpy as jnp
import mpmath
import numpy as np
import pytest

from absint.program.products import Dot, Multiply
from absint.search.network.matrices import Product
from absint.search.proof.lines import Curve, Kink, Planes
from absint.search.proof.relaxation import Relaxation
from tests.oracles.floats import assert_between, fractions, points_in
from tests.search.support import query, root_and_goal

GAMMA, COLUMNS = 2.0**-44, 200

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def intervals(rng, count, powers=6):
    ends = rng.normal(size=(2, count, COLUMNS)) * 2.0 ** rng.integers(-powers, powers, COLUMNS)
    return np.sort(ends, 0)


def any_alpha(lines, rng):
    """Two thirds are at a limit."""
    least, _, most = lines.limits()
    return np.clip(rng.uniform(-3, 3, (len(least), COLUMNS)), least, most)


def assert_above(lines, rows, alpha, operands, exact):
    """What `pull_back` returns is at least Σ rows · exact, at these operands."""
    constant, slopes = lines.pull_back(rows, alpha)
    linear = sum(
        (fractions(a) * fractions(x)).sum(0) for a, x in zip(slopes, operands, strict=True)
    )
    assert np.isfinite(constant).all()
    assert_between(-np.inf, (fractions(rows) * exact).sum(0) - linear, constant)


@pytest.mark.parametrize("left", [0, -1])
def test_the_lines_of_a_kink_hold_for_any_alpha(left):
    rng = np.random.default_rng(0)
    lower, upper = intervals(rng, 1, 60)
    lines = Kink.over(lower, upper, left, slice(None), None, GAMMA)
    # Multiplying by other coefficients rounds, which the node's noise pays for.
    for sign, x in itertools.product((-1, 1), (lower, upper, np.clip(0, lower, upper))):
        exact = np.maximum(fractions(x), left * fractions(x))
        for alpha in (None, any_alpha(lines, rng)):
            assert_above(lines, np.full(x.shape, float(sign)), alpha, [x], exact)


@pytest.mark.parametrize(
    ("function", "real"),
    [(jnp.tanh, mpmath.tanh), (jnp.sin, mpmath.sin), (jnp.floor, mpmath.floor)],
    ids=["tanh", "sin", "floor"],
)
def test_the_lines_of_a_curve_hold_for_any_alpha(function, real):
    rng = np.random.default_rng(0)
    root, _ = root_and_goal(function, query([-99], [99], 1, "(<= Y_0 0)"))
    (at,) = (at for at, node in enumerate(root.network.nodes) if node.function)
    focus, (lower, upper) = root.focus(), intervals(rng, 1, 4)
    relaxation = Relaxation(focus, *focus.start(COLUMNS), [root.noise], spare=True)
    low, high = relaxation.ends(root.network.nodes[at].operands[0])
    low[:], high[:] = lower, upper
    lines = relaxation.lines(at)
    for x in points_in(lower, upper, 12):
        with mpmath.workdps(60):
            exact = np.array([[Fraction(str(real(mpmath.mpf(y)))) for y in x[0].tolist()]])
        assert_above(lines, rng.normal(size=x.shape), any_alpha(lines, rng), [x], exact)


@pytest.mark.parametrize("part", ["slope", "intercept"])
def test_a_curve_pays_for_mixing_and_scaling_its_lines(part):
    """Its lines are the function itself, so they have nothing to spare."""
    rng = np.random.default_rng(0)
    lower, upper = intervals(rng, 1)
    slope, intercept = (rng.normal(size=lower.shape) * (part == x) for x in ("slope", "intercept"))
    each = (np.tile(x, (2, 3, 1, 1)) for x in (slope, intercept))
    lines = Curve.between(*each, lower, upper, GAMMA)
    exact = fractions(slope) * fractions(upper) + fractions(intercept)
    assert_above(lines, rng.normal(size=upper.shape), any_alpha(lines, rng), [upper], exact)


@pytest.mark.parametrize("shrink", [1, 0], ids=["boxes", "points"])
@pytest.mark.parametrize("sums", [False, True], ids=["elementwise", "inner"])
def test_the_planes_of_a_product_hold_for_any_alpha(sums, shrink):
    rng, shapes = np.random.default_rng(0), ((2,), (2,))
    form = Dot(shapes, (), ((0,), (0,))) if sums else Multiply(shapes, (2,))
    boxes = [(x[0], x[shrink]) for x in (intervals(rng, 2), intervals(rng, 2))]
    lines = Planes.over(Product(form), *boxes, GAMMA)
    for x, y in zip(points_in(*boxes[0], 12, 1), points_in(*boxes[1], 12, 2), strict=True):
        terms = fractions(x) * fractions(y)
        exact = terms.sum(0, keepdims=True) if sums else terms
        assert_above(lines, rng.normal(size=exact.shape), any_alpha(lines, rng), [x, y], exact)
