"""Decide a VNN-LIB property of an ONNX model: unsat, sat, unknown or timeout."""

import argparse
import json
import time
from pathlib import Path

from absint.cli import inputs, options
from absint.cli.exit_codes import ExitCode
from absint.cli.status import progress_bar
from absint.engine.running.task import compiling
from absint.frontends import read_vnnlib
from absint.frontends.files import write_text
from absint.verification.decision import DEFAULT_TIMEOUT, decide, prepare


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_model_argument(parser)
    parser.add_argument("property", type=Path, metavar="PROPERTY", help="a .vnnlib or .vnnlib.gz")
    parser.add_argument(
        "--timeout",
        type=options.positive,
        default=DEFAULT_TIMEOUT,
        metavar="S",
        help="give up after S seconds, compiling included (default: %(default)g)",
    )
    options.add_deployment_option(parser)
    options.add_compile_option(parser)
    parser.add_argument(
        "--result-file", type=Path, metavar="F", help="write VNN-COMP's result file"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object, not a summary")
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    parser.add_argument(
        "--prepare", action="store_true", help="only fill the cache for a later run with --compile"
    )


def run(arguments: argparse.Namespace) -> ExitCode:
    if arguments.prepare and (arguments.result_file or arguments.json):
        raise ValueError("--prepare gives no result, so it takes neither --result-file nor --json.")
    if arguments.result_file:
        options.check_output(arguments.result_file, arguments.model, arguments.property)
        # If this run fails, an earlier run's answer must not pass for its own.
        write_text(arguments.result_file, "error\n")
    query, deployment = read_vnnlib(arguments.property), arguments.deployment or "default"
    with (
        inputs.opened_model(arguments.model) as model,
        progress_bar(quiet=arguments.quiet),
        compiling(arguments.compile or arguments.prepare),
    ):
        if arguments.prepare:
            prepare(model, query, deployment)
            return ExitCode.FINISHED
        left = max(arguments.timeout - (time.monotonic() - arguments.started), 0)
        decision = decide(model, query, left, deployment, ask_onnxruntime=True)
    try:
        if arguments.result_file:
            write_text(arguments.result_file, decision.to_vnncomp())
    finally:
        print(json.dumps(decision.to_dict(), allow_nan=False) if arguments.json else decision)
    return ExitCode.FINISHED
