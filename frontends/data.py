"""Read labelled examples from a CSV or .npz file."""

import csv
import io
import os
import re
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from absint.frontends.files import read_bytes, too_large

MAX_BYTES = 2**30
MAX_LINES = 2**21
MAX_LINE_LENGTH = 2**26
MAX_TITLE_LINES = 100
MAX_LABEL = 2**31 - 1

# A comma or a space may also occur inside a cell, so they come last.
SEPARATORS = "\t;|, "
LABEL_NAMES = ("label", "labels", "class", "target", "y")
NUMBER = re.compile(r"[+-]?((\d+(\.\d*|,\d+)?|[.,]\d+)(e[+-]?\d+)?|nan|inf(inity)?)", re.I | re.A)
MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


class Dataset(NamedTuple):
    """Inputs, with one example along the first axis, and the class of each."""

    inputs: np.ndarray
    labels: np.ndarray


class _Line(NamedTuple):
    where: str
    text: str


def read_examples(path: str | os.PathLike[str]) -> Dataset:
    """Read a CSV (perhaps gzipped) with the label first, or an .npz with `inputs` and `labels`.

    A CSV gives flat float64 inputs, and an .npz its own shape and type. Labels are int64. Raises
    ValueError, naming the place and the value, for anything but finite inputs and class numbers.
    """
    path = Path(path)
    contents = read_bytes(path, MAX_BYTES)
    if path.name.lower().removesuffix(".gz").endswith(".npz"):
        return _read_npz(path, contents)
    try:
        return _read_csv(path, _lines(path, contents))
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path} is not UTF-8 text. Save it as a UTF-8 CSV, or as an .npz."
        ) from error


def _read_npz(path: Path, contents: bytes) -> Dataset:
    remedy = "Write it with numpy.savez(path, inputs=..., labels=...), from arrays of numbers."
    try:
        with zipfile.ZipFile(io.BytesIO(contents)) as archive:
            size = sum(member.file_size for member in archive.infolist())
        with np.load(io.BytesIO(contents), allow_pickle=False) as stored:
            names = list(stored)
            wanted = [name for name in Dataset._fields if name in names and size <= MAX_BYTES]
            arrays = [np.asarray(stored[name]) for name in wanted]
    except (zipfile.BadZipFile, zlib.error, EOFError, MemoryError, RuntimeError, ValueError) as e:
        raise ValueError(f"{path} is damaged, is no .npz, or holds objects. {remedy}") from e
    if size > MAX_BYTES:
        raise too_large(path, MAX_BYTES)
    if len(arrays) != 2:
        raise ValueError(f"{path} holds {names}, but needs 'inputs' and 'labels'. {remedy}")
    inputs, labels = arrays
    for name, array in zip(wanted, arrays, strict=True):
        if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
            raise ValueError(f"{path}: {name!r} has the unsupported type {array.dtype}. {remedy}")
    if inputs.size == 0:
        raise ValueError(f"{path} holds no examples: 'inputs' has shape {inputs.shape}.")
    if inputs.ndim == 0 or labels.shape not in (inputs.shape[:1], (len(inputs), 1)):
        raise ValueError(
            f"{path}: 'inputs' has shape {inputs.shape} and 'labels' {labels.shape}. Give one "
            "class number (not a one-hot row) for each entry along the first axis of 'inputs'."
        )
    labels = labels.reshape(-1)
    if not (finite := np.isfinite(inputs)).all():
        index = [int(i) for i in np.unravel_index(finite.argmin(), inputs.shape)]
        raise _bad_input(f"{path}, inputs{index}", str(inputs[tuple(index)]))
    if not (valid := _is_label(labels.astype(np.float64))).all():
        raise _bad_label(f"{path}, labels[{valid.argmin()}]", str(labels[valid.argmin()]))
    return Dataset(inputs.astype(inputs.dtype.newbyteorder("=")), labels.astype(np.int64))


def _lines(path: Path, contents: bytes) -> list[_Line]:
    """The lines that hold more than separators or a comment."""
    file = io.TextIOWrapper(io.BytesIO(contents), encoding="utf-8-sig")
    lines = []
    for number, text in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH + 1), ""), 1):
        if number > MAX_LINES or len(text) > MAX_LINE_LENGTH:
            raise ValueError(
                f"{path}, line {number}: past the limit of {MAX_LINES} lines of "
                f"{MAX_LINE_LENGTH} characters. Split the file, or save it as an .npz."
            )
        text = text.rstrip()
        if text.strip(SEPARATORS + '"') and text.split(maxsplit=1)[0] != "#":
            lines.append(_Line(f"{path}, line {number}", text))
    return lines


def _read_csv(path: Path, lines: list[_Line]) -> Dataset:
    separator, lines = _find_table(path, lines)
    width = len(_cells(lines[0], separator))
    decimal_comma = separator != "," and _uses_decimal_comma(lines, separator)
    rows = []
    for line in lines:
        cells = _cells(line, separator)
        if len(cells) != width:
            raise ValueError(
                f"{line.where}: {len(cells)} values starting with {cells[0][:40]!r}, but the "
                f"first example has {width}. Each row needs a label and the same number of inputs."
            )
        rows.append(_parse(line, cells, decimal_comma))
    table = np.stack(rows)
    return Dataset(table[:, 1:], table[:, 0].astype(np.int64))


