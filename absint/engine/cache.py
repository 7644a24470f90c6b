"""One bounded cache for all the code that absint compiles.

JAX keeps a function's executables for as long as the function lives. On a CPU each kernel in them
takes about three memory mappings, and XLA crashes once the process has used up the 65,530 that
Linux allows by default. So every compilation gets a function of its own, which only this cache
refers to.
"""

import threading
from collections.abc import Callable, Hashable
from functools import partial, wraps
from pathlib import Path
from typing import Any, TypeVar

import jax

from absint.numerics.conversion import is_traced

T = TypeVar("T")

MOST_ENTRIES = 32
USABLE_MAPPINGS = 0.75
"""The share of the process's mappings at which the cache keeps nothing that it could release."""

_ENTRIES: dict[Hashable, Any] = {}
"""From the least recently used to the most."""
_LOCK = threading.RLock()


def cached_jit(static: int = 1) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Like `jax.jit` with that many leading static arguments, but old code is released.

    Use it for every function that is called outside a trace. Arguments are positional.
    """

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        @wraps(function)
        def call(*args: Any) -> T:
            fixed, arrays = args[:static], args[static:]
            _require_hashable(fixed)
            leaves, structure = jax.tree.flatten(arrays)
            if is_traced(*leaves):
                # A caller's `vmap` compiles the same entry again for each size of its batch.
                _make_room()
            types = tuple((getattr(x, "shape", ()), getattr(x, "dtype", type(x))) for x in leaves)
            key: Any = function, fixed, structure, types
            return cached(key, lambda: jax.jit(partial(function, *fixed)))(*arrays)

        return call

    return decorate


def cached(key: Hashable, build: Callable[[], T]) -> T:
    """What `build` returned for an equal key, unless that has been released since.

    Code that is running when it is evicted stays alive until its caller has finished with it.
    """
    with _LOCK:
        if (entry := _ENTRIES.pop(key, None)) is not None:
            _ENTRIES[key] = entry
            return entry
    _make_room()
    # Compiling takes seconds, in which other threads must be able to use the cache.
    entry = build()
    with _LOCK:
        entry = _ENTRIES.setdefault(key, entry)
        while len(_ENTRIES) > MOST_ENTRIES:
            _evict()
    return entry


def _require_hashable(fixed: tuple[Any, ...]) -> None:
    try:
        hash(fixed)
    except TypeError as error:
        raise ValueError(
            f"A domain must be hashable, as it selects the compiled code ({error}). "
            "Keep its settings in numbers, strings and tuples."
        ) from None


def _make_room() -> None:
    """Keep the fewer entries, the more mappings are in use.

    Executables differ a hundredfold in size, so a fixed number of them would be too few small ones
    or too many large ones.
    """
    with _LOCK:
        while _ENTRIES and len(_ENTRIES) > MOST_ENTRIES * (1 - mappings_used() / USABLE_MAPPINGS):
            _evict()


def _evict() -> None:
    del _ENTRIES[next(iter(_ENTRIES))]


def mappings_used() -> float:
    """The share of its mappings that the process has used, or 0 where the system doesn't say."""
    try:
        limit = int(Path("/proc/sys/vm/max_map_count").read_text())
        return Path("/proc/self/maps").read_bytes().count(b"\n") / limit
    except (OSError, ValueError):
        return 0.0
