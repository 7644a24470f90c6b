"""Convolutions whose values and gradients need only what NumPy runs, so that none is compiled.

JAX's own gradient is a dilated and padded convolution, which may be mostly products with zero.
"""

from collections.abc import Sequence
from functools import partial

import jax
from jax import Array

from absint.numerics.formats import format_of
from absint.program.convolution import Convolution
from absint.program.operations import Bilinear, Operation, Role
from absint.program.program import execute


def execute_quickly(operation: Operation, *operands: Array) -> Sequence[Array]:
    """Like `execute`, but for the order of a convolution's sums."""
    kind = operation.kind
    if not (isinstance(kind, Bilinear) and isinstance(kind.form, Convolution)):
        return execute(operation, *operands)
    dtypes = {x.dtype for x in (*operation.inputs, operation.output)}
    is_wide = len(dtypes) == 1 and format_of(dtypes.pop()).epsilon < 1e-6
    if not is_wide or operation.inputs[1].role == Role.VARYING or not operation.output.size:
        return execute(operation, *operands)
    return [_convolve(operation, kind.form, *operands)]


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _convolve(operation: Operation, form: Convolution, x: Array, kernel: Array) -> Array:
    is_plain = form.feature_groups == form.batch_groups == 1 and set(form.lhs_dilation) <= {1}
    return operation.execute(x, kernel) if is_plain else form.by_products(x, kernel)


def _forward(
    operation: Operation, form: Convolution, x: Array, kernel: Array
) -> tuple[Array, Array]:
    return _convolve(operation, form, x, kernel), kernel


def _backward(
    operation: Operation, form: Convolution, kernel: Array, gradient: Array
) -> tuple[Array, None]:
    return form.pull_back(0, kernel, gradient[..., None])[..., 0], None


_convolve.defvjp(_forward, _backward)
