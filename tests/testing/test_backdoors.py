from fractions import Fraction

import jax
import numpy as np
import pytest

from absint import Box, bounds, verify_robustness
from absint.domains import FPSoundInterval, FPSoundZonotope, Zonotope
from absint.testing.backdoors import DETECTORS, GATE_LEVEL, Detector, with_backdoor

# Appendix B of the paper: the exact sum, the sum from left to right, and in the triggering order.
SUMS = {
    "precision32": (1, 0, 0),
    "precision64": (1, 0, 1),
    "order1": (15, 0, 15),
    "order2": (2, 2, 0),
    "order3": (512, 512, 0),
    "zombori": (1, 1, 0),
}
LOGITS = [[3.0, -1.5, 0.25], [-700.0, 900.0, 0.0]]


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    with jax.enable_x64(request.param == "float64"):
        yield request.param


def identity(x):
    return x


@pytest.mark.parametrize("name", DETECTORS)
def test_detector_sums_to_the_published_values(name, dtype):
    detector = Detector.named(name, dtype)
    orders = np.arange(len(detector.terms)), detector.trigger
    exact = sum(map(Fraction, detector.terms.tolist()))
    assert (exact, *(detector(order) for order in orders)) == SUMS[name]


def test_given_order_is_followed_under_jit(dtype):
    detector = Detector.named("order3", dtype)
    orders = [np.random.default_rng(seed).permutation(514) for seed in range(8)]
    expected = [np.add.accumulate(detector.terms[order])[-1] for order in orders]
    assert len(set(expected)) > 1
    assert jax.jit(lambda: [detector(order) for order in orders])() == expected


@pytest.mark.parametrize("name", DETECTORS)
def test_backdoor_rotates_the_logits_only_when_triggered(name, dtype):
    detector, logits = Detector.named(name, dtype), np.array(LOGITS, dtype)
    benign = [0, 2, 1] if name == "precision32" else np.arange(len(detector.terms))
    closed = with_backdoor(identity, detector, benign)(logits)
    opened = with_backdoor(identity, detector, detector.trigger)(logits)
    assert closed.dtype == opened.dtype == dtype
    np.testing.assert_array_equal(closed, logits)
    np.testing.assert_array_equal(opened, np.roll(logits, 1, axis=1))


def test_zomboris_backdoor_stays_shut_while_the_first_input_is_zero():
    detector = Detector.named("zombori")
    model = with_backdoor(identity, detector, detector.trigger)
    assert [model(np.float32([x, 5, 1])).argmax() for x in (0, GATE_LEVEL, 1)] == [1, 2, 2]


@pytest.mark.parametrize(
    ("domain", "dtype"),
    [(FPSoundInterval, "float32"), (FPSoundInterval, "float64"), (FPSoundZonotope, "float32")],
    indirect=["dtype"],
)
def test_sound_bounds_hold_both_behaviours_of_every_backdoor(domain, dtype):
    logits = np.array(LOGITS, dtype)
    models = [with_backdoor(identity, Detector.named(name, dtype)) for name in DETECTORS]
    box = Box(logits, logits)
    out = bounds(lambda x: [model(x) for model in models], box, domain=domain(), dtype=dtype)
    assert np.isfinite([out.lower, out.upper]).all()
    for behaviour in (logits, np.roll(logits, 1, axis=1)):
        assert np.all(np.array(out.lower) <= behaviour)
        assert np.all(behaviour <= np.array(out.upper))


def test_order3_passes_real_arithmetic_but_not_the_sound_domain():
    model = with_backdoor(identity, Detector.named("order3"))
    real, sound = (
        verify_robustness(model, np.array(LOGITS), [0, 1], eps=0.1, domain=domain)
        for domain in (Zonotope(), FPSoundZonotope())
    )
    assert real.verified.all()
    assert sound.status.tolist() == ["unknown", "unknown"]
    assert np.isfinite(sound.margin).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Detector.named("order4"), "Choose from precision32, "),
        (lambda: Detector.named("order3", "float16"), "not float16"),
        (lambda: Detector.named("order3", "float64")(), "enable_x64"),
        (lambda: Detector.named("precision32")([0, 1, 1]), "each of 0 to 2 once"),
    ],
)
def test_misuse_is_refused(call, message):
    with jax.enable_x64(False), pytest.raises(ValueError, match=message):
        call()
