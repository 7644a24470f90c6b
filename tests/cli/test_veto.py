"""The commands ask onnxruntime, and say so."""

import gzip
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.helper import make_node

from absint.cli import main
from tests.cli.test_large_runs import FLAGS, lines, on_two_hosts
from tests.cli.test_robust import column, parse
from tests.frontends.onnx.models import save

BOTH = ["jax", "onnxruntime"]
ROBUST = "data.csv", "--eps", 0.1, "--domain", "fp-interval", "--quiet"
COMMANDS = {"robust": ROBUST, "audit": ("data.csv", "--quiet"), "verify": ("safe.vnnlib",)}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The model's outputs are its inputs."""
    monkeypatch.chdir(tmp_path)
    nodes = [make_node("MatMul", ["x", "w"], ["y"])]
    save(tmp_path, nodes, {"x": ["batch", 2]}, {"w": np.eye(2, dtype=np.float32)})
    Path("data.csv").write_text("0,2,1\n0,3,1\n0,4,1\n")
    names = "".join(f"(declare-const {name} Real)" for name in ("X_0", "X_1", "Y_0", "Y_1"))
    box = "(assert (<= 4 X_0 5))(assert (<= 0 X_1 1))"
    Path("safe.vnnlib").write_text(f"{names}{box}(assert (<= Y_0 Y_1))")
    Path("instances.csv").write_text("model.onnx,safe.vnnlib\n")


@pytest.fixture
def faulty_onnxruntime(monkeypatch):
    """It swaps the outputs from 4 on."""
    run = onnxruntime.InferenceSession.run

    def swapping(*arguments):
        (y,) = run(*arguments)
        return [y[:, ::-1] if y[0, 0] >= 4 else y]

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", swapping)


@pytest.mark.parametrize("command", COMMANDS)
def test_the_report_names_both_runtimes(absint, command):
    record = parse(absint(command, "model.onnx", *COMMANDS[command], "--json"))
    assert (record["runtimes"], record["not_asked"]) == (BOTH, {})
    assert "executions: jax, onnxruntime." in absint(command, "model.onnx", *COMMANDS[command]).out


@pytest.mark.parametrize("command", COMMANDS)
def test_a_veto_is_a_message_and_an_exit_code(absint, command, faulty_onnxruntime):
    result = absint(command, "model.onnx", *COMMANDS[command], "--json")
    assert (result.code, result.out) == (4, "")
    assert "No verdict" in result.err and "onnxruntime gives" in result.err
    assert "Traceback" not in result.err


def test_a_veto_leaves_no_verdict_in_a_file(absint, faulty_onnxruntime):
    Path("out.txt").write_text("unsat\n")
    assert absint("verify", "model.onnx", "safe.vnnlib", "--result-file", "out.txt").code == 4
    assert Path("out.txt").read_text() == "error\n"
    assert absint("suite", "instances.csv").code == 4
    (record,) = lines(Path("results.jsonl"))[1:]
    assert (record["answer"], record["vetoed"]) == ("error", True)
    for _ in range(2):
        result = absint("robust", "model.onnx", *ROBUST, "--chunk-size", 1, "--output", "r.jsonl")
        assert result.code == 4 and "example 2" in result.err
        assert [x["index"] for x in lines(Path("r.jsonl"))[1:]] == [0, 1]


def test_a_veto_on_one_host_stops_both(monkeypatch, tmp_path):
    """Example 1 is in the second host's share."""
    Path("sitecustomize.py").write_text(
        "from onnxruntime import InferenceSession\n"
        "InferenceSession.run = lambda _, __, feed: [feed['x'] + (feed['x'][0, 0] == 3)]\n"
    )
    monkeypatch.setenv(
        "PYTHONPATH", os.pathsep.join([str(tmp_path), str(Path(__file__).parents[2])])
    )
    for out, errors, code in on_two_hosts(*[("model.onnx", *ROBUST)] * 2):
        assert (code, out) == (4, "")
        assert "example 1, onnxruntime gives 4.0" in errors


