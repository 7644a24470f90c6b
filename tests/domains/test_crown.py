"""CROWN against the textbook algorithm, and its lines against exact arithmetic."""

from fractions import Fraction

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax import lax
from jax.nn import relu

from absint import Box, bounds
from absint.domains import Crown, FPSoundCrown, Interval, Zonotope
from absint.linear import graph
from absint.linear.objective import upper_bound
from absint.linear.relaxation import Alpha, Line, LinearRelaxation
from absint.linear.substitution import BackSubstitution
from absint.numerics.arithmetic import OUTWARD
from absint.relaxations.function import Lines, ParallelRelaxation
from absint.relaxations.table import FUNCTIONS, RELU
from absint.testing import check_domain
from tests.oracles.floats import assert_contains

RNG = np.random.default_rng(0)
WEIGHTS = [RNG.normal(size=shape).astype(np.float32) for shape in ((6, 3), (6, 6), (2, 6))]
BOX = Box.around(np.float32([0.3, -0.2, 0.1]), 0.5)


def network(x):
    return WEIGHTS[2] @ relu(WEIGHTS[1] @ relu(WEIGHTS[0] @ x))


def textbook(weights, lower, upper):
    """CROWN (Zhang et al. 2018) in NumPy, with each layer's bounds cut to its interval bounds."""
    ranges, box = [], (lower, upper)

    def upper_bound(rows):
        total = 0
        for w, (low, high) in reversed(list(zip(weights, ranges, strict=False))):
            chord = np.maximum(high, 0) / (np.maximum(high, 0) - np.minimum(low, 0))
            total += np.maximum(rows, 0) @ (chord * -np.minimum(low, 0))
            rows = np.where(rows > 0, rows * chord, rows * (high > -low)) @ w
        return total + np.maximum(rows * lower, rows * upper).sum(1)

    for w in weights:
        low, high = (pick(w * box[0], w * box[1]).sum(1) for pick in (np.minimum, np.maximum))
        ranges.append((np.maximum(-upper_bound(-w), low), np.minimum(upper_bound(w), high)))
        box = np.maximum(ranges[-1], 0)
    return ranges[-1]


def test_the_bounds_are_the_textbook_ones():
    out = bounds(network, BOX, domain=Crown())
    np.testing.assert_allclose(
        [out.lower, out.upper], textbook(WEIGHTS, BOX.lower, BOX.upper), 1e-5
    )


def test_tuned_slopes_are_tighter_and_interval_layers_looser():
    domains = FPSoundCrown(slope_steps=10), Crown(), Crown(intermediate="interval"), Interval()
    outs = [bounds(network, BOX, domain=domain) for domain in domains]
    widths = [float(out.width.sum()) for out in outs]
    assert widths == sorted(set(widths))
    points = RNG.uniform(BOX.lower, BOX.upper, (2000, 3)).astype(np.float32)
    assert_contains(outs[0], jax.vmap(network)(points))


@pytest.mark.parametrize("width", [40, 400], ids=["side by side", "one example at a time"])
def test_skipping_inactive_neurons_changes_no_bound(width):
    rng = np.random.default_rng(0)
    shapes = (width, 3), (width, width), (2, width)
    weights = [np.float32(rng.normal(size=shape) / shape[1] ** 0.5) for shape in shapes]
    boxes = Box.around(np.float32(rng.normal(size=(3, 3))), np.float32([[0.001], [0.02], [0.5]]))

    def wide(x):
        return weights[2] @ relu(weights[1] @ relu(weights[0] @ x))

    out = jax.vmap(lambda box: bounds(wide, box, domain=Crown(skip_inactive=True)))(boxes)
    for at in range(3):
        expected = textbook(weights, boxes.lower[at], boxes.upper[at])
        np.testing.assert_allclose([out.lower[at], out.upper[at]], expected, 1e-4, 1e-5)


def test_rows_that_share_a_pass_have_the_bounds_of_their_own():
    kernels = RNG.normal(size=(2, 1, 1, 2)).astype(np.float32)

    def convolved(x):
        return lax.conv(relu(lax.conv(x, kernels[0], (1,), "SAME")), kernels[1], (1,), "SAME")

    box = Box.around(RNG.normal(size=(1, 1, 9)), 0.7)
    matrices = [jax.jacobian(lax.conv)(box.lower.astype("f"), k, (1,), "SAME") for k in kernels]
    expected = textbook([np.reshape(w, (9, 9)) for w in matrices], box.lower[0, 0], box.upper[0, 0])
    out = bounds(convolved, box, domain=Crown())
    np.testing.assert_allclose([out.lower[0, 0], out.upper[0, 0]], expected, 1e-4, 1e-6)


