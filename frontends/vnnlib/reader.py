"""From the commands of a VNN-LIB file to a query."""

import gc
import re
from collections.abc import Sequence

from absint.frontends.vnnlib.declarations import Declarations
from absint.frontends.vnnlib.equalities import sources_of
from absint.frontends.vnnlib.formulas import Formulas, all_of
from absint.frontends.vnnlib.regions import constraints_in, regions_of
from absint.frontends.vnnlib.syntax import Malformed, SExpression, forms, place
from absint.properties.query import Query

IGNORED = ("set-logic", "set-info", "set-option", "get-model")


def parse_vnnlib(text: str, *, source: str = "the property") -> Query:
    """Read VNN-LIB text. `source` names it in errors."""
    # Reading makes many small objects and no cycle. Searching those for cycles doubles its time.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        return _query(list(forms(text)))
    except Malformed as error:
        at, message = error.args
        raise ValueError(f"{source}, {place(text, at)}: {message}.") from None
    finally:
        if was_collecting:
            gc.enable()


def _query(commands: Sequence[SExpression]) -> Query:
    declarations, assertions, end = Declarations(), [], None
    for form in commands:
        head = form.head
        if head in ("declare-const", "declare-fun"):
            declarations.add_scalar(form)
        elif head == "declare-network":
            declarations.add_network(form)
        elif head in ("check-sat", "exit"):
            end = head
        elif head == "assert" and end:
            raise form.error(f"a file holds one query, and this assertion follows `({end})`")
        elif head == "assert" and len(form.items) == 2:
            assertions.append(form.items[1])
        elif head == "vnnlib-version":
            if not re.fullmatch(r"<?[12]\.\d+>?", form.items[-1].word):
                raise form.error("only versions 1 and 2 of VNN-LIB are supported")
        elif head not in IGNORED:
            raise form.error(f"expected a declaration or `(assert FORMULA)`, not `({head} ...)`")
    declarations.finish()
    formulas, last = Formulas(declarations), commands[-1]
    parts = [formulas.clauses_of(form) for form in assertions]
    # The assertions without a choice are the same in every clause, and are read only once.
    (common,) = all_of([part for part in parts if len(part) == 1], last)
    choices = all_of([part for part in parts if len(part) != 1], last)
    count = declarations.input_count
    sources = sources_of(constraints_in(formulas.atoms, common), count)
    return Query(
        input_count=count,
        output_count=declarations.output_count,
        regions=regions_of(formulas.atoms, common, choices, sources, count, last),
        networks=tuple(declarations.networks.values()),
        terms=tuple(formulas.arithmetic.terms),
        sources=sources,
    )
