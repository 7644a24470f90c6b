"""Settings of the whole process that absint changes while it works, and then restores."""

import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController


class _SharedSetting:
    """In force from when the first thread enters until the last one leaves."""

    def __init__(self, setting: Callable[[], AbstractContextManager]) -> None:
        self._setting, self._restore = setting, ExitStack()
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._restore.enter_context(self._setting())
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._restore.close()


@contextmanager
def _collector_paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


COLLECTOR_PAUSED = _SharedSetting(_collector_paused)
"""A trace makes millions of objects and little garbage. Collecting takes a third of its time."""

_libraries = cache(ThreadpoolController)

ONE_BLAS_THREAD = _SharedSetting(lambda: _libraries().limit(limits=1, user_api="blas"))
"""Idle BLAS threads spin, which slows XLA's. A product's rounding could depend on them too."""
