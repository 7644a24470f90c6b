"""Decide every instance of a VNN-COMP list in one process, and resume if it was stopped."""

import argparse
import time
from collections import Counter
from pathlib import Path

from absint import Answer, Deployment, VetoError
from absint.batching.journal import Record, digest, opened_journal
from absint.cli import inputs, options
from absint.cli.exit_codes import ExitCode
from absint.cli.status import progress_bar
from absint.engine.running.task import compiling
from absint.frontends import read_vnnlib
from absint.frontends.instances import Instance, read_instances
from absint.search.solver import is_busy
from absint.verification.decision import DEFAULT_TIMEOUT, decide, prepare

VERSION = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "instances", type=Path, metavar="INSTANCES", help="rows of: model, property, timeout"
    )
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("results.jsonl"),
        metavar="FILE",
        help="where results go as they come, and are resumed from (default: %(default)s)",
    )
    parser.add_argument(
        "--timeout", type=options.positive, metavar="S", help="in place of each instance's own"
    )
    options.add_deployment_option(parser)
    parser.add_argument(
        "--prepare", action="store_true", help="compile whole, before an instance's time starts"
    )
    parser.add_argument("--quiet", action="store_true", help="show no progress")


def run(arguments: argparse.Namespace) -> ExitCode:
    instances, counts = read_instances(arguments.instances), Counter[str]()
    options.check_output(arguments.output, arguments.instances)
    vetoed = False
    header = {"format": "absint.suite", "version": VERSION}
    with (
        opened_journal(arguments.output, header) as journal,
        progress_bar(quiet=arguments.quiet, total=len(instances), unit="instances") as bar,
    ):
        finished = {
            str(x.get("instance")): x for x in journal.records if x.get("answer") in [*Answer]
        }
        for instance in instances:
            asked = _question(instance, arguments)
            if (record := finished.get(str(asked))) is None:
                record = {"instance": asked} | _decide(asked, arguments)
                journal.add(record)
            counts[record["answer"]] += 1
            vetoed |= "vetoed" in record
            said = _remarks(record) if "seconds" in record else record["reason"]
            said += " (from an earlier run)" * (str(asked) in finished)
            bar.write(f"{record['answer']:<8}{instance.model}  {instance.property}  {said}")
            bar.update()
    summary = ", ".join(f"{counts[answer]} {answer}" for answer in (*Answer, "error"))
    print(f"{summary}. The results are in {arguments.output}.")
    if vetoed:
        return ExitCode.VETOED
    return ExitCode.FELL_SHORT if counts["error"] else ExitCode.FINISHED


def _remarks(record: Record) -> str:
    runtimes = ", ".join(map(str, record.get("runtimes", ()))) or "no runtime"
    return f"{record['seconds']:7.1f} s  checked against {runtimes}"


def _question(instance: Instance, arguments: argparse.Namespace) -> Record:
    """All that a result depends on. One is reused only if none of this has changed."""
    folder = arguments.instances.parent
    return {
        "model": instance.model,
        "property": instance.property,
        "sha256": [_model_digest(folder / instance.model), digest(folder / instance.property)],
        "timeout": arguments.timeout or instance.timeout or DEFAULT_TIMEOUT,
        "deployment": str(Deployment.preset(arguments.deployment or "default")),
    }


def _model_digest(path: Path) -> str | None:
    try:
        with inputs.opened_model(path) as model:
            return inputs.model_digest(path, model)
    except Exception:  # Deciding the instance reports it.
        return None


def _decide(asked: Record, arguments: argparse.Namespace) -> Record:
    folder, deployment = arguments.instances.parent, arguments.deployment or "default"
    preparing = 0.0
    while is_busy():
        pass  # What is left of the last instance must not use up this one's time.
    try:
        query = read_vnnlib(folder / asked["property"])
        with inputs.opened_model(folder / asked["model"]) as model, compiling(arguments.prepare):
            if arguments.prepare:
                start = time.monotonic()
                prepare(model, query, deployment)
                preparing = time.monotonic() - start
            decision = decide(model, query, asked["timeout"], deployment, ask_onnxruntime=True)
    except VetoError as error:
        return {"answer": "error", "reason": str(error), "vetoed": True}
    except Exception as error:  # One instance must not end the list.
        kind = "" if isinstance(error, ValueError) else f"{type(error).__name__}: "
        return {"answer": "error", "reason": f"{kind}{error}"}
    return decision.to_dict() | {"prepare_seconds": round(preparing, 3)}
