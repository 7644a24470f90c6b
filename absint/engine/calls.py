"""Functions with static parameters that compare equal, so that equal programs compile once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive


@dataclass(frozen=True)
class Call:
    """A primitive or a function with its static parameters. Unlike a closure it compares equal."""

    function: Primitive | Callable[..., Any]
    params: tuple[tuple[str, Any], ...]

    def __call__(self, *operands: Any) -> Any:
        function = self.function.bind if isinstance(self.function, Primitive) else self.function
        return function(*operands, **dict(self.params))


def call(function: Primitive | Callable[..., Any], /, **params: Any) -> Call:
    return Call(function, tuple(params.items()))


def identity(x: Array) -> Array:
    return x


def literal(*, bits: bytes, dtype: np.dtype) -> Array:
    """A scalar. The barrier stops XLA from regrouping it with the verifier's own constants."""
    return lax.optimization_barrier(jnp.asarray(np.frombuffer(bits, dtype)[0]))


def join(*parts: Array, axis: int) -> Array:
    return lax.concatenate(parts, axis)
