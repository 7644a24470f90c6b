"""One backward pass: carry rows of coefficients from a node to every noise symbol before it."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce

import jax.numpy as jnp
from jax import Array

from absint.linear.graph import Vertex
from absint.linear.relaxation import Alpha, LinearRelaxation
from absint.linear.rows import Rows
from absint.numerics.arithmetic import materialise, materialise_with_gradient
from absint.numerics.formats import format_of
from absint.program.maps import Scale


@dataclass(frozen=True)
class _Path:
    """The coefficients `rows · factor`, and noise of |rows| · `weights` that is not yet counted.

    Elementwise steps update the two vectors, so a run of them costs one pass over the rows.
    """

    rows: Array
    factor: Array | None = None
    weights: Array | None = None

    def charge(self, noise: Array) -> "_Path":
        if self.factor is not None:
            # The floor covers the underflow of the product.
            noise = jnp.maximum(jnp.abs(self.factor) * noise, format_of(noise.dtype).tiny)
        return replace(self, weights=noise if self.weights is None else self.weights + noise)


class BackSubstitution:
    """Bounds Σ seed · (node - centre) from above, over the seeded ancestors of `target`.

    A bend in `mixes` uses the given mix of its lines, and any other its first ones.
    """

    def __init__(self, target: Vertex, rows: Rows, mixes: Mapping[Vertex, Alpha]) -> None:
        self.target, self.rows, self.mixes = target, rows, mixes
        self.arithmetic = target.arithmetic
        self.coefficients: dict[Vertex, Array] = {}
        """What arrived at each bend and each leaf."""
        self._totals: list[Array] = []
        self._signed: list[Array] = []

    def run(self, seeds: Mapping[Vertex, Array]) -> Array:
        """The bound for each row, and each index of the shared axes. It leaves out `underflow`."""
        arriving = defaultdict(list, {node: [_Path(rows)] for node, rows in seeds.items()})
        for node in self.target.ancestors:
            path = self._merge(node, arriving.pop(node))
            for parent, onward in self._through(node, path):
                arriving[parent].append(onward)
        # A sum of non-negative terms.
        total = self.arithmetic.up(reduce(jnp.add, self._totals), self._roundings)
        if self._signed:
            gaps = reduce(jnp.add, self._signed)
            total = self.arithmetic.up(total + jnp.where(jnp.isfinite(gaps), gaps, jnp.inf))
        return total

    @property
    def _roundings(self) -> int:
        """The most that one term of a total meets."""
        ancestors = self.target.ancestors
        return max(node.centre.size for node in ancestors) + 4 * len(ancestors)

    def _through(self, node: Vertex, path: _Path) -> list[tuple[Vertex, _Path]]:
        if not node.parents:
            self._leaf(node, path)
            return []
        if node.noise is not None:
            path = path.charge(node.noise)
        first, parent = node.parents[0]
        if isinstance(first, LinearRelaxation):
            return [(parent, _Path(self._bend(node, first, path)))]
        if len(node.parents) != 1 or not isinstance(first, Scale):
            path = _Path(self._settle(node, path))
        return [(parent, self._pull(path, linear, parent)) for linear, parent in node.parents]

    def _leaf(self, node: Vertex, path: _Path) -> None:
        assert node.noise is not None
        if node.ball is None:
            self.coefficients[node] = self._settle(node, path.charge(node.noise))
            return
        rows = self.coefficients[node] = self._settle(node, path.charge(node.ball.slack))
        up, size, dtype = self.arithmetic.up, jnp.abs(rows), rows.dtype
        if node.ball.norm == 1:
            dual = self.rows.largest(node, size)
        else:
            squares = self.rows.total(node, rows * rows, jnp.ones_like(node.centre))
            dual = jnp.sqrt(up(squares, self._roundings) + format_of(dtype).tiny)
        # The pad covers the allowance of the root.
        by_ball = up(dual * node.ball.radius, 16)
        by_box = up(self.rows.total(node, size, node.noise), self._roundings)
        self._totals.append(jnp.minimum(by_ball, by_box))

    def _bend(self, node: Vertex, bend: LinearRelaxation, path: _Path) -> Array:
        mix = self.mixes.get(node)
        if mix is None:
            rows = self.coefficients[node] = self._settle(node, path.charge(bend.spread))
            return rows * bend.chosen(rows, Alpha(None, None)).slope
        rows = self.coefficients[node] = self._settle(node, path)
        line = bend.chosen(rows, mix)
        # Gaps may cancel, so each is raised beforehand by its share of the total's rounding.
        gap = self.arithmetic.up(line.gap, self._roundings)
        self._signed.append(self.rows.total(node, jnp.abs(rows) * gap, jnp.ones_like(node.centre)))
        return materialise_with_gradient(rows * line.slope)

    def _pull(self, path: _Path, linear: object, parent: Vertex) -> _Path:
        if not isinstance(linear, Scale):
            return _Path(linear.pull_back(path.rows))  # type: ignore[attr-defined]
        if linear.is_sign and linear.factor == 1:
            return path
        factor = jnp.broadcast_to(jnp.asarray(linear.factor, path.rows.dtype), parent.shape)
        if path.factor is None:
            return replace(path, factor=factor)
        weights = path.weights
        if self.arithmetic.outward:
            # The product of the factors may underflow before the rows amplify it, and so may the
            # product of either with its noise.
            lost = self.arithmetic.underflow(2, factor.dtype) * (1 + parent.deviation)
            weights = lost if weights is None else weights + lost
        return _Path(path.rows, path.factor * factor, weights)

    def _merge(self, node: Vertex, paths: list[_Path]) -> _Path:
        if len(paths) == 1:
            return paths[0]
        if self.arithmetic.outward:
            relative = self.arithmetic.relative_error(len(paths) + 1, node.centre.dtype)
            error = self.arithmetic.up(node.deviation * relative)
            paths = [path.charge(error) for path in paths]
        # Each use of the sum must see the same one, but XLA may fuse a product into only some.
        total = reduce(jnp.add, (self._settle(node, path) for path in paths))
        return _Path(materialise_with_gradient(total))

    def _settle(self, node: Vertex, path: _Path) -> Array:
        """Count the path's noise and return its coefficients."""
        if path.weights is not None:
            weights = materialise(self.arithmetic.up(path.weights, 8))
            self._totals.append(self.rows.total(node, jnp.abs(path.rows), weights))
        return path.rows if path.factor is None else path.rows * materialise(path.factor)[..., None]


def underflow(target: Vertex) -> Array:
    """Bound what underflow costs a sweep, in the coefficients and in the totals over them."""
    dtype, arithmetic = target.centre.dtype, target.arithmetic
    total = jnp.zeros((), dtype)
    if not arithmetic.outward:
        return total
    for node in target.ancestors:
        total += arithmetic.underflow(2 * node.centre.size, dtype)
        if node.ball is not None:
            # The dual norm reads coefficients that were scaled, and so may have underflowed.
            total += arithmetic.underflow(node.centre.size, dtype) * node.ball.radius
        for linear, parent in node.parents:
            lost = arithmetic.underflow(2 * linear.fan_out + 2, dtype) * parent.centre.size
            total += lost * jnp.maximum(parent.deviation.max(initial=0), 1)
    return arithmetic.up(total, 4 * len(target.ancestors))
