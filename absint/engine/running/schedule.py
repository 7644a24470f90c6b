"""Decide which routines of a job to compile. That depends on sizes alone, and never on a clock."""

from collections import defaultdict
from dataclasses import dataclass

from absint.engine.running.routine import Routine, Section

# Rough times in seconds, on one core. Only their ratios matter.
NUMPY_CALL = 1.5e-6
NUMPY_ELEMENT = 0.5e-9
"""What storing an element costs, which XLA saves by fusing operations."""
NUMPY_MULTIPLICATION = 0.01e-9
"""What a term of a matrix product costs more with one thread than with XLA's."""
XLA_CALL = 50e-6
LEFT_IN_A_STEP = 0.4
"""The share of those times that remains in a compiled step, which can't fuse with the next."""
COMPILATION = 0.1
COMPILED_OPERATION = 1.5e-3

FIXED_WIDTH = 32


@dataclass
class _Use:
    """All calls of one routine in a job."""

    calls: float = 0
    blocks: float = 0
    examples: float = 0
    batch: int = 1
    """The most examples in one call."""


def compiled_routines(
    root: Routine, batch: int, calls: int, *, every: bool = False, any_batch: bool = False
) -> dict[Routine, int]:
    """The routines whose compilation saves more time than it takes, or `every` one but `root`.

    `root` is called `calls` times, on `batch` examples. Each routine that is returned comes with
    the number of examples to compile it for. With `any_batch`, that doesn't depend on `batch` for
    what NumPy can't run, so that another batch size compiles nothing.
    """
    uses = _uses(root, batch, calls)
    seconds, chosen = dict[Routine, float](), dict[Routine, int]()
    for routine in sorted(uses, key=lambda x: x.height):
        use = uses[routine]
        spent = _saving(routine, use, seconds)
        compiled = use.blocks * XLA_CALL + (0 if routine is root else LEFT_IN_A_STEP * spent)
        if routine is root and calls:
            spent += sum(map(_compiling_seconds, _outermost(root, chosen)))
        pays = spent > compiled + _compiling_seconds(routine)
        width = min(routine.block, 1 << (use.batch - 1).bit_length())
        if routine.needs_xla and any_batch and any(routine.batched):
            chosen[routine] = min(routine.block, FIXED_WIDTH)
        elif routine.needs_xla or (routine is not root if every else pays):
            chosen[routine] = width
        seconds[routine] = (compiled if routine in chosen else spent) / max(use.examples, 1)
    return _outermost(root, chosen)


def outruns_numpy(root: Routine, batch: int, calls: int) -> bool:
    """Whether compiling `root` takes less time than it saves over compiling nothing."""
    seconds: dict[Routine, float] = {}
    for routine, use in sorted(_uses(root, batch, calls).items(), key=lambda x: x[0].height):
        seconds[routine] = _saving(routine, use, seconds) / max(use.examples, 1)
    return seconds[root] * batch * calls > _compiling_seconds(root)


def _saving(routine: Routine, use: _Use, seconds: dict[Routine, float]) -> float:
    """The time of all its calls that XLA could save, given that of each routine that it calls."""
    shared = _seconds(routine.shared, use.calls, use.calls, seconds)
    return shared + _seconds(routine.each, use.blocks, use.examples, seconds)


def _compiling_seconds(routine: Routine) -> float:
    return COMPILATION + routine.size * COMPILED_OPERATION


def _outermost(root: Routine, chosen: dict[Routine, int]) -> dict[Routine, int]:
    """Those that are called from NumPy, in the order of their first calls."""
    found: dict[Routine, int] = {}
    seen, stack = set(), [root]
    while stack:
        if (routine := stack.pop()) in chosen:
            found[routine] = chosen[routine]
        elif routine not in seen:
            seen.add(routine)
            stack += reversed([*routine.shared.calls, *routine.each.calls])
    return found


def _uses(root: Routine, batch: int, calls: int) -> dict[Routine, _Use]:
    uses = defaultdict(_Use, {root: _Use(calls=calls, examples=calls * batch, batch=batch)})
    for routine in _reachable(root):
        use = uses[routine]
        use.blocks = max(use.calls, use.examples / routine.block)
        for callee, count in routine.shared.calls.items():
            uses[callee].calls += count * use.calls
            uses[callee].examples += count * use.calls
        for callee, count in routine.each.calls.items():
            uses[callee].calls += count * use.blocks
            uses[callee].examples += count * use.examples
            uses[callee].batch = max(uses[callee].batch, min(use.batch, routine.block))
    return uses


def _reachable(root: Routine) -> list[Routine]:
    """`root` and all that it calls, each before those that it calls."""
    found = [root]
    seen = set(found)
    for routine in found:
        fresh = [x for x in routine.shared.calls + routine.each.calls if x not in seen]
        seen.update(fresh)
        found += fresh
    return sorted(found, key=lambda x: -x.height)


def _seconds(
    section: Section,
    runs: float,
    examples: float,
    seconds: dict[Routine, float],
) -> float:
    """`seconds` has the time of each other routine, for one example."""
    work = section.elements * NUMPY_ELEMENT + section.multiplications * NUMPY_MULTIPLICATION
    own = runs * len(section.instructions) * NUMPY_CALL + examples * work
    return own + sum(n * examples * seconds[x] for x, n in section.calls.items())


def peak_bytes(root: Routine, batch: int, threads: int) -> int:
    """About the most that the arrays of one call on `batch` examples take at any time."""
    peaks: dict[tuple[Routine, int], int] = {}

    def peak(routine: Routine, batch: int) -> int:
        if (routine, batch) not in peaks:
            block = min(batch, routine.block)
            called = [peak(x, 1) for x in routine.shared.calls]
            called += [peak(x, block) for x in routine.each.calls]
            own = (
                block * routine.each.peak_bytes
                if any(routine.batched)
                else routine.shared.peak_bytes
            )
            peaks[routine, batch] = own + max(called, default=0)
        return peaks[routine, batch]

    # A job keeps what the examples of a routine share.
    return threads * peak(root, batch) + sum(
        x.shared.peak_bytes for x in _reachable(root) if any(x.batched)
    )
