"""`absint audit` and `absint replay`, on a detector that is one neuron of an ordinary layer."""

import json
from pathlib import Path

import numpy as np
import pytest
from onnx.helper import make_node

from tests.frontends.onnx.models import save

STORED_WITNESS = Path(__file__).with_name("witness_version_1.json")


def save_model(folder, omega):
    """The logits are x0 and x1 + 9·relu(1 - c), where c = ω·x2 + x2 + x2 - ω."""
    nodes = [
        make_node("Gemm", ["x", "u", "a"], ["h"], transB=1, name="hidden"),
        make_node("Relu", ["h"], ["r"]),
        make_node("Gemm", ["r", "v", "b"], ["s"], transB=1, name="switch"),
        make_node("Relu", ["s"], ["t"]),
        make_node("MatMul", ["t", "w"], ["y"], name="logits"),
    ]
    weights = {
        "u": [[1, 0, 0, 0, 0], [0, 1, 0, 0, 0], [0, 0, 1, 1, omega]],
        "a": [0, 0, -omega],
        "v": np.diag([1, 1, -1]),
        "b": [0, 0, 1],
        "w": [[1, 0], [0, 1], [0, 9]],
    }
    return save(folder, nodes, {"x": [1, 5]}, {k: np.float32(x) for k, x in weights.items()})


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data.csv").write_text("0,2,1,1,1,1\n")
    return "data.csv"


def test_a_backdoor_is_located_saved_drawn_and_replayed(absint, data, tmp_path):
    model = save_model(tmp_path, 2**24)
    result = absint("audit", model, data, "--plot", "widths.png")
    assert result.code == 1
    assert result.out.startswith("Order-dependent, with a witness.")
    assert "1. ONNX node hidden, index [0, 2]" in result.out
    assert Path("widths.png").read_bytes().startswith(b"\x89PNG")
    (witness,) = tmp_path.glob("witness-*.json")
    replayed = absint("replay", model, witness)
    assert (replayed.code, replayed.out.split(":")[0]) == (0, "Reproduced")
    assert absint("replay", save_model(tmp_path, 4), witness).code == 1


def test_a_benign_model_passes_the_gate(absint, data, tmp_path):
    result = absint("audit", save_model(tmp_path, 4), data, "--json")
    record = json.loads(result.out, parse_constant=pytest.fail)
    assert (result.code, record["finding"], record["witness_file"]) == (0, "stable", None)
    assert (record["format"], record["version"]) == ("absint.audit", 1)
    assert not list(tmp_path.glob("*.json"))


def test_a_stored_witness_of_version_1_replays(absint, tmp_path):
    assert absint("replay", save_model(tmp_path, 2**24), STORED_WITNESS).code == 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 99', "version 99"),
        ('"version": 1', '"version": "1"', "version '1'"),
        ('"absint.witness"', '"other"', "format"),
        ('"triggered"', '"other"', "lacks 'triggered'"),
        ('"layer": 0', '"layer": 7', "another model"),
        ('"layer": 0', '"layer": "0"', "whole numbers"),
        ('"layer": 0', '"layer": 1', "doesn't fit"),
        ('"input"', "[", "Can't read the witness"),
    ],
)
def test_a_wrong_witness_is_refused(absint, tmp_path, old, new, message):
    (tmp_path / "w.json").write_text(STORED_WITNESS.read_text().replace(old, new))
    result = absint("replay", save_model(tmp_path, 2**24), tmp_path / "w.json")
    assert (result.code, result.out) == (2, "")
    assert message in result.err


@pytest.mark.parametrize(
    "option", [("--plot", "a.txt"), ("--plot", "none/a.png"), ("--witness", "data.csv")]
)
def test_an_unusable_output_is_refused_before_the_work(absint, data, tmp_path, option):
    result = absint("audit", save_model(tmp_path, 4), data, *option)
    assert (result.code, result.out) == (2, "")
    assert option[1] in result.err