def test_without_onnxruntime_the_report_says_how_to_get_it(absint, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    result = absint("robust", "model.onnx", *ROBUST)
    assert result.code == 0
    assert "executions: jax.\nNot checked against onnxruntime: it isn't installed" in result.out


@pytest.mark.parametrize("name", ["model.onnx", "model.onnx.gz"])
def test_weights_in_their_own_file_are_found(absint, name):
    Path("apart").mkdir()
    apart = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(onnx.load("model.onnx"), "apart/model.onnx", **apart)
    Path("apart/model.onnx.gz").write_bytes(gzip.compress(Path("apart/model.onnx").read_bytes()))
    assert parse(absint("robust", f"apart/{name}", *ROBUST, "--json"))["runtimes"] == BOTH


def test_a_model_that_onnxruntime_cannot_load_is_verified_quietly(tmp_path, capfd):
    nodes = [make_node("Conv", ["x", "w"], ["y"])]
    save(tmp_path, nodes, {"x": [1, 1, 2]}, {"w": np.ones((1, 1, 1))}, dtype=np.float64)
    assert main(["robust", "model.onnx", *map(str, ROBUST), "--json"]) == 0
    out, err = capfd.readouterr()
    record = json.loads(out)
    assert (record["verified"], record["runtimes"], err) == (3, ["jax"], "")
    assert "Conv" in record["not_asked"]["onnxruntime"]


def test_several_inputs_and_outputs_are_matched_by_order(absint, tmp_path):
    nodes = [make_node("Neg", ["b"], ["z"]), make_node("Sub", ["b", "a"], ["y"])]
    save(tmp_path, nodes, {"b": [1, 1], "a": [1, 1]}, outputs=("z", "y"))
    Path("two.vnnlib").write_text(
        """(vnnlib-version <2.0>)
        (declare-network f (declare-input B float32 [1]) (declare-input A float32 [1, 1])
            (declare-output Z float32 [1]) (declare-output Y float32 [1]))
        (assert (and (<= 4 B[0] 5) (<= 0 A[0,0] 1) (<= Y[0] Z[0]) (<= Y[0] A[0,0])))"""
    )
    record = parse(absint("verify", "model.onnx", "two.vnnlib", "--json"))
    assert (record["answer"], record["runtimes"]) == ("unsat", BOTH)


def test_stored_results_are_not_said_to_have_been_checked(absint, tmp_path):
    old = Path(shutil.copytree(Path(__file__).with_name("robust_version_1"), tmp_path / "old"))
    command = "robust", old / "model.onnx", old / "data.csv", *FLAGS
    for _ in range(2):
        record = parse(absint(*command, "--output", old / "results.jsonl"))
        assert [x.get("runtimes") for x in record["examples"]] == [None, None, BOTH]
        assert record["runtimes"] == []
        assert record["not_asked"]["onnxruntime"].startswith("2 of the results are from an earlier")


def test_a_proof_by_branching_is_credited_to_the_search(absint, tmp_path):
    """The logits are x0 - x1 + x1 and x1, and intervals can't see that x1 cancels."""
    nodes = [make_node("MatMul", ["x", "u"], ["h"]), make_node("MatMul", ["h", "v"], ["y"])]
    weights = {"u": np.float32([[1, 0], [-1, 1]]), "v": np.float32([[1, 0], [1, 1]])}
    save(tmp_path, nodes, {"x": [1, 2]}, weights)
    Path("data.csv").write_text("0,2,1\n0,1.3,1\n")
    command = "robust", "model.onnx", *ROBUST, "--timeout", 600, "--output", "r.jsonl"
    record = parse(absint(*command, "--json"))
    assert record["domain"] == "FPSoundInterval and FPSoundCrown"
    assert column(record, "verified") == [True, True]
    assert [x.get("proved_by") for x in lines(Path("r.jsonl"))[1:]] == [None, "FPSoundCrown"]
    without_credit = Path("r.jsonl").read_text().replace(', "proved_by": "FPSoundCrown"', "")
    Path("r.jsonl").write_text(without_credit)
    assert absint(*command).out.splitlines()[:2] == [
        "FPSoundInterval and FPSoundCrown verified 2 of 2 examples.",
        "  proved by branch and bound with FPSoundCrown: 1",
    ]
