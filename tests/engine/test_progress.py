"""Long work says which layer it has reached."""

import jax
import numpy as np
import pytest

from absint import Box, audit, bounds, verify, verify_robustness
from absint.frontends import parse_vnnlib

W = np.float32([[2, -1, 0], [-1, 2, 0], [0, 0, 1]])
X = np.float32([[1, 0, 0], [0, 1, 0], [2, 0, 0]])
NAMES = "".join(f"(declare-const {side}_{at} Real)" for side in "XY" for at in range(3))
QUERY = NAMES + "(assert (and (<= 0 X_0 1) (<= 0 X_1 1) (<= 0 X_2 1) (>= Y_0 99)))"


def f(x):
    return W @ jax.nn.relu(W @ jax.nn.relu(W @ x))


CALLS = {
    "bounds": (lambda **options: bounds(f, Box(X[0], X[2]), **options), 1),
    "robustness": (lambda **options: verify_robustness(f, X, [0, 1, 0], eps=0.01, **options), 3),
    "audit": (lambda **options: audit(f, X, **options), 3),
    "verify": (lambda **options: verify(f, parse_vnnlib(QUERY), **options), 1),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_function_with_a_status_hears_of_each_layer(name):
    (call, total), heard = CALLS[name], []
    call(progress=lambda finished, status: heard.append((finished, status)))
    layers = [status for _, status in heard if status.startswith("bounding")]
    assert layers[:3] == [f"bounding layer {layer} of 3" for layer in (1, 2, 3)]
    assert sum(finished for finished, _ in heard) == total


def test_any_other_function_hears_only_of_finished_examples():
    heard = []
    verify_robustness(f, X, [0, 1, 0], eps=0.01, chunk_size=2, progress=heard.append)
    assert heard == [2, 1]


def test_an_error_in_the_function_stops_the_work_and_spoils_no_later_call():
    def stop(finished, status):
        raise KeyboardInterrupt(status)

    with pytest.raises(KeyboardInterrupt, match="tracing layer 1 of 1"):
        bounds(lambda x: W[:1] @ x * 7, Box(X[0], X[0]), progress=stop)
    out = bounds(lambda x: W[:1] @ x * 7, Box(X[0], X[0]))
    assert 13.9 < out.lower <= 14 <= out.upper < 14.1
