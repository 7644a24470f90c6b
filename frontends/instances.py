"""Read VNN-COMP's list of instances: a model, a property and a timeout in each row."""

import ast
import csv
import math
import os
import re
from pathlib import Path
from typing import NamedTuple

from absint.frontends.files import read_bytes

LARGEST_FILE = 2**26
LONGEST_CELL = 2**16

_MODEL = re.compile(r".+\.onnx(\.gz)?", re.IGNORECASE)
_NAMED_MODELS = re.compile(r"\[\s*\(.*\)\s*,?\s*\]", re.DOTALL)


class Instance(NamedTuple):
    """The paths are as the file gives them, which is relative to its folder."""

    model: str
    """One file or several, as `model_files` reads them."""
    property: str
    timeout: float | None


def read_instances(path: str | os.PathLike[str]) -> list[Instance]:
    """Lines above the first instance, such as a title or a header, are skipped."""
    path, instances = Path(path), list[Instance]()
    try:
        lines = read_bytes(path, LARGEST_FILE).decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    for number, line in enumerate(lines, 1):
        if not line.strip(' \t,;|"') or line.lstrip().startswith("#"):
            continue
        cells = _cells(line)
        if cells is None and not instances and ".vnnlib" not in line.lower():
            continue
        seconds = _seconds(cells[2]) if cells and len(cells) == 3 else None
        if cells is None or len(cells) > 3 or (seconds is not None and not 0 < seconds < math.inf):
            raise ValueError(
                f"Line {number} of {path} must hold an .onnx file, a property file and a timeout "
                f"in seconds, but is {line[:200]!r}."
            )
        instances.append(Instance(cells[0], cells[1], seconds))
    if not instances:
        raise ValueError(f"{path} lists no instance, such as `model.onnx,property.vnnlib,60`.")
    return instances


def model_files(cell: str) -> list[tuple[str, Path]]:
    """Each network's name and file, from `[('f', 'a.onnx'), ...]`. A plain path has no name."""
    if pairs := _named_models(cell):
        return [(name, Path(path)) for name, path in pairs]
    return [("", Path(cell))]


def located(path: Path) -> Path:
    """VNN-COMP's repositories hold each file gzipped, while their lists name it without `.gz`."""
    packed = Path(f"{path}.gz")
    return packed if not os.path.exists(path) and os.path.exists(packed) else path


def _named_models(cell: str) -> list[tuple[str, str]] | None:
    if len(cell) > LONGEST_CELL or not _NAMED_MODELS.fullmatch(cell):
        return None
    try:
        pairs = ast.literal_eval(cell)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None
    is_valid = isinstance(pairs, list) and all(
        isinstance(pair, tuple) and list(map(type, pair)) == [str, str] and all(pair)
        for pair in pairs
    )
    return pairs if is_valid else None


def _cells(line: str) -> list[str] | None:
    for separator in ",;\t| ":
        try:
            row = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        except csv.Error:
            return None
        cells = [cell.strip() for cell in row if cell.strip()]
        if len(cells) > 1 and (_MODEL.fullmatch(cells[0]) or _named_models(cells[0])):
            return cells
    return None


def _seconds(cell: str) -> float:
    # A comma before three digits may mark thousands or decimals.
    try:
        return math.nan if re.search(r",\d{3}$", cell) else float(cell.replace(",", "."))
    except ValueError:
        return math.nan
