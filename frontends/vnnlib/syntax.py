"""S-expressions that remember where they stand."""

import re
from collections.abc import Iterator
from typing import NamedTuple

DEEPEST = 200

# A name keeps its index, as in `X[0, 1]` or `X [0]`. A shape after its type is read the same way.
_TOKEN = re.compile(r';[^\r\n]*|[()]|"[^"]*"|[^\s();\[]*\s*\[[^\]()]*\]|[^\s();]+')


class SExpression(NamedTuple):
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
    for match in _TOKEN.finditer(text):
        token = match.group()
        if token == "(":
            stack.append((match.start(), []))
            if len(stack) > DEEPEST:
                raise Malformed(match.start(), f"the nesting is deeper than the limit of {DEEPEST}")
        elif token[0] == ";":
            continue
        elif not stack and ("\ufffd" in token or not token.isprintable()):
            raise Malformed(match.start(), "expected a VNN-LIB property, but this isn't UTF-8 text")
        elif not stack:
            raise Malformed(match.start(), f"expected `(`, not `{token[:40]}`")
        elif token != ")":
            stack[-1][1].append(SExpression(match.start(), "".join(token.split())))
        else:
            at, items = stack.pop()
            if stack:
                stack[-1][1].append(SExpression(at, items=tuple(items)))
            else:
                yield SExpression(at, items=tuple(items))
    if stack:
        raise Malformed(stack[0][0], "this `(` is never closed")
