"""The paper's FPSoundSymbolic: linear expressions with interval coefficients (its eq. 8 and 9)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from absint.contract.domain import Domain, Terms
from absint.numerics.arithmetic import OUTWARD, Arithmetic
from absint.numerics.box import Box
from absint.numerics.formats import format_of
from absint.numerics.materialising import materialise
from absint.program.maps import LinearMap, Pattern, Scale, Shape
from absint.program.operations import Add, Known, Operation

_up = OUTWARD.up


@dataclass(frozen=True, eq=False)
class Variables:
    """A block of variables, each of which ranges over `centre` ± `radius`."""

    centre: Array
    radius: Array


class Coefficients(NamedTuple):
    """Intervals `centre` ± `radius`, with one variable for each index of the first axis."""

    centre: Array
    radius: Array
    magnitude: Array
    """In a neuron that is still open, Σ|θ|·|coefficient| over its terms."""


@dataclass(frozen=True, eq=False)
class Expression:
    """Σ coefficient · variable. The key None stands for the constant 1."""

    blocks: dict[Variables | None, Coefficients]
    terms: int = 0
    """How many terms the neuron has so far, or 0 if it has been widened."""
    epsilon: float = 0.0
    """μ, of the type that the model holds it in."""

    @property
    def shape(self) -> Shape:
        return self.blocks[None].centre.shape[1:]


@dataclass(frozen=True, kw_only=True)
class FPSoundSymbolic(Domain[Expression]):
    """The paper's symbolic method, for comparison with `FPSoundZonotope`. It is slow and dense.

    It covers every order of each neuron's sum. But it assumes that nothing underflows, overflows,
    or is regrouped across neurons, and runtimes break that. So its results have
    `float_sound=False`, whatever the `scale` α on Δ is.
    """

    scale: float = 1.0
    arithmetic: Arithmetic = field(default=OUTWARD, repr=False)

    def __post_init__(self) -> None:
        if not 0 <= self.scale < math.inf:
            raise ValueError(f"`scale` must be finite and not negative, not {self.scale}.")
        super().__post_init__()

    @property
    def follows_constants(self) -> bool:
        return True

    def from_box(self, box: Box) -> Expression:
        return _plus_variables(_constant(jnp.zeros_like(box.lower)), box)

    def from_known(self, known: Known) -> Expression:
        return _constant(known.value)

    def to_box(self, value: Expression) -> Box:
        blocks = self._widened(value).blocks
        return reduce(OUTWARD.add, (_concretised(*item) for item in blocks.items()))

    def affine(self, terms: Terms[Expression], offset: Array | None) -> Expression:
        """Start a neuron, or go on with one whose terms are only moved, negated or added to."""
        parts = [_mapped(f, self._widened(x) if f.fan_in else x) for f, x in terms]
        if offset is not None:
            parts.append(_constant(jnp.broadcast_to(offset, parts[0].shape)))
        return reduce(_plus, parts) if len(parts) == 1 else reduce(_plus, map(_opened, parts))

    def add_error(self, value: Expression, radius: Array) -> Expression:
        radius = jnp.broadcast_to(radius, value.shape)
        return _plus_variables(self._widened(value), Box(-radius, radius))

    def apply(self, operation: Operation, *operands: Any) -> Expression:
        if all(isinstance(x, Known) for x in operands):
            at = getattr(operation.kind, "indices", 0)
            value = operands[at].value
            if isinstance(operation.kind, Add) or operation.primitive == "mul":
                value = jnp.broadcast_to(value, operation.output.shape)
            operands = (*operands[:at], _constant(value), *operands[at + 1 :])
        result = super().apply(operation, *operands)
        floats = [x.dtype for x in (*operation.inputs, operation.output) if x.dtype.kind in "fV"]
        return replace(result, epsilon=max([0, *(format_of(x).epsilon for x in floats)]))

    def on_relu(self, operation: Operation, x: Expression) -> Expression:
        """Equation 9, with the new variable in [0, -λl]."""
        x = self._widened(x)
        box = materialise(self.to_box(x))
        unstable = (box.lower < 0) & (box.upper > 0)
        slope = jnp.where(unstable, box.upper / jnp.where(unstable, box.width, 1), box.upper > 0)
        slope = materialise(slope)
        blur = jnp.where(unstable, slope * OUTWARD.relative_error(6, slope.dtype), 0)

        def scaled(c: Coefficients) -> Coefficients:
            radius = _up(slope * c.radius + blur * (2 * jnp.abs(c.centre) + c.radius), 4)
            return _closed(slope * c.centre, radius)

        height = jnp.where(unstable, _up((slope + blur) * -box.lower, 2), 0)
        return _plus_variables(_each(scaled, x), Box(jnp.zeros_like(height), height))

    def _widened(self, x: Expression) -> Expression:
        """Equation 8: each term is multiplied by [1 - αΔ, 1 + αΔ]."""
        if not x.terms:
            return x
        units = x.terms * x.epsilon
        delta = self.scale * units / (1 - units) if units < 1 else math.inf
        wide = _each(lambda c: _closed(c.centre, _up(c.radius + delta * c.magnitude, 6)), x)
        return replace(wide, terms=0)


def _each(function: Callable[[Coefficients], Coefficients], x: Expression) -> Expression:
    return replace(x, blocks={key: function(block) for key, block in x.blocks.items()})


def _closed(centre: Array, radius: Array) -> Coefficients:
    return Coefficients(centre, radius, jnp.abs(centre) + radius)


def _opened(x: Expression) -> Expression:
    return replace(x, terms=max(x.terms, 1))


def _constant(value: Array) -> Expression:
    return Expression({None: _closed(value[None], jnp.zeros_like(value)[None])})


def _plus_variables(x: Expression, box: Box) -> Expression:
    """Add a new variable to each element."""
    size, dtype = box.lower.size, box.lower.dtype
    identity = jnp.eye(size, dtype=dtype).reshape(size, *box.lower.shape)
    fresh = Variables(*OUTWARD.split(box.map(jnp.ravel)))
    return replace(x, blocks=x.blocks | {fresh: _closed(identity, jnp.zeros_like(identity))})


def _plus(x: Expression, y: Expression) -> Expression:
    blocks = x.blocks | y.blocks
    for key in (key for key in x.blocks if key in y.blocks):
        centre, radius, magnitude = map(jnp.add, x.blocks[key], y.blocks[key])
        own = jnp.abs(centre) * OUTWARD.relative_error(1, centre.dtype)
        blocks[key] = Coefficients(centre, _up(radius + own, 3), magnitude)
    return Expression(blocks, x.terms + y.terms, max(x.epsilon, y.epsilon))


def _mapped(linear: LinearMap, x: Expression) -> Expression:
    def one(c: Coefficients) -> Coefficients:
        exact = _leading_part(c.centre, linear.fan_in) if isinstance(linear, Pattern) else None
        rest = c.centre if exact is None else c.centre - exact
        centre, radius = linear(rest), linear.rounding(jnp.abs(rest), OUTWARD, c.radius)
        if exact is not None:
            centre = centre + linear(exact)
            radius = _up(radius + jnp.abs(centre) * OUTWARD.relative_error(1, rest.dtype), 2)
        magnitude = _up(linear.absolute()(c.magnitude), linear.fan_in + 1)
        return Coefficients(centre, radius, magnitude)

    if isinstance(linear, Scale) and linear.is_sign:
        return _each(lambda c: c._replace(centre=linear(c.centre)), x)
    if not linear.fan_in:
        return _each(partial(jax.tree.map, jax.vmap(linear)), x)
    return replace(_each(jax.vmap(one), x), terms=linear.fan_in)


def _leading_part(x: Array, terms: int) -> Array:
    """The bits of `x` that any sum of `terms` elements keeps, so that only the rest rounds."""
    _, exponent = jnp.frexp(jnp.abs(x).max(initial=1) * terms)
    quantum = jnp.ldexp(jnp.ones((), x.dtype), exponent + 1 - format_of(x.dtype).bits)
    return jnp.trunc(x / quantum) * quantum


def _concretised(variables: Variables | None, c: Coefficients) -> Box:
    if variables is None:
        return OUTWARD.widen(Box(c.centre[0], c.centre[0]), c.radius[0])
    total = partial(jnp.tensordot, axes=1, precision="highest")
    count, size = len(c.centre), jnp.abs(variables.centre)
    spread = variables.radius + size * OUTWARD.relative_error(count, size.dtype)
    radius = total(spread, jnp.abs(c.centre)) + total(size + variables.radius, c.radius)
    centre = total(variables.centre, c.centre)
    return OUTWARD.widen(Box(centre, centre), _up(radius, 2 * count + 4))
