"""Check an ONNX graph against the operator tables, and evaluate it."""

import inspect
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import onnx
from onnx import AttributeProto, NodeProto, TensorProto, helper

from absint.frontends.onnx.fusions import cover_fusions
from absint.frontends.onnx.loading import Input, read_inputs, read_tensor
from absint.frontends.onnx.operators import OPERATORS
from absint.frontends.onnx.shapes import certain_result
from absint.frontends.onnx.table import Node, Operator, Value
from absint.numerics.formats import is_float

MIN_OPSET = 7
STANDARD_DOMAINS = ("", "ai.onnx")
# A Constant node becomes a weight. These are its forms other than a tensor.
CONSTANT_FORMS = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


@dataclass(frozen=True)
class Graph:
    """A model in which every node is supported and follows the nodes that it reads."""

    source: str
    inputs: tuple[Input, ...]
    outputs: tuple[str, ...]
    constants: dict[str, np.ndarray]
    nodes: tuple[Node, ...]
    uses_float64: bool


def build_graph(model: onnx.ModelProto, source: str) -> Graph:
    """Translate `model`, or raise one error that names everything unsupported in it."""
    graph, opset = model.graph, _opset(model, source)
    names = [node.name or f"{node.op_type}_{index}" for index, node in enumerate(graph.node)]
    _refuse_unsupported(graph, names, opset, source)

    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = model.ir_version, {"": opset}
    constants = {tensor.name: read_tensor(tensor, tensor.name) for tensor in graph.initializer}
    nodes = []
    for name, proto in zip(names, graph.node, strict=True):
        _check_schema(proto, context, f"{source}: node {name!r}")
        attributes = {item.name: _attribute(item, name) for item in proto.attribute}
        if operator := _operator(proto, opset):
            outputs = tuple(proto.output[: operator.outputs])
            if operator.outputs is None:
                attributes.setdefault("num_outputs", len(outputs))
            nodes.append(
                Node(name, proto.op_type, operator, tuple(proto.input), outputs, attributes)
            )
        elif len(attributes) == 1:
            ((form, value),) = attributes.items()
            constants[proto.output[0]] = np.asarray(value, CONSTANT_FORMS.get(form))
        else:
            raise ValueError(f"{source}: Constant {name!r} must have exactly one value.")

    inputs = read_inputs(graph)
    _check_wiring(graph, inputs, source)
    numbers = constants | {
        f"{node.name}.{key}": np.asarray(value, np.float32 if isinstance(value, float) else None)
        for node in nodes
        for key, value in node.attributes.items()
        if isinstance(value, float | np.ndarray)
    }
    if broken := [k for k, x in numbers.items() if is_float(x.dtype) and np.isnan(x).any()]:
        raise ValueError(
            f"{source} has NaN in {_some(broken)}, so nothing can be proved about it. "
            "Export a model whose training did not diverge."
        )
    dtypes = [x.dtype for x in numbers.values()] + [x.dtype for x in inputs]
    uses_float64 = np.dtype(np.float64) in dtypes or any(
        node.attributes.get("to") == TensorProto.DOUBLE for node in nodes
    )
    results = tuple(value.name for value in graph.output)
    return Graph(source, inputs, results, constants, cover_fusions(nodes, constants), uses_float64)


def evaluate(graph: Graph, given: Mapping[str, Value]) -> list[Value]:
    """Trace the nodes in order. `given` holds the inputs, and may stand in for constants."""
    values: dict[str, Value] = {**graph.constants, **given}
    certain = dict(graph.constants)
    for node in graph.nodes:
        operands = [values[name] if name else None for name in node.inputs]
        for at, name in enumerate(node.inputs):
            if at in node.operator.known and name in certain:
                operands[at] = certain[name]
        try:
            with jax.named_scope(f"onnx:{node.name}"):
                result = node.operator.apply(*operands, **node.attributes)
        except (ValueError, TypeError, IndexError, ArithmeticError) as error:
            shapes = ", ".join(f"{x.dtype}{list(x.shape)}" for x in operands if x is not None)
            raise ValueError(
                f"{graph.source}: cannot evaluate {node.op_type} node {node.name!r} "
                f"on {shapes}: {str(error).rstrip('.')}."
            ) from error
        results = result if isinstance(result, tuple) else (result,)
        for name, value in zip(node.outputs, results, strict=False):
            if not isinstance(value, jax.Array):
                value = certain[name] = np.asarray(value)
            elif (exact := certain_result(node, certain)) is not None:
                certain[name] = exact
                # A float stays in the trace, where later sums may regroup its terms.
                value = value if is_float(exact.dtype) else exact
            values[name] = value
    return [values[name] for name in graph.outputs]


