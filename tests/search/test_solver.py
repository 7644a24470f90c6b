"""Searches in several threads don't spend each other's time."""

import threading
from concurrent.futures import ThreadPoolExecutor

from absint import verify
from absint.frontends import parse_vnnlib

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
