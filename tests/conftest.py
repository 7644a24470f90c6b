import gc
import os
from pathlib import Path

import jax
import pytest

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

# JAX's caches hold millions of objects, which every full collection would walk.
gc.set_threshold(100_000)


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
    marked = request.node.get_closest_marker("unoptimised") is not None
    jax.config.update("jax_disable_most_optimizations", marked)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
