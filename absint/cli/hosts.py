"""Run one command on several hosts, through `jax.distributed`."""

import argparse
import os
import sys
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from absint.cli import options


def add_host_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("several hosts", "Start the same command on each.")
    group.add_argument(
        "--distributed", action="store_true", help="find the others through Slurm or Open MPI"
    )
    group.add_argument("--coordinator", metavar="HOST:PORT", help="or through process 0, here")
    group.add_argument("--processes", type=options.count, metavar="N", help="how many there are")
    group.add_argument("--process-id", type=int, metavar="I", help="this one's number, from 0")


def join(arguments: argparse.Namespace) -> list[Any] | None:
    """Meet the other hosts, and return all their devices. None if there are no others."""
    given = arguments.coordinator, arguments.processes, arguments.process_id
    if not arguments.distributed and given == (None, None, None):
        return None
    if not arguments.distributed and None in given:
        raise ValueError("--coordinator, --processes and --process-id go together.")
    if arguments.coordinator and not arguments.coordinator.rpartition(":")[2].isdigit():
        raise ValueError(f"--coordinator must be HOST:PORT, not {arguments.coordinator}.")
    # XLA's Gloo prints its connections on the process's standard output, which is for results.
    sys.stdout = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    jax.distributed.initialize(*given)
    return jax.devices()


def is_first() -> bool:
    """Only the first host prints results and writes files."""
    return jax.process_index() == 0


def from_each(numbers: Any) -> np.ndarray:
    """What every host passes, stacked in their order."""
    numbers = np.asarray(numbers, np.int32)
    return numbers[None] if jax.process_count() == 1 else multihost_utils.process_allgather(numbers)
