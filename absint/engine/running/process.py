"""Settings of the whole process that absint changes while it works, and then restores.

Only a thread that finds a setting unchanged changes it, so no thread restores another's change.
"""

import gc
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

from threadpoolctl import ThreadpoolController


@contextmanager
def collector_paused() -> Iterator[None]:
    """A trace makes many objects and little garbage. Collecting would take a third of its time."""
    was_enabled = gc.isenabled()
    if was_enabled:
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def one_blas_thread() -> AbstractContextManager[object]:
    """Idle BLAS threads spin, which slows XLA's and wastes a core."""
    is_parallel = any(library.num_threads > 1 for library in _blas().lib_controllers)
    return _blas().limit(limits=1) if is_parallel else nullcontext()
