"""Run onnxruntime in a process of its own, since it aborts on some invalid graphs."""

import multiprocessing
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from functools import cache

import numpy as np
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as state

LEVELS = ("ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL")
REJECTIONS = (
    *(state.Fail, state.InvalidArgument, state.InvalidGraph),
    *(state.NotImplemented, state.RuntimeException, RuntimeError),
)
"""How onnxruntime says that it can't load or run a graph."""


def run(model: bytes, feeds: dict[str, np.ndarray], level: str) -> np.ndarray | None:
    """The first output, or None if onnxruntime rejects the graph at this level."""
    try:
        return _worker().submit(_run_here, model, feeds, level).result()
    except BrokenExecutor:
        _worker.cache_clear()
        # A worker that can't even start is an error, and no verdict on the graph.
        _worker().submit(int).result()
        return None


@cache
def _worker() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _run_here(model: bytes, feeds: dict[str, np.ndarray], level: str) -> np.ndarray | None:
    onnxruntime.set_default_logger_severity(4)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        session = onnxruntime.InferenceSession(
            model, options, ["CPUExecutionProvider"], enable_fallback=False
        )
        return session.run(None, feeds)[0]
    except REJECTIONS:
        return None
