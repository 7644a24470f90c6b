"""The VNN-LIB reader, against a direct evaluation of generated formulas."""

import gzip
import operator
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from absint.frontends import parse_vnnlib, read_vnnlib
from absint.properties.terms import exact_values

NAMES = ("X_0", "X_1", "Y_0", "Y_1")
DECLARED = "".join(f"(declare-const {name} Real)\n" for name in NAMES)
HEADER = DECLARED + "(assert (<= -2 X_0 2)) (assert (and (>= X_1 (- 2)) (<= X_1 2e0)))\n"
RELATIONS = {
    "<=": operator.le,
    "<": operator.lt,
    ">=": operator.ge,
    ">": operator.gt,
    "=": operator.eq,
}
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)

# Each strategy gives the text, and a function from the variables' values to its value.
numbers = st.sampled_from([("1", 1), ("-0.5", -0.5), ("(- 1.0)", -1), ("5e-1", 0.5), ("0", 0)])
atoms = numbers.map(lambda x: (x[0], lambda _: x[1])) | st.integers(0, 3).map(
    lambda at: (NAMES[at], operator.itemgetter(at))
)


def applied(name, function, *operands):
    def build(parts):
        text = f"({name} {' '.join(text for text, _ in parts)})"
        return text, lambda z: function(*(value(z) for _, value in parts))

    return st.tuples(*operands).map(build)


terms = st.recursive(
    atoms,
    lambda x: (
        applied("+", operator.add, x, x)
        | applied("-", operator.sub, x, x)
        | applied("*", operator.mul, x, x)
    ),
    max_leaves=3,
)
formulas = st.recursive(
    st.one_of(applied(name, relation, terms, terms) for name, relation in RELATIONS.items()),
    lambda x: (
        applied("and", operator.and_, x, x)
        | applied("or", lambda *each: any(each), x, x, x)
        | applied("not", operator.not_, x)
    ),
    max_leaves=5,
)
points = st.lists(st.sampled_from([Fraction(n, 2) for n in range(-4, 5)]), min_size=4, max_size=4)


def contains(region, x):
    box, x = region.inner(np.float64), np.array(x, float)
    return np.all((box.lower <= x) & (x <= box.upper) & ~region.lacks_float(np.float64))


def ends(region):
    return region.lower.nearest.tolist(), region.upper.nearest.tolist()


def is_unsafe(query, z):
    z = exact_values(query.terms, np.array(z, float))
    return any(
        contains(region, z[: query.input_count])
        and (query.sources is None or all(z[i] == z[j] for i, j in enumerate(query.sources)))
        and any(all(x.holds(z) for x in clause) for clause in region.clauses)
        for region in query.regions
    )


@seeded
@given(st.lists(formulas, min_size=1, max_size=2), st.lists(points, min_size=8, max_size=8))
def test_the_query_means_what_the_formulas_do(asserted, tried):
    query = parse_vnnlib(HEADER + "".join(f"(assert {text})" for text, _ in asserted))
    for z in tried:
        assert is_unsafe(query, z) == all(value(z) for _, value in asserted)


@seeded
@given(st.integers(0, len(HEADER) - 1), st.text('()X_01. e-[]";*', max_size=3), st.integers(0, 3))
def test_damaged_text_is_read_or_refused_with_its_place(at, inserted, removed):
    try:
        assert parse_vnnlib(HEADER[:at] + inserted + HEADER[at + removed :]).input_count >= 1
    except ValueError as error:
        assert ", column " in str(error)


@seeded
@given(st.decimals(-(10**30), 10**30, places=25), st.integers(-60, 5))
def test_a_decimal_is_read_exactly_and_rounded_outward(digits, exponent):
    text, exact = f"{digits:f}e{exponent}", Fraction(digits) * Fraction(10) ** exponent
    (region,) = parse_vnnlib(
        f"{DECLARED}(assert (= X_0 X_1 {text}))(assert (= X_0 {text}))"
    ).regions
    outer, inner = region.outer(np.float32), region.inner(np.float32)
    assert float(outer.lower[0]) <= exact <= float(outer.upper[0])
    assert outer.upper[0] <= np.nextafter(outer.lower[0], np.float32(np.inf))
    distances = [
        abs(Fraction(float(x[0])) - exact) for x in (inner.lower, outer.lower, outer.upper)
    ]
    assert inner.lower[0] == inner.upper[0]
    assert distances[0] == min(distances[1:])
    assert region.lacks_float(np.float32)[0] == (distances[0] > 0)


def test_a_file_as_tools_save_it_is_the_same_query(tmp_path):
    text = HEADER + "(assert (or (and (<= Y_1 Y_0)(<= Y_0 3)) (>= Y_0 7)))\n(assert (<= X_0 1))"
    saved = "\ufeff; café\n" + text.replace("\n", " ; (\r\n").replace(" (", "\t(") + "(check-sat)"
    (tmp_path / "a.vnnlib.gz").write_bytes(gzip.compress(saved.encode()))
    query = read_vnnlib(tmp_path / "a.vnnlib.gz")
    assert query.regions[0].clauses == parse_vnnlib(text).regions[0].clauses
    assert [(ends(x), len(x.clauses)) for x in query.regions] == [(([-2, -2], [1, 2]), 2)]


def test_a_strict_bound_excludes_its_end_from_counterexamples():
    (region,) = parse_vnnlib(HEADER + "(assert (< X_0 1))").regions
    assert region.inner(np.float32).upper[0] < region.outer(np.float32).upper[0] == 1


