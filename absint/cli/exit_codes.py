"""The exit codes of every command, as docs/command-line.md lists them."""

from enum import IntEnum


class ExitCode(IntEnum):
    FINISHED = 0
    FELL_SHORT = 1
    BAD_INPUT = 2  # argparse uses this one too.
    CRASHED = 3
    VETOED = 4
    INTERRUPTED = 130
    BROKEN_PIPE = 141
