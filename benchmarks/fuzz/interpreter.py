"""Run the verifier's jaxpr with NumPy, since compiling it would take most of a fuzzer's time.

NumPy's arithmetic rounds to nearest, which is all that the verifier assumes of its own. A
primitive that isn't listed here, such as an elementary function, is still run by XLA.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "max": np.maximum,
    "min": np.minimum,
    "square": np.square,
    "is_finite": np.isfinite,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "not": np.invert,
}
REDUCTIONS: dict[str, Callable[..., Any]] = {
    "reduce_and": np.all,
    "reduce_or": np.any,
    "reduce_max": np.max,
    "reduce_min": np.min,
    "reduce_sum": np.sum,
}
CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}


def interpreted(function: Callable[[], Any]) -> Any:
    """What `function()` returns, with NumPy arrays for its leaves."""
    jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)()
    with np.errstate(all="ignore"), jax.enable_x64(True):
        return jax.tree.unflatten(jax.tree.structure(shapes), _evaluate(jaxpr, []))


def _evaluate(closed: Any, arguments: Sequence[Any]) -> list[np.ndarray]:
    jaxpr = closed.jaxpr
    names, given = (*jaxpr.constvars, *jaxpr.invars), (*closed.consts, *arguments)
    values = {name: np.asarray(x, name.aval.dtype) for name, x in zip(names, given, strict=True)}

    def read(atom: Any) -> np.ndarray:
        return np.asarray(atom.val, atom.aval.dtype) if isinstance(atom, Literal) else values[atom]

    for equation in jaxpr.eqns:
        results = _apply(equation, [read(atom) for atom in equation.invars])
        results = results if equation.primitive.multiple_results else [results]
        for name, result in zip(equation.outvars, results, strict=True):
            values[name] = np.asarray(result, name.aval.dtype)
    return [read(atom) for atom in jaxpr.outvars]


def _apply(equation: Any, operands: list[np.ndarray]) -> Any:
    name, params = equation.primitive.name, equation.params
    if name in ELEMENTWISE:
        return ELEMENTWISE[name](*operands)
    if name in CALLS:
        return _evaluate(params[CALLS[name]], operands)
    if name == "optimization_barrier":
        return operands
    if name == "scan" and params["length"]:
        return _scan(equation, operands)
    if name == "while":
        return _while(params, operands)
    result = equation.outvars[0].aval
    match name, operands:
        case "select_n", [which, *cases]:
            return np.choose(which, cases)
        case "div", [a, b] if a.dtype.kind == "f":
            return a / b
        case "convert_element_type", [x] if result.dtype.kind == "f" or x.dtype == bool:
            return x
        case "stop_gradient" | "copy", [x]:
            return x
        case "bitcast_convert_type", [x] if x.shape == result.shape:
            return x.view(result.dtype)
        case "broadcast_in_dim", [x]:
            added = set(range(result.ndim)) - set(params["broadcast_dimensions"])
            return np.broadcast_to(np.expand_dims(x, tuple(added)), result.shape)
        case "reshape" | "squeeze", [x] if name == "squeeze" or params["dimensions"] is None:
            return x.reshape(result.shape)
        case "transpose", [x]:
            return x.transpose(params["permutation"])
        case "concatenate", _:
            return np.concatenate(operands, params["dimension"])
        case "slice", [x]:
            strides = params["strides"] or (1,) * x.ndim
            return x[tuple(map(slice, params["start_indices"], params["limit_indices"], strides))]
        case _, [x] if name in REDUCTIONS and x.size:
            return REDUCTIONS[name](x, tuple(params["axes"]))
    return equation.primitive.bind(*operands, **params)


def _scan(equation: Any, operands: list[np.ndarray]) -> list[np.ndarray]:
    body, times = equation.params["jaxpr"], range(equation.params["length"])
    # The ranks tell the operands apart. The parameters that do so change between JAX versions.
    scanned = sum(x.ndim > aval.ndim for x, aval in zip(operands, body.in_avals, strict=True))
    pairs = zip(equation.outvars, body.out_avals, strict=True)
    carried = sum(name.aval.ndim == aval.ndim for name, aval in pairs)
    fixed = len(operands) - scanned - carried
    state, emitted = operands[fixed : fixed + carried], {}
    for time in reversed(times) if equation.params["reverse"] else times:
        rows = [x[time] for x in operands[fixed + carried :]]
        results = _evaluate(body, [*operands[:fixed], *state, *rows])
        state, emitted[time] = results[:carried], results[carried:]
    return [*state, *map(np.stack, zip(*(emitted[time] for time in times), strict=True))]


def _while(params: Any, operands: list[np.ndarray]) -> list[np.ndarray]:
    own, fixed = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    state = operands[fixed:]
    while _evaluate(params["cond_jaxpr"], [*operands[:own], *state])[0]:
        state = _evaluate(params["body_jaxpr"], [*operands[own:fixed], *state])
    return state
