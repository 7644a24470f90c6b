"""Equinox models."""

import inspect
from typing import Any

import jax

from absint.frontends.inference import ModelFunction, Remedies, Updates, inference_arguments

_REMEDIES = Remedies(
    randomness="Let `eqx.nn.inference_mode` switch the randomness off, through a field "
    "`inference`, or pass the argument that does: `from_equinox(model, sample=False)`.",
    state="Let `eqx.nn.inference_mode` stop the updates, through a field `inference`, or pass the "
    "argument that does so to `from_equinox`.",
)


def from_equinox(
    model: Any, /, state: Any = None, *, input_dtype: Any = None, **options: Any
) -> ModelFunction:
    """Turn an Equinox model, or a method of one, into a function of one example.

    The function runs the model in inference mode. A model with a `state` takes it after its inputs
    and returns `(result, state)`, of which the function keeps the result. `options` are keyword
    arguments of the model. `input_dtype` is the type in which the deployed model takes its data, by
    default the one that all its weights share.

    A call raises ValueError if the model is still random or updates its state.
    """
    try:
        import equinox as eqx
    except ImportError as error:
        raise ImportError("`from_equinox` needs Equinox: pip install 'absint[equinox]'") from error
    if not (isinstance(model, eqx.Module) and callable(model)):
        raise TypeError(
            f"`from_equinox` takes a callable instance of `eqx.Module`, not {type(model).__name__}."
            " A plain function needs no front end."
        )
    if not isinstance(state, eqx.nn.State | None):
        raise TypeError(f"`state` must be an `eqx.nn.State`, not {type(state).__name__}.")
    parts = jax.tree.leaves(model, is_leaf=lambda x: isinstance(x, eqx.nn.StateIndex))
    if state is None and any(isinstance(x, eqx.nn.StateIndex) for x in parts):
        raise ValueError(
            "The model has stateful layers, such as BatchNorm. Pass the state that was trained "
            "with it: `from_equinox(model, state)`."
        )
    parameters = inspect.signature(model).parameters
    defaults: dict[str, Any] = inference_arguments(model)
    if "key" in parameters and parameters["key"].default is inspect.Parameter.empty:
        # Any key will do, since a result that depends on it is refused.
        defaults["key"] = jax.random.key(0)

    def apply(weights: Any, /, *inputs: Any, **options: Any) -> tuple[Any, Updates]:
        model, state = weights
        if state is None:
            return _call(model, *inputs, **options), {}
        old = _named(state)
        if "state" in parameters:
            returned = _call(model, *inputs, state=state, **options)
        else:
            returned = _call(model, *inputs, state, **options)
        if not (isinstance(returned, tuple) and isinstance(returned[-1], eqx.nn.State)):
            raise TypeError("A model that is given a state must return `(result, state)`.")
        *results, state = returned
        updates = {name: (old.get(name), new) for name, new in _named(state).items()}
        return results[0] if len(results) == 1 else tuple(results), updates

    return ModelFunction(
        apply,
        (eqx.nn.inference_mode(model), state),
        defaults | options,
        name=type(model).__name__,
        remedies=_REMEDIES,
        input_dtype=input_dtype,
    )


def _call(model: Any, /, *inputs: Any, **options: Any) -> Any:
    try:
        return model(*inputs, **options)
    except RuntimeError as error:
        if "requires a key" not in str(error):
            raise
        raise _REMEDIES.still_random() from error


def _named(state: Any) -> dict[str, Any]:
    return {f"array {at}": x for at, x in enumerate(jax.tree.leaves(state))}
