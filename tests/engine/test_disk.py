"""The folder of compiled code stays bounded, and a broken entry is replaced."""

import os
import subprocess
import sys
import zlib

import pytest

from absint import cache_folder
from absint.engine import disk

SCRIPT = """
import jax, numpy as np, absint
jax.config.update("jax_compilation_cache_dir", absint.cache_folder())
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
print(jax.jit(lambda x: x + 1)(np.float32(1)))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    if not cache_folder().startswith(str(tmp_path)):
        pytest.skip("this system's cache folder doesn't follow XDG_CACHE_HOME")
    return tmp_path / "absint"


def test_a_truncated_entry_is_written_anew(folder):
    def run():
        command = sys.executable, "-W", "error::UserWarning", "-c", SCRIPT
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    run()
    (entry,) = folder.glob(disk.ENTRIES)
    size = entry.stat().st_size
    os.truncate(entry, size // 2)
    assert run() == "2.0\n"
    assert entry.stat().st_size > 0.9 * size


def test_the_oldest_entries_go_when_the_folder_is_full(folder, monkeypatch):
    entry = zlib.compress(b"code")
    for age, name in enumerate(["new-cache", "middle-cache", "old-cache", "notes.txt"]):
        (folder / name).write_bytes(entry)
        os.utime(folder / name, (1000 - age, 1000 - age))
    monkeypatch.setattr(disk, "MOST_BYTES", 2 * len(entry))
    assert cache_folder() == str(folder)
    assert sorted(x.name for x in folder.glob("[!.]*")) == [
        "middle-cache",
        "new-cache",
        "notes.txt",
    ]
