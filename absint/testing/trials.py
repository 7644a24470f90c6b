"""Generate weights, boxes and points that strain floating-point arithmetic."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from numpy.random import Generator

from absint.numerics.formats import FORMATS, FloatFormat, format_of
from absint.program.maps import Shape

Style = Callable[[Generator, Shape, FloatFormat], np.ndarray]


def _ordinary(rng: Generator, shape: Shape, _: FloatFormat) -> np.ndarray:
    return rng.normal(size=shape)


def _sparse(rng: Generator, shape: Shape, _: FloatFormat) -> np.ndarray:
    return rng.integers(-2, 3, shape) * (rng.random(shape) < 0.6) / 2


def _ones(rng: Generator, shape: Shape, _: FloatFormat) -> np.ndarray:
    return np.ones(shape)


def _spread(rng: Generator, shape: Shape, aim: FloatFormat) -> np.ndarray:
    """Exponents from the whole range, either one for each element or one for all."""
    reach = math.log2(aim.largest) * rng.choice([0.25, 0.5, 1])
    return rng.normal(size=shape) * 2 ** rng.uniform(
        -reach, reach, shape if rng.integers(2) else ()
    )


def _underflowing(rng: Generator, shape: Shape, aim: FloatFormat) -> np.ndarray:
    """Numbers around the least normal one, or whose products are."""
    size = aim.tiny ** rng.choice([0.5, 1])
    return rng.normal(size=shape) * size * 2.0 ** rng.choice([-aim.bits, -2, 0, 0, 2], shape)


def _overflowing(rng: Generator, shape: Shape, aim: FloatFormat) -> np.ndarray:
    """Numbers whose sums or products are around the largest one."""
    size = aim.largest ** rng.choice([0.5, 1]) / 2.0 ** rng.integers(6)
    return rng.uniform(rng.choice([-1, 0]), 1, shape) * size


def _cancelling(rng: Generator, shape: Shape, aim: FloatFormat) -> np.ndarray:
    large = 2.0 ** rng.integers(aim.bits // 2, aim.bits + 2)
    return rng.choice([-large, large], shape) + rng.normal(size=shape)


def _backdoor(rng: Generator, shape: Shape, aim: FloatFormat) -> np.ndarray:
    """Each row has ω and -ω, which absorb its small terms in some orders (Szász et al. 2025)."""
    rows = np.full(shape, rng.choice([1, -1, 1.5, 2.0**-8])).reshape(*shape[:1], -1)
    rows = rows.T if len(shape) == 1 else rows
    rows[..., 0], rows[..., -1] = 2.0**aim.bits, -(2.0**aim.bits)
    return rng.permuted(rows, axis=-1).reshape(shape)


def _lossy(rng: Generator, shape: Shape, aim: FloatFormat) -> np.ndarray:
    """Terms of one sign, just above 1 or far below it, on which each rounding errs most."""
    offset = aim.epsilon * rng.choice([2.0**-10, 0.499, 0.501, 0.999, 1])
    small = rng.random(shape) < rng.choice([0, 0.5, 0.8])
    return rng.choice([-1, 1]) * np.where(small, offset, 1 + offset)


MILD: tuple[Style, ...] = (_ordinary, _ordinary, _sparse)
STYLES: tuple[Style, ...] = (
    _ordinary,
    _spread,
    _underflowing,
    _overflowing,
    _cancelling,
    _backdoor,
    _lossy,
)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Trials:
    """Networks of one architecture, each with a box and points in it, on a leading axis."""

    weights: tuple[np.ndarray, ...]
    lower: np.ndarray
    upper: np.ndarray
    points: np.ndarray
    """As (trial, point, *shape of the input)."""

    def __len__(self) -> int:
        return len(self.lower)

    def at(self, index: Any) -> "Trials":
        return jax.tree.map(lambda x: x[index], self)


def draw_trials(
    rng: Generator,
    input_shape: Shape,
    weight_shapes: Sequence[Shape],
    dtype: Any,
    count: int,
    points: int,
    styles: Sequence[Style] = STYLES,
) -> Trials:
    """`count` trials, which take the styles in turn."""
    own = format_of(dtype)
    # Numbers are aimed at the model's format, or at one to which a deployment may narrow it.
    aims = [own] * 2 + [x for x in FORMATS.values() if own.holds(x) and x != own]

    def stored(x: np.ndarray) -> np.ndarray:
        return np.asarray(np.clip(x, -own.largest, own.largest)).astype(dtype)

    def draw(style: Style) -> Trials:
        aim = aims[rng.integers(len(aims))]
        # Extreme numbers meet more of their kind, or tame ones that keep the result finite.
        mix = [
            style,
            style,
            style,
            _ordinary,
            _sparse,
            _ones,
            styles[int(rng.integers(len(styles)))],
        ]
        shapes = (input_shape, *weight_shapes)
        picks = rng.integers(len(mix), size=len(shapes))
        picks[rng.integers(len(shapes))] = 0
        centre, *weights = (
            stored(mix[pick](rng, shape, aim)) for pick, shape in zip(picks, shapes, strict=True)
        )
        centre = centre.astype(np.float64)
        share = rng.choice([0, 0, 0, 4 * own.epsilon, 2.0**-7, 0.25, 2])
        radius = share * np.abs(centre) * (rng.random(input_shape) < rng.choice([0.3, 1]))
        ends = stored(centre - radius), stored(centre + radius)
        low, high = (end.astype(np.float64) for end in ends)
        # Three points in four are corners.
        place = rng.random((points, *input_shape))
        corners = np.arange(points) % 4 != 3
        place[corners] = place[corners].round()
        inside = stored(np.clip(low * (1 - place) + high * place, low, high))
        return Trials(tuple(weights), *ends, inside)

    with np.errstate(over="ignore", under="ignore"):
        drawn = [draw(styles[at % len(styles)]) for at in range(count)]
    return jax.tree.map(lambda *each: np.stack(each), *drawn)