def test_version_2_indexes_tensors_in_row_major_order():
    query = parse_vnnlib(
        """(vnnlib-version <2.0>)
        (declare-network f (declare-input x float32 [2, 1]) (declare-output y float32 []))
        (assert (and (>= x[0,0] 0) (<= x [0, 0] 1) (== x[1, 0] 5) (!= y x[0,0])))"""
    )
    (region,) = query.regions
    assert (ends(region), query.output_count) == (([0, 5], [1, 5]), 1)
    assert [is_unsafe(query, [1, 5, y]) for y in (0, 1, 2)] == [True, False, True]


@seeded
@given(st.sampled_from(["float16", "float32", "float64"]), st.floats(-6e4, 6e4))
def test_a_constant_is_rounded_to_its_declared_type_as_numpy_does(name, x):
    query = parse_vnnlib(NETWORK.replace("Real", name) + f"(assert (<= x[0] {Decimal(x):f}))")
    assert query.regions[0].upper.nearest[0] == np.dtype(name).type(x)


def test_a_query_over_the_reals_may_compare_constants():
    assert len(parse_vnnlib(NETWORK + "(assert (<= (* 2 3) 6))").regions) == 1
    assert len(parse_vnnlib(NETWORK + "(assert (< (* 2 3) 6))").regions) == 0


def test_a_decimal_beside_a_tie_is_rounded_once():
    """In float64 it is 1 + 2⁻²⁴, which a second rounding would take down to 1."""
    x = "1.000000059604644775390625000001"
    for text in (TYPED, NETWORK):
        (region,) = parse_vnnlib(f"{text}(assert (== x[0] {x}))").regions
        assert region.inner(np.float32).lower[0] == 1 + 2.0**-23


def test_boxes_that_repeat_their_comparisons_are_kept_apart():
    boxes = [(a, b) for a in range(3) for b in range(3)]
    disjuncts = (
        f"(and {f'(>= X_0 {a}) (<= X_0 3) (>= X_1 {b}) (<= X_1 3) ' * 2} (<= Y_0 {a}))"
        for a, b in boxes
    )
    query = parse_vnnlib(f"{DECLARED}(assert (or {' '.join(disjuncts)}))")
    assert [ends(x) for x in query.regions] == [([a, b], [3, 3]) for a, b in boxes]
    assert [-x.clauses[0][0].constant for x in query.regions] == [a for a, _ in boxes]


def test_property_6_of_acas_xu_has_two_boxes_of_four_clauses(shared_data):
    regions = read_vnnlib(shared_data / "vnncomp/acasxu/vnnlib/prop_6.vnnlib").regions
    expected = [(0.11140846, 4), (-0.499999896, 4)]
    assert [(x.lower.nearest[1], len(x.clauses)) for x in regions] == expected


NETWORK = "(declare-network f (declare-input x Real [1]) (declare-output y Real [1]))"
TYPED = NETWORK.replace("Real", "float32")
OTHER = "(declare-network g {} (declare-input a float16 [1]) (declare-output b float16 [1]))"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "(assert\n  (<= Y_0 Y_7))", "line 7, column 11: `Y_7` is neither"),
        (HEADER + "(assert (<= (/ Y_0 X_0) 1))", "division by a variable"),
        (HEADER + "(assert (<= (/ Y_0 0) 1))", "divides by zero"),
        (HEADER + "(assert (<= Y_0 1e9999))", "range"),
        (HEADER + "(assert (<= Y_0 1)", "line 6, column 1: this `\\(` is never closed"),
        (HEADER + "(assert (or (<= Y_0 1) (<= Y_1 1)))" * 40, "limit of 100,000 clauses"),
        (HEADER + "(assert " + "(not " * 10**5, "nesting"),
        (HEADER + "(declare-const X_3 Real)", "without a gap"),
        (HEADER + "(check-sat)(assert false)", "follows `\\(check-sat\\)`"),
        (NETWORK * 2, "declared twice"),
        (NETWORK + "(assert (<= x[1] 0))", "no element"),
        ("; nothing", "no input"),
        ("(vnnlib-version <3.0>)" + NETWORK, "only versions 1 and 2"),
        (NETWORK + DECLARED, "can't be mixed"),
        (NETWORK.replace("input x", "input 1"), "declare-input NAME"),
        (NETWORK.replace("Real", "int32"), "`int32` is not supported"),
        (NETWORK + OTHER.format(""), "must use no other type"),
        (TYPED + OTHER.format("(equal-to f)"), "`a` is float16 .1., but `x` is float32"),
        (TYPED + OTHER.format("(equal-to g)"), "an earlier network"),
        (TYPED + OTHER.format("(isomorphic-to f) (equal-to f)"), "at most one"),
        (TYPED + OTHER.format("(declare-hidden h float16 [1])"), '"NODE"'),
        (TYPED + OTHER.format("(isomorphic-to f)") + "(assert (<= y[0] b[0]))", "one type"),
        (TYPED + "(assert (<= 0 1))", "no variable"),
        (TYPED + "(assert (<= y[0] 1e39))", "past the range of float32"),
        (TYPED + "(assert (<= (/ 1 y[0]) 1))", "division by a variable"),
        (TYPED + "(assert (<= (/ y[0] 1e-60) 1))", "divides by zero"),
        (TYPED + "(assert (<= y[0] (- 1 1e8 -1e8)))", "depends on the order"),
        (TYPED + "(assert (!= y[0] y[0]))", "only for NaN"),
        (HEADER + f"(assert (<= (* {'Y_0 ' * 65}) 1))", "degree 64"),
    ],
    ids=lambda x: x[-25:],
)
def test_a_wrong_property_is_refused_by_name(text, message):
    with pytest.raises(ValueError, match=message):
        parse_vnnlib(text)
