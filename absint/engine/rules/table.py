"""The table of lowering rules, by primitive name."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from absint.program.operations import Variable

Lower = Callable[..., Variable | Sequence[Variable]]
F = TypeVar("F", bound=Lower)

PLACEMENT = ("sharding", "out_sharding")
"""These say which device holds a result, and mean the same for every primitive."""


class Rule(NamedTuple):
    lower: Lower
    """Takes the step and its operands, and returns its results."""
    parameters: frozenset[str]
    """Those that the rule accounts for."""
    nests: bool
    """The primitive holds other equations, so integer results don't show that nothing rounds."""

    def unread(self, parameters: Mapping[str, Any]) -> list[str]:
        """The parameters that are set, and that the rule knows nothing about."""
        return [
            name
            for name, value in parameters.items()
            if name not in self.parameters and not _is_unset(value)
        ]


RULES: dict[str, Rule] = {}


def rule(
    *names: str, reads: Sequence[str] = (), ignores: Sequence[str] = (), nests: bool = False
) -> Callable[[F], F]:
    """Register a rule. An equation that sets a parameter outside `reads` and `ignores` is refused.

    A rule reads a parameter directly, through the shape and type of the result, or by binding the
    primitive again. It may ignore only one that can't change a value.
    """

    def register(lower: F) -> F:
        parameters = frozenset((*reads, *ignores, *PLACEMENT))
        RULES.update(dict.fromkeys(names, Rule(lower, parameters, nests)))
        return lower

    return register


def _is_unset(value: Any) -> bool:
    return value is None or (isinstance(value, tuple) and not value)
