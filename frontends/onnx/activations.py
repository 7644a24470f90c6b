"""Activations and softmax.

Where runtimes have several formulas for one function, the one that rounds worst is traced: its
error bound covers the others.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from numpy.lib.array_utils import normalize_axis_index

from absint.frontends.onnx.elementwise import real_function
from absint.frontends.onnx.table import (
    Operator,
    Table,
    Value,
    broadcasting,
    float32,
    require_broadcast,
    require_floats,
    scalar,
    scaled,
    staged,
    widened,
    with_attribute,
)

APPROXIMATIONS = {"approximate": ("none", "tanh")}


def relu(x: Value) -> Value:
    """max(x, 0), in the form that the engine knows as ReLU."""
    return lax.max(staged(x), scalar(0, x))


def _unless_negative(x: Value, otherwise: Value) -> Value:
    return lax.select(lax.ge(x, scalar(0, x)), x, otherwise)


def _leaky_relu(x: Value, *, alpha: float = float32(0.01)) -> Value:
    return _unless_negative(x, scaled(x, alpha))


def _prelu(x: Value, slope: Value) -> Value:
    require_floats(x, slope)
    require_broadcast(slope, x, "slope")
    return _unless_negative(x, broadcasting(lax.mul, x, slope))


def _exponential_unit(x: Value, alpha: float, width: float) -> Value:
    require_floats(x)
    # The branch that isn't taken must not overflow, or the gradient is NaN.
    below = lax.min(x, scalar(0, x))
    below = below if width == 1 else with_attribute(lax.div, below, width)
    # onnxruntime subtracts 1 from exp(x), so near 0 its error is absolute, unlike expm1's.
    return _unless_negative(x, scaled(lax.exp(below) - 1, alpha))


def _elu(x: Value, *, alpha: float = 1.0) -> Value:
    return _exponential_unit(x, alpha, 1)


def _celu(x: Value, *, alpha: float = 1.0) -> Value:
    return _exponential_unit(x, alpha, alpha)


def _selu(
    x: Value,
    *,
    alpha: float = float32(1.6732632423543772),
    gamma: float = float32(1.0507009873554805),
) -> Value:
    return scaled(_elu(x, alpha=alpha), gamma)


def _thresholded_relu(x: Value, *, alpha: float = 1.0) -> Value:
    return jnp.where(widened(x) > alpha, x, scalar(0, x))


def _shrink(x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    require_floats(x)
    # onnxruntime rounds a float64 operand to float32 first.
    wide = lax.convert_element_type(x, jnp.float32)
    above = jnp.where(wide > lambd, wide - bias, 0)
    return jnp.where(wide < -lambd, wide + bias, above).astype(x.dtype)


def _hard_sigmoid(x: Value, *, alpha: float = float32(0.2), beta: float = 0.5) -> Value:
    return relu(lax.min(with_attribute(lax.add, scaled(x, alpha), beta), scalar(1, x)))


def _hard_swish(x: Value) -> Value:
    return lax.mul(x, _hard_sigmoid(x, alpha=float32(1 / 6)))


def _softplus(x: Value) -> Value:
    # Older versions of onnxruntime add 1 before the logarithm, where newer ones call log1p.
    return lax.add(relu(x), lax.log(lax.exp(-lax.abs(x)) + 1))


def _swish(x: Value, *, alpha: float = 1.0) -> Value:
    require_floats(x)
    return lax.mul(x, lax.logistic(scaled(x, alpha)))


def _gelu(x: Value, *, approximate: str = "none") -> Value:
    # Runtimes add 1 to erf or tanh, which cancels for negative x. The roots are traced because
    # the standard's definition computes them; their allowance covers a stored constant too.
    wide = widened(x)
    if approximate == "tanh":
        cubic = wide + float32(0.044715) * lax.integer_pow(wide, 3)
        inner = lax.mul(cubic, lax.sqrt(scalar(float32(2 / math.pi), wide)))
        step = lax.tanh(inner.astype(x.dtype))
    else:
        step = lax.erf(lax.div(wide, lax.sqrt(scalar(2, wide))).astype(x.dtype))
    return lax.mul(lax.mul(x, scalar(0.5, x)), step + 1)


def _swiglu(gate: Value, x: Value, *, alpha: float = 1.0) -> Value:
    return lax.mul(_swish(gate, alpha=alpha), x)


def _geglu(gate: Value, x: Value, *, approximate: str = "none") -> Value:
    return lax.mul(_gelu(gate, approximate=approximate), x)


def _softmax(function: Callable[..., jax.Array], flattens: bool) -> Operator:
    """Before opset 13 it `flattens` all axes from `axis` on into one."""

    def apply(x: Value, *, axis: int = 1 if flattens else -1) -> Value:
        require_floats(x)
        first = normalize_axis_index(axis, x.ndim)
        return function(x, tuple(range(first, x.ndim)) if flattens else first)

    return Operator(apply)


OPERATORS: Table = {
    ("Relu", 7): Operator(relu),
    ("LeakyRelu", 7): Operator(_leaky_relu),
    ("PRelu", 7): Operator(_prelu),
    ("ThresholdedRelu", 10): Operator(_thresholded_relu),
    ("Shrink", 9): Operator(_shrink),
    ("Elu", 7): Operator(_elu),
    ("Celu", 12): Operator(_celu),
    ("Selu", 7): Operator(_selu),
    ("Sigmoid", 7): real_function(lax.logistic),
    ("Tanh", 7): real_function(lax.tanh),
    ("HardSigmoid", 7): Operator(_hard_sigmoid),
    ("HardSwish", 14): Operator(_hard_swish),
    ("Softplus", 7): real_function(_softplus),
    ("Softsign", 7): real_function(lambda x: lax.div(x, lax.abs(x) + 1)),
    ("Mish", 18): real_function(lambda x: lax.mul(x, lax.tanh(_softplus(x)))),
    ("Swish", 24): Operator(_swish),
    ("Gelu", 20): Operator(_gelu, choices=APPROXIMATIONS),
    ("SwiGLU", 28): Operator(_swiglu),
    ("GeGLU", 29): Operator(_geglu, choices=APPROXIMATIONS),
    ("Softmax", 7): _softmax(jax.nn.softmax, flattens=True),
    ("Softmax", 13): _softmax(jax.nn.softmax, flattens=False),
    ("LogSoftmax", 7): _softmax(jax.nn.log_softmax, flattens=True),
    ("LogSoftmax", 13): _softmax(jax.nn.log_softmax, flattens=False),
}
