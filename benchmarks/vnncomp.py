"""Run VNN-COMP 2021 through `absint suite`: `python -m benchmarks.vnncomp`.

It resumes from `--results`. Exits with 1 if an answer contradicts the expected one, or if a
counterexample doesn't replay in onnxruntime.
"""

import argparse
import csv
import json
import resource
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import onnxruntime

from absint.frontends import read_vnnlib
from absint.verification.figures import figure_for, save
from benchmarks.tasks import add_data_option
from benchmarks.timing import peak_bytes, print_header, print_row

TIMEOUTS = {"test": 60, "acasxu": 116} | dict.fromkeys(
    ("mnistfc", "eran", "oval21", "verivital", "cifar10_resnet"), 30
)


def replays(folder: Path, record: dict) -> bool:
    """Whether onnxruntime's outputs meet the property, in exact arithmetic."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(folder / record["instance"]["model"], options)
    (declared,) = session.get_inputs()
    shape = [size if isinstance(size, int) else 1 for size in declared.shape]
    x = np.float32(record["counterexample"]["input"]).reshape(shape)
    z = [
        Fraction(v) for y in (x, *session.run(None, {declared.name: x})) for v in y.ravel().tolist()
    ]
    return any(
        np.all(region.inner(x.dtype).lower <= x.ravel())
        and np.all(x.ravel() <= region.inner(x.dtype).upper)
        and any(all(constraint.holds(z) for constraint in clause) for clause in region.clauses)
        for region in read_vnnlib(folder / record["instance"]["property"]).regions
    )


def is_wrong(folder: Path, record: dict, expected: str) -> bool:
    opposite = {record["answer"], expected} == {"sat", "unsat"}
    return opposite or (record["answer"] == "sat" and not replays(folder, record))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--benchmarks", nargs="+", choices=TIMEOUTS, default=list(TIMEOUTS))
    add_data_option(parser)
    parser.add_argument("--results", type=Path, default=Path("build/vnncomp"))
    options, wrong, rows = parser.parse_args(), 0, []
    options.results.mkdir(parents=True, exist_ok=True)
    figure = figure_for(options.results / "decided.png")
    axes = figure.subplots()
    for name in options.benchmarks:
        folder, output = options.data / "vnncomp" / name, options.results / f"{name}.jsonl"
        flags = "--timeout", TIMEOUTS[name], "--deployment", "cpu", "--prepare", "--output", output
        command = sys.executable, "-m", "absint", "suite", folder / "instances.csv", *flags
        subprocess.run(list(map(str, command)), stdout=sys.stderr, check=False)
        lines = map(json.loads, output.read_text("utf-8").splitlines()[1:])
        records = {(x["instance"]["model"], x["instance"]["property"]): x for x in lines}
        with (folder / "expected.csv").open(newline="") as file:
            expected = {(x["onnx"], x["vnnlib"]): x["expected"] for x in csv.DictReader(file)}
        mistakes = sum(is_wrong(folder, x, expected[key]) for key, x in records.items())
        answers, wrong = [x["answer"] for x in records.values()], wrong + mistakes
        times = sorted(x["seconds"] for x in records.values() if x["answer"] in ("sat", "unsat"))
        compiling = sum(x.get("prepare_seconds", 0) for x in records.values())
        cells = name, f"{TIMEOUTS[name]} s", f"{len(times)} of {len(expected)}"
        rows.append(
            (*cells, answers.count("unsat"), answers.count("sat"), mistakes, f"{compiling:.0f} s")
        )
        axes.step(
            [*times, TIMEOUTS[name]],
            [*range(1, len(times) + 1), len(times)],
            where="post",
            label=name,
        )
    print_header("benchmark", "timeout", "decided", "unsat", "sat", "wrong", "preparing")
    for row in rows:
        print_row(*row)
    peak = peak_bytes(resource.RUSAGE_CHILDREN)
    print(f"\nThe largest process of this run took {peak / 1e9:.2f} GB.")
    axes.set(xscale="log", xlabel="seconds for the instance", ylabel="instances decided")
    axes.legend()
    save(figure, options.results / "decided.png")
    sys.exit(wrong > 0)


if __name__ == "__main__":
    main()
