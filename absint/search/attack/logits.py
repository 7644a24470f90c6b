"""Restate constraints on a final softmax or sigmoid on its logits, which don't saturate.

The attack then reads three arrays of the outputs' size: the outputs, scores that are in the
same order as the probabilities among them, and the log-odds of those probabilities.
"""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import logit

from absint.numerics.formats import format_of
from absint.program.nested import Softmax
from absint.program.operations import Cast, Elementwise, Move, Operation, Role, Variable
from absint.program.program import Program

RESHAPES = ("reshape", "squeeze", "broadcast_in_dim")


class Head(NamedTuple):
    """A softmax or a sigmoid whose flat result is this part of the outputs."""

    operation: Operation
    part: slice


def heads_of(program: Program) -> list[Head]:
    producers = {x: operation for operation in program.operations for x in operation.outputs}
    heads, pending = [], [(program.outputs[0], 0)]
    while pending:
        x, start = pending.pop()
        if x not in producers or x.role != Role.VARYING:
            continue
        operation = producers[x]
        kind, inputs = operation.kind, operation.inputs
        is_sigmoid = isinstance(kind, Elementwise) and kind.function.name == "logistic"
        is_reshape = isinstance(kind, Move) and operation.primitive in RESHAPES
        if is_sigmoid or (isinstance(kind, Softmax) and not kind.log):
            heads.append(Head(operation, slice(start, start + x.size)))
        elif (is_reshape or isinstance(kind, Cast)) and inputs[0].size == x.size:
            pending.append((inputs[0], start))
        elif operation.primitive == "concatenate" and x.size == max(x.shape):
            starts = start + np.cumsum([0, *(y.size for y in inputs[:-1])])
            pending += zip(inputs, starts.tolist(), strict=True)
    return heads


def with_logits(z: Array, heads: list[Head], operands: Mapping[Variable, Array]) -> Array:
    """The flat outputs `z`, and after them the scores and the log-odds if there is a head."""
    if not heads:
        return z
    scores = odds = jnp.zeros_like(z)
    for operation, part in heads:
        logits = operands[operation.inputs[0]].astype(z.dtype)
        own = logits, logits
        if isinstance(operation.kind, Softmax):
            own = _of_softmax(logits, operation.kind.axes)
        padding = part.start, z.size - part.stop
        scores += jnp.pad(own[0].ravel(), padding)
        odds += jnp.pad(own[1].ravel(), padding)
    return jnp.concatenate([z, scores, odds])


def _of_softmax(logits: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """log p, and log p - log(1 - p)."""
    logits = jnp.maximum(logits, -1e30)
    log_p = jax.nn.log_softmax(logits, axes)
    # For the likeliest class 1 - p cancels, so it is taken as the sum of the others.
    leads = log_p > -0.5
    others = jax.nn.logsumexp(jnp.where(leads, -1e30, log_p), axes, keepdims=True)
    rest = jnp.log1p(-jnp.exp(jnp.minimum(log_p, -0.5)))
    return log_p, log_p - jnp.where(leads, others, rest)


def on_logits(
    rows: np.ndarray, offsets: np.ndarray, heads: list[Head]
) -> tuple[np.ndarray, np.ndarray]:
    """The constraints rows · z + offsets ≤ 0, for what `with_logits` returns.

    Those that compare a probability with another or with a number move. The others stay.
    """
    if not heads:
        return rows, offsets
    terms, sums = np.count_nonzero(rows, axis=1), rows.sum(1)
    reads = np.zeros(len(rows), int)
    offsets = offsets.astype(np.float64)
    for operation, part in heads:
        is_inside = np.count_nonzero(rows[:, part], axis=1) == terms
        reads[is_inside & (terms == 2) & (sums == 0) & (offsets == 0)] = 1
        reads[single := is_inside & (terms == 1)] = 2
        # A probability rounds to 0 or to 1 at a finite logit.
        held = format_of(operation.output.dtype)
        limits = logit(np.clip(-offsets[single] / sums[single], 0, 1))
        limits = np.clip(limits, np.log(held.tiny) - 20, 2 - np.log(held.epsilon))
        offsets[single] = -sums[single] * limits
    return np.hstack([rows * (reads == at)[:, None] for at in range(3)]), offsets
