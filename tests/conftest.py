import gc
import os
from pathlib import Path

import jax
import pytest

from absint.engine.cache import mappings_used

TESTS = Path(__file__).resolve().parent
SHARED_DATA = TESTS.parents[1] / "shared" / "data"

REAL_COMPILER = (
    "program",
    "relaxations",
    "numerics",
    "rewrites",
    "domains/test_hazards.py",
    "domains/test_runtime_effects.py",
    "testing/test_campaign.py",
)
"""Every test here is about what XLA does to floats, and so gets the marker `real_compiler`."""

# JAX's caches hold millions of objects, which every full collection would walk.
gc.set_threshold(100_000)
# Lines of Python in the compiled code serve only XLA's profiler, and slow its compiler.
jax.config.update("jax_traceback_in_locations_limit", 0)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Runs before `-m` selects by marker."""
    for item in items:
        if any(item.path.is_relative_to(TESTS / place) for place in REAL_COMPILER):
            item.add_marker("real_compiler")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of reference networks. Its absence skips a test, or fails it in CI."""
    if not SHARED_DATA.is_dir():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("the reference data is not in ../shared/data")
    return SHARED_DATA


@pytest.fixture(autouse=True)
def compile_quickly_if_marked(request):
    """Skip LLVM's optimisations, which take most of a test's time, where they are no concern."""
    before = jax.config.read("jax_disable_most_optimizations")
    markers = {marker.name for marker in request.node.iter_markers()}
    quickly = "unoptimised" in markers and "real_compiler" not in markers
    jax.config.update("jax_disable_most_optimizations", quickly)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture(autouse=True, scope="module")
def release_the_tests_own_code():
    """absint releases its own code, but not what the tests compile with `jax.jit` or eagerly."""
    yield
    if mappings_used() > 0.5:
        jax.clear_caches()
        gc.collect()
