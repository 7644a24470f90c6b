"""Bounded caches for all the code that absint traces and compiles.

JAX keeps a function's executables for as long as the function lives. On a CPU each kernel in them
takes about three memory mappings, and XLA crashes once the process has used up the 65,530 that
Linux allows by default. So every compilation gets a function of its own, which only a cache here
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

USABLE_MAPPINGS = 0.75
"""The share of the process's mappings at which a cache keeps nothing that it could release."""


class Cache:
    """Keeps the `most` entries that were used last, and fewer as memory mappings run short."""

    def __init__(self, most: int) -> None:
        self.most = most
        self.entries: dict[Hashable, Any] = {}
        """From the least recently used to the most."""
        self._lock = threading.RLock()

    def get(self, key: Hashable, build: Callable[[], T]) -> T:
        """What `build` returned for an equal key, unless that has been released since.

        Code that is running when it is evicted stays alive until its caller has finished with it.
        """
        with self._lock:
            if (entry := self.entries.pop(key, None)) is not None:
                self.entries[key] = entry
                return entry
        make_room()
        # Compiling takes seconds, in which other threads must be able to use the cache.
        entry = build()
        with self._lock:
            entry = self.entries.setdefault(key, entry)
            self.shrink(1)
        return entry

    def shrink(self, share: float) -> None:
        """Keep that share of the most entries."""
        with self._lock:
            while len(self.entries) > max(share * self.most, 0):
                del self.entries[next(iter(self.entries))]


ANALYSES = Cache(32)
"""Whole functions, traced or compiled."""
STEPS = Cache(256)
"""Single steps, compiled."""


def cached_jit(static: int = 1) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Like `jax.jit` with that many leading static arguments, but old code is released."""

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        @wraps(function)
        def call(*args: Any) -> T:
            return call_compiled(function, args[:static], args[static:])

        return call

    return decorate


def call_compiled(function: Callable[..., T], static: tuple, arrays: tuple) -> T:
    require_hashable(static)
    leaves, structure = jax.tree.flatten(arrays)
    if is_traced(*leaves):
        # A caller's `vmap` compiles the same entry again for each size of its batch.
        make_room()
    types = tuple((getattr(x, "shape", ()), getattr(x, "dtype", type(x))) for x in leaves)
    key: Any = function, static, structure, types
    return ANALYSES.get(key, lambda: jax.jit(partial(function, *static)))(*arrays)


def require_hashable(static: tuple) -> None:
    try:
        hash(static)
    except TypeError as error:
        raise ValueError(
            f"A domain must be hashable, as it selects the compiled code ({error}). "
            "Keep its settings in numbers, strings and tuples."
        ) from None


def make_room() -> None:
    """Keep the fewer entries, the more mappings are in use.

    Executables differ a hundredfold in size, so a fixed number of them would be too few small ones
    or too many large ones.
    """
    share = 1 - mappings_used() / USABLE_MAPPINGS
    for cache in (ANALYSES, STEPS):
        cache.shrink(share)


def mappings_used() -> float:
    """The share of its mappings that the process has used, or 0 where the system doesn't say."""
    try:
        limit = int(Path("/proc/sys/vm/max_map_count").read_text())
        return Path("/proc/self/maps").read_bytes().count(b"\n") / limit
    except (OSError, ValueError):
        return 0.0
