"""Linear maps between arrays, in the forms that forward and backward analyses need."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import lru_cache, partial, wraps
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from absint.numerics.arithmetic import Arithmetic, times
from absint.numerics.box import Box

T = TypeVar("T")

Shape = tuple[int, ...]

ReceptiveField = dict[int, tuple[int, Any]]
"""For an axis of the result: an axis of the operand, and a sparse matrix whose entry (i, j) is
zero if results at index i don't read operands at index j. An axis left out may read anything."""


def same_index(pairs: dict[int, int], target: Shape) -> ReceptiveField:
    """The receptive field in which each listed axis of the result reads its own index only."""
    return {a: (b, sparse.eye_array(target[a], dtype=bool, format="csr")) for a, b in pairs.items()}


def is_identity(matrix: Any) -> bool:
    """Whether a receptive field's matrix says that each index reads itself only."""
    rows, columns = matrix.nonzero()
    return matrix.shape == (len(rows), len(rows)) and bool(np.all(rows == columns))


def kept_axes(source: Shape, axes: Shape) -> dict[int, int]:
    """For each axis of a reduction's result, the operand's axis."""
    return dict(enumerate(axis for axis in range(len(source)) if axis not in axes))


def window_reads(
    size: int, count: int, window: int, stride: int, low: int, base: int = 1, dilation: int = 1
) -> Any:
    """Which of `size` indices, `base` apart and padded by `low`, each of `count` windows reads."""
    position = np.arange(count)[:, None] * stride + np.arange(window) * dilation - low
    rows, taps = np.nonzero((position >= 0) & (position % base == 0) & (position // base < size))
    entries = (np.ones(len(rows), bool), (rows, position[rows, taps] // base))
    return sparse.csr_array(entries, shape=(count, size))


def step_with_maps(function: Callable[..., T]) -> Callable[..., T]:
    """`jax.jit`, unless an argument is a user's own kind of linear map, and so no pytree."""
    jitted = jax.jit(function)

    @wraps(function)
    def step(*arguments: Any) -> T:
        is_opaque = any(isinstance(x, LinearMap) for x in jax.tree.leaves(arguments))
        return (function if is_opaque else jitted)(*arguments)

    return step


class LinearMap(ABC):
    """A linear map from arrays of shape `source` to arrays of shape `target`."""

    source: Shape
    target: Shape
    fan_in: int
    """The roundings that a term can meet in `self(x)`. Zero means that it is exact."""
    fan_out: int
    """The same for `pull_back`."""

    @abstractmethod
    def __call__(self, x: Array) -> Array: ...

    @abstractmethod
    def absolute(self) -> "LinearMap":
        """The map with the absolute values of these coefficients."""

    def pull_back(self, rows: Array) -> Array:
        """Apply the transpose to arrays that are stacked on the last axis."""
        transpose = jax.linear_transpose(self, jax.ShapeDtypeStruct(self.source, rows.dtype))
        return jax.vmap(transpose, -1, -1)(rows)[0]

    def receptive_field(self) -> ReceptiveField:
        return {}

    @step_with_maps
    def rounding(self, magnitude: Array, arithmetic: Arithmetic, spread: Any = 0.0) -> Array:
        """Bound |self(x) - computed self(c)| where |c| ≤ `magnitude` and |x - c| ≤ `spread`."""
        relative = arithmetic.relative_error(self.fan_in, magnitude.dtype)
        charged = arithmetic.up(magnitude * relative + spread, 2) if relative else spread
        charged = jnp.broadcast_to(jnp.asarray(charged, magnitude.dtype), self.source)
        # Twice the count: the underflow term also covers that of self(c).
        return arithmetic.up(self.absolute()(charged), 2 * self.fan_in)

    @step_with_maps
    def image(self, box: Box, arithmetic: Arithmetic) -> Box:
        """Bound the map over a box."""
        centre, radius = arithmetic.split(box)
        middle = self(centre)
        # A partial sum that overflowed says nothing about the exact one.
        middle = jnp.where(jnp.isfinite(middle), middle, jnp.nan)
        return arithmetic.widen(
            Box(middle, middle), self.rounding(jnp.abs(centre), arithmetic, radius)
        )


@jax.tree_util.register_pytree_node_class
class Scale(LinearMap):
    """Elementwise multiplication by `factor`, which broadcasts to `shape`.

    `is_exact` says that it never rounds, as with factors of 0 and 1.
    """

    def __init__(self, factor: Array | int, shape: Shape, *, is_exact: bool = False) -> None:
        self.factor = factor
        self.source = self.target = shape
        self.fan_in = self.fan_out = 0 if self.is_sign or is_exact else 1

    def tree_flatten(self) -> tuple[Any, Any]:
        sign, factor = (self.factor, None) if self.is_sign else (None, self.factor)
        return (factor,), (sign, self.source, self.fan_in == 0)

    @classmethod
    def tree_unflatten(cls, static: Any, children: Any) -> "Scale":
        sign, shape, is_exact = static
        return cls(sign or children[0], shape, is_exact=is_exact)

    @property
    def is_sign(self) -> bool:
        return isinstance(self.factor, int) and abs(self.factor) == 1

    def __call__(self, x: Array) -> Array:
        if self.is_sign:
            return x if self.factor == 1 else -x
        return times(self.factor, x)

    def absolute(self) -> "Scale":
        return Scale(1 if self.is_sign else jnp.abs(self.factor), self.source)

    def pull_back(self, rows: Array) -> Array:
        return rows * jnp.asarray(self.factor, rows.dtype)[..., None]

    def receptive_field(self) -> ReceptiveField:
        return same_index({axis: axis for axis in range(len(self.target))}, self.target)

    def image(self, box: Box, arithmetic: Arithmetic) -> Box:
        if self.is_sign:
            return box if self.factor == 1 else -box
        return arithmetic.scale(box, self.factor)


@partial(
    jax.tree_util.register_dataclass,
    data_fields=["indices"],
    meta_fields=["function", "source", "target", "fan_in", "fan_out", "is_reshape"],
    drop_fields=["reads"],
)
@dataclass(frozen=True, eq=False)
class Pattern(LinearMap):
    """A map that only copies and adds elements: `function(*indices, x)`."""

    function: Callable[..., Array]
    """Patterns share their steps if their functions compare equal."""
    source: Shape
    target: Shape
    _: KW_ONLY
    fan_in: int
    fan_out: int
    indices: tuple[Array, ...] = ()
    reads: Callable[[], ReceptiveField] = dict
    is_reshape: bool = False

    def __call__(self, x: Array) -> Array:
        return self.function(*self.indices, x)

    def absolute(self) -> "Pattern":
        return self

    def pull_back(self, rows: Array) -> Array:
        if self.is_reshape:
            return rows.reshape(*self.source, rows.shape[-1])
        return super().pull_back(rows)

    def receptive_field(self) -> ReceptiveField:
        return self.reads()

    @step_with_maps
    def image(self, box: Box, arithmetic: Arithmetic) -> Box:
        if self.fan_in == 0:
            return box.map(self)

        def highest(x: Array) -> Array:
            # Each end is summed apart, so that a one-sided bound survives an infinite other side.
            error = self.rounding(jnp.abs(x), arithmetic) if arithmetic.outward else 0
            total = self(x)
            return arithmetic.up(jnp.where(jnp.isfinite(total), total, jnp.inf) + error)

        return Box(-highest(-box.lower), highest(box.upper))


@lru_cache(1024)
def summing(source: Shape, axes: Shape) -> Pattern:
    """The sum along `axes`."""
    kept = kept_axes(source, axes)
    target = tuple(source[axis] for axis in kept.values())
    terms = max(math.prod(source[axis] for axis in axes), 1)
    reads = partial(same_index, kept, target)
    return Pattern(lambda x: x.sum(axes), source, target, fan_in=terms, fan_out=0, reads=reads)


@lru_cache(1024)
def spreading(target: Shape, axes: Shape) -> Pattern:
    """The broadcast along `axes`, which is the transpose of `summing`."""
    total = summing(target, axes)
    kept = {axis: at for at, axis in kept_axes(target, axes).items()}

    def spread(x: Array) -> Array:
        return jnp.broadcast_to(jnp.expand_dims(x, axes), target)

    reads = partial(same_index, kept, target)
    return Pattern(spread, total.target, target, fan_in=0, fan_out=total.fan_in, reads=reads)


class BilinearMap(ABC):
    """A bilinear map: each result is a sum of `fan_in` products of one element of each operand."""

    operands: tuple[Shape, Shape]
    target: Shape

    @property
    @abstractmethod
    def fan_in(self) -> int: ...

    @abstractmethod
    def __call__(self, left: Array, right: Array) -> Array: ...

    @abstractmethod
    def fan_out(self, side: int) -> int:
        """In how many products an element of operand `side` takes part, at most."""

    @abstractmethod
    def pull_back(self, side: int, other: Array, rows: Array) -> Array:
        """`LinearMap.pull_back` for operand `side`, with the other operand fixed."""

    @abstractmethod
    def receptive_field(self, side: int) -> ReceptiveField: ...

    def bind(self, side: int, other: Array) -> LinearMap:
        """The linear map of operand `side`, with the other operand fixed."""
        return Weighted(
            form=self,
            side=side,
            weights=other,
            source=self.operands[side],
            target=self.target,
            fan_in=max(self.fan_in, 1),
            fan_out=max(self.fan_out(side), 1),
        )

    def image(self, left: Box, right: Box, arithmetic: Arithmetic) -> Box:
        """Bound the map over two boxes."""
        return self._image(left, right, arithmetic)

    @jax.jit(static_argnums=0)
    def _image(self, left: Box, right: Box, arithmetic: Arithmetic) -> Box:
        centre, radius = arithmetic.split(right)
        spread = arithmetic.up(self(left.magnitude, radius), self.fan_in)
        return arithmetic.widen(self.bind(0, centre).image(left, arithmetic), spread)


@partial(
    jax.tree_util.register_dataclass,
    data_fields=["weights"],
    meta_fields=["form", "side", "source", "target", "fan_in", "fan_out"],
)
@dataclass(frozen=True, eq=False, kw_only=True)
class Weighted(LinearMap):
    """A bilinear form with known weights for one operand."""

    form: BilinearMap
    side: int
    weights: Array
    source: Shape
    target: Shape
    fan_in: int
    fan_out: int

    def __call__(self, x: Array) -> Array:
        return self.form(x, self.weights) if self.side == 0 else self.form(self.weights, x)

    def absolute(self) -> "Weighted":
        return replace(self, weights=jnp.abs(self.weights))

    def pull_back(self, rows: Array) -> Array:
        return self.form.pull_back(self.side, self.weights, rows)

    def receptive_field(self) -> ReceptiveField:
        return self.form.receptive_field(self.side)
