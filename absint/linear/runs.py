"""Runs of elementwise vertices, which back-substitution crosses in one step.

Their factors are multiplied into one vector, and their noise added into another. Every pass that
enters a run at the same vertex reuses those vectors.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property

import jax
import jax.numpy as jnp
from jax import Array

from absint.linear.graph import Vertex
from absint.numerics.arithmetic import Arithmetic
from absint.numerics.formats import format_of
from absint.numerics.materialising import materialise
from absint.program.maps import Scale

LONGEST_SUM = 8
"""How many roundings the total of a run's noise may meet before it is rounded up."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Run:
    """Rows R that enter it leave as R · `factor`, and cost |R| · `noise`."""

    arithmetic: Arithmetic
    factor: Array | None = None
    noise: Array | None = None
    roundings: int = 0
    _longer: dict[Hashable, "Run"] = field(default_factory=dict)

    @staticmethod
    def entering(vertex: Vertex) -> "Run":
        """The empty run at `vertex`."""
        return vertex.memo.setdefault(Run, Run(arithmetic=vertex.arithmetic))

    @cached_property
    def vectors(self) -> tuple[Array | None, Array | None]:
        """The factor, and a bound on the exact total of the noise."""
        noise = None if self.noise is None else self.arithmetic.up(self.noise, LONGEST_SUM)
        return materialise((self.factor, noise))

    def charged(self, key: Hashable, noise: Callable[[], Array]) -> "Run":
        """With the noise of the vertex that it has reached. `key` names that noise."""
        if key not in self._longer:
            earlier, roundings = self._noise_so_far()
            total = _add_noise(earlier, self.factor, noise())
            self._longer[key] = Run(
                arithmetic=self.arithmetic, factor=self.factor, noise=total, roundings=roundings + 1
            )
        return self._longer[key]

    def scaled(self, key: Hashable, scale: Scale, parent: Vertex) -> "Run":
        """Continued through `scale` to `parent`. `key` names that edge."""
        if scale.is_sign and scale.factor == 1:
            return self
        if key not in self._longer:
            earlier, roundings = self._noise_so_far()
            factor, noise = _multiply(
                self.factor, earlier, scale, parent.deviation, self.arithmetic
            )
            self._longer[key] = Run(
                arithmetic=self.arithmetic, factor=factor, noise=noise, roundings=roundings + 1
            )
        return self._longer[key]

    def _noise_so_far(self) -> tuple[Array | None, int]:
        # A term meets up to two roundings of its own, and one for each addition after it.
        if self.roundings + 3 > LONGEST_SUM:
            return self.vectors[1], 0
        return self.noise, self.roundings


@jax.jit
def _add_noise(total: Array | None, factor: Array | None, noise: Array) -> Array:
    if factor is not None:
        # The floor covers the underflow of the product.
        noise = jnp.maximum(jnp.abs(factor) * noise, format_of(noise.dtype).tiny)
    return noise if total is None else total + noise


@jax.jit
def _multiply(
    factor: Array | None,
    noise: Array | None,
    scale: Scale,
    deviation: Array,
    arithmetic: Arithmetic,
) -> tuple[Array, Array | None]:
    own = jnp.broadcast_to(jnp.asarray(scale.factor, deviation.dtype), deviation.shape)
    if factor is None:
        return own, noise
    if arithmetic.outward:
        # The product of the factors may underflow before the rows amplify it, and so may the
        # product of either with its noise.
        lost = arithmetic.underflow(2, own.dtype) * (1 + deviation)
        noise = lost if noise is None else noise + lost
    return factor * own, noise