def _cells(line: _Line, separator: str) -> list[str]:
    try:
        row = next(csv.reader([line.text], delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise ValueError(f"{line.where}: {error}. Check its separators and quotes.") from error
    cells = [cell.strip() for cell in row]
    while len(cells) > 1 and not cells[-1]:
        cells.pop()
    return cells


def _count_numbers(cells: list[str]) -> int:
    return sum(NUMBER.fullmatch(cell) is not None for cell in cells)


def _counts_up(cells: list[str]) -> bool:
    """Whether the cells look like column numbers."""
    return any(cells == [str(i + first) for i in range(len(cells))] for first in (0, 1))


def _first_numbers(path: Path, lines: list[_Line]) -> tuple[int, str]:
    """The first line that is mostly numbers, and the separator that makes it so."""
    for index, line in enumerate(lines[: MAX_TITLE_LINES + 1]):
        for separator in filter(line.text.__contains__, SEPARATORS):
            cells = _cells(line, separator)
            if NUMBER.fullmatch(cells[0]) and _count_numbers(cells) >= max(2, len(cells) / 2):
                return index, separator
    sample = f" {lines[-1].where}, reads {lines[-1].text[:40]!r}." if lines else ""
    raise ValueError(
        f"{path} holds no examples.{sample} Each row needs a class number, then the inputs."
    )


def _find_table(path: Path, lines: list[_Line]) -> tuple[str, list[_Line]]:
    """Find the separator, and drop titles and the header but never a damaged example."""
    start, separator = _first_numbers(path, lines)
    above, first = lines[:start], _cells(lines[start], separator)
    for index, line in enumerate(above):
        cells = _cells(line, separator)
        named = cells[0].lower() in LABEL_NAMES
        if NUMBER.fullmatch(cells[0]) or (not named and 2 * _count_numbers(cells) >= len(first)):
            if len(cells) == 1 or not _counts_up(cells[1:]) or NUMBER.fullmatch(cells[0]):
                return separator, lines[index:]
            raise _maybe_header(line)
        elsewhere = any(cell.lower() in LABEL_NAMES for cell in cells[1:])
        if len(cells) == len(first) and not named and (elsewhere or not cells[0]):
            raise ValueError(
                f"{line.where}: the first column is {cells[0][:40]!r}, but must be the label. "
                "Move the label there and call it 'label', and leave out any index column."
            )
    if not above and len(first) > 4 and first[0] == "0" and _counts_up(first):
        raise _maybe_header(lines[0])
    return separator, lines[start:]


def _uses_decimal_comma(lines: list[_Line], separator: str) -> bool:
    """Whether some value, such as 0,5, shows that commas mark decimals and not thousands."""
    doubtful = None
    for line in (line for line in lines if "," in line.text):
        for cell in _cells(line, separator):
            if MAYBE_THOUSANDS.fullmatch(cell):
                doubtful = doubtful or f"{line.where}: {cell!r}"
            elif "," in cell and NUMBER.fullmatch(cell):
                return True
    if doubtful:
        raise ValueError(
            f"{doubtful} may have a decimal comma or a thousands separator. "
            "Save numbers with a decimal point and no thousands separator."
        )
    return False


def _parse(line: _Line, cells: list[str], decimal_comma: bool) -> np.ndarray:
    if decimal_comma and (point := next((cell for cell in cells if "." in cell), None)):
        raise ValueError(
            f"{line.where}: {point[:40]!r} has a point, but the file also has decimal commas. "
            "Save numbers with a decimal point and no thousands separator."
        )
    texts = [cell.replace(",", ".") for cell in cells] if decimal_comma else cells
    row = np.array([_number(text) for text in texts])
    if not _is_label(row[0]):
        raise _bad_label(line.where, cells[0])
    if not (finite := np.isfinite(row)).all():
        raise _bad_input(f"{line.where}, column {finite.argmin() + 1}", cells[finite.argmin()])
    return row


def _number(text: str) -> float:
    try:
        return np.nan if "_" in text else float(text)  # Python would read 1_0 as 10.
    except ValueError:
        return np.nan


def _is_label(values: np.ndarray) -> np.ndarray:
    return (values >= 0) & (values <= MAX_LABEL) & (values == np.floor(values))


def _maybe_header(line: _Line) -> ValueError:
    return ValueError(
        f"{line.where}: {line.text[:20]!r} may be column numbers or an example. "
        "Add a header whose first column is called 'label', in its place or above it."
    )


def _bad_label(where: str, value: str) -> ValueError:
    return ValueError(
        f"{where}: the label {value[:40]!r} is not a class number. "
        "A label is a whole number from 0, and comes first in a row of a CSV."
    )


def _bad_input(where: str, value: str) -> ValueError:
    return ValueError(
        f"{where}: {value[:40]!r} is not a finite number. Correct it or remove the example."
    )
