"""The classifier and the digits that the tables are computed on."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import onnx
from jax import Array
from onnx import TensorProto, helper, numpy_helper
from scipy import sparse

from absint import Box
from absint.data import digits
from absint.engine.tracing import trace
from absint.frontends import from_onnx
from absint.frontends.data import read_examples
from absint.frontends.onnx.loading import load_model
from absint.program.operations import Operation
from absint.program.program import execute
from examples.paper.sequential import Layer


@dataclass(frozen=True, eq=False)
class Setting:
    """A classifier in one precision. A float64 one needs JAX's 64-bit mode."""

    f: Callable[[Array], Array]
    inputs: np.ndarray
    labels: np.ndarray

    @classmethod
    def load(cls, network: Path | None, data: Path | None, count: int, dtype: str) -> "Setting":
        if data is None:
            inputs, labels = digits.load_digits()
        else:
            pixels, labels = read_examples(data)
            inputs = pixels / 255
        if network is None:
            weights = jax.tree.map(lambda x: x.astype(dtype), digits.load_classifier().args[0])
            f, shape = partial(digits.logits, weights), (28, 28)
        else:
            f = _onnx_in(dtype, network)
            shape = f.input_shape
        return cls(f, inputs[:count].reshape(-1, *shape).astype(dtype), labels[:count])

    def boxes(self, radius: float) -> Box:
        return Box.around(self.inputs, radius, (0, 1))

    def layers(self) -> list[Layer]:
        """The weights between one ReLU and the next, read off as Jacobians."""
        x = self.inputs[0]
        traced = trace(self.f, [Box(x, x)], x.dtype)
        relus = [op for op in traced.program.operations if op.primitive == "relu"]
        zeros = [np.zeros(shape, x.dtype) for shape in (x.shape, *(r.output.shape for r in relus))]

        def layer(at: int, source: Array) -> Array:
            given, sums = [*zeros[:at], source, *zeros[at + 1 :]], []

            def step(operation: Operation, *operands: Any) -> Sequence[Any]:
                if operation not in relus:
                    return execute(operation, *operands)
                sums.append(operands[0])
                return [given[len(sums)]]

            outputs = traced.program.walk(step, [given[0], *traced.inputs[1:]])
            return [*sums, *outputs][at].ravel()

        layers, y = [], x.ravel()
        for at, zero in enumerate(zeros):
            weights = np.asarray(jax.jacrev(partial(layer, at))(zero)).reshape(-1, zero.size)
            bias, hidden = np.asarray(layer(at, zero)), at < len(relus)
            layers.append(Layer(sparse.csc_array(weights), bias, hidden))
            y = np.maximum(weights @ y + bias, 0 if hidden else -np.inf)
        if not np.allclose(y, np.ravel(self.f(x)), 1e-3, 1e-3):
            raise ValueError("The paper's methods need a chain of linear layers and ReLUs.")
        return layers


def _onnx_in(dtype: str, path: Path) -> Any:
    with jax.enable_x64(True):
        from_onnx(path)  # Names what is wrong with the file.
    model, floats = load_model(path), (TensorProto.FLOAT, TensorProto.DOUBLE)
    graph = model.graph
    for tensor in (*graph.initializer, *(a.t for node in graph.node for a in node.attribute)):
        if tensor.data_type in floats:
            array = numpy_helper.to_array(tensor).astype(dtype)
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    for declared in (x.type.tensor_type for x in (*graph.input, *graph.output, *graph.value_info)):
        if declared.elem_type in floats:
            declared.elem_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, copy := Path(folder, "model.onnx"))
        return from_onnx(copy)