@pytest.mark.parametrize(("name", "exact"), [("logistic", mpmath.sigmoid), ("sin", mpmath.sin)])
def test_every_line_is_on_its_side_of_the_real_function(name, exact):
    ends = np.sort(RNG.normal(size=(2, 12)) * np.logspace(-3, 1, 12), 0).astype(np.float32)
    function = jax.jit(lambda box: FUNCTIONS[name].lines(box, OUTWARD, True))
    for sign, side in zip((1, -1), jax.device_get(function(Box(*ends))), strict=True):
        for line in side:
            offsets = line.offsets.lower if sign == 1 else line.offsets.upper
            for low, high, slope, offset in np.vstack([ends, line.slope, offsets]).T.tolist():
                points = map(mpmath.mpf, np.linspace(low, high, 30).tolist())
                assert all(sign * (exact(x) - slope * x - offset) >= 0 for x in points)


def test_a_smooth_function_gets_a_tangent_and_a_chord():
    def difference(x):
        return np.float32([1, -1]) @ jnp.concatenate([jnp.exp(x), x])

    box = Box(np.float32([-2]), np.float32([2]))
    crown, zonotope = (bounds(difference, box, domain=x) for x in (Crown(), Zonotope()))
    assert zonotope.lower < 0 < 0.8 < crown.lower <= 1


def test_the_gaps_of_a_relaxation_hold_in_exact_arithmetic():
    # With a lower end near 0 both lines are nearly one, and the gaps are far below their heights.
    ends = np.float32([-np.logspace(-4, 0.5, 300), RNG.uniform(1, 2, 300)])

    def one(box):
        x = graph.leaf(box, OUTWARD)
        y = graph.relax(x, RELU.lines(box, OUTWARD), RELU.image(box, OUTWARD))
        return y.relaxation.upper[0], y.relaxation.lower[0], x.centre, y.centre

    upper, lower, x_centre, y_centre = jax.jit(one)(Box(*ends))
    columns = np.stack([*ends, *upper, *lower, x_centre, y_centre], 1).tolist()
    for low, high, a, above, b, below, cx, cy in (map(Fraction, row) for row in columns):
        for x in (low, 0, high):
            assert b * (x - cx) - below <= max(x, 0) - cy <= a * (x - cx) + above


def test_a_long_sum_of_gaps_that_cancel_is_bounded_from_above():
    gaps = np.repeat(np.float32([0.1, -0.1]), 2**14)
    rows = np.tile(np.linspace(1.01, 1.99, 16, dtype=np.float32), (len(gaps), 1))

    def bound(gaps, rows):
        zeros = jnp.zeros_like(gaps)
        x = graph.leaf(Box(zeros, zeros), OUTWARD)
        lines = Line(zeros, gaps), Line(zeros, zeros + 1000)
        relaxation = LinearRelaxation(lines, lines)
        y = graph.Vertex(
            arrays=x.arrays._replace(noise=None),
            arithmetic=OUTWARD,
            parents=((relaxation, x),),
            tight=True,
        )
        return BackSubstitution([y, x], tuned=[y]).run({y: rows}, {y: Alpha(None, None)}).bound

    # The exact sum is 0, and the line that isn't used must cost nothing.
    found = np.asarray(jax.jit(bound)(gaps, rows))
    assert (found >= 0).all()
    assert (found < 0.01 * np.abs(gaps) @ rows).all()


@pytest.mark.parametrize(
    ("heights", "share"),
    [((1, -1, -1e-9), 1), ((2e38, -2e38, 2e38), 0.25)],
    ids=["absorbed", "overflowing"],
)
def test_mixing_two_lines_is_paid_for(heights, share):
    # One level line above and two below. A bound on -y must reach the mix of those two.
    def bound(upper, first, second, share):
        zero = jnp.zeros(1)
        relaxations = [
            ParallelRelaxation(zero, Box(x + zero, x + zero)) for x in (upper, first, second)
        ]
        x, lines = graph.leaf(Box(zero, zero), OUTWARD), Lines(relaxations[1:], relaxations[:1])
        y = graph.relax(x, lines, Box(zero - 1, zero + 1))
        plan = BackSubstitution([y, x], tuned=[y])
        return upper_bound(plan, {y: -jnp.ones((1, 1))}, {y: Alpha(share[None, None], None)})[0][0]

    arguments = np.float32([*heights, share])
    _, first, second, share = map(Fraction, arguments.tolist())
    assert float(jax.jit(bound)(*arguments)) >= -(first + share * (second - first))


@pytest.mark.parametrize(
    ("domain", "cases"),
    [
        (FPSoundCrown(), ["network", "tanh"]),
        (FPSoundCrown(slope_steps=2, skip_inactive=True), ["network"]),
        (FPSoundCrown(intermediate="interval"), ["network"]),
    ],
    ids=lambda x: getattr(x, "name", ""),
)
def test_no_simulated_evaluation_escapes(domain, cases):
    report = check_domain(domain, cases=cases)
    assert report.finite > 0.5 * report.comparisons


@pytest.mark.parametrize(
    "options", [{"slope_steps": -1}, {"slope_steps": 0.5}, {"intermediate": 1}]
)
def test_a_wrong_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        FPSoundCrown(**options)
