"""One way to evaluate a program, out of all that a deployment allows."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields

import numpy as np

from absint.numerics.deployment import Deployment

CHOICES = {
    "order": (
        "forward",
        "reversed",
        "shuffled",
        "descending",
        "ascending",
        "largest_first",
        "smallest_first",
    ),
    "tree": ("sequential", "pairwise", "blocked", "random"),
    "rounding": ("nearest", "up", "down", "zero", "away", "random", "biased"),
    "precision": ("deployed", "traced", "float64"),
}
LARGEST_BLOCK = 512
"""The aligned terms of a block, of up to 53 bits each, are added in 64-bit integers."""

Element = tuple[int, int]
"""The `output.id` of an operation, and a flat index into its result."""


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """The choices that a deployment leaves open. See docs/testing.md.

    The default adds left to right and rounds to nearest, in the deployment's narrowest formats.
    """

    order: str = "forward"
    """How the terms of each sum line up. "descending" and "ascending" go by signed value."""
    tree: str = "sequential"
    block: int = 4
    """The number of terms in a block of a "blocked" tree or of a truncating matrix unit."""
    rounding: str = "nearest"
    """"random" draws a direction for each rounding, and "biased" one for each whole sum."""
    precision: str = "deployed"
    fma: bool = False
    """A product enters an addition unrounded."""
    join: bool = False
    """A product or a sum, its bias and the additions chained to it are one sum."""
    flush: bool = False
    """Subnormal operands and results are zero, if the deployment flushes."""
    truncate: bool = False
    """Matrix units cut their terms off, if the deployment's do."""
    seed: int = 0
    fixed: Mapping[Element, Sequence[int]] | tuple[tuple[Element, tuple[int, ...]], ...] = ()
    """For some elements, the order in which their terms are added one by one."""

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise ValueError(
                    f"Unknown {name} {getattr(self, name)!r}. Choose from {', '.join(choices)}."
                )
        if not 1 <= operator.index(self.block) <= LARGEST_BLOCK:
            raise ValueError(f"`block` must be from 1 to {LARGEST_BLOCK}, not {self.block}.")
        if operator.index(self.seed) < 0:
            raise ValueError(f"`seed` must not be negative, but is {self.seed}.")
        fixed = sorted(
            ((operator.index(at), operator.index(element)), tuple(map(operator.index, order)))
            for (at, element), order in self.orders.items()
        )
        for element, order in fixed:
            if sorted(order) != list(range(len(order))):
                raise ValueError(
                    f"The order for {element} must hold each of 0 to {len(order) - 1} once."
                )
        object.__setattr__(self, "fixed", tuple(fixed))

    @property
    def orders(self) -> Mapping[Element, Sequence[int]]:
        """`fixed` as a mapping."""
        return self.fixed if isinstance(self.fixed, Mapping) else dict(self.fixed)

    def __repr__(self) -> str:
        changed = (x.name for x in fields(self) if getattr(self, x.name) != x.default)
        return f"Evaluation({', '.join(f'{name}={getattr(self, name)!r}' for name in changed)})"


def varied_evaluations(deployment: Deployment, count: int, seed: int) -> list[Evaluation]:
    """Legal evaluations: first those that make errors largest, then a mix of every choice."""
    directed = deployment.rounding == "any"
    aims = [("descending", "up"), ("ascending", "down"), ("largest_first", "biased")]
    chosen = [
        Evaluation(
            order=order,
            rounding=rounding if directed else "nearest",
            join=hostile,
            flush=hostile,
            truncate=hostile and rounding == "biased",
        )
        for hostile in (True, False)
        for order, rounding in aims
    ]
    rng, rest = np.random.default_rng(seed), max(count - len(chosen), 0)
    options: dict[str, Sequence[object]] = {
        **CHOICES,
        "rounding": CHOICES["rounding"] if directed else ("nearest",),
        "precision": ("deployed", "deployed", *CHOICES["precision"]),
        "block": (2, 3, 4, 8),
        **dict.fromkeys(("fma", "join", "flush", "truncate"), (False, True)),
    }
    # Each option comes up equally often, in an order of its own.
    columns: dict[str, list] = {
        name: [values[at % len(values)] for at in rng.permutation(rest)]
        for name, values in options.items()
    }
    for at in range(rest):
        chosen.append(Evaluation(seed=seed + at, **{name: x[at] for name, x in columns.items()}))
    return chosen[:count]
