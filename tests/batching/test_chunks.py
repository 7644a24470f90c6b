"""Memory limits and devices change how examples are chunked, and no result."""

import json
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import jax
import numpy as np
import pytest

from absint import verify_robustness
from absint.batching.chunks import Batches, Stepped
from absint.domains import FPSoundInterval, FPSoundZonotope, Zonotope
from absint.engine.analysis import Analysis
from absint.properties.regions import Examples
from absint.verification.classifier import trace_classifier
from absint.verification.robustness import _verify

RNG = np.random.default_rng(0)
KERNELS = [np.float32(RNG.normal(size=shape)) / 3 for shape in ((8, 1, 3), (8, 8, 3))]
OUTPUT = np.float32(RNG.normal(size=(3, 8 * 64))) / 20
INPUTS = np.float32(RNG.normal(size=(11, 64)))


def network(x):
    x = x[None, None]
    for kernel in KERNELS:
        x = jax.nn.relu(jax.lax.conv(x, kernel, (1,), "SAME"))
    return OUTPUT @ x.ravel()


def verified(domain, **options):
    labels = np.argmax(jax.vmap(network)(INPUTS), 1)
    return verify_robustness(network, INPUTS, labels, eps=0.02, domain=domain, **options)


def planned(domain, **options):
    examples = Examples.checked(network, INPUTS, [0] * 11, 0.02, None, None)
    analysis = Analysis.of(trace_classifier(network, examples, domain).program, domain)
    return Batches.planned(_verify, analysis, examples, **options)


def test_a_memory_limit_cuts_up_examples_and_neurons_and_changes_no_verdict(way):
    domain, limit = Zonotope(), 100_000 if way == "whole" else 500_000
    free, bound = planned(domain), planned(domain, memory_limit=limit)
    assert isinstance(bound.kernel, Stepped) == (way == "numpy")
    assert bound.kernel.needed_bytes <= limit < free.kernel.needed_bytes
    assert bound.size < free.size and bound.analysis.domain.workspace < limit / 8
    expected, found = verified(domain), verified(domain, memory_limit=limit)
    assert 0 < found.verified.sum() < len(INPUTS)
    np.testing.assert_array_equal(found.status, expected.status)
    np.testing.assert_allclose(found.margin, expected.margin, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"memory_limit": 1000}, "0.007008 MB for its weights alone.*0.001 MB"),
        ({"memory_limit": 8000}, "even for one example.*--memory-limit"),
        ({"memory_limit": 8000, "chunk_size": 11}, "chunks of 11.*lower the chunk size"),
        ({"memory_limit": 0}, "positive number of bytes"),
        ({"memory_limit": "4GB"}, "positive number of bytes"),
        ({"devices": []}, "jax.devices"),
    ],
)
def test_a_job_that_cannot_fit_is_refused_with_the_estimate(options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        verified(FPSoundInterval(), **options)


def test_the_arrays_of_a_run_in_steps_stay_within_their_estimate():
    batches = planned(FPSoundZonotope())
    weights = trace_classifier(network, batches.examples, FPSoundZonotope()).inputs[1:]
    list(batches.run(weights))
    tracemalloc.start()
    list(planned(FPSoundZonotope()).run(weights))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < batches.kernel.needed_bytes < 5 * peak


ON_THREE_DEVICES = """
import json, jax
from tests.batching.test_chunks import *
jax.config.update("jax_num_cpu_devices", 3)
sizes = []
report = verified(FPSoundZonotope(), chunk_size=5, progress=sizes.append)
print(json.dumps([sizes, report.status.tolist(), report.margin.tolist()]))
"""


def test_several_devices_give_the_verdicts_of_one():
    root, command = Path(__file__).parents[2], [sys.executable, "-c", ON_THREE_DEVICES]
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    run = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    (sizes, status, margin), expected = json.loads(run.stdout), verified(FPSoundZonotope())
    assert sizes == [6, 5]
    assert status == expected.status.tolist()
    np.testing.assert_allclose(margin, expected.margin, atol=1e-4)
