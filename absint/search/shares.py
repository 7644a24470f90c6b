"""Estimate how much of a bound is due to the width of each input. No proof rests on this."""

from collections.abc import Sequence
from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array

from absint.linear.graph import Vertex
from absint.linear.relaxation import LinearRelaxation
from absint.program.maps import LinearMap, step_with_maps


def shares_of_inputs(
    vertices: Sequence[Vertex], leaf: Vertex, coefficients: dict[Vertex, Array]
) -> Array:
    """As (input, row), for a pass over `vertices` that found these `coefficients`."""
    assert leaf.noise is not None
    count = leaf.centre.size
    tangents = {leaf: jnp.diag(leaf.noise.ravel()).reshape(count, *leaf.shape)}
    shares = 0.5 * jnp.abs(coefficients[leaf] * leaf.noise[..., None]).reshape(count, -1)
    for vertex in reversed(vertices):
        reached = [(edge, tangents[x]) for edge, x in vertex.parents if x in tangents]
        if reached and vertex.relaxation:
            tangents[vertex], own = _through_relaxation(*reached[0], coefficients[vertex])
            shares += own
        elif reached:
            tangents[vertex] = reduce(jnp.add, (_through_map(*each) for each in reached))
    return shares


@jax.jit
def _through_relaxation(
    relaxation: LinearRelaxation, tangents: Array, rows: Array
) -> tuple[Array, Array]:
    # A relaxation's gap grows with its operand's width, which the inputs share.
    gaps = jnp.abs(tangents) / (jnp.abs(tangents).sum(0) + 1e-30) * 2 * relaxation.largest_gap()
    shares = jnp.matmul(gaps.reshape(len(gaps), -1), jnp.abs(rows).reshape(-1, rows.shape[-1]))
    return tangents * relaxation.upper[0].slope, shares


@step_with_maps
def _through_map(linear: LinearMap, tangents: Array) -> Array:
    return jax.vmap(linear)(tangents)
