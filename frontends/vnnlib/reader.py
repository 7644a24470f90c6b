"""From the commands of a VNN-LIB file to a query."""

import math
import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction

from absint.frontends.vnnlib.formulas import all_of, clauses_of
from absint.frontends.vnnlib.syntax import Malformed, SExpression, forms, place
from absint.properties.query import Clause, Constraint, Query, Region, Tensor

MOST_VARIABLES = 10_000_000
IGNORED = ("set-logic", "set-info", "set-option", "get-model")

_LARGEST = int(sys.float_info.max)
_SCALAR = re.compile(r"([XY])_(\d{1,9})", re.ASCII | re.IGNORECASE)
_INDEXED = re.compile(r"(\w+)(?:\[((?:\d{1,9}(?:,\d{1,9})*)?)\])?", re.ASCII)


def parse_vnnlib(text: str, *, source: str = "the property") -> Query:
    """Read VNN-LIB text. `source` names it in errors."""
    try:
        return _query(list(forms(text)))
    except Malformed as error:
        at, message = error.args
        raise ValueError(f"{source}, {place(text, at)}: {message}.") from None


class _Variables:
    """The declarations. A variable's index counts the flat inputs, then the flat outputs."""

    def __init__(self) -> None:
        self.scalars: dict[str, dict[int, SExpression]] = {"X": {}, "Y": {}}
        self.tensors: dict[str, list[tuple[Tensor, SExpression]]] = {"X": [], "Y": []}

    def count(self, side: str) -> int:
        return len(self.scalars[side]) + sum(math.prod(x.shape) for x, _ in self.tensors[side])

    def declare_scalar(self, form: SExpression) -> None:
        words = [x.word for x in form.items[1:] if x.word]
        match = _SCALAR.fullmatch(words[0]) if words else None
        if match is None or [x.lower() for x in words[1:]] != ["real"]:
            raise form.error("expected a declaration such as `(declare-const X_0 Real)`")
        if self.scalars[match[1].upper()].setdefault(int(match[2]), form) is not form:
            raise form.error(f"`{words[0]}` is declared twice")

    def declare_network(self, form: SExpression) -> None:
        if self.tensors["X"]:
            raise form.error("a query about several networks is not supported")
        for item in form.items[2:]:
            side = {"declare-input": "X", "declare-output": "Y"}.get(item.head)
            if side is None:
                raise item.error(f"`{item.head or item.word}` is not supported")
            typed = _INDEXED.fullmatch(item.items[2].word) if len(item.items) == 3 else None
            if typed is None or typed[2] is None:
                raise item.error(f"expected `({item.head} NAME TYPE [SHAPE])`, with no option")
            name = item.items[1].word
            if any(x.name == name for each in self.tensors.values() for x, _ in each):
                raise item.error(f"`{name}` is declared twice")
            self.tensors[side].append((Tensor(name, typed[1], _numbers(typed[2])), item))
            if self.count(side) > MOST_VARIABLES:
                raise item.error(f"this passes the limit of {MOST_VARIABLES:,} variables")

    def check(self) -> None:
        for side, kind in (("X", "input"), ("Y", "output")):
            if not self.count(side):
                raise Malformed(0, f"no {kind} is declared")
            for index, form in self.scalars[side].items():
                if self.tensors["X"] or self.tensors["Y"]:
                    raise form.error("`declare-const` can't be mixed with `declare-network`")
                if index >= len(self.scalars[side]):
                    raise form.error(f"the {kind}s must be numbered from 0 without a gap")

    def index(self, form: SExpression) -> int:
        scalar = _SCALAR.fullmatch(form.word)
        if scalar and int(scalar[2]) in self.scalars[side := scalar[1].upper()]:
            return int(scalar[2]) + (side == "Y") * self.count("X")
        indexed, start = _INDEXED.fullmatch(form.word), 0
        for tensor, _ in (*self.tensors["X"], *self.tensors["Y"]):
            if indexed and tensor.name == indexed[1]:
                position, flat = _numbers(indexed[2]), 0
                if len(position) != len(tensor.shape) or any(
                    map(int.__ge__, position, tensor.shape)
                ):
                    raise form.error(
                        f"`{form.word}` is no element of the shape {list(tensor.shape)}"
                    )
                for at, size in zip(position, tensor.shape, strict=True):
                    flat = flat * size + at
                return start + flat
            start += math.prod(tensor.shape)
        raise form.error(f"`{form.word[:40]}` is neither a number nor a declared variable")

    def unbounded(self, index: int, end: str) -> Malformed:
        name, form = f"`X_{index}`", self.scalars["X"].get(index)
        for tensor, declaration in self.tensors["X"]:
            if form is None and index < math.prod(tensor.shape):
                name, form = f"element {index} of `{tensor.name}`", declaration
            index -= math.prod(tensor.shape)
        assert form is not None
        return form.error(f"{name} is unbounded: it needs a finite {end} bound in every case")


