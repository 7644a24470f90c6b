"""The process that keeps a suite's timeouts."""

import subprocess
import sys

import pytest

# The worker forks, which the test process can't do once JAX has started.
SCRIPT = """
import os, signal, time
from absint.cli.worker import Draft, Worker, WorkerDied

def work(job):
    yield Draft("timeout", 0.1 if job == "hang" else 600)
    if job == "hang":
        time.sleep(600)
    if job == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    yield Draft(os.getpid())

worker = Worker(work, lambda: None)
first = worker.run("finish")
assert worker.run("finish") == first != os.getpid()
assert worker.run("hang") == "timeout"
assert worker.run("finish") not in (first, "timeout")
try:
    worker.run("die")
except WorkerDied as error:
    print(*error.args)
assert worker.run("finish") != "timeout"
worker.close()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only a fork knows the script's function")
def test_a_job_that_hangs_or_dies_does_not_hold_up_the_next():
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert b"ended with signal 9" in result.stdout
