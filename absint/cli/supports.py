"""Say what can be verified, in the words of VNN-LIB 2.0."""

import argparse

import onnx

from absint.cli.exit_codes import ExitCode
from absint.frontends.onnx.graph import MIN_OPSET, REVIEWED_OPSET
from absint.frontends.onnx.operators import supported_operators
from absint.properties.query import FLOAT_TYPES, REAL


def _capabilities() -> dict[str, list[str]]:
    newest = min(REVIEWED_OPSET, onnx.defs.onnx_opset_version())
    return {
        "--onnx-opset-versions": [str(MIN_OPSET), str(newest)],
        "--onnx-element-types": [*FLOAT_TYPES, REAL],
        "--onnx-operators": sorted({x for names in supported_operators().values() for x in names}),
        "--vnnlib-versions": ["1.0", "2.0"],
        "--hidden-node-theories": ["NH", "H"],
        "--multiple-input-output-theories": ["SIO", "MIO"],
        "--multiple-network-theories": ["SNET", "MENET", "MINET", "MNET"],
        "--multiple-node-comparison-theories": ["SNC", "MNC"],
        "--arithmetic-complexity-theories": ["BND", "OUTC", "LIN", "POLY"],
        "--optimised-disjunctive-reasoning": ["true"],
        "--serialise-assignments": ["true"],
    }


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group(required=True)
    for flag, lines in _capabilities().items():
        group.add_argument(flag, dest="lines", action="store_const", const=lines)


def run(arguments: argparse.Namespace) -> ExitCode:
    print(*arguments.lines, sep="\n")
    return ExitCode.FINISHED
