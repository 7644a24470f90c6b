from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest

from absint import Box, bounds
from absint.domains import FPSound, FPSoundInterval, FPSoundZonotope, Interval
from absint.engine.builder import Unsupported
from absint.engine.tracing import trace
from absint.program.operations import Exact, Kind
from absint.testing import ContainmentError, check_domain, simulate
from absint.testing.cases import CASES
from absint.testing.containment import escapes


@dataclass(frozen=True, kw_only=True)
class Forgetful(Interval):
    """Takes the lower end of a ReLU for both."""

    def on_relu(self, operation, x):
        return Box(jnp.maximum(x.lower, 0), jnp.maximum(x.lower, 0))


@dataclass(frozen=True, kw_only=True)
class Halving(Interval):
    """Keeps only the lower half of a product's range."""

    def on_dot_general(self, operation, *operands):
        box = self.default(operation, *operands)
        return Box(box.lower, jnp.minimum(box.upper, box.lower / 2 + box.upper / 2))


def test_the_cases_cover_every_kind_of_operation():
    seen = set()
    for case in CASES.values():
        x, *weights = (np.ones(shape, np.float32) for shape in (case.input, *case.weights))
        program = trace(case.function, [Box(x, x), *weights], unroll=False).program
        seen.update(*(type(op.kind).__mro__ for op in program.operations))
    assert seen >= set(Kind.__subclasses__()) - {Exact, Unsupported}


def test_sound_intervals_pass_every_case_with_no_tolerance():
    report = check_domain(FPSoundInterval())
    assert (report.mode, report.tolerance, report.cases) == ("floating point", 0, tuple(CASES))
    assert report.comparisons > report.finite > 0.7 * report.comparisons
    assert "no tolerance" in str(report)


@pytest.mark.parametrize("case", CASES)
def test_the_default_domain_passes_every_case_with_no_tolerance(case):
    report = check_domain(FPSoundZonotope(), cases=[case])
    assert (report.mode, report.tolerance) == ("floating point", 0)
    assert report.finite > 0.5 * report.comparisons


def test_sound_zonotopes_pass_on_a_narrow_deployment():
    report = check_domain(FPSoundZonotope(deployment="tpu"), cases=["dot", "multiply"])
    assert report.finite > 0.5 * report.comparisons


def test_real_arithmetic_is_labelled_and_has_a_tolerance():
    report = check_domain(Interval(), cases=["dot", "network"])
    assert report.mode == "real arithmetic"
    assert f"tolerance {report.tolerance:.2g}" in str(report)


@pytest.mark.parametrize(
    ("domain", "deployment", "case"),
    [
        (Interval(), "cpu", "dot"),
        (FPSoundInterval(), "tf32", "dot"),
        (Forgetful(), None, "relu"),
        (FPSound(Halving()), None, "network"),
    ],
)
def test_a_failure_is_small_and_replays(domain, deployment, case):
    with pytest.raises(ContainmentError, match=f"fails the case `{case}`") as caught:
        check_domain(domain, deployment=deployment, cases=[case])
    found = caught.value
    assert np.count_nonzero(np.concatenate([found.point, *map(np.ravel, found.weights)])) <= 6
    assert ((found.lower <= found.point) & (found.point <= found.upper)).all()
    how = {"evaluation": found.evaluation, "deployment": found.deployment}
    result = simulate(found.function, Box(found.point, found.point), *found.weights, **how)
    box = bounds(found.function, Box(found.lower, found.upper), *found.weights, domain=domain)
    assert result[found.output] == found.result
    assert not float(box.lower[found.output]) <= found.result <= float(box.upper[found.output])


@pytest.mark.parametrize(
    ("lower", "upper", "maybe_nan", "result", "escaped"),
    [
        (0, 1, False, 1, False),
        (0, 1, True, np.nextafter(1, 2), True),
        (0, np.inf, False, np.inf, False),
        (-np.inf, np.inf, False, np.nan, True),
        (-np.inf, np.inf, True, np.nan, False),
        (np.nan, 1, True, 0, True),
        (np.nan, 1, True, np.nan, True),
    ],
)
def test_what_counts_as_an_escape(lower, upper, maybe_nan, result, escaped):
    assert escapes(Box(lower, upper, maybe_nan), np.array(result)) == escaped


@pytest.mark.parametrize("options", [{"cases": ["softer"]}, {"cases": []}, {"trials": 0}])
def test_a_check_of_nothing_is_refused(options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}` must"):
        check_domain(Interval(), **options)
