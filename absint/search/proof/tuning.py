"""Search for the multipliers and the lines that give each column its least bound.

The search runs in float32 and may go wrong in any way. Its result is clipped, and bounded anew.
"""

from typing import NamedTuple

import numpy as np

from absint.search.problem import Clock
from absint.search.proof.columns import weighed
from absint.search.proof.lines import Limits
from absint.search.proof.passes import Pass, back_substitute, worst_point
from absint.search.proof.relaxation import Columns, Relaxation

Array = np.ndarray


class Conditions(NamedTuple):
    """Each says that sign · (element of node - threshold) ≥ 0. A sign of 0 says nothing.

    With multipliers that aren't negative, a bound below 0 on their sum shows that they can't all
    hold. The multipliers of the first `leading` rows add up to 1.
    """

    node: Array
    element: Array
    sign: Array
    threshold: Array
    size: Array
    """At least |threshold|, plus the element's magnitude if other coefficients meet the seed."""
    unit: Array
    """How far a step of 1 moves the multiplier."""
    leading: int


class Parameters(NamedTuple):
    multipliers: Array
    alphas: Array
    """Of all nonlinear nodes in turn. NaN stands for the usual value."""


class Tuner:
    """The conditions of each column, on its own subproblem of `relaxation`."""

    def __init__(
        self, relaxation: Relaxation, conditions: Conditions, owners: Array | None = None
    ) -> None:
        self.relaxation, self.conditions, self.owners = relaxation, conditions, owners
        self.exact = Columns(relaxation, owners)
        used = conditions.sign != 0
        self._seeded = {
            int(at): (used & (conditions.node == at)).nonzero()
            for at in np.unique(conditions.node[used])
        }
        nodes = relaxation.network.nodes[: max(self._seeded) + 1]
        self.nonlinear = [at for at, x in enumerate(nodes) if x.function or x.form]
        each = [self.exact.lines(at).limits() for at in self.nonlinear]
        self._cuts = np.cumsum([len(x.usual) for x in each], dtype=int)[:-1]
        columns = max([1, *(np.size(x, 1) for limits in each for x in limits)])
        self._limits = Limits(
            *(
                np.concatenate(
                    [np.zeros((0, columns)), *(_widened(getattr(x, name), columns) for x in each)],
                    dtype=np.float32,
                )
                for name in Limits._fields
            )
        )

    def start(self) -> Parameters:
        multipliers = np.zeros(self.conditions.sign.shape, np.float32)
        shape = len(self._limits.usual), self.conditions.sign.shape[1]
        return Parameters(multipliers, np.full(shape, np.nan, np.float32))

    def clipped(self, parameters: Parameters) -> Parameters:
        alphas = np.where(np.isnan(parameters.alphas), self._limits.usual, parameters.alphas)
        return self._projected(np.nan_to_num(parameters.multipliers, posinf=0), alphas)

    def _projected(self, multipliers: Array, alphas: Array) -> Parameters:
        used, leading = self.conditions.sign != 0, self.conditions.leading
        multipliers = np.maximum(multipliers, 0) * used
        weights = multipliers[:leading]
        weights[:] = np.where(weights.sum(0) > 2**-10, weights, used[:leading])
        weights /= weights.sum(0)
        np.maximum(alphas, self._limits.least, out=alphas)
        return Parameters(multipliers, np.minimum(alphas, self._limits.most, out=alphas))

    def by_node(self, alphas: Array) -> dict[int, Array]:
        return dict(zip(self.nonlinear, np.split(alphas, self._cuts), strict=False))

    def bound(self, parameters: Parameters, *, is_estimate: bool = False) -> Pass:
        """The bound that a proof may rest on, for parameters within their limits."""
        wide = Parameters(*(x.astype(np.float64) for x in parameters))
        return self._pass(self.exact, wide, is_estimate)

    def estimate(self, parameters: Parameters) -> Array:
        """A quick guess at the bound, which proves nothing."""
        columns = Columns(self.relaxation, self.owners, np.float32)
        return self._pass(columns, self.clipped(parameters), is_estimate=True).bound

    def _pass(self, columns: Columns, parameters: Parameters, is_estimate: bool = False) -> Pass:
        conditions, multipliers, seeds = self.conditions, parameters.multipliers, {}
        signed = multipliers * columns.cast(conditions.sign)
        for at, (rows, owners) in self._seeded.items():
            seeds[at] = np.zeros((columns.network.sizes[at], signed.shape[1]), columns.dtype)
            np.add.at(seeds[at], (conditions.element[rows, owners], owners), signed[rows, owners])
        found = back_substitute(
            columns, seeds, self.by_node(parameters.alphas), is_estimate=is_estimate
        )
        pad = weighed(multipliers, conditions.size) * (2 * columns.network.gamma)
        shift = pad - weighed(signed, conditions.threshold)
        shift = np.where(np.isfinite(shift), shift, np.inf)
        return found._replace(bound=found.bound + shift, constant=found.constant + shift)

    def tuned(
        self, start: Parameters, steps: int, rate: float, clock: Clock, *, until: float = 0
    ) -> Parameters:
        """The best that Adam finds. It stops once every bound is below `until`."""
        conditions, columns = self.conditions, Columns(self.relaxation, self.owners, np.float32)
        current = best = self.clipped(start)
        best = Parameters(*(x.copy() for x in best))
        lowest = np.full(conditions.sign.shape[1], np.inf)
        optimisers = _Adam(conditions.unit.astype(np.float32)), _Adam(1)
        for step in range(steps + 1):
            clock.check()
            found = self._pass(columns, current)
            is_better, lowest = found.bound < lowest, np.minimum(found.bound, lowest)
            for kept, x in zip(best, current, strict=True):
                np.copyto(kept, x, where=is_better)
            if step == steps or (lowest < until).all():
                break
            values, gradients = worst_point(columns, found, alphas := self.by_node(current.alphas))
            slack = np.zeros_like(current.multipliers)
            for at, (rows, owners) in self._seeded.items():
                slack[rows, owners] = values[at][conditions.element[rows, owners], owners]
            slack = (conditions.sign * (slack - conditions.threshold)).astype(np.float32)
            weights = current.multipliers[: conditions.leading]
            slack[: conditions.leading] -= (weights * slack[: conditions.leading]).sum(0)
            parts = (gradients.get(at, 0 * x) for at, x in alphas.items())
            pulls = slack, np.concatenate([current.alphas[:0], *parts])
            size = rate * (0.525 + 0.475 * np.cos(np.pi * step / steps))
            moves = zip(optimisers, current, pulls, strict=True)
            current = self._projected(
                *(adam.moved(x, pull, float(size)) for adam, x, pull in moves)
            )
        return self.clipped(best)


def _widened(x: Array, columns: int) -> Array:
    return np.broadcast_to(x, (len(x), columns))


class _Adam:
    """Kingma and Ba (2015), in place, as the arrays are large and the steps few."""

    def __init__(self, unit: Array | int) -> None:
        self.unit, self.steps = unit, 0

    def moved(self, x: Array, gradient: Array, rate: float) -> Array:
        if not np.isfinite(gradient.sum()):
            gradient = np.nan_to_num(gradient, posinf=0, neginf=0)
        if self.steps == 0:
            self.mean, self.square = gradient.copy(), gradient * gradient
        else:
            self.mean *= 0.8
            self.mean += gradient
            self.square += np.square(gradient, out=gradient)
        self.steps += 1
        step = np.sqrt(self.square, out=gradient)
        step += 1e-20
        np.divide(self.mean, step, out=step)
        step *= self.unit * (-rate * 0.2 / (1 - 0.8**self.steps) * self.steps**0.5)
        return np.add(x, step, out=step)
