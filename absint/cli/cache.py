"""Where a command keeps its compilations."""

import os
from pathlib import Path

import jax

from absint.engine.disk import cache_folder, drop_broken


def choose_cache(no_cache: bool) -> None:
    if no_cache:
        jax.config.update("jax_enable_compilation_cache", False)
    elif folder := os.environ.get("JAX_COMPILATION_CACHE_DIR"):
        drop_broken(Path(folder))
    elif os.access(folder := cache_folder(), os.W_OK):
        jax.config.update("jax_compilation_cache_dir", folder)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
