"""A slice of `python -m benchmarks.small_problems`, and proof that it can find a false `unsat`."""

import numpy as np
import pytest

from absint.search.proof.relaxation import NodeNoise, Relaxation
from benchmarks.small_problems import KINDS, SmallProblem


def problems(kind, count=3):
    return [SmallProblem([*KINDS].index(kind) + turn * len(KINDS)) for turn in range(count)]


@pytest.mark.parametrize("kind", ["ReLU", "l2 ball", "max-pool", "products", "final sigmoid"])
def test_without_the_attack_a_threshold_that_an_execution_reaches_is_never_proved(kind):
    each = problems(kind)
    assert [x.outcome().answer for x in each] == ["unknown"] * len(each)
    assert any(x.outcome(is_control=True).answer == "unsat" for x in each)


@pytest.mark.parametrize(("kind", "turn"), [("l1 ball", 30), ("l2 ball", 3)])
def test_a_box_outside_the_ball_is_closed_although_its_bounds_cross(kind, turn):
    assert problems(kind, turn + 1)[turn].outcome(is_control=True, effort=10).answer == "unsat"


def test_a_search_that_ignores_rounding_is_caught(monkeypatch):
    def no_noise(self, at):
        return NodeNoise(np.zeros((self.network.sizes[at], 1)), None, None)

    monkeypatch.setattr(Relaxation, "noise", no_noise)
    assert any(x.outcome().answer == "unsat" for x in problems("ReLU", 9))
