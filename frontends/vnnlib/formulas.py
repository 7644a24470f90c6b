"""Linear terms, and formulas in disjunctive normal form."""

import re
import sys
from collections.abc import Callable, Sequence
from fractions import Fraction
from itertools import chain, combinations, pairwise, product
from math import prod

from absint.frontends.vnnlib.syntax import SExpression
from absint.properties.query import Clause, Constraint

MOST_CLAUSES = 100_000
MOST_CONSTRAINTS = 20_000_000
"""In all clauses together."""
MOST_BITS = 8192
"""In the numerator or the denominator of a number."""

_NUMBER = re.compile(r"[-+]?(\d{1,1200}(\.\d{0,1200})?|\.\d{1,1200})([eE][-+]?\d{1,4})?", re.ASCII)
_LARGEST = Fraction(sys.float_info.max)

Term = dict[int | None, Fraction]
"""A coefficient for each variable's index. The key None stands for the constant 1."""
Lookup = Callable[[SExpression], int]

# Whether a - b < 0, a - b = 0 and a - b > 0 satisfy the relation.
RELATIONS = {
    "<": (True, False, False),
    "<=": (True, True, False),
    ">": (False, False, True),
    ">=": (False, True, True),
    "=": (False, True, False),
    "==": (False, True, False),
    "!=": (True, False, True),
    "distinct": (True, False, True),
}


def clauses_of(form: SExpression, lookup: Lookup, negated: bool = False) -> list[Clause]:
    """The formula, or its negation, as a disjunction."""
    head, operands = form.head, form.items[1:]
    if form.word.lower() in ("true", "false"):
        return [()] if (form.word.lower() == "true") != negated else []
    if head == "not" and len(operands) == 1:
        return clauses_of(operands[0], lookup, not negated)
    if head in ("and", "or", "=>") and len(operands) >= (2 if head == "=>" else 1):
        # a => b is (not a) or b.
        flips = [head == "=>"] * (len(operands) - 1) + [False]
        parts = [
            clauses_of(x, lookup, negated != flip) for x, flip in zip(operands, flips, strict=True)
        ]
        return (all_of if (head == "and") != negated else _any_of)(parts, form)
    if head in RELATIONS and 2 <= len(operands) <= 100:
        terms = [_term(x, lookup) for x in operands]
        pairs = combinations(terms, 2) if head in ("!=", "distinct") else pairwise(terms)
        less, equal, greater = (x != negated for x in RELATIONS[head])
        parts = [_compared(_sum([a, _scaled(b, -1)], form), less, equal, greater) for a, b in pairs]
        return (_any_of if negated else all_of)(parts, form)
    found = form.word or f"({head} ...) with {len(operands)} operands"
    raise form.error(f"expected `and`, `or`, `not` or a comparison, not `{found[:60]}`")


def all_of(parts: Sequence[list[Clause]], form: SExpression) -> list[Clause]:
    if not all(parts):
        return []
    common = tuple(chain.from_iterable(part[0] for part in parts if len(part) == 1))
    choices = [part for part in parts if len(part) > 1]
    count = prod(map(len, choices[: MOST_CLAUSES.bit_length()]))
    size = count * len(common) + sum(count // len(part) * sum(map(len, part)) for part in choices)
    _check_size(count, size, form)
    return [sum(chosen, common) for chosen in product(*choices)]


def _any_of(parts: Sequence[list[Clause]], form: SExpression) -> list[Clause]:
    clauses = list(chain.from_iterable(parts))
    _check_size(len(clauses), sum(map(len, clauses)), form)
    return clauses


def _check_size(clauses: int, constraints: int, form: SExpression) -> None:
    if clauses > MOST_CLAUSES or constraints > MOST_CONSTRAINTS:
        raise form.error(
            f"written out as a disjunction, the property passes the limit of {MOST_CLAUSES:,} "
            f"clauses or {MOST_CONSTRAINTS:,} constraints. Split it into several files"
        )


def _compared(term: Term, less: bool, equal: bool, greater: bool) -> list[Clause]:
    def at_most_zero(term: Term) -> Constraint:
        factors = tuple(sorted((at, x) for at, x in term.items() if at is not None and x))
        return Constraint(factors, term.get(None, Fraction()), not equal)

    if not any(x for at, x in term.items() if at is not None):
        constant = term.get(None, 0)
        return [()] if (less if constant < 0 else greater if constant > 0 else equal) else []
    if less != greater:
        return [(at_most_zero(term if less else _scaled(term, -1)),)]
    below, above = at_most_zero(term), at_most_zero(_scaled(term, -1))
    return [(below, above)] if equal else [(below,), (above,)]


def _term(form: SExpression, lookup: Lookup) -> Term:
    if _NUMBER.fullmatch(form.word):
        return _checked({None: Fraction(form.word)}, form)
    if form.word:
        return {lookup(form): Fraction(1)}
    terms = [_term(x, lookup) for x in form.items[1:]]
    if form.head == "+" and terms:
        return _sum(terms, form)
    if form.head == "-" and terms:
        kept = terms[:1] if len(terms) > 1 else []
        return _sum([*kept, *(_scaled(x, -1) for x in terms[len(kept) :])], form)
    if form.head in ("*", "/") and terms:
        result, *others = terms
        for other in others:
            if form.head == "*" and set(result) == {None}:
                result, other = other, result
            if set(other) != {None}:
                raise form.error("this term is nonlinear, which is not supported")
            if form.head == "/" and not other[None]:
                raise form.error("this divides by zero")
            result = _checked(_scaled(result, other[None] ** (1 if form.head == "*" else -1)), form)
        return result
    raise form.error(
        f"expected a number, a variable, `+`, `-`, `*` or `/`, not `({form.head} ...)`"
    )


def _scaled(term: Term, factor: Fraction | int) -> Term:
    return {at: x * factor for at, x in term.items()}


def _sum(terms: Sequence[Term], form: SExpression) -> Term:
    total: Term = {}
    for term in terms:
        total |= _checked({at: x + total[at] if at in total else x for at, x in term.items()}, form)
    return total


def _checked(term: Term, form: SExpression) -> Term:
    for x in term.values():
        bits = max(x.numerator.bit_length(), x.denominator.bit_length())
        if bits > MOST_BITS or (bits > 1000 and abs(x) > _LARGEST):
            raise form.error(
                f"this number is past float64's range or the limit of {MOST_BITS} bits"
            )
    return term
