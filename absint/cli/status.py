"""Show on standard error how far a long run has come."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from absint.engine.progress import listening

QUIET_SECONDS = 2.0
"""A run that is shorter shows no layers."""
PAUSE_SECONDS = 0.5


@contextmanager
def progress_bar(
    *, quiet: bool, total: int | None = None, unit: str = "examples", done: int = 0
) -> Iterator[tqdm]:
    """A bar with the engine's status behind it. Without a `total` it shows only the status."""
    due, is_searching = time.monotonic() + QUIET_SECONDS, False

    def show(status: str) -> None:
        nonlocal due, is_searching
        # A search goes through all layers many times a second.
        is_searching = status.startswith("search") or (
            is_searching and not status.startswith("tracing")
        )
        if is_searching and status.startswith("bounding"):
            return
        # Nothing more can be shown until XLA has finished.
        if time.monotonic() >= due or status.startswith("compiling the whole"):
            due = time.monotonic() + PAUSE_SECONDS
            bar.set_postfix_str(status, refresh=False)
            bar.update(0)

    bar = tqdm(
        total=total,
        initial=done,
        unit=f" {unit}",
        bar_format=None if total else "{elapsed}{postfix}",
        leave=bool(total),
        disable=quiet,
        # The delay holds the bar back until there is news, so an early error stands alone.
        delay=1e-3,
        mininterval=0,
        miniters=0,
    )
    with bar, listening(show):
        yield bar
        bar.set_postfix_str("", refresh=False)
