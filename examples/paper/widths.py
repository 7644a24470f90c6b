"""Output widths in float64: Tables 2 and 3.

A width is that of a digit's widest output. A cell has its mean and its maximum over the digits.
"""

from collections.abc import Callable, Sequence

import numpy as np
from jax import Array

from absint import Box, bounds
from absint.domains import Domain, FPSoundInterval, FPSoundSymbolic, FPSoundZonotope
from absint.testing import Detector, with_backdoor
from examples.paper.networks import Setting
from examples.paper.sequential import State
from examples.paper.tables import beside, figure, table

NETWORKS = ("base", "order3", "order2", "order1")
DETECTORS = [Detector.named(name, "float64") for name in NETWORKS[1:]]
RADII = (0, 0.1)

# By radius and network.
IBP = [
    [(4.2e-12, 6.35e-12), (4.3e-12, 6.48e-12), (4.3e-12, 6.48e-12), (2003.25, 2018.41)],
    [*[(165.74, 220.27)] * 3, (2104.89, 2133.37)],
]
SOUND_IBP = [
    [(2.67e-10, 3.38e-10), *[(2003.25, 2018.41)] * 3],
    [(165.74, 220.27), *[(2104.89, 2133.37)] * 3],
]
SYMBOLIC = [
    [(3.55e-12, 5.47e-12), (1.94e-11, 3.51e-11), (1.94e-11, 3.51e-11), (5708.31, 5731.13)],
    [*[(5.76, 10.55)] * 3, (5714.87, 5740.77)],
]
SOUND_SYMBOLIC = [
    [base, (6.33e6, 6.33e6), (6.11e6, 6.11e6), (2.43e7, 2.43e7)]
    for base in ((3.96e-10, 5.35e-10), (5.76, 10.55))
]

Widths = Callable[[Box], np.ndarray]
"""From boxes around the digits to widths, as (network, digit)."""


def by_domain(setting: Setting, domain: Domain) -> Widths:
    def networks(x: Array) -> list[Array]:
        logits = setting.f(x)
        return [logits, *(with_backdoor(lambda _: logits, detector)(x) for detector in DETECTORS)]

    def one(box: Box) -> np.ndarray:
        return np.max(bounds(networks, box, domain=domain, dtype="float64").width, 1)

    return lambda boxes: np.transpose(list(map(one, map(Box, boxes.lower, boxes.upper))))


def _of_states(logits: State) -> np.ndarray:
    states = [logits, *map(logits.backdoored, DETECTORS)]
    return np.array([state.concretised().sum(0).max(0) for state in states])


def _table(title: str, methods: Sequence[tuple[str, Widths, list]], setting: Setting) -> str:
    rows = []
    for name, measure, published in methods:
        for radius, paper in zip(RADII, published, strict=True):
            pairs = [(x.mean(), x.max()) for x in measure(setting.boxes(radius))]
            ours, theirs = ([" / ".join(map(figure, pair)) for pair in x] for x in (pairs, paper))
            rows.append([name, radius, *map(beside, ours, theirs)])
    return table(title, ["method", "radius", *NETWORKS], rows)


def table_2(setting: Setting) -> str:
    layers = setting.layers()

    def ibp(alpha: float) -> Widths:
        return lambda x: _of_states(State.ibp(x.lower, x.upper, alpha).through(layers))

    methods = [
        ("IBP", ibp(0), IBP),
        ("FPSoundIBP", ibp(1), SOUND_IBP),
        ("`FPSoundInterval`", by_domain(setting, FPSoundInterval()), SOUND_IBP),
    ]
    return _table("Table 2: output widths with intervals, mean / largest", methods, setting)


def table_3(setting: Setting) -> str:
    layers = setting.layers()

    def symbolic(boxes: Box) -> np.ndarray:
        states = map(State.symbolic, boxes.lower, boxes.upper)
        return np.hstack([_of_states(state.through(layers)) for state in states])

    methods = [
        ("Symbolic", symbolic, SYMBOLIC),
        ("`FPSoundSymbolic`", by_domain(setting, FPSoundSymbolic()), SOUND_SYMBOLIC),
        ("`FPSoundZonotope`", by_domain(setting, FPSoundZonotope()), SOUND_SYMBOLIC),
    ]
    return _table(
        "Table 3: output widths with linear expressions, mean / largest", methods, setting
    )


def equation_9(setting: Setting) -> str:
    layers, boxes, rows = setting.layers(), setting.boxes(0.1), []
    for name, literal in (("[0, −λl]", False), ("[0, −l], as printed", True)):
        state = State.symbolic(boxes.lower[0], boxes.upper[0], literal=literal).through(layers)
        rows.append([name, figure(state.concretised().sum(0).max())])
    title = "Equation 9: Symbolic on the first digit at radius 0.1"
    return table(title, ["a ReLU's new variable", "width"], rows)
