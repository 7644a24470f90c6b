"""Draw a graph from a pattern, with its weights and its input."""

import re
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx
import onnx.parser
from onnx import NodeProto, helper, numpy_helper

from benchmarks.fuzz.onnx_patterns import WEIGHTS, Pattern, Shape

T = TypeVar("T")


def pick(rng: np.random.Generator, options: list[T] | tuple[T, ...]) -> T:
    return options[rng.integers(len(options))]


def special_numbers(dtype: np.dtype) -> list[float]:
    limits = np.finfo(dtype)
    sizes = [0, 1, np.inf, limits.max, limits.tiny, limits.smallest_subnormal]
    sizes += [np.sqrt(limits.max), np.sqrt(limits.tiny)]
    return [sign * float(size) for size in sizes for sign in (1, -1)]


@dataclass
class Draft:
    """A graph from `x` to `y` that is still being changed. `feeds` holds its inputs."""

    rng: np.random.Generator
    model: onnx.ModelProto
    weights: dict[str, np.ndarray]
    feeds: dict[str, np.ndarray]
    names: int = 0

    @property
    def nodes(self) -> Any:
        return self.model.graph.node

    @property
    def dtype(self) -> np.dtype:
        return self.feeds["x"].dtype

    @property
    def opset(self) -> int:
        return self.model.opset_import[0].version

    def fresh_name(self) -> str:
        self.names += 1
        return f"_{self.names}"

    def weight(self, value: Any, dtype: Any = None) -> str:
        """Store a weight. Floats take the graph's type unless another is given."""
        name, array = self.fresh_name(), np.asarray(value)
        self.weights[name] = array.astype(dtype or self.dtype) if array.dtype.kind == "f" else array
        return name

    def insert(self, reader: NodeProto, op_type: str, *inputs: str, **attributes: Any) -> str:
        """Add a node just before `reader`, and return its output."""
        node = helper.make_node(op_type, inputs, [self.fresh_name()], **attributes)
        self.nodes.insert(list(self.nodes).index(reader), node)
        return node.output[0]

    def schema(self, node: NodeProto) -> Any:
        known = not node.domain and onnx.defs.has(node.op_type, self.opset)
        return onnx.defs.get_schema(node.op_type, self.opset) if known else None

    def move_axes(self) -> None:
        """Make the axes an input where the opset wants that."""
        for node in self.nodes:
            schema = self.schema(node)
            for item in list(node.attribute):
                if item.name == "axes" and schema and "axes" not in schema.attributes:
                    node.attribute.remove(item)
                    node.input[1:] = [self.weight(np.array(item.ints, np.int64))]

    def finished(self) -> onnx.ModelProto:
        self.move_axes()
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        read = {name for node in self.nodes for name in node.input}
        read |= {value.name for value in model.graph.input}
        model.graph.initializer.extend(
            numpy_helper.from_array(x, name) for name, x in self.weights.items() if name in read
        )
        return model


def declaration(name: str, dtype: np.dtype, shape: Any) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


def _input(rng: np.random.Generator, shape: Shape, dtype: np.dtype) -> np.ndarray:
    x, style = rng.normal(size=shape) * 2, rng.random()
    if style < 0.1:
        x = x * 2.0 ** rng.integers(np.finfo(dtype).minexp, np.finfo(dtype).maxexp - 3)
    elif style < 0.2:
        x = np.where(rng.random(shape) < 0.4, rng.choice(special_numbers(dtype), shape), x)
    elif style < 0.25:
        x = x + 1000
    elif style < 0.3:
        x = np.round(x * 2) / 2
    return np.asarray(x).astype(dtype)


def _random_weight(rng: np.random.Generator, name: str, dtype: np.dtype) -> np.ndarray:
    x = rng.normal(size=WEIGHTS[name])
    return x > 0 if name == "Mask" else (np.abs(x) if name == "Positive" else x).astype(dtype)


def draw_draft(rng: np.random.Generator, pattern: Pattern) -> Draft:
    text = pattern.text
    while "{" in text:
        text = re.sub(r"\{([^{}]*)\}", lambda found: pick(rng, found[1].split("|")), text)
    dtype = np.dtype(pick(rng, ("float32",) * 4 + ("float64",) * 2 + ("float16",)))
    x = _input(rng, pick(rng, pattern.shapes), dtype)
    graph = helper.make_graph(
        [], "fuzzed", [declaration("x", dtype, x.shape)], [declaration("y", dtype, None)]
    )
    imports = [helper.make_opsetid("", pick(rng, pattern.opsets))]
    model = helper.make_model(graph, ir_version=10, opset_imports=imports)
    draft = Draft(
        rng, model, {name: _random_weight(rng, name, dtype) for name in WEIGHTS}, {"x": x}
    )

    def stored(found: re.Match[str]) -> str:
        words = found[1].strip("[]").split(",")
        numbers = [int(word) if word.lstrip("-").isdigit() else float(word) for word in words]
        # The only lists of floats are the scales of Resize, which are float32 in any graph.
        return draft.weight(numbers, np.float32) if "[" in found[1] else draft.weight(numbers[0])

    text = re.sub(r"@(\[[^]]*\]|[-+.\w]+)", stored, text)
    draft.nodes.extend(onnx.parser.parse_graph(f"g () => () {{ {text} }}").node)
    draft.move_axes()
    return draft
