"""Flax models, of linen and of nnx."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from absint.frontends.inference import (
    INFERENCE,
    ModelFunction,
    Remedies,
    Updates,
    inference_arguments,
)

_LINEN = Remedies(
    randomness="Give its Dropout layers `deterministic=True`. If an argument of the model does "
    "that, pass it: `from_flax(module, variables, use_dropout=False)`.",
    state="Give its BatchNorm layers `use_running_average=True` and its attention layers "
    "`decode=False`. If an argument of the model does that, pass it to `from_flax`.",
)
_NNX = Remedies(
    randomness="Let `model.eval()` switch the randomness off, through an attribute "
    "`deterministic`, or pass the argument that does: `from_flax(model, sample=False)`.",
    state="Let `model.eval()` stop the updates, through an attribute `use_running_average`, give "
    "attention layers `decode=False`, or pass the argument that does so to `from_flax`.",
)
_UNBATCHED = "If the model is written for one example, use `from_flax(..., batched=False)`."


def from_flax(
    model: Any,
    /,
    variables: Mapping[str, Any] | None = None,
    *,
    batched: bool = True,
    method: str = "__call__",
    input_dtype: Any = None,
    **options: Any,
) -> ModelFunction:
    """Turn a linen module with its variables, or an nnx model, into a function of one example.

    The function runs a copy of the model as it is now, in inference mode. With `batched`, the model
    takes a batch: each input gets a leading axis of 1, and each result loses it. `method` names
    what to call, and `options` are its keyword arguments. `input_dtype` is the type in which the
    deployed model takes its data, by default the one that all its weights share.

    A call raises ValueError if the model is still random or updates its state.
    """
    try:
        from flax import linen, nnx
    except ImportError as error:
        raise ImportError("`from_flax` needs Flax: pip install 'absint[flax]'") from error
    if not isinstance(model, linen.Module | nnx.Module):
        raise TypeError(
            f"`from_flax` takes an instance of a linen or nnx module, not {model!r}. A plain "
            "function needs no front end."
        )
    name = type(model).__name__
    if not (isinstance(method, str) and callable(getattr(model, method, None))):
        raise ValueError(f"`method` must name a method of {name}, and {method!r} does not.")
    if isinstance(model, linen.Module):
        apply, weights, modes = _linen(model, variables, method, options)
    elif variables is None:
        apply, weights, modes = _nnx(model, method)
    else:
        raise TypeError("An nnx model holds its own variables. Call `from_flax(model)`.")
    return ModelFunction(
        partial(_as_batch, apply) if batched else apply,
        weights,
        modes | options,
        name=name,
        remedies=_LINEN if isinstance(model, linen.Module) else _NNX,
        input_dtype=input_dtype,
    )


_Parts = tuple[Callable[..., tuple[Any, Updates]], Any, dict[str, bool]]
"""How to apply a model, its weights, and the arguments that select inference."""


def _linen(module: Any, variables: Any, method: str, given: Mapping[str, Any]) -> _Parts:
    from flax import errors

    if not isinstance(variables, Mapping):
        raise TypeError(
            "A linen module needs the variables that its `init` returns: "
            "`from_flax(module, {'params': params, ...})`."
        )
    if given.get("mutable") or given.get("capture_intermediates"):
        raise ValueError("The variables can't be mutable in inference mode. " + _LINEN.state)
    fields = {k: v for k, v in INFERENCE.items() if isinstance(getattr(module, k, None), bool)}
    fields = {k: v for k, v in fields.items() if k in module.__dataclass_fields__}
    modes = inference_arguments(getattr(module, method))
    module = module.clone(**fields)

    def apply(variables: Any, /, *inputs: Any, **options: Any) -> tuple[Any, Updates]:
        try:
            return module.apply(variables, *inputs, method=method, **options), {}
        except errors.InvalidRngError as error:
            raise _LINEN.still_random() from error
        except errors.ModifyScopeVariableError as error:
            variable = re.search(r'"[^"]*" in "[^"]*"', str(error))
            raise _LINEN.updates_state([variable[0] if variable else str(error)]) from error

    # Flax rejects a mode that is given both as a field and as an argument.
    return apply, variables, {k: v for k, v in modes.items() if k not in fields}


def _nnx(model: Any, method: str) -> _Parts:
    from flax import nnx

    model = nnx.clone(model)
    model.eval(update_stats=False)
    graph, weights = nnx.split(model)
    watched = nnx.Not((nnx.Param, nnx.RngState, nnx.Intermediate))

    def state_of(model: Any) -> dict[str, Any]:
        leaves = jax.tree.leaves_with_path(nnx.to_pure_dict(nnx.state(model, watched)))
        return {jax.tree_util.keystr(path, simple=True, separator="."): x for path, x in leaves}

    def apply(weights: Any, /, *inputs: Any, **options: Any) -> tuple[Any, Updates]:
        # Only variables that were made under the current trace may be written, as RNG counts are.
        copy = nnx.merge(graph, weights, copy=True)
        old = state_of(copy)
        result = getattr(copy, method)(*inputs, **options)
        new = state_of(copy)
        return result, {name: (old.get(name), new.get(name)) for name in old | new}

    return apply, weights, inference_arguments(getattr(model, method))


def _as_batch(
    apply: Callable[..., tuple[Any, Updates]], weights: Any, /, *inputs: Any, **options: Any
) -> tuple[Any, Updates]:
    batch = jax.tree.map(lambda x: jnp.expand_dims(x, 0), inputs)
    try:
        result, updates = apply(weights, *batch, **options)
    except Exception as error:
        shapes = ", ".join(str(x.shape) for x in jax.tree.leaves(batch))
        error.add_note(f"The model was called on a batch of one example: {shapes}. {_UNBATCHED}")
        raise
    return jax.tree.map(_only_row, result), updates


def _only_row(y: Any) -> Any:
    shape = jnp.shape(y)
    if shape[:1] not in ((), (1,)):
        raise ValueError(
            f"For a batch of one example the model returns the shape {shape}, whose first axis is "
            f"not the batch's. {_UNBATCHED}"
        )
    return y.squeeze(0) if shape else y
