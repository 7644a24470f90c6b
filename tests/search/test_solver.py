"""Searches in several threads don't spend each other's time."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from jax.nn import relu

from absint import verify, verify_robustness
from absint.engine.running.task import runs_whole
from absint.frontends import parse_vnnlib
from absint.search import constraints, solver

QUERY = "(declare-const X_0 Real)(declare-const Y_0 Real)(assert (<= 0 X_0 1))(assert (>= Y_0 3))"


def test_a_search_that_is_held_up_holds_up_no_other():
    started, released = threading.Event(), threading.Event()

    def hold(finished, status):
        started.set()
        released.wait()

    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(verify, lambda x: 2 * x, parse_vnnlib(QUERY), progress=hold)
        started.wait()
        try:
            assert verify(lambda x: x + 1, parse_vnnlib(QUERY), timeout=120).answer == "unsat"
        finally:
            released.set()
        assert held.result().answer == "unsat"


def test_an_example_that_runs_out_of_time_in_steps_is_searched_again_compiled(monkeypatch):
    ways = []

    def solve(model, problems, clock):
        ways.append(runs_whole())
        return solver.Outcome(solver.Answer.TIMEOUT)

    monkeypatch.setattr(solver, "solve", solve)
    monkeypatch.setattr(solver, "prepare", lambda *_: None)
    report = verify_robustness(lambda x: x, [[1.0, 0.9]] * 2, [0, 0], eps=1, timeout=1)
    assert ways == [False] * (not runs_whole()) + [True, True]
    assert not report.verified.any()


@pytest.mark.parametrize(("limit", "subproblems"), [(9, 1), (1.5, 2)])
def test_a_large_network_is_first_bounded_with_intervals(limit, subproblems, monkeypatch):
    """The function is x. Intervals bound the operand of its last ReLU by [-2, 2], not by 0."""
    monkeypatch.setattr(constraints, "SLOW_CROWN", 0)

    def f(x):
        return x + 2 * relu(np.float32([[1, -1]]) @ relu(np.float32([[2], [2]]) @ x + 1))

    decision = verify(f, parse_vnnlib(QUERY.replace("Y_0 3", f"Y_0 {limit}")))
    assert (decision.answer, decision.subproblems) == ("unsat", subproblems)
    assert verify(f, parse_vnnlib(QUERY.replace("Y_0 3", "Y_0 0.99"))).answer == "sat"
