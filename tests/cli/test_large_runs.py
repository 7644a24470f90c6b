"""`absint robust` with an output file, a memory limit and several hosts."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from absint.batching.journal import opened_journal
from absint.cli import options
from tests.cli.test_robust import (
    BOXES,
    LABELS,
    PIXELS,
    STATUSES,
    WEIGHTS,
    assert_refused,
    column,
    parse,
    save_csv,
    save_model,
)

FLAGS = (*BOXES, "--domain", "fp-interval", "--deployment", "cpu", "--json", "--quiet")


@pytest.fixture
def files(tmp_path):
    return save_model(tmp_path), save_csv(tmp_path)


def started(*arguments, **variables):
    command = [sys.executable, "-m", "absint", "robust", *map(str, arguments), "--no-cache"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=os.environ | {"JAX_PLATFORMS": "cpu"} | variables, **pipes)


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_a_killed_run_resumes_with_no_result_lost_or_repeated(absint, tmp_path):
    files = save_model(tmp_path), save_csv(tmp_path, np.tile(PIXELS, (7000, 1)), LABELS * 7000)
    output = tmp_path / "results.jsonl"
    with started(*files, *FLAGS, "--output", output, "--chunk-size", 1) as process:
        while process.poll() is None and not (output.exists() and output.stat().st_size > 2000):
            time.sleep(0.01)
        process.kill()
    before = output.read_bytes().rpartition(b"\n")[0]
    assert 1 < before.count(b"\n") < 21_000
    record = parse(absint("robust", *files, *FLAGS, "--output", output))
    assert output.read_bytes().startswith(before)
    assert lines(output)[1:] == record["examples"]
    assert column(record, "index") == list(range(21_000))
    assert column(record, "status") == STATUSES * 7000


@pytest.mark.parametrize("cut", [0, 1, 40, 400, 10_000])
def test_a_file_that_ends_anywhere_is_completed(absint, files, tmp_path, cut):
    output = tmp_path / "results.jsonl"
    command = "robust", *files, *FLAGS, "--attack", "--output", output
    whole, contents = parse(absint(*command)), output.read_bytes()
    assert column(whole, "status")[1] == "falsified"
    output.write_bytes(contents[: max(len(contents) - cut, 0)])
    assert parse(absint(*command))["examples"] == whole["examples"]
    assert output.read_bytes() == contents


def test_other_work_is_not_resumed_and_the_file_is_kept(absint, files, tmp_path):
    output = tmp_path / "results.jsonl"
    command = "robust", *files, *FLAGS, "--output", output
    parse(absint(*command))
    contents = output.read_bytes()
    assert_refused(absint(*command, "--eps", 0.2), "differ in eps")
    assert_refused(absint(*command, "--deployment", "tpu"), "differ in deployment")
    with opened_journal(output, lines(output)[0]):
        assert_refused(absint(*command), "Another run")
    save_csv(tmp_path, labels=[0, 1, 1])
    assert_refused(absint(*command), "differ in data")
    save_csv(tmp_path), save_model(tmp_path, weights=2 * WEIGHTS)
    assert_refused(absint(*command), "differ in model")
    assert_refused(absint(*command, "--output", files[1]), "is an input")
    assert output.read_bytes() == contents
    save_model(tmp_path), output.write_bytes(contents.replace(b'"index": 1', b'"index": 2'))
    assert_refused(absint(*command), "edited")


def test_a_file_of_version_1_is_resumed(absint, tmp_path):
    stored = Path(shutil.copytree(Path(__file__).with_name("robust_version_1"), tmp_path / "old"))
    files, output = (stored / "model.onnx", stored / "data.csv"), stored / "results.jsonl"
    kept = lines(output)[1:]
    record = parse(absint("robust", *files, *FLAGS, "--output", output))
    assert len(kept) == 2 and record["examples"][:2] == kept
    assert column(record, "status") == STATUSES


def test_sizes_have_units_and_a_limit_is_kept(absint, files):
    sizes = ["2GiB", "1.5 gb", "500M", "64b"]
    assert list(map(options.size, sizes)) == [2**31, 1.5e9, 5e8, 64]
    assert_refused(absint("robust", *files, *FLAGS, "--memory-limit", 4), "such as 500MB")
    assert_refused(absint("robust", *files, *FLAGS, "--memory-limit", "64B"), "This job needs")


def on_two_hosts(*commands):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    shared = "--coordinator", address, "--processes", 2, "--process-id"
    only_here = {"JAX_COORDINATOR_BIND_ADDRESS": address}
    processes = [started(*x, *shared, at, **only_here) for at, x in enumerate(commands)]
    try:
        return [(*x.communicate(timeout=120), x.returncode) for x in processes]
    finally:
        for process in processes:
            process.kill()


def test_two_hosts_resume_and_give_the_verdicts_of_one(absint, tmp_path):
    files = save_model(tmp_path), save_csv(tmp_path, np.tile(PIXELS, (3, 1)), LABELS * 3)
    output = tmp_path / "results.jsonl"
    command = *files, *FLAGS, "--output", output, "--chunk-size", 4
    alone = parse(absint("robust", *command))
    output.write_text("".join(output.read_text().splitlines(keepends=True)[:3]))
    (first, errors, code), (second, _, other_code) = on_two_hosts(command, command)
    assert (code, other_code, second) == (0, 0, ""), errors
    together = json.loads(first)
    assert column(together, "status") == column(alone, "status") == STATUSES * 3
    assert column(together, "margin") == pytest.approx(column(alone, "margin"))
    assert lines(output)[1:] == together["examples"]


def test_hosts_with_different_work_are_refused(absint, files):
    for _, errors, code in on_two_hosts((*files, *FLAGS), (*files, *FLAGS, "--eps", 0.2)):
        assert code == 2 and "different models, data or options" in errors
    assert_refused(absint("robust", *files, *FLAGS, "--processes", 2), "go together")
    portless = "--coordinator", "127.0.0.1", "--processes", 2, "--process-id", 0
    assert_refused(absint("robust", *files, *FLAGS, *portless), "HOST:PORT")
