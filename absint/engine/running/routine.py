"""A jaxpr as a list of NumPy calls over numbered slots."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

BLOCK = 2**17
"""Examples run together while their arrays have about this many elements, and fit the caches."""

JOB = 0
"""The slot of the job's function that runs a routine."""


class Instruction(NamedTuple):
    function: Callable[..., Any]
    inputs: tuple[int, ...]
    output: int
    dead: tuple[int, ...]
    """The slots that nothing reads afterwards."""


@dataclass(eq=False)
class Section:
    """Instructions, and what running them once costs for one example."""

    instructions: list[Instruction] = field(default_factory=list)
    elements: int = 0
    """The total size of the arrays that XLA could avoid storing."""
    multiplications: int = 0
    """Those of its matrix products, for which XLA has several threads."""
    peak_bytes: int = 0
    calls: Counter["Routine"] = field(default_factory=Counter)
    """How often other routines run, with a guess for loops whose length depends on the data."""

    def run(self, slots: list[Any]) -> None:
        for function, inputs, output, dead in self.instructions:
            slots[output] = function(*[slots[at] for at in inputs])
            for at in dead:
                slots[at] = None


@dataclass(eq=False, kw_only=True)
class Routine:
    """A closed jaxpr, for one choice of which of its operands differ between examples."""

    jaxpr: Any
    batched: tuple[bool, ...]
    """For each operand, whether every example has its own. If any does, all results do."""
    is_whole: bool = False
    """Whether it is a whole analysis, and no step of one."""
    needs_xla: bool = False
    """If so, it has no instructions."""
    slots: list[Any] = field(default_factory=list)
    """The constants. The operands follow the slot `JOB`."""
    shared: Section = field(default_factory=Section)
    """What is the same for all examples, and runs first."""
    each: Section = field(default_factory=Section)
    """What runs for each block of examples."""
    results: tuple[int, ...] = ()
    block: int = 1
    """How many examples run together."""
    size: int = 1
    """The work of compiling it and the routines that it calls, in elementwise operations."""

    @cached_property
    def height(self) -> int:
        """More than that of any routine that this one calls."""
        return 1 + max((x.height for x in (*self.shared.calls, *self.each.calls)), default=0)


def block_for(sizes: Sequence[int]) -> int:
    """A power of two of examples, for arrays that have these sizes for one example."""
    mean, largest = max(sum(sizes) // max(len(sizes), 1), 1), max([1, *sizes])
    return 1 << max(min(BLOCK // mean, 16 * BLOCK // largest).bit_length() - 1, 0)
