"""Translate a jaxpr into a routine. Nothing here changes how any number is rounded."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from absint.engine import progress
from absint.engine.loops import scan_layout
from absint.engine.running.control import Call, Scan, While
from absint.engine.running.elementwise import elementwise_kernel, with_number
from absint.engine.running.routine import BLOCK, JOB, Instruction, Routine, Section, block_for
from absint.engine.running.structural import reshaping, structural_kernel
from absint.numerics.formats import is_float

CALLS = {
    "jit": "jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "custom_vmap_call": "call",
}
"""Primitives that only call a jaxpr, and the parameter that holds it."""
IDENTITIES = ("copy", "materialise", "optimization_barrier", "stop_gradient")
"""NumPy computes each array once anyway."""
VIEWS = ("reshape", "squeeze", "slice", "rev")
"""A transposition is a view too, but what reads it makes a copy."""
PRODUCTS = ("dot_general", "conv_general_dilated")
SLOW_TO_COMPILE = {"pad": 20, "transpose": 5, "dot_general": 5, "conv_general_dilated": 20}
"""As a number of elementwise operations."""
PLAIN_TYPES = {
    *map(np.dtype, ("bool", "float16", jax.numpy.bfloat16, "float32", "float64")),
    *(np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)),
}
"""With any other, such as int4, NumPy may not do what XLA does."""

XLA_ONLY = "compiled_by_xla"
"""A jitted function of this name is never run by NumPy."""
LONGEST_INLINED = 6
GUESSED_TRIPS = 4
MOST_ROUTINES = 4096


@dataclass(frozen=True, eq=False)
class _Value:
    slot: int
    shape: tuple[int, ...]
    """Of one example's array. It has 1 on each axis along which a broadcast is still to be done."""
    dtype: Any
    batched: bool
    constant: Any = None
    comparison: tuple[str, "_Value", "_Value"] | None = None


def translate(jaxpr: Any, batched: tuple[bool, ...]) -> Routine:
    """The routine of a closed jaxpr. `batched` says which operands differ between examples."""
    return _Translator(jaxpr, batched).routine()


_step = lru_cache(MOST_ROUTINES)(translate)
"""JAX returns the same jaxpr for a jitted function of the same shapes, so all layers share it."""


def for_xla(jaxpr: Any, batched: tuple[bool, ...]) -> Routine:
    variables = [x for equation in _open(jaxpr).eqns for x in equation.outvars]
    return Routine(
        jaxpr=jaxpr,
        batched=batched,
        needs_xla=True,
        block=block_for([getattr(x.aval, "size", 1) for x in variables]),
        size=len(_open(jaxpr).eqns),
    )


@lru_cache(MOST_ROUTINES)
def _primitive_step(primitive: Any, params: tuple, types: tuple, batched: tuple) -> Routine:
    operands = (jax.ShapeDtypeStruct(*each) for each in types)
    return for_xla(jax.make_jaxpr(partial(primitive.bind, **dict(params)))(*operands), batched)


def _open(jaxpr: Any) -> Any:
    return getattr(jaxpr, "jaxpr", jaxpr)


def _is_light(jaxpr: Any) -> bool:
    """Whether it is like `jnp.where`, and so not worth a step of its own."""
    names = [equation.primitive.name for equation in _open(jaxpr).eqns]
    return len(names) <= LONGEST_INLINED and all(x not in (*CALLS, *PRODUCTS) for x in names)


def _multiplications(product: Any) -> int:
    (left, right), result = (x.aval for x in product.invars), product.outvars[0].aval
    numbers = product.params["dimension_numbers"]
    if product.primitive.name == "dot_general":
        return result.size * math.prod(left.shape[axis] for axis in numbers[0][0])
    return result.size * right.size // right.shape[numbers.rhs_spec[0]]


def _needed(jaxpr: Any) -> list[JaxprEqn]:
    """The equations on which the results depend."""
    live, kept = {x for x in jaxpr.outvars if not isinstance(x, Literal)}, []
    for equation in reversed(jaxpr.eqns):
        if not live.isdisjoint(equation.outvars):
            live.update(x for x in equation.invars if not isinstance(x, Literal))
            kept.append(equation)
    return kept[::-1]


