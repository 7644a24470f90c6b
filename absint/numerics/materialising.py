"""Make XLA compute an array once, so that all its consumers see the same rounding."""

from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from absint.numerics.formats import is_float

T = TypeVar("T")

_MATERIALISE = Primitive("materialise")


def materialise(tree: T) -> T:
    """Compute each float array once.

    XLA would otherwise recompute it for each consumer, perhaps with other roundings, and compile as
    many copies of all that leads up to it.
    """
    return jax.tree.map(
        lambda x: _MATERIALISE.bind(x, gradient=False) if is_float(x.dtype) else x, tree
    )


def materialise_with_gradient(x: Array) -> Array:
    """`materialise`, for an array whose gradient should be computed only once too."""
    return _MATERIALISE.bind(x, gradient=True)


def _divide_by_one(x: Array, gradient: bool) -> Array:
    """On the CPU a barrier doesn't stop fusion, but a division is never duplicated."""
    # A divisor that is the same for all elements would become a product with its reciprocal.
    # A caller's `jit` lowers this after the verifier's float64 scope has ended.
    with jax.enable_x64(True):
        return x / jnp.maximum(-jnp.abs(x), 1)


def _barrier(x: Array, gradient: bool) -> Array:
    return lax.optimization_barrier(x)


def _derivative(tangent: Array, x: Array, gradient: bool) -> Array:
    return materialise_with_gradient(tangent) if gradient else tangent


def _transpose(cotangent: Any, x: Any, gradient: bool) -> list[Any]:
    return [cotangent if isinstance(cotangent, ad.Zero) else _derivative(cotangent, x, gradient)]


_MATERIALISE.def_impl(lambda x, gradient: jnp.asarray(x))
_MATERIALISE.def_abstract_eval(lambda x, gradient: x)
_lowered = partial(mlir.lower_fun, multiple_results=False)
mlir.register_lowering(_MATERIALISE, _lowered(_barrier))
mlir.register_lowering(_MATERIALISE, _lowered(_divide_by_one), platform="cpu")
ad.defjvp(_MATERIALISE, _derivative)
ad.primitive_transposes[_MATERIALISE] = _transpose
batching.defvectorized(_MATERIALISE)
