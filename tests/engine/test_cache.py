"""Compiled code is reused while it is in the cache, and released when it leaves."""

import gc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.extend.backend import get_backend

from absint import Box, bounds, intermediate_bounds, verify_robustness
from absint.domains import Interval
from absint.engine import cache
from absint.engine.running.task import running
from absint.testing import simulate


@pytest.fixture(autouse=True)
def small_cache(monkeypatch):
    for each in (cache.ANALYSES, cache.STEPS):
        monkeypatch.setattr(each, "entries", {})
        monkeypatch.setattr(each, "most", 2)
    monkeypatch.setattr(cache, "USABLE_MAPPINGS", np.inf)


def executables():
    return get_backend().live_executables()


def box(size):
    return Box(np.zeros(size, np.float32), np.ones(size, np.float32))


def bound(size):
    return bounds(lambda x: -x, box(size), domain=Interval())


def look_inside(size):
    list(map(str, intermediate_bounds(lambda x: x + x, box(size), domain=Interval())))


def classify(size):
    inputs, labels = np.ones((size, 2), np.float32), np.zeros(size, int)
    verify_robustness(lambda x: -x, inputs, labels, eps=0.1, domain=Interval())


def run_in_the_simulator(size):
    simulate(lambda x: jax.numpy.tanh(x[::-1]), np.ones(size + 100, np.float32))


@pytest.mark.parametrize("call", [bound, look_inside, classify, run_in_the_simulator])
@pytest.mark.parametrize("way", ["steps", "whole"])
def test_old_executables_are_released(call, way):
    with running(way):
        for size in (1, 2):
            call(size)
        gc.collect()
        before = len(executables())
        for size in (3, 4, 5):
            call(size)
    assert len(executables()) <= before


def test_the_least_recently_used_code_goes_first():
    built = []
    for key in "abacab":
        cache.ANALYSES.get(key, lambda key=key: built.append(key) or key)
    assert built == list("abcb")


def test_a_repeated_call_compiles_nothing():
    traces = []

    @cache.cached_jit()
    def scaled(factor, x):
        traces.append(factor)
        return factor * x

    assert [scaled(factor, np.float32(1)) for factor in (2, 3, 2, 3)] == [2, 3, 2, 3]
    assert traces == [2, 3]


def test_eviction_spares_the_users_own_code():
    traces = []
    own = jax.jit(lambda x: traces.append(x) or x)
    own(1.0)
    for size in (7, 8, 9):
        running("whole")(bound)(size)
    own(1.0)
    assert len(traces) == 1


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="only Linux counts mappings")
def test_code_is_released_early_when_mappings_run_short(monkeypatch):
    monkeypatch.setattr(cache.ANALYSES, "most", 4)
    limit = int(Path("/proc/sys/vm/max_map_count").read_text())
    in_use = len(Path("/proc/self/maps").read_text().splitlines())
    monkeypatch.setattr(cache, "USABLE_MAPPINGS", 8 * in_use / limit)
    for key in "abc":
        cache.ANALYSES.get(key, object)
    assert list(cache.ANALYSES.entries) == list("abc")
    # With 5/8 of the usable mappings taken, one old entry in four may stay.
    monkeypatch.setattr(cache, "USABLE_MAPPINGS", 1.6 * in_use / limit)
    cache.ANALYSES.get("d", object)
    assert list(cache.ANALYSES.entries) == list("cd")


def test_a_domain_that_cannot_be_a_key_is_refused():
    @dataclass(frozen=True, kw_only=True)
    class Listing(Interval):
        sizes: list

    with pytest.raises(ValueError, match=r"must be hashable.*list"):
        bounds(lambda x: -x, box(1), domain=Listing(sizes=[]))


def test_threads_that_evict_each_others_code_get_their_own_results():
    sizes = [14, 15, 16] * 2
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(bound, sizes))
    assert [x.lower.tolist() for x in found] == [[-1] * size for size in sizes]
    assert len(cache.ANALYSES.entries) == 2
