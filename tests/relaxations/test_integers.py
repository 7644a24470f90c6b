"""Bounds on integer arithmetic and on positions, against Python's integers."""

import operator
from fractions import Fraction
from itertools import combinations_with_replacement, product

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from absint import Box
from absint.relaxations import integers
from tests.oracles.floats import assert_contains


def quotient(a, b):
    return int(Fraction(a, b))


ARITHMETIC = {
    integers.add: operator.add,
    integers.subtract: operator.sub,
    integers.multiply: operator.mul,
    integers.divide: quotient,
    integers.remainder: lambda a, b: a - quotient(a, b) * b,
}


def boxed(ranges):
    return Box(*np.float32(ranges).T)


@pytest.mark.parametrize("image", ARITHMETIC, ids=lambda image: image.__name__)
def test_integer_arithmetic_is_bounded_and_a_known_result_stays_known(image):
    small = list(combinations_with_replacement(range(-6, 7), 2))
    # A float32 holds these operands, but not their results.
    large = [(x, x) for x in (4097, -4099, 2**24 - 1, 2**24 + 2, -(2**30), 3 * 2**27)]
    pairs = list(product(small + large, repeat=2))
    out = jax.jit(image)(*map(boxed, zip(*pairs, strict=True)))
    for (a, b), lower, upper in zip(pairs, out.lower.tolist(), out.upper.tolist(), strict=True):
        try:
            operands = product(range(a[0], a[1] + 1), range(b[0], b[1] + 1))
            results = {ARITHMETIC[image](*each) for each in operands}
        except ZeroDivisionError:
            results = {-np.inf, np.inf}
        assert lower <= min(results) <= max(results) <= upper, (a, b)
        if a[0] == a[1] and b[0] == b[1] != 0 and max(abs(a[0]), abs(b[0])) < 7:
            assert lower == upper, (a, b)


def test_a_sum_of_integers_that_floats_would_round_is_covered():
    terms = np.float32([[2**24, 1, 0], [5, -7, 1]])
    out = integers.total(Box(terms, terms), add_up=lambda x: jnp.sum(x, 1))
    assert_contains(out, np.array([2**24 + 1, -1]))
    assert out.width[1] == 0


@pytest.mark.parametrize(("sign", "position"), [(1, np.argmax), (-1, np.argmin)])
def test_the_bounds_on_a_position_are_the_first_and_the_last_that_can_win(sign, position):
    rows = list(product(combinations_with_replacement(range(3), 2), repeat=3))
    out = integers.first_extremum(Box(*np.moveaxis(np.float32(rows), 2, 0)), sign=sign, axis=1)
    winners = [[position(x) for x in product(*row)] for row in rows]
    np.testing.assert_array_equal(out.lower, list(map(min, winners)))
    np.testing.assert_array_equal(out.upper, list(map(max, winners)))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32, np.int64])
def test_overflow_starts_where_the_type_ends(dtype):
    limits = np.iinfo(dtype)
    ends = np.float32([limits.min, limits.max + 1])
    x = np.concatenate([ends, ends - 1, np.nextafter(ends, np.float32(-np.inf))]).round()
    expected = [not limits.min <= int(each) <= limits.max for each in x]
    np.testing.assert_array_equal(integers.may_overflow(Box(x, x), dtype), expected)
