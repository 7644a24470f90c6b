"""What the Flax and Equinox front ends share: a model as a checked, pure function."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from absint.numerics.box import as_arrays
from absint.numerics.formats import format_of, input_type, is_float

INFERENCE = {
    "train": False,
    "training": False,
    "is_training": False,
    "update_stats": False,
    "deterministic": True,
    "inference": True,
    "use_running_average": True,
}
"""The customary names of a model's mode, each with the value that means inference."""

Updates = dict[str, tuple[Any, Any]]
"""Each part of a model's state by name, before and after a call. None stands for absence."""


def inference_arguments(method: Callable[..., Any]) -> dict[str, bool]:
    """The keyword arguments that put a call of `method` in inference mode."""
    return {
        name: INFERENCE[name]
        for name, parameter in inspect.signature(method).parameters.items()
        if name in INFERENCE
        and (parameter.default is parameter.empty or isinstance(parameter.default, bool | None))
    }


@dataclass(frozen=True)
class Remedies:
    """How the user of one library makes a model deterministic, and stops its updates."""

    randomness: str
    state: str

    def still_random(self) -> ValueError:
        return ValueError(
            "The model is still random in inference mode, so it is no function of its input. "
            + self.randomness
        )

    def updates_state(self, names: Sequence[str]) -> ValueError:
        return ValueError(
            f"The model updates its state ({', '.join(names)}) in inference mode, so bounds on one "
            f"call would not hold for the next. {self.state}"
        )


class ModelFunction:
    """A model in inference mode, to call and transform like any JAX function.

    `input_dtype` is the type in which the model takes floating-point data. It is None if that is
    left to the data.
    """

    def __init__(
        self,
        apply: Callable[..., tuple[Any, Updates]],
        weights: Any,
        options: Mapping[str, Any],
        *,
        name: str,
        remedies: Remedies,
        input_dtype: Any,
    ) -> None:
        """`apply(weights, *inputs, **options)` gets fresh copies of both pytrees, to use up."""
        self.__name__ = name
        self.input_dtype = _input_dtype(weights, input_dtype)
        self._apply, self._remedies = apply, remedies
        self._structure: Any
        self._leaves, self._structure = jax.tree.flatten((weights, dict(options)))
        self._checked: set[Any] = set()

    def __call__(self, *inputs: Any) -> Any:
        inputs = jax.tree.map(self._convert, tuple(map(as_arrays, inputs)))
        arrays, structure = jax.tree.flatten(inputs)
        signature = structure, *((x.shape, x.dtype) for x in arrays)
        if signature not in self._checked:
            self._check(inputs)
            self._checked.add(signature)
        return self._run(self._leaves, inputs)[0]

    def __repr__(self) -> str:
        return f"<{self.__name__} in inference mode>"

    def _run(self, leaves: Sequence[Any], inputs: Sequence[Any]) -> tuple[Any, Updates]:
        weights, options = self._structure.unflatten(leaves)
        return self._apply(weights, *inputs, **options)

    def _convert(self, given: Any) -> jax.Array:
        x = jnp.asarray(given)
        if self.input_dtype is None or not is_float(x.dtype):
            return x
        # Widening would hide the rounding of what the model does before its first weight.
        fits = format_of(self.input_dtype).holds(format_of(x.dtype))
        return x if fits else x.astype(self.input_dtype)

    def _check(self, inputs: Sequence[Any]) -> None:
        """Raise unless the result is independent of all random keys and the state stays."""
        traced: list[list[str]] = []

        def run(keys: dict[int, Any], inputs: Sequence[Any]) -> Any:
            leaves = [keys.get(at, leaf) for at, leaf in enumerate(self._leaves)]
            result, updates = self._run(leaves, inputs)
            traced.append([name for name, (old, new) in updates.items() if old is not new])
            return result

        def over_keys(inputs: Sequence[Any]) -> Any:
            keys = {at: x[None] for at, x in enumerate(self._leaves) if _is_key(x)}
            # `out_axes=None` makes JAX reject a result that depends on a key. Merely drawing
            # keys, as recurrent layers do for a carry of zeros, is allowed.
            return jax.vmap(run, (0, None), None, axis_size=1)(keys, inputs)

        try:
            jax.eval_shape(over_keys, inputs)
        except ValueError:
            if not traced:
                raise
            raise self._remedies.still_random() from None
        if traced[0] and (changed := self._changed(traced[0], inputs)):
            raise self._remedies.updates_state(changed)

    def _changed(self, names: Sequence[str], inputs: Sequence[Any]) -> list[str]:
        """Those of the replaced parts of the state whose values differ, on made-up arrays.

        A transformation such as `remat` replaces every array that passes through it.
        """

        def differences() -> dict[str, Any]:
            leaves, structure = jax.tree.flatten((self._leaves, inputs))
            made_up = [_made_up(x, at) for at, x in enumerate(leaves)]
            _, updates = self._run(*jax.tree.unflatten(structure, made_up))
            return {name: _differ(*updates[name]) for name in names}

        # Compiled ahead of time, this gives values even while the caller is being traced.
        found = jax.jit(differences).lower().compile()()
        return [name for name in names if np.asarray(found[name])]


def _is_key(x: Any) -> bool:
    """A typed key, or the pair of integers that `jax.random.PRNGKey` returns."""
    return isinstance(x, jax.Array | np.ndarray) and (
        jnp.issubdtype(x.dtype, jax.dtypes.prng_key) or (x.dtype, x.shape) == (np.uint32, (2,))
    )


def _made_up(x: Any, at: int) -> Any:
    if not isinstance(x, jax.Array | np.ndarray) or _is_key(x):
        return x
    return jnp.full_like(x, 1 / (at + 2) if is_float(x.dtype) else 0)


def _differ(old: Any, new: Any) -> Any:
    return old is None or new is None or ~jnp.array_equal(old, new)


def _input_dtype(weights: Any, given: Any) -> np.dtype | None:
    if given is not None:
        return input_type(given)
    arrays = (x for x in jax.tree.leaves(weights) if isinstance(x, jax.Array | np.ndarray))
    dtypes = {jax.dtypes.canonicalize_dtype(x.dtype) for x in arrays if is_float(x.dtype)}
    return np.dtype(dtypes.pop()) if len(dtypes) == 1 else None
