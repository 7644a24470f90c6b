"""The emulated arithmetic against exact fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest

from absint.numerics.formats import FORMATS
from absint.simulator.rounding import Unit
from tests.oracles import trees

COUNT = 240


def numbers(rng, dtype):
    """Numbers with few or many bits set, near 1 and near both ends of the range."""
    bits, top = trees.FORMATS[dtype]
    sparse = 2 ** (bits - 1) + rng.choice([0, 1, 2 ** (bits // 2), 2 ** (bits - 1) - 1], COUNT)
    significand = np.where(rng.random(COUNT) < 0.6, sparse, rng.integers(2**bits, size=COUNT))
    levels = [0, 0, 0, 0, -1, -bits, -2 * bits, top, top // 2, -top, -top // 2, -top - bits + 2]
    values = np.ldexp(
        significand * rng.choice([-1.0, 1.0], COUNT), rng.choice(levels, COUNT) + 1 - bits
    )
    return values.astype(dtype).astype(np.float64)


def unit(dtype, mode, flush=False):
    return Unit(FORMATS[dtype], mode, flush, np.random.default_rng(0))


@pytest.mark.parametrize("dtype", trees.FORMATS)
@pytest.mark.parametrize("mode", trees.MODES)
@pytest.mark.parametrize("flush", [False, True])
def test_products_and_fused_sums_are_rounded_once(dtype, mode, flush):
    rng = np.random.default_rng([flush, *(dtype + mode).encode()])
    a, b, c = (numbers(rng, dtype) for _ in range(3))
    with np.errstate(all="ignore"):
        # An addend that cancels the rounded product leaves only the product's error.
        rounded = (a * b).astype(dtype).astype(np.float64)
        c = np.where((rng.random(COUNT) < 0.2) & np.isfinite(rounded), -rounded, c)
        products = unit(dtype, mode, flush).multiply(a, b)
        sums = unit(dtype, mode, flush).multiply_add(a, b, c)
    machine = trees.Machine(dtype, mode, flush)
    for x, y, z, product, total in zip(a, b, c, products, sums, strict=True):
        exact = Fraction(x) * Fraction(y)
        assert {trees.exact(product)} == machine.round(exact), (x, y)
        assert {trees.exact(total)} == machine.round(exact + Fraction(z)), (x, y, z)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_remainder_far_below_a_tie_decides_it(dtype):
    bits = trees.FORMATS[dtype][0]
    # (1 + ε)(1 - ε) / 2^p is just under half a unit of 1 + ε, where a tie would round up to even.
    epsilon = 2.0 ** (1 - bits)
    a, b, c = np.array([[1 + epsilon], [(1 - epsilon) * 2.0**-bits], [1 + epsilon]])
    assert unit(dtype, "nearest").multiply_add(a, b, c) == 1 + epsilon


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_infinities_and_nan_propagate(dtype):
    big = FORMATS[dtype].largest
    a, b, c = np.array(
        [[np.inf, 0, 1], [np.inf, 1, -np.inf], [big, -big, np.inf], [1, 1, -np.inf]]
    ).T
    with np.errstate(all="ignore"):
        result = unit(dtype, "zero").multiply_add(a, b, c)
    np.testing.assert_array_equal(result, [np.nan, np.nan, np.inf, -np.inf])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_matrix_unit_cuts_each_term_at_the_last_place_of_the_largest(dtype):
    rng, (bits, top) = np.random.default_rng(1), trees.FORMATS[dtype]
    a, b = (np.stack([numbers(rng, dtype) for _ in range(3)]) for _ in range(2))
    with np.errstate(all="ignore"):
        results = unit(dtype, "zero").aligned_sum(a, b)
    for left, right, result in zip(a.T, b.T, results, strict=True):
        terms = [Fraction(x) * Fraction(y) for x, y in zip(left, right, strict=True)]
        largest = max(*map(abs, terms), Fraction(2) ** (1 - top))
        place = Fraction(2) ** (largest.numerator.bit_length() - largest.denominator.bit_length())
        place /= 2 ** (bits - 1)
        total = sum(math.trunc(term / place) for term in terms) * place
        assert {trees.exact(result)} == trees.Machine(dtype, "zero").round(total)
