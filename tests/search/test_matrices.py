"""The search's own linear maps against JAX's, on integers, with which nothing rounds."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.nn import relu

from absint.program.products import Dot
from absint.search.network.exporting import matrix_of
from absint.search.network.matrices import Product, Sparse, spread
from absint.search.proof.cones import ConeColumns
from absint.search.proof.passes import back_substitute
from absint.search.proof.relaxation import Columns
from tests.oracles.forms import DOTS, PRODUCTS, dot, integers
from tests.program.test_bilinear import form_of
from tests.search.support import query, root_and_goal

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def run(function, shared, stack):
    return np.asarray(jax.jit(jax.vmap(partial(function, shared)))(np.float32(stack)), float)


def assert_is_the_matrix(matrix, expected):
    outputs, inputs = map(np.eye, expected.shape)
    np.testing.assert_array_equal(matrix.apply(inputs), expected)
    np.testing.assert_array_equal(matrix.apply(inputs, absolute=True), np.abs(expected))
    np.testing.assert_array_equal(matrix.pull_back(outputs), expected.T)
    assert matrix.mixes or np.count_nonzero(expected, 1).max() <= 1
    assert matrix.copies or np.count_nonzero(expected, 0).max() <= 1
    results = np.random.default_rng(0).random(len(outputs)) < 0.3
    results[-1] = True
    elements = np.zeros(len(inputs), bool) | matrix.reads(results)
    assert not expected[results][:, ~elements].any()
    cropped = matrix.cropped(results, elements)(np.eye(results.sum()))
    np.testing.assert_array_equal(cropped, expected[results][:, elements].T)


def jacobian(function, shape):
    return np.asarray(jax.jit(jax.jacfwd(function))(np.zeros(shape, np.float32)), float).reshape(
        -1, np.prod(shape, dtype=int)
    )


@pytest.mark.parametrize(
    ("name", "side"), [*((x, 0) for x in PRODUCTS), *((x, 1) for x in (*DOTS, "strided"))]
)
def test_a_product_with_weights_is_jaxs(name, side):
    case = PRODUCTS[name]
    weights = integers(case.shapes[1 - side])
    expected = jacobian(lambda x: case.function(*(x, weights)[:: 1 - 2 * side]), case.shapes[side])
    assert_is_the_matrix(
        matrix_of(form_of(case).bind(side, weights), expected.shape, run), expected
    )


def test_weights_that_are_mostly_zero_are_jaxs():
    case, weights = dot((4, 5), (5, 3, 4), ((1, 0), (0, 2))), np.zeros((5, 3, 4), np.float32)
    weights[3, 1, 2] = -2
    expected = jacobian(lambda x: case.function(x, weights), (4, 5))
    matrix = matrix_of(form_of(case).bind(0, weights), expected.shape, run)
    assert isinstance(matrix, Sparse)
    assert_is_the_matrix(matrix, expected)


@pytest.mark.parametrize("name", DOTS)
def test_a_product_of_two_nodes_is_jaxs(name):
    case, form = DOTS[name], form_of(DOTS[name])
    assert isinstance(form, Dot)
    operands, rows = list(map(integers, case.shapes, (0, 1))), integers(form.target, 2)
    result, transpose = jax.vjp(case.function, *operands)
    product, columns = Product(form), [x.reshape(-1, 1) for x in operands]
    np.testing.assert_array_equal(product(*columns).ravel(), np.ravel(result))
    for side, expected in enumerate(transpose(rows)):
        pulled = product.pull_back(side, columns[1 - side], rows.reshape(-1, 1))
        np.testing.assert_array_equal(pulled.ravel(), np.ravel(expected))


def test_moves_sums_and_scalings_are_jaxs():
    def f(x):
        grid = jnp.pad(x.reshape(2, 3).T, ((1, 0), (0, 1)))[::-1] * np.float32([2, -1, 3])
        pooled = lax.reduce_window(grid, 0.0, lax.add, (2, 2), (1, 1), "VALID")
        rest = x[np.array([5, 0, 0])] - jnp.cumsum(x)[3:] + grid.sum(0)
        return jnp.concatenate([(pooled + x[:2]).ravel(), rest])

    unsafe = (f"(<= Y_{at} 0)" for at in range(9))
    root, goal = root_and_goal(f, query([-1] * 6, [1] * 6, 9, *unsafe))
    seeds = {root.network.target: np.eye(len(goal.rows.lower))}
    slopes = back_substitute(Columns(root.relaxation()), seeds).slopes
    np.testing.assert_array_equal(slopes.T, goal.rows.lower @ jacobian(f, (6,)))


def test_a_cropped_pass_is_the_whole_one():
    """They differ only in the order of their sums. The lower half of the image is fixed."""
    first, second = integers((2, 1, 2, 2)) / 4, integers((2, 2, 2, 2), 1) / 4

    def f(x):
        hidden = relu(lax.conv(x.reshape(1, 1, 5, 5), first, (1, 1), "VALID") + 0.5)
        hidden = jnp.tanh(lax.conv(hidden, second, (1, 1), "SAME") + hidden)
        return relu(lax.conv(hidden, second, (2, 2), "VALID") - 0.25).sum(keepdims=True).ravel()

    root, _ = root_and_goal(f, query([-1] * 12 + [1] * 13, [1] * 25, 1, "(<= Y_0 0)"))
    root.tighten("bending")
    network, at = root.network, max(root.network.neurons)
    for narrows, element in ((False, 0), (False, 7), (True, 1)):
        relaxation, mask = root.relaxation(narrows=narrows), np.arange(8) % 4 == element % 4
        masks, seed = network.cone(at, mask), np.float64([[1, -1, 0], [0, 0, 1]])
        assert not masks[0].all() or element == 0
        cropped = back_substitute(ConeColumns(relaxation, masks), {at: seed})
        whole = back_substitute(Columns(relaxation), {at: spread(seed, mask)})
        np.testing.assert_allclose(cropped.bound, whole.bound, rtol=1e-13)
        np.testing.assert_allclose(cropped.noise, whole.noise, rtol=1e-13)
