"""Figure 1: the cumulative time of the naive and the float-sound methods."""

import time
from pathlib import Path

import numpy as np

from absint import verify_robustness
from absint.domains import Domain, FPSoundInterval, FPSoundZonotope, Interval, Zonotope
from absint.verification.figures import figure_for, save
from examples.paper.networks import Setting
from examples.paper.tables import beside, table

PANELS = [
    (Interval(), FPSoundInterval(), 0, 26),
    (Zonotope(), FPSoundZonotope(), 0, 2.8),
    (Interval(), FPSoundInterval(), 0.1, 24),
    (Zonotope(), FPSoundZonotope(), 0.1, 3.8),
]
"""The two methods, the radius, and the published overhead in percent."""
ROUNDS = 5


def _times(setting: Setting, domain: Domain, eps: float) -> np.ndarray:
    stamps = [time.perf_counter()]
    verify_robustness(
        *(setting.f, setting.inputs, setting.labels),
        eps=eps,
        clip=(0, 1),
        domain=domain,
        dtype="float64",
        chunk_size=1,
        compile=True,
        progress=lambda _: stamps.append(time.perf_counter()),
    )
    return np.diff(stamps)


def figure_1(setting: Setting, path: Path) -> str:
    figure, rows = figure_for(path, (12, 3)), []
    for axes, (*domains, eps, published) in zip(figure.subplots(1, 4), PANELS, strict=True):
        # The median over the rounds drops the one that compiles.
        rounds = [[_times(setting, domain, eps) for domain in domains] for _ in range(ROUNDS)]
        naive, sound = totals = np.median(rounds, 0).cumsum(1)
        for domain, total in zip(domains, totals, strict=True):
            axes.plot(np.arange(len(total)) + 1, total, label=domain.name)
        axes.set(title=f"radius {eps}", xlabel="digits", ylabel="seconds")
        axes.legend()
        overhead = beside(f"{sound[-1] / naive[-1] - 1:.0%}", f"{published}%")
        rows.append([f"`{domains[1].name}`", eps, f"{naive[-1]:.3f}", f"{sound[-1]:.3f}", overhead])
    save(figure, path)
    header = ["method", "radius", "naive, s", "float-sound, s", "overhead"]
    return table("Figure 1: warm time in float64, one digit at a time", header, rows)
