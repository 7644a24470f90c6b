"""A damped pendulum with a 2-16-16-1 tanh controller, in terms that JAX and PyTorch share."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

STEPS, SECONDS_PER_STEP = 20, 0.05
START, RADIUS = np.float32([0.3, 0.0]), 0.01

_rng = np.random.default_rng(0)
CONTROLLER = [
    (np.float32(_rng.normal(size=(b, a)) / a**0.5), np.float32(_rng.normal(size=b) / 10))
    for a, b in pairwise((2, 16, 16, 1))
]


def advance(angle: Any, speed: Any, torque: Any, sin: Callable[[Any], Any]) -> list[Any]:
    """One step of Euler's method."""
    acceleration = torque - 9.81 * sin(angle) - 0.1 * speed
    return [angle + SECONDS_PER_STEP * speed, speed + SECONDS_PER_STEP * acceleration]