def _numbers(text: str | None) -> tuple[int, ...]:
    return tuple(map(int, text.split(","))) if text else ()


def _query(commands: Sequence[SExpression]) -> Query:
    variables, assertions, end = _Variables(), [], None
    for form in commands:
        if form.head in ("declare-const", "declare-fun"):
            variables.declare_scalar(form)
        elif form.head == "declare-network":
            variables.declare_network(form)
        elif form.head in ("check-sat", "exit"):
            end = form.head
        elif form.head == "assert" and end:
            raise form.error(f"a file holds one query, and this assertion follows `({end})`")
        elif form.head == "assert" and len(form.items) == 2:
            assertions.append(form.items[1])
        elif form.head == "vnnlib-version":
            if not re.fullmatch(r"<?[12]\.\d+>?", form.items[-1].word):
                raise form.error("only versions 1 and 2 of VNN-LIB are supported")
        elif form.head not in IGNORED:
            raise form.error(
                f"expected a declaration or `(assert FORMULA)`, not `({form.head} ...)`"
            )
    variables.check()
    parts = [clauses_of(form, variables.index) for form in assertions]
    # The assertions without a choice are the same in every clause, and are read only once.
    common = _Bounds(variables.count("X"))
    shared = common.take([x for part in parts if len(part) == 1 for x in part[0]])
    choices = all_of([part for part in parts if len(part) != 1], commands[-1])
    grouped: dict[Clause, list[Clause]] = defaultdict(list)
    for clause in choices:
        on_box = tuple(filter(common.is_bound, clause))
        grouped[on_box].append((*shared, *(x for x in clause if not common.is_bound(x))))
    if len(grouped) * common.size > 2 * MOST_VARIABLES:
        raise commands[-1].error(
            f"the input boxes pass the limit of {2 * MOST_VARIABLES:,} numbers"
        )
    regions = [common.region(*item, variables) for item in grouped.items()]
    inputs, outputs = (tuple(x for x, _ in variables.tensors[side]) for side in "XY")
    return Query(common.size, variables.count("Y"), tuple(filter(None, regions)), inputs, outputs)


class _Bounds:
    """The constraints on single inputs."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.lower: dict[int, Fraction] = {}
        self.upper: dict[int, Fraction] = {}
        self.strict: list[Constraint] = []

    def is_bound(self, constraint: Constraint) -> bool:
        return len(constraint.terms) == 1 and constraint.terms[0][0] < self.size

    def take(self, constraints: Sequence[Constraint]) -> list[Constraint]:
        """Note the bounds, and return the other constraints."""
        for constraint in filter(self.is_bound, constraints):
            ((index, factor),) = constraint.terms
            limit = -constraint.constant / factor
            ends, tighter = (self.upper, min) if factor > 0 else (self.lower, max)
            ends[index] = tighter(ends.get(index, limit), limit)
            self.strict += [constraint] * constraint.strict
        return [x for x in constraints if not self.is_bound(x)]

    def region(self, more: Clause, clauses: list[Clause], variables: _Variables) -> Region | None:
        """The region within these bounds and `more`, or None if that is empty."""
        own = _Bounds(self.size)
        own.lower, own.upper, own.strict = dict(self.lower), dict(self.upper), list(self.strict)
        own.take(more)
        if any(own.upper.get(index, x) < x for index, x in own.lower.items()):
            return None
        for end, limits in (("lower", own.lower), ("upper", own.upper)):
            for index in range(self.size):
                if index not in limits or abs(limits[index]) > _LARGEST:
                    raise variables.unbounded(index, end)
        lower, upper = (
            tuple(ends[at] for at in range(self.size)) for ends in (own.lower, own.upper)
        )
        return Region(lower, upper, tuple(dict.fromkeys(clauses)), tuple(own.strict))
