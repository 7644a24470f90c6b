"""The results on single sums: Tables 5 to 7, Appendices D and E, and two slips."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np

from absint import Box, bounds
from absint.domains import FPSoundInterval, FPSoundSymbolic, FPSoundZonotope
from absint.testing import Detector, Evaluation, simulate
from examples.paper.outward import bound_sum
from examples.paper.tables import beside, table

OMEGA = 2.0**53
ORDER3 = Detector.named("order3", "float64")

TABLE_6 = [
    *[(512, 512), (406, 618), (304, 721), (200, 825), (98, 926), (-6, 1030), (-108, 1133)],
    *[(-210, 1234), (-314, 1338), (-416, 1441), (-520, 1545), (-621, 1646), (-724, 1749)],
    *[(-828, 1853), (-929, 1954), (-1033, 2058), (-1136, 2161), (-1237, 2262), (-1341, 2366)],
    *[(-1444, 2469), (-1548, 2573)],
]
TABLE_7 = [
    (4.99e-16, 3.67e-14, 7.93e-15),
    (8.53e-14, 3.63e-12, 6.91e-13),
    (1.06e-12, 3.49e-10, 8.23e-12),
    (3.43e-11, 3.58e-8, 2.49e-10),
    (2.32e-9, 3.57e-6, 1.63e-8),
    (1.42e-7, 3.55e-4, 9.98e-7),
    (2.62e-6, 3.54e-2, 1.84e-5),
]
METHODS = {"IBP": {}, "FPSoundIBP": {"alpha": 1}, "IBP + Miné": {"mine": True}}


def _shown(lower: float, upper: float) -> str:
    return f"[{lower:z.0f}, {upper:z.0f}]"


def _ours(terms: np.ndarray) -> list[list[str]]:
    domains = FPSoundSymbolic(), FPSoundInterval(), FPSoundZonotope()
    outs = {
        domain.name: bounds(jnp.sum, terms, domain=domain, dtype="float64") for domain in domains
    }
    return [[f"`{name}`", f"[{x.lower:.1f}, {x.upper:.1f}]"] for name, x in outs.items()]


def table_5() -> str:
    published = (512, 512), (-1548, 2573), (500, 524)
    rows = [
        [name, beside(_shown(*bound_sum(ORDER3.terms, **how)), _shown(*paper))]
        for (name, how), paper in zip(METHODS.items(), published, strict=True)
    ]
    for alpha, paper in ((0, (0, 1024)), (1, (-2059, 3083))):
        found = bound_sum(ORDER3.terms[ORDER3.trigger], alpha)
        rows.append([f"{list(METHODS)[alpha]}, ω first", beside(_shown(*found), _shown(*paper))])
    return table("Table 5: Order3's detector", ["method", "bounds"], rows + _ours(ORDER3.terms))


def table_6() -> str:
    rows = [
        [f"{at / 20:.2f}", beside(_shown(*bound_sum(ORDER3.terms, at / 20)), _shown(*paper))]
        for at, paper in enumerate(TABLE_6)
    ]
    return table("Table 6: the same with the scale α on Δ", ["α", "FPSoundIBP"], rows)


def table_7() -> str:
    rng, rows = np.random.default_rng(0), []
    for power, published in enumerate(TABLE_7, 1):
        normal, uniform = rng.normal(size=10**power), rng.random(10**power)
        widths = [np.ptp(bound_sum(normal, **how)) for how in METHODS.values()]
        cells = [beside(f"{x:.3g}", f"{y:.3g}") for x, y in zip(widths, published, strict=True)]
        rows.append([f"10^{power}", *cells, f"{np.ptp(bound_sum(uniform, 1)):.3g}"])
    header = ["n", *METHODS, "FPSoundIBP on uniform terms"]
    return table("Table 7: widths of a sum of n standard normal terms", header, rows)


def appendix_d() -> str:
    terms = np.array([1, 1, OMEGA, -OMEGA])
    results = [np.add.accumulate(order)[-1] for order in itertools.permutations(terms)]
    rows = [
        ["All orders, to nearest", beside(_shown(min(results), max(results)), [0, 2])],
        ["IBP", beside(_shown(*bound_sum(terms)), [2, 2])],
        ["FPSoundIBP", beside(_shown(*bound_sum(terms, 1)), [-18, 23])],
    ]
    return table("Appendix D: 1 + 1 + 2^53 − 2^53", ["method", "bounds"], rows + _ours(terms))


def appendix_e() -> str:
    x, weights, rows = np.array([1, OMEGA]), np.array([[1.0, 0], [1, 1]]), []
    for depth in (2, 10, 20):

        def network(x: jax.Array, depth: int = depth) -> jax.Array:
            for _ in range(depth):
                x = weights @ x
            return x[1]

        domains = FPSoundSymbolic(), FPSoundZonotope()
        outs = [bounds(network, Box(x, x), domain=domain, dtype="float64") for domain in domains]
        computed = simulate(network, x, dtype="float64") - OMEGA
        cells = [_shown(out.lower - OMEGA, out.upper - OMEGA) for out in outs]
        rows.append([depth, beside(f"{computed:.0f}", 0), depth, *cells])
    header = ["layers", "computed", "exact", "`FPSoundSymbolic`", "`FPSoundZonotope`"]
    return table("Appendix E: the output at (1, 2^53), less 2^53", header, rows)


def order3_range() -> tuple[float, float]:
    """The least and the largest result when ω absorbs the ones in groups of equal size."""

    def grouped(size: int) -> float:
        groups = np.diff([*range(0, 512, size), 512])
        return float(np.add.accumulate([OMEGA, *groups, -OMEGA])[-1])

    results = [grouped(size) for size in range(1, 513)]
    return min(results), max(results)


def flushed_example() -> tuple[float, Box, Box]:
    """A flushed result, the paper's bounds on it, and ours."""
    tiny = np.finfo(np.float32).tiny
    x = np.float32([1.5 * tiny, -tiny])

    def f(x: jax.Array) -> jax.Array:
        return jax.nn.relu(x.sum()) * np.float32(2.0**126)

    # Scaled up first, which is exact, so that the paper's bound is computed without underflow.
    paper = Box(*bound_sum(x * np.float32(2.0**126), 1))
    result = simulate(f, x, evaluation=Evaluation(flush=True))
    ours = bounds(f, Box(x, x), domain=FPSoundInterval())
    return float(result), paper, ours


def slips() -> str:
    result, paper, ours = flushed_example()
    rows = [
        ["Order3's detector, to nearest", beside(_shown(*order3_range()), [0, 512])],
        ["relu(1.5τ − τ)·2^126 in float32, flushed", f"{result:g}"],
        ["The same, bounded by FPSoundIBP", f"[{paper.lower:.6f}, {paper.upper:.6f}]"],
        ["The same, by `FPSoundInterval`", f"[{ours.lower:.3g}, {ours.upper:.3g}]"],
    ]
    return table("Slips", ["quantity", "value"], rows)
