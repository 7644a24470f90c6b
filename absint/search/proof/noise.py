"""Bound the rounding error anew, for subproblems whose neurons have narrower bounds."""

import numpy as np

from absint.search.network.network import Noise
from absint.search.network.tracing import Measurement
from absint.search.proof.focus import Focus


def measured(focus: Focus, lower: np.ndarray, upper: np.ndarray) -> tuple[list[Noise], Measurement]:
    """The noise of each column. Narrows `lower` and `upper` to what intervals give."""
    network = focus.network
    found = network.measure(focus.all_neurons(lower, upper))
    np.fmax(lower, found.neurons.lower[:, focus.places].T, out=lower)
    np.fmin(upper, found.neurons.upper[:, focus.places].T, out=upper)
    return list(map(network.noise, found.radii, found.centres, found.finite)), found


def is_rough(noises: np.ndarray) -> np.ndarray:
    """Where only a new measurement lets a split help: past a jump or a possible overflow."""
    return np.array([x.centres is not None or not x.finite for x in noises], bool)
