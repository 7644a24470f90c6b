"""A file of results, one JSON object to a line, that survives being killed at any point."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import portalocker

from absint.frontends.files import writing

Record = dict[str, Any]


@dataclass(frozen=True)
class Journal:
    records: list[Record]
    """What earlier runs finished."""
    _file: BinaryIO

    def add(self, *records: Record) -> None:
        self._file.write("".join(json.dumps(x, allow_nan=False) + "\n" for x in records).encode())
        self._file.flush()
        os.fsync(self._file.fileno())


@contextmanager
def opened_journal(path: Path, header: Record) -> Iterator[Journal]:
    """Start a file whose first line is `header`, or go on with one that has the same."""
    with writing(path), path.open("a+b") as file:
        _claim(file, path)
        file.seek(0)
        *lines, torn = file.read().split(b"\n")
        if not lines and not json.dumps(header).encode().startswith(torn):
            lines = [torn]
        records = [_record(path, number, line) for number, line in enumerate(lines, 1)]
        if records and records[0] != header:
            keys = ", ".join(key for key in header if records[0].get(key) != header[key])
            raise ValueError(
                f"{path} holds other results: they differ in {keys or 'their settings'}. "
                "Name another --output, or delete that file."
            )
        # A line without its end was cut off as it was written.
        file.truncate(file.tell() - len(torn))
        journal = Journal(records[1:], file)
        if not records:
            journal.add(header)
        yield journal


def _claim(file: BinaryIO, path: Path) -> None:
    """Keep a second run from writing the same results. The lock ends with the process."""
    try:
        portalocker.lock(file, portalocker.LOCK_EX | portalocker.LOCK_NB)
    except portalocker.AlreadyLocked:
        raise ValueError(f"Another run is writing {path}. Name another --output.") from None
    except portalocker.LockException:
        pass  # Some network file systems have no locks.


def _record(path: Path, number: int, line: bytes) -> Record:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise ValueError(f"Line {number} of {path} is no result of absint. Name another --output.")
    return record


def digest_of(parts: list[Any]) -> str:
    """The SHA-256 of arrays and JSON data."""

    def described(x: np.ndarray) -> list[Any]:
        contents = np.ascontiguousarray(x).reshape(-1).view(np.uint8)
        return [x.dtype.name, x.shape, hashlib.sha256(contents.data).hexdigest()]

    return hashlib.sha256(json.dumps(parts, default=described).encode()).hexdigest()


def digest(path: Path) -> str | None:
    """The SHA-256 of a file, or None if it can't be read."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None
