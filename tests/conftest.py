import gc
import os
from pathlib import Path

import jax
import pytest

from absint.engine.cache import mappings_used
from absint.engine.running.task import running

TESTS = Path(__file__).resolve().parent
SHARED_DATA = TESTS.parents[1] / "shared" / "data"

# JAX's caches hold millions of objects, which every full collection would walk.
gc.set_threshold(100_000)
# Lines of Python in the compiled code serve only XLA's profiler, and slow its compiler.
jax.config.update("jax_traceback_in_locations_limit", 0)


@pytest.fixture(scope="session")
def shared_data():
    """The folder of reference networks. Its absence skips a test, or fails it in CI."""
    if not SHARED_DATA.is_dir():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("the reference data is not in ../shared/data")
    return SHARED_DATA


@pytest.fixture(params=["numpy", "whole"])
def way(request):
    """Run the verifier uncompiled, and compiled as one function."""
    with running(request.param):
        yield request.param


@pytest.fixture(autouse=True, scope="module")
def release_the_tests_own_code():
    """absint releases its own code, but not what the tests compile with `jax.jit` or eagerly."""
    yield
    if mappings_used() > 0.5:
        jax.clear_caches()
        gc.collect()
