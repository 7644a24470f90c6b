"""Recognise bounds that describe no set, which a faulty domain may return.

Every check here reduces booleans, since XLA's minimum and maximum may drop a NaN.
"""

import math
from collections.abc import Sequence
from dataclasses import fields
from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array

from absint.contract.domain import Domain
from absint.engine.analysis import Analysis, Outputs
from absint.numerics.box import Box
from absint.numerics.formats import format_of
from absint.program.operations import Add, Cast, Known, Move, Sum


def are_ordered(analysis: Analysis, boxes: Sequence[Box]) -> Array:
    """Whether no end is NaN, and no lower end is above its upper end.

    A real-arithmetic domain ignores its own rounding, so its ends cross in their last digits where
    a box is a point. It is forgiven the lower half of the digits of the largest number here, and
    the caller must then use the lesser end.
    """
    ordered = [box.lower <= box.upper for box in boxes]
    if analysis.domain.covers is None:
        sizes = (jnp.minimum(jnp.abs(box.lower), jnp.abs(box.upper)) for box in boxes)
        largest = reduce(jnp.maximum, (jnp.where(x < jnp.inf, x, 0).max(initial=0) for x in sizes))
        slack = math.sqrt(format_of(analysis.working).epsilon) * largest
        ordered = [box.lower <= box.upper + slack for box in boxes]
    return reduce(jnp.logical_and, (x.all() for x in ordered))


def operands_are_ordered(analysis: Analysis, outputs: Outputs) -> Array | bool:
    """Whether a user's domain has ordered bounds on its inputs and on all that it relaxes.

    A relaxation between crossed ends is wrong, and its result need not look so. The built-in
    domains are spared this check, which would lengthen every compilation.
    """
    domain, program = analysis.domain, analysis.program
    if _is_built_in(domain):
        return True
    relaxed = (x for x in program.operations if not isinstance(x.kind, Add | Cast | Move | Sum))
    operands = (variable for operation in relaxed for variable in operation.inputs)
    variables = dict.fromkeys((program.inputs[0], *operands, *program.outputs))
    values = [x for x in map(outputs.each.__getitem__, variables) if not isinstance(x, Known)]
    boxes = [bound(x) for x in values for bound in (domain.enclosure, domain.to_box)]
    return are_ordered(analysis, boxes)


def _is_built_in(domain: Domain) -> bool:
    """Whether we wrote this domain, and all those that it wraps."""
    settings = jax.tree.leaves([getattr(domain, field.name) for field in fields(domain)])
    parts = (x for x in settings if isinstance(x, Domain))
    return type(domain).__module__.startswith("absint.domains.") and all(map(_is_built_in, parts))