class _Translator:
    def __init__(self, jaxpr: Any, batched: tuple[bool, ...]) -> None:
        self.jaxpr, self.batched = jaxpr, batched
        self.slots: list[Any] = [None]
        self.bytes = [0]
        """What each slot's array takes, for one example."""
        self.sections = Section(), Section()
        """The shared one, then the batched one."""
        self.known: dict[Hashable, Any] = {}
        """What has been computed, by its function and operands."""
        self.sizes: list[int] = []
        """Of the arrays that differ between examples."""
        self.size = 0

    def routine(self) -> Routine:
        avals = [x.aval for x in _open(self.jaxpr).invars]
        operands = [
            self._value(x.shape, x.dtype, own) for x, own in zip(avals, self.batched, strict=True)
        ]
        results = self._inline(self.jaxpr, operands)
        results = list(map(self._full, results, (x.aval for x in _open(self.jaxpr).outvars)))
        shared, each = self.sections
        needed = self._release(each, {x.slot for x in results})
        self._release(shared, needed)
        return Routine(
            jaxpr=self.jaxpr,
            batched=self.batched,
            slots=self.slots,
            shared=shared,
            each=each,
            results=tuple(x.slot for x in results),
            block=block_for(self.sizes),
            size=self.size,
        )

    def _release(self, section: Section, live: set[int]) -> set[int]:
        """Drop each array after its last use. From the slots read later, to those read before."""
        live, kept = live | {JOB}, []
        held = sum(self.bytes[at] for at in live)
        for function, inputs, output, _ in reversed(section.instructions):
            if output not in live and output != JOB:
                continue
            dead = set(inputs) - live
            live |= dead
            held += sum(self.bytes[at] for at in dead)
            section.peak_bytes = max(section.peak_bytes, held)
            held -= self.bytes[output]
            live -= {output} - {JOB}
            kept.append(Instruction(function, inputs, output, tuple(dead)))
        section.instructions = kept[::-1]
        return live

    def _value(self, shape: Sequence[int], dtype: Any, batched: bool) -> _Value:
        self.slots.append(None)
        self.bytes.append(math.prod(shape) * dtype.itemsize)
        if batched:
            self.sizes.append(math.prod(shape))
        return _Value(len(self.slots) - 1, tuple(shape), dtype, batched)

    def _constant(self, array: np.ndarray) -> _Value:
        """`array` has the examples' axis already."""
        key = (array.shape, array.dtype, array.tobytes()) if array.size == 1 else object()
        if key not in self.known:
            value = self._value(array.shape[1:], array.dtype, False)
            self.slots[value.slot] = array
            self.known[key] = _Value(value.slot, value.shape, value.dtype, False, array)
        return self.known[key]

    def _emit(
        self,
        function: Callable[..., Any],
        operands: Sequence[_Value],
        shape: Sequence[int],
        dtype: Any,
        key: Hashable = None,
    ) -> _Value:
        """One array. With a `key` for the function, an equal instruction is not repeated."""
        inputs = tuple([x.slot for x in operands])
        if key is not None and (key, inputs) in self.known:
            return self.known[key, inputs]
        if all(x.constant is not None for x in operands) and math.prod(shape) <= BLOCK:
            with np.errstate(all="ignore"):
                return self._constant(function(*(x.constant for x in operands)))
        result = self._value(shape, dtype, any(x.batched for x in operands))
        self.sections[result.batched].instructions.append(
            Instruction(function, inputs, result.slot, ())
        )
        if key is not None:
            self.known[key, inputs] = result
        return result

    def _count(self, result: _Value, elements: int) -> _Value:
        if result.constant is None:
            self.size += 1
            self.sections[result.batched].elements += elements
        return result

    def _emit_several(
        self, function: Callable[..., Any], inputs: tuple, avals: Sequence[Any], batched: bool
    ) -> list[_Value]:
        """The results of a function that returns a list."""
        instructions = self.sections[batched].instructions
        together = self._value((), np.dtype(bool), False).slot
        instructions.append(Instruction(function, inputs, together, ()))
        results = [self._value(x.shape, x.dtype, batched) for x in avals]
        for at, result in enumerate(results):
            instructions.append(Instruction(itemgetter(at), (together,), result.slot, ()))
        return results

    def _full(self, x: _Value, aval: Any) -> _Value:
        """Do the broadcast that has been put off."""
        if x.shape == aval.shape:
            return x
        spread = partial(_broadcast, aval.shape)
        return self._emit(spread, [x], aval.shape, x.dtype, key=(_broadcast, aval.shape))

    def _reshaped(self, x: _Value, shape: tuple[int, ...]) -> _Value:
        if x.shape == shape:
            return x
        return self._emit(reshaping(shape), [x], shape, x.dtype, key=(reshaping, shape))

    def _inline(self, closed: Any, operands: Sequence[_Value]) -> list[_Value]:
        jaxpr, layer = _open(closed), None
        values = dict(zip(jaxpr.invars, operands, strict=True))
        for name, array in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
            values[name] = self._constant(np.asarray(array, name.aval.dtype)[None])

        def read(atom: Any) -> _Value:
            if isinstance(atom, Literal):
                return self._constant(np.asarray(atom.val, atom.aval.dtype)[None])  # type: ignore[attr-defined]
            return values[atom]

        for equation in _needed(jaxpr):
            if closed is self.jaxpr and (mark := progress.layer_of(equation)) not in (None, layer):
                layer, report = mark, partial(_report, mark)
                self.sections[any(self.batched)].instructions.append(
                    Instruction(report, (JOB,), JOB, ())
                )
            results = self._equation(equation, list(map(read, equation.invars)))
            values.update(zip(equation.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def _equation(self, equation: JaxprEqn, operands: list[_Value]) -> Sequence[_Value]:
        name, params = equation.primitive.name, equation.params
        if name in IDENTITIES:
            return operands
        if name in CALLS and params.get("name") != XLA_ONLY and _is_light(params[CALLS[name]]):
            return self._inline(params[CALLS[name]], operands)
        avals: list[Any] = [x.aval for x in equation.outvars]
        if name == "broadcast_in_dim" and _is_ascending(axes := params["broadcast_dimensions"]):
            sizes = dict(zip(axes, operands[0].shape, strict=True))
            shape = tuple(sizes.get(axis, 1) for axis in range(avals[0].ndim))
            return [self._reshaped(operands[0], shape)]
        is_plain = name not in CALLS and all(x.dtype in PLAIN_TYPES for x in (*operands, *avals))
        if is_plain and (kernel := elementwise_kernel(equation)):
            return [self._elementwise(name, kernel, operands, avals[0])]
        operands = list(map(self._full, operands, (x.aval for x in equation.invars)))
        if not (is_plain and (kernel := structural_kernel(equation))):
            return self._call(equation, operands, avals)
        if equation.primitive.multiple_results:
            batched = any(x.batched for x in operands)
            return self._emit_several(kernel, tuple(x.slot for x in operands), avals, batched)
        result = self._emit(kernel, operands, avals[0].shape, avals[0].dtype)
        self.size += SLOW_TO_COMPILE.get(name, 0)
        if name in PRODUCTS:
            self.sections[result.batched].multiplications += _multiplications(equation)
        read = [] if name in VIEWS + PRODUCTS else [math.prod(x.shape) for x in operands]
        return [self._count(result, max(read, default=0))]

    def _elementwise(
        self, name: str, kernel: Callable[..., Any], operands: list[_Value], aval: Any
    ) -> _Value:
        if name == "convert_element_type" and operands[0].dtype == aval.dtype:
            return operands[0]
        key: Hashable = None if name == "integer_pow" else (name, aval.dtype)
        if name == "select_n" and (extremum := _as_extremum(*operands)):
            key = kernel = extremum
            operands = operands[1:]
        ones = (1,) * aval.ndim
        operands = [x if x.shape else self._reshaped(x, ones) for x in operands]
        shapes = {x.shape for x in operands}
        shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
        size, inputs = len(self.slots), operands
        numbers = [x.constant is not None and x.constant.size == 1 for x in operands]
        if numbers in ([True, False], [False, True]):
            number, other = operands if numbers[0] else operands[::-1]
            kernel, inputs = with_number(kernel, number.constant, numbers[0]), [other]
            key = key, number.slot, numbers[0]
        result = self._emit(kernel, inputs, shape, aval.dtype, key)
        if result.slot >= size:
            self._count(result, math.prod(shape))
        if name in ("gt", "lt"):
            return replace(result, comparison=(name, operands[0], operands[1]))
        return result

    def _call(self, equation: JaxprEqn, operands: list[_Value], avals: list[Any]) -> list[_Value]:
        """A step, a loop, or a primitive that is left to XLA."""
        name, params = equation.primitive.name, equation.params
        inputs, batched = (JOB, *(x.slot for x in operands)), tuple(x.batched for x in operands)
        function: Callable[..., Any]
        if name == "while":
            loop = _while(params, batched)
            function, calls = loop, dict.fromkeys((loop.condition, loop.body), GUESSED_TRIPS)
        elif name == "scan" and params["length"]:
            scan = _scan(equation, batched)
            function, calls = scan, {scan.body: scan.length}
        else:
            if name in CALLS:
                make = for_xla if params.get("name") == XLA_ONLY else _step
                routine = make(params[CALLS[name]], batched)
            else:
                types = tuple((x.shape, x.dtype) for x in operands)
                routine = _primitive_step(equation.primitive, (*params.items(),), types, batched)
            function, calls = Call(routine), {routine: 1}
        if (function, inputs) not in self.known:
            self.sections[any(batched)].calls.update(calls)
            self.size += sum(routine.size for routine in calls)
            self.known[function, inputs] = self._emit_several(function, inputs, avals, any(batched))
        return self.known[function, inputs]


def _while(params: Any, batched: tuple[bool, ...]) -> While:
    own, fixed = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    state = (any(batched),) * (len(batched) - fixed)
    return While(
        condition=translate(params["cond_jaxpr"], (*batched[:own], *state)),
        body=translate(params["body_jaxpr"], (*batched[own:fixed], *state)),
        own=own,
        fixed=fixed,
    )


def _scan(equation: Any, batched: tuple[bool, ...]) -> Scan:
    params, (fixed, carried) = equation.params, scan_layout(equation)
    flags = *batched[:fixed], *[any(batched)] * carried, *batched[fixed + carried :]
    return Scan(
        body=translate(params["jaxpr"], flags),
        fixed=fixed,
        carried=carried,
        length=params["length"],
        reverse=params["reverse"],
    )


def _as_extremum(condition: _Value, otherwise: _Value, then: _Value) -> np.ufunc | None:
    """A quicker equal of `where(a > b, a, b)` or `where(a < b, a, b)`, where one is a constant."""
    if condition.comparison is None or not is_float(then.dtype):
        return None
    relation, left, right = condition.comparison
    if (left.slot, right.slot) != (then.slot, otherwise.slot):
        return None
    # A comparison with NaN fails, so the result is then `b`.
    if _is_plain_number(right):
        return np.fmax if relation == "gt" else np.fmin
    if _is_plain_number(left):
        return np.maximum if relation == "gt" else np.minimum
    return None


def _is_plain_number(x: _Value) -> bool:
    """Whether it is a constant other than NaN and zero, whose sign would matter."""
    return x.constant is not None and bool((np.abs(x.constant) > 0).all())


def _is_ascending(axes: Sequence[int]) -> bool:
    return list(axes) == sorted(axes)


def _broadcast(shape: tuple[int, ...], x: np.ndarray) -> np.ndarray:
    return np.broadcast_to(x, (len(x), *shape))


def _report(layer: tuple[int, int], run: Any) -> Any:
    progress.report_layer("bounding", *layer)
    return run
