"""Bound a weighted sum of vertices, their centres included."""

from collections.abc import Mapping
from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array

from absint.linear.graph import Vertex
from absint.linear.relaxation import Alpha
from absint.linear.rows import Windows
from absint.linear.substitution import BackSubstitution, Pass
from absint.numerics.arithmetic import Arithmetic


def upper_bound(
    plan: BackSubstitution, seeds: Mapping[Vertex, Array], alphas: Mapping[Vertex, Alpha]
) -> Pass:
    """For each row, bound Σ seed · vertex from above. No row of `plan` may be shared."""
    arithmetic, found = plan.arithmetic, plan.run(seeds, alphas)
    parts = [_at_centre(seed, x.centre, arithmetic, len(seeds)) for x, seed in seeds.items()]
    centres, errors, lost = zip(*parts, strict=True)
    error = arithmetic.up(reduce(jnp.add, errors), 2 * sum(x.centre.size for x in seeds) + 2)
    centre = reduce(jnp.add, centres)
    bound = arithmetic.up(arithmetic.up(found.bound + error) + centre)
    unknown = reduce(jnp.logical_or, lost) | ~jnp.isfinite(centre)
    return found._replace(bound=jnp.where(unknown, jnp.inf, bound))


@jax.jit(static_argnums=3)
def _at_centre(
    seed: Array, centre: Array, arithmetic: Arithmetic, vertices: int
) -> tuple[Array, Array, Array]:
    """For each row: seed · centre, its rounding error, and whether it reads an unknown centre."""
    unknown = jnp.isnan(centre)
    centre = jnp.where(unknown, 0, centre)
    relative = arithmetic.relative_error(centre.size + vertices, centre.dtype)
    error = jnp.where(unknown, 1, arithmetic.up(jnp.abs(centre) * relative))
    lost = ((seed != 0) & unknown[..., None]).reshape(-1, seed.shape[-1]).any(0)
    return Windows().total(seed, centre), Windows().total(jnp.abs(seed), error), lost
