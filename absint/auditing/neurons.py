"""Rank the sums of a program by how far their own rounding moves its outputs.

This is a search heuristic, run at single points. No verdict rests on it.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from absint.engine.cache import cached_jit
from absint.numerics.deployment import Deployment
from absint.numerics.formats import format_of, is_float
from absint.program.nested import Loop
from absint.program.operations import Add, Bilinear, Move, Operation, Sum, Variable
from absint.program.program import Program, execute

CANDIDATES = 16
"""How many neurons of a layer each of three criteria puts forward for a trial."""


class Trial(NamedTuple):
    """Some neurons of one layer, at one point."""

    elements: Array
    influence: Array
    """The largest change of an output when a neuron alone is off by up to its error."""


def layers_of(program: Program) -> list[Operation]:
    """The operations whose elements are neurons: sums that don't just feed one larger sum."""
    joined = _joined(program)
    return [x for x in program.operations if _is_sum(x) and x.output not in joined]


def _is_sum(operation: Operation) -> bool:
    match operation.kind:
        case Add(signs):
            return len(signs) > 1 and is_float(operation.output.dtype)
        case Bilinear(_, precision):
            return precision is not None and is_float(operation.output.dtype)
    return isinstance(operation.kind, Sum) and is_float(operation.output.dtype)


def _joined(program: Program) -> set[Variable]:
    """The values whose only use, perhaps after a reshape, is as a term of an addition."""
    consumers: dict[Variable, list[Operation]] = defaultdict(list)
    joined: set[Variable] = set()
    for operation in reversed(program.operations):
        for variable in operation.outputs:
            uses = consumers[variable]
            if len(uses) == len(operation.outputs) == 1 and variable not in program.outputs:
                kind = uses[0].kind
                passes = isinstance(kind, Add) or (isinstance(kind, Move) and kind.is_reshape)
                if passes and (_is_sum(uses[0]) or uses[0].output in joined):
                    joined.add(variable)
        for variable in operation.inputs:
            consumers[variable].append(operation)
    return joined


def _values_and_errors(
    program: Program, deployment: Deployment, inputs: Sequence[Array]
) -> list[tuple[Array, Array]]:
    """For each layer its values, and Δ·S for its own terms."""
    joined, layers = _joined(program), layers_of(program)
    sums: dict[Variable, tuple[Array, float]] = {}
    values = {}

    def step(operation: Operation, *operands: Array) -> Sequence[Array]:
        results, kind = execute(operation, *operands), operation.kind
        if not (_is_sum(operation) or operation.outputs[0] in joined):
            return results
        result = operation.output
        wide = jnp.promote_types(result.dtype, jnp.float32)
        unit = deployment.unit(deployment.storage(result.dtype)) if is_float(result.dtype) else 0
        if isinstance(kind, Sum):
            size = kind.total(*operands[:-1], jnp.abs(operands[-1]).astype(wide))
            sums[result] = size, kind.terms * unit
        elif isinstance(kind, Bilinear) and kind.precision is not None:
            formats = deployment.product(kind.precision, result.dtype, result.dtype)
            units = kind.form.fan_in * deployment.unit(formats.accumulator)
            units += 2 * deployment.unit(formats.operand)
            sums[result] = kind.form(*(jnp.abs(x).astype(wide) for x in operands)), units
        elif isinstance(kind, Add) or (isinstance(kind, Move) and kind.is_reshape):
            parts = [
                sums[v] if v in joined else (jnp.abs(x).astype(wide), 0.0)
                for v, x in zip(operation.inputs, operands, strict=True)
            ]
            size = jnp.reshape(sum(size for size, _ in parts), result.shape)
            sums[result] = size, sum(units for _, units in parts) + (len(parts) - 1) * unit
        else:
            sums[result] = jnp.abs(results[0]).astype(wide), 0.0
        values[result] = results[0].astype(wide)
        return results

    program.walk(step, inputs)
    return [(values[x.output], sums[x.output][0] * sums[x.output][1]) for x in layers]


def _shifted(program: Program, inputs: Sequence[Array], shifts: dict[Variable, Any]) -> Array:
    """The flat output, with `shifts` added to some values."""

    def step(operation: Operation, *operands: Array) -> Sequence[Array]:
        if isinstance(operation.kind, Loop) and operation.kind.condition is not None:
            # JAX can't transpose a `while`, and two of the criteria need no gradient.
            operands = lax.stop_gradient(operands)
        pairs = zip(execute(operation, *operands), operation.outputs, strict=True)
        return [(x + shifts[v]).astype(v.dtype) if v in shifts else x for x, v in pairs]

    (output,) = program.walk(step, inputs)
    return output.ravel().astype(jnp.promote_types(output.dtype, jnp.float32))


@cached_jit(static=2)
def try_neurons(program: Program, deployment: Deployment, inputs: Sequence[Array]) -> list[Trial]:
    """For each layer, push its most promising neurons to the ends of their rounding error."""
    outputs = [x.output for x in layers_of(program)]
    measured = _values_and_errors(program, deployment, inputs)
    zeros = {v.id: jnp.zeros_like(x) for v, (x, _) in zip(outputs, measured, strict=True)}

    def run(shifts: dict[int, Array]) -> Array:
        return _shifted(program, inputs, {v: shifts[v.id] for v in outputs if v.id in shifts})

    usual, pull_back = jax.vjp(run, zeros)
    # Unequal weights keep the gradients of two outputs from cancelling.
    (gradients,) = pull_back(jnp.cos(jnp.arange(usual.size, dtype=usual.dtype)))
    trials = []
    for variable, (value, error) in zip(outputs, measured, strict=True):
        largest = format_of(variable.dtype).largest
        value, error = value.ravel(), jnp.nan_to_num(error.ravel(), nan=largest, posinf=largest)
        # Behind a ReLU that is off the gradient is zero, so two criteria do without it.
        scores = error * jnp.abs(gradients[variable.id].ravel()), error, error / jnp.abs(value)
        count = min(CANDIDATES, variable.size)
        elements = jnp.concatenate([lax.top_k(jnp.nan_to_num(x), count)[1] for x in scores])

        def change(element: Array, shift: Array, variable: Variable = variable) -> Array:
            alone = jnp.where(np.arange(variable.size, dtype=np.int32) == element, shift, 0)
            moved = jnp.abs(run({variable.id: alone.reshape(variable.shape)}) - usual)
            return jnp.where(jnp.isnan(moved), jnp.inf, moved).max()

        reach = error[elements]
        shifts = jnp.concatenate([-reach, reach, jnp.clip(-value[elements], -reach, reach)])
        changes = jax.vmap(change)(jnp.tile(elements, 3), shifts)
        trials.append(Trial(elements, changes.reshape(3, -1).max(0)))
    return trials
