"""S-expressions that remember where they stand."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

DEEPEST = 200

# A name keeps its index, as in `X[0, 1]` or `X [0]`. A shape after its type is read the same way.
_WORD = re.compile(r"[^\s();\[]*+\s*+\[[^\]();]*+\]|[^\s();]+")
_FLAT_LIST = r'\([^();"]*+\)'
_TOKEN = re.compile(
    rf"(?P<run>(?:{_FLAT_LIST}\s*+){{8,}}+)|(?P<flat>{_FLAT_LIST})|(?P<open>\()|(?P<close>\))"
    rf'|(?P<comment>;[^\r\n]*)|(?P<string>"(?:[^"\\]|\\.)*+"|"[^"]*+")|(?P<word>{_WORD.pattern})'
)
_PUNCTUATION = re.compile(r"([\[\],])")


@dataclass(slots=True, eq=False)
class SExpression:
    """A word, or a list in parentheses, which starts `at` characters into the text."""

    at: int
    word: str = ""
    items: tuple["SExpression", ...] = ()

    @property
    def head(self) -> str:
        return self.items[0].word.lower() if self.items else ""

    def error(self, message: str) -> "Malformed":
        return Malformed(self.at, message)


class Malformed(Exception):
    """Has the position and the message."""


def place(text: str, at: int) -> str:
    lines = re.split(r"\r\n?|\n", text[:at])
    return f"line {len(lines)}, column {len(lines[-1]) + 1}"


def forms(text: str) -> Iterator[SExpression]:
    """The lists at the top level."""
    stack: list[tuple[int, list[SExpression]]] = []
    known: dict[str, SExpression] = {}
    for match in _TOKEN.finditer(text):
        kind, (at, end) = match.lastgroup, match.span()
        if kind == "comment":
            continue
        if kind == "open":
            stack.append((at, []))
            if len(stack) > DEEPEST:
                raise Malformed(at, f"the nesting is deeper than the limit of {DEEPEST}")
            continue
        if kind == "flat":
            found = [_flat_list(text, at, end)]
        elif kind == "run":
            found = _run(text, at, end, known if stack else None)
        elif not stack:
            raise _stray(match)
        elif kind == "close":
            at, items = stack.pop()
            found = [SExpression(at, items=tuple(items))]
        else:
            found = [SExpression(at, match[0]) if kind == "string" else _word(match)]
        if stack:
            stack[-1][1].extend(found)
        else:
            yield from found
    if stack:
        raise Malformed(stack[0][0], "this `(` is never closed")


def _word(match: re.Match[str]) -> SExpression:
    word = match[0]
    if word[-1] == "]":
        word = "".join(map(str.strip, _PUNCTUATION.split(word)))
    return SExpression(match.start(), word)


def _flat_list(text: str, at: int, end: int) -> SExpression:
    return SExpression(at, "", tuple(map(_word, _WORD.finditer(text, at + 1, end - 1))))


def _run(text: str, at: int, end: int, known: dict[str, SExpression] | None) -> list[SExpression]:
    """Lists without lists inside. One that is `known` is shared with its first occurrence.

    A property with thousands of boxes repeats a few thousand comparisons millions of times.
    """
    lists = []
    for piece in text[at:end].split(")")[:-1]:
        end = at + len(piece) + 1
        if known is None or (form := known.get(piece)) is None:
            form = _flat_list(text, text.index("(", at), end)
            if known is not None:
                known[piece] = form
        lists.append(form)
        at = end
    return lists


def _stray(match: re.Match[str]) -> Malformed:
    token = match[0]
    if "\ufffd" in token or not token.isprintable():
        return Malformed(match.start(), "expected a VNN-LIB property, but this isn't UTF-8 text")
    return Malformed(match.start(), f"expected `(`, not `{token[:40]}`")
