"""Look after the folder in which JAX keeps compiled code between processes."""

import os
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from platformdirs import user_cache_dir

MOST_BYTES = 2**29
ENTRIES = "*-cache"
STAMP = ".checked-by-absint"
"""The entries that are older than this file were found whole."""
ZSTANDARD_MAGIC = bytes.fromhex("28b52ffd")


def cache_folder() -> str:
    """absint's folder for compiled code, after dropping its broken and its oldest entries.

    To use it from Python, as the commands do:

        jax.config.update("jax_compilation_cache_dir", absint.cache_folder())
    """
    folder = Path(user_cache_dir("absint", appauthor=False))
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    drop_oldest(folder)
    drop_broken(folder)
    return str(folder)


def drop_oldest(folder: Path) -> None:
    """Keep the newest entries, up to `MOST_BYTES`."""
    total = 0
    for path, status in sorted(_entries(folder), key=lambda entry: -entry[1].st_mtime):
        if (total := total + status.st_size) > MOST_BYTES:
            with suppress(OSError):
                path.unlink()


def drop_broken(folder: Path) -> None:
    """JAX never replaces an entry that a killed process or a full disk has cut short."""
    # A coarse clock must not make an entry that is written right now look older than the stamp.
    stamp, now = folder / STAMP, time.time() - 2
    # A cache that can't be read or written only costs time.
    with suppress(OSError):
        checked = stamp.stat().st_mtime if stamp.exists() else 0
        for path, status in _entries(folder):
            if status.st_ctime >= checked and not _is_whole(path.read_bytes()):
                path.unlink(missing_ok=True)
        stamp.touch()
        os.utime(stamp, (now, now))


def _entries(folder: Path) -> list[tuple[Path, os.stat_result]]:
    found = []
    for path in folder.glob(ENTRIES):
        with suppress(OSError):  # Another process may have dropped it.
            found += [(path, path.stat())] * path.is_file()
    return found


def _is_whole(entry: bytes) -> bool:
    """JAX compresses an entry with Zstandard where it has that, and otherwise with zlib."""
    libraries = (
        ("compression.zstd", "zstandard") if entry.startswith(ZSTANDARD_MAGIC) else ("zlib",)
    )
    for library in libraries:
        with suppress(Exception):  # Each has its own class of error, and may be missing.
            import_module(library).decompress(entry)
            return True
    return False
