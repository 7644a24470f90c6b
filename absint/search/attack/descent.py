"""Projected gradient descent from many starts at once, each on a clause of its own."""

from dataclasses import dataclass

import numpy as np

from absint.numerics.formats import format_of
from absint.search.attack.objective import Aims, gradients_at
from absint.search.attack.region import Region
from absint.search.attack.surrogate import Surrogate
from absint.search.problem import Model


@dataclass(frozen=True)
class Plan:
    steps: int = 30
    first: float = 0.25
    last: float = 0.004
    """The steps shrink from `first` to this, as shares of the region's width."""
    varied: bool = False
    """Whether the starts try many surrogates and momenta, and not just the usual few."""


class Descent:
    def __init__(
        self,
        model: Model,
        region: Region,
        aims: Aims,
        starts: np.ndarray,
        plan: Plan,
        rng: np.random.Generator,
        reach: np.ndarray | float = 1.0,
    ) -> None:
        self.model, self.region, self.aims, self.rng, self.reach = model, region, aims, rng, reach
        self.points, count = region.project(starts), len(starts)
        self.best = region.rounded(self.points)
        """For each start, the point of its path with the least loss, in the model's type."""
        self.losses = np.full(count, np.inf)
        self.sizes = np.geomspace(plan.last, plan.first, plan.steps).tolist()
        """Of the steps that are still to come, from the last to the next."""
        self.velocity = np.zeros_like(self.points)
        self.momentum = np.resize([0.5, 0.8, 0.0, 0.8], count)[:, None]
        widths, leaks = np.resize([0.3, 0.1], count), np.resize([0, 0, 0, 0, 0, 0, 0, 0.05], count)
        if plan.varied:
            self.momentum = rng.choice([0, 0.5, 0.8, 0.95], (count, 1))
            widths, leaks = 10 ** rng.uniform(-1.5, 0, count), rng.choice([0, 0, 0.02, 0.2], count)
        self.surrogate = Surrogate(widths.astype(np.float32), leaks.astype(np.float32))

    @property
    def is_over(self) -> bool:
        return not self.sizes

    def step(self) -> None:
        region, size = self.region, self.sizes.pop()
        x = region.rounded(self.points)
        losses, gradients = gradients_at(self.model, x, self.aims, self.surrogate, len(x))
        better = losses < self.losses
        if region.polytope is not None:
            tolerance = max(1e-3, 4 * format_of(region.dtype).epsilon)
            better &= ~region.polytope.misses(self.points, tolerance)
        self.best[better], self.losses[better] = x[better], losses[better]

        gradients = gradients.astype(np.float64) * (region.width > 0)
        lengths = np.abs(gradients).sum(1, keepdims=True)
        if not np.isfinite(lengths).all():
            gradients = np.nan_to_num(gradients, posinf=1e30, neginf=-1e30)
            lengths = np.abs(gradients).sum(1, keepdims=True)
        self.velocity *= self.momentum
        self.velocity += gradients / np.where(lengths > 0, lengths, 1)
        moves = region.step(self.points, self.velocity, np.multiply(size, self.reach))
        # On a plateau, and where the loss is NaN, a start walks at random.
        if (flat := lengths[:, 0] == 0).any():
            noise = self.rng.normal(size=moves.shape)
            reach = self.rng.uniform(0, 2 * size**0.5, (len(x), 1)) * self.reach
            moves[flat] = (region.step(self.points, noise, reach) * np.abs(noise))[flat]
        self.points = region.project(self.points - moves)