def _opset(model: onnx.ModelProto, source: str) -> int:
    newest = onnx.defs.onnx_opset_version()
    versions = {item.version for item in model.opset_import if item.domain in STANDARD_DOMAINS}
    # Without a standard opset there are only foreign operators, which are refused by name.
    opset = max(versions, default=newest)
    if not MIN_OPSET <= opset <= newest:
        remedy = "Upgrade the onnx package" if opset > newest else "Use onnx.version_converter"
        raise ValueError(
            f"{source} uses opset {opset}, but opsets {MIN_OPSET} to {newest} are supported. "
            f"{remedy}, or export the model with another opset."
        )
    return opset


def _operator(node: NodeProto, opset: int) -> Operator | None:
    keys = ((node.op_type, version) for version in range(opset, MIN_OPSET - 1, -1))
    return next((OPERATORS[key] for key in keys if key in OPERATORS), None)


def _refuse_unsupported(graph: onnx.GraphProto, names: list[str], opset: int, source: str) -> None:
    read = {name for node in graph.node for name in node.input} | {x.name for x in graph.output}
    causes = defaultdict(list)
    for name, node in zip(names, graph.node, strict=True):
        for cause in _unsupported(node, opset, read):
            causes[cause].append(name)
    for sparse in graph.sparse_initializer:
        causes["sparse weights"].append(sparse.values.name)
    if causes:
        lines = "".join(f"  {cause} (at {_some(where)})\n" for cause, where in causes.items())
        raise ValueError(
            f"{source} uses what the ONNX importer does not support:\n{lines}"
            "Export the model without them. docs/primitives.md lists what is supported."
        )


def _unsupported(node: NodeProto, opset: int, read: set[str]) -> Iterator[str]:
    if node.domain not in STANDARD_DOMAINS:
        yield f"operator {node.domain}.{node.op_type}"
    elif node.op_type == "Constant":
        for item in node.attribute:
            if item.name not in ("value", *CONSTANT_FORMS):
                yield f"Constant with attribute {item.name}"
    elif (operator := _operator(node, opset)) is None:
        yield f"operator {node.op_type}"
    else:
        parameters = inspect.signature(operator.apply).parameters
        for item in node.attribute:
            if item.name not in parameters:
                yield f"{node.op_type} with attribute {item.name}"
            elif item.name in operator.choices:
                value = _attribute(item, node.name)
                for choice in value if isinstance(value, list) else [value]:
                    if choice not in operator.choices[item.name]:
                        yield f"{node.op_type} with {item.name}={choice}"
        count = operator.outputs or len(node.output)
        for index, name in enumerate(node.output[count:], count + 1):
            if name and (name in read or not operator.spare_outputs):
                yield f"output {index} of {node.op_type}"


def _attribute(attribute: AttributeProto, node: str) -> Any:
    if attribute.type == AttributeProto.TENSOR:
        return read_tensor(attribute.t, node)
    if attribute.type == AttributeProto.STRINGS:
        return [item.decode(errors="replace") for item in attribute.strings]
    value = helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _check_schema(node: NodeProto, context: Any, subject: str) -> None:
    # Node by node, since `check_model` rejects files that runtimes accept.
    node.domain = ""
    try:
        onnx.checker.check_node(node, context)
    except (onnx.checker.ValidationError, UnicodeDecodeError) as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        raise ValueError(
            f"{subject} is not valid ONNX: {reason}. Export the model again."
        ) from error


def _check_wiring(graph: onnx.GraphProto, inputs: tuple[Input, ...], source: str) -> None:
    """Each value is defined once, before it is read, so that the file has one meaning."""
    steps = [
        ([], [value.name for value in inputs] + [tensor.name for tensor in graph.initializer]),
        *((list(filter(None, node.input)), list(node.output)) for node in graph.node),
        ([value.name for value in graph.output], []),
    ]
    defined: set[str] = set()
    for reads, writes in steps:
        for name in reads:
            if name not in defined:
                raise ValueError(
                    f"{source} reads {name!r} before any node defines it. "
                    "Export the model again, with its nodes in topological order."
                )
        for name in filter(None, writes):
            if name in defined:
                raise ValueError(f"{source} defines {name!r} twice. Export the model again.")
            defined.add(name)


def _some(names: list[str], shown: int = 3) -> str:
    rest = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(map(repr, names[:shown])) + rest
