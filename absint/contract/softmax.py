"""Softmax and log-softmax in real arithmetic, where no maximum needs subtracting."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from absint.numerics.arithmetic import Arithmetic
from absint.numerics.box import Box
from absint.numerics.materialising import materialise
from absint.program.maps import Scale, spreading, summing
from absint.program.nested import Softmax
from absint.program.products import Multiply
from absint.relaxations.function import ParallelRelaxation
from absint.relaxations.table import EXP, LOG, RECIPROCAL

NEGLIGIBLE = -60.0
NEGLIGIBLE_EXP = 1e-26
"""More than exp(NEGLIGIBLE)."""
WIDEST_LINEAR = 4.0
"""Over wider logits a linear form says less than the box does."""


def softmax(domain: Any, kind: Softmax, x: Any) -> Any:
    """The default rule of a `Domain`, for its value `x`."""
    arithmetic, box = domain.arithmetic, domain.to_box(x)
    shape, axes = box.lower.shape, kind.axes
    top = box.upper.max(axes, keepdims=True)
    shift = materialise(jnp.where(jnp.isfinite(top), top, 0))
    shifted = arithmetic.add(box, Box(-shift, -shift))
    image, log_total = _images(kind.renumbered(), shifted, arithmetic)
    if not domain.relational:
        return domain.from_box(image)
    # A masked logit stays out of the linear form, where the rounding of -1e38 would swamp the rest.
    live = shifted.upper > NEGLIGIBLE
    exponents = domain.affine(
        [(Scale(live.astype(top.dtype), shape), x)], jnp.where(live, -shift, NEGLIGIBLE)
    )
    terms = domain.add_error(domain.elementwise(EXP, exponents), jnp.full_like(top, NEGLIGIBLE_EXP))
    total = domain.affine([(summing(shape, axes), terms)], None)
    spread = spreading(shape, axes)
    if kind.log:
        logarithm = domain.refine(domain.elementwise(LOG, total), log_total)
        logarithm = domain.affine([(spread, logarithm)], shift)
        difference = domain.affine([(Scale(1, shape), x), (Scale(-1, shape), logarithm)], None)
        return domain.refine(difference, image)
    inverse = domain.affine([(spread, domain.elementwise(RECIPROCAL, total))], None)
    shares = domain.bilinear(Multiply((shape, shape), shape), terms, inverse)
    narrow = ~(live & ~(box.width < WIDEST_LINEAR)).any(axes, keepdims=True)
    zero = jnp.zeros_like(box.lower)
    relaxation = ParallelRelaxation(zero + 1, Box(zero, zero)).or_flat(
        jnp.broadcast_to(narrow, shape), image
    )
    return domain.within([(Scale(relaxation.slope, shape), shares)], relaxation.offsets, image)


@jax.jit(static_argnums=0)
def _images(kind: Softmax, shifted: Box, arithmetic: Arithmetic) -> tuple[Box, Box]:
    """Bound the result, and the logarithm of the sum of the exponentials."""

    def keep(x: Array) -> Array:
        return jnp.expand_dims(x, kind.axes)

    terms = materialise(EXP.image(shifted, arithmetic))
    total = materialise(summing(shifted.lower.shape, kind.axes).image(terms, arithmetic))
    # A share is largest with its own term at the upper end and all others at the lower.
    swapped = Box(terms.upper, terms.lower)
    others = arithmetic.add(total.map(keep), -swapped)
    others = Box(jnp.maximum(others.lower, 0), others.upper)
    inverse = materialise(arithmetic.add(swapped, others))
    least = RECIPROCAL.image(Box(inverse.upper, inverse.upper), arithmetic).lower
    most = RECIPROCAL.image(Box(inverse.lower, inverse.lower), arithmetic).upper
    # The reciprocal of a lower bound that isn't positive bounds nothing.
    most = jnp.where(inverse.lower > 0, most, jnp.inf)
    ends = arithmetic.down(terms.lower * least), arithmetic.up(terms.upper * most)
    shares = Box(*ends).map(lambda x: jnp.clip(x, 0, 1))
    log_total = LOG.image(total, arithmetic) & Box(shifted.lower.max(kind.axes), jnp.inf)
    if not kind.log:
        return shares, log_total
    image = arithmetic.add(shifted, -log_total.map(keep)) & LOG.image(shares, arithmetic)
    return image & Box(-jnp.inf, 0.0), log_total
