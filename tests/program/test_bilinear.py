"""Our products, their transposes, term counts and receptive fields agree with JAX's Jacobians."""

import jax
import numpy as np
import pytest

from absint.program.convolution import Convolution
from absint.program.products import Dot
from tests.oracles.forms import PRODUCTS, integers


def form_of(case):
    (equation,) = jax.make_jaxpr(case.function)(*map(integers, case.shapes)).eqns
    target, p = equation.outvars[0].aval.shape, equation.params
    if equation.primitive.name == "dot_general":
        return Dot(case.shapes, target, *p["dimension_numbers"])
    names = "window_strides padding lhs_dilation rhs_dilation dimension_numbers"
    groups = p["feature_group_count"], p["batch_group_count"]
    return Convolution(case.shapes, target, *(p[name] for name in names.split()), *groups)


@pytest.fixture(scope="module", params=PRODUCTS)
def product(request):
    """A form, operands, and JAX's result and Jacobians for them."""
    case = PRODUCTS[request.param]
    operands = integers(case.shapes[0], 0), integers(case.shapes[1], 1)
    reference = jax.jit(lambda *x: (case.function(*x), jax.jacfwd(case.function, (0, 1))(*x)))
    return form_of(case), operands, *jax.device_get(reference(*operands))


def test_the_form_and_its_transposes_are_jaxs(product):
    form, operands, expected, jacobians = product
    rows = integers((*form.target, 3), 2)

    def run(left, right, rows):
        results = [form(left, right)]
        if isinstance(form, Convolution):
            results.append(form.by_products(left, right))
        return results, [form.pull_back(0, right, rows), form.pull_back(1, left, rows)]

    results, pulled = jax.jit(run)(*operands, rows)
    for result in results:
        np.testing.assert_array_equal(result, expected, strict=True)
    axes = list(range(expected.ndim))
    for ours, jacobian in zip(pulled, jacobians, strict=True):
        np.testing.assert_array_equal(ours, np.tensordot(jacobian, rows, (axes, axes)), strict=True)


def test_term_counts_are_never_too_low(product):
    form, _, expected, jacobians = product
    for side, jacobian in enumerate(jacobians):
        used = jacobian.reshape(expected.size, -1) != 0
        assert used.sum(1).max() <= form.fan_in
        assert used.sum(0).max() <= form.fan_out(side)


def test_receptive_fields_hold_every_element_that_is_read(product):
    form, _, expected, jacobians = product
    for side, jacobian in enumerate(jacobians):
        used = np.nonzero(jacobian)
        for axis, (source_axis, reads) in form.receptive_field(side).items():
            assert reads.toarray()[used[axis], used[expected.ndim + source_axis]].all()
