"""Changes of one step to a graph. They know nothing of its pattern, and may make it invalid."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, NodeProto, TensorProto, helper, numpy_helper

from benchmarks.fuzz.onnx_building import Draft, declaration, pick, special_numbers

RELATIVES = (
    ("Add", "Sub", "Sum", "Mul", "Div", "Max"),
    ("ReduceMean", "ReduceSum", "ReduceMax"),
    ("Erf", "Tanh", "Sigmoid", "Relu", "Sqrt", "Abs"),
    ("Softmax", "LogSoftmax"),
    ("MatMul", "Gemm"),
)
WORDS = {
    "mode": ("constant", "edge", "reflect", "wrap", "nearest"),
    "auto_pad": ("VALID", "SAME_UPPER", "SAME_LOWER"),
    "approximate": ("none", "tanh"),
    "direction": ("forward", "reverse"),
    "coordinate_transformation_mode": ("pytorch_half_pixel", "tf_half_pixel_for_nn", "asymmetric"),
}


class Inapplicable(Exception):
    """The graph has nothing that this mutation could change."""


def _one_of(draft: Draft, options: list[Any]) -> Any:
    if not options:
        raise Inapplicable
    return pick(draft.rng, options)


def _operand(draft: Draft, wanted: Callable[[str], bool]) -> tuple[NodeProto, int]:
    places = [(node, at) for node in draft.nodes for at in range(len(node.input))]
    return _one_of(draft, [(node, at) for node, at in places if wanted(node.input[at])])


def _float_weight(draft: Draft) -> tuple[NodeProto, int, np.ndarray]:
    """A float weight with its reader. Scalars are what patterns compare, so they are preferred."""
    floats = {name: x for name, x in draft.weights.items() if x.dtype.kind == "f"}
    read = {name for node in draft.nodes for name in node.input}
    scalars = {name for name in read & floats.keys() if floats[name].size == 1}
    names = scalars if scalars and draft.rng.random() < 0.7 else floats
    node, at = _operand(draft, lambda name: name in names)
    return node, at, floats[node.input[at]]


def _computed(draft: Draft) -> tuple[NodeProto, int]:
    return _operand(draft, lambda name: bool(name) and name not in draft.weights)


def swap_operands(draft: Draft) -> None:
    node = _one_of(draft, [node for node in draft.nodes if len(node.input) > 1])
    node.input[:2] = node.input[1], node.input[0]


def rewire(draft: Draft) -> None:
    """Read another value, which may be the node's other operand."""
    node, at = _operand(draft, bool)
    earlier = list(draft.nodes)[: list(draft.nodes).index(node)]
    node.input[at] = pick(draft.rng, ["x", *node.input, *(other.output[0] for other in earlier)])


def omit_input(draft: Draft) -> None:
    node = _one_of(draft, [node for node in draft.nodes if len(node.input) > 2])
    node.input[int(draft.rng.integers(1, len(node.input)))] = ""


def change_operator(draft: Draft) -> None:
    places = [(node, kin) for node in draft.nodes for kin in RELATIVES if node.op_type in kin]
    node, kin = _one_of(draft, places)
    node.op_type = pick(draft.rng, kin)


def change_attribute(draft: Draft) -> None:
    rng, schemas = draft.rng, [(node, draft.schema(node)) for node in draft.nodes]
    places = [(node, item) for node, s in schemas if s for _, item in sorted(s.attributes.items())]
    node, item = _one_of(draft, places)
    value: Any
    if item.type == AttributeProto.INT:
        value = pick(rng, (0, 0, 1, 1, 2, -1, -2))
    elif item.type == AttributeProto.FLOAT:
        value = pick(rng, (0.0, 1.0, -1.0, 0.3, 2.5, 1e-30, 1e30))
    elif item.name in ("axes", "perm"):
        value = rng.permutation(pick(rng, (2, 3)))[: pick(rng, (1, 2, 3))].tolist()
    elif item.type == AttributeProto.INTS:
        value = rng.integers(0, 3, 4) if item.name == "pads" else rng.integers(1, 4, 2)
    else:
        value = _one_of(draft, list(WORDS.get(item.name, ())))
    for old in [old for old in node.attribute if old.name == item.name]:
        node.attribute.remove(old)
    node.attribute.append(helper.make_attribute(item.name, value))


def nudge_constant(draft: Draft) -> None:
    """Move a number by a few units of float32's last place, or by less."""
    node, at, x = _float_weight(draft)
    step = pick(draft.rng, (2e-8, 6e-8, 1.2e-7, 2e-6, 9e-6)) * pick(draft.rng, (1, -1))
    moved = x.astype(np.float64)
    moved.flat[-1] = moved.flat[-1] * (1 + step) or step**8
    node.input[at] = draft.weight(moved, x.dtype)


def change_constant(draft: Draft) -> None:
    node, at, x = _float_weight(draft)
    # A large scale would exhaust the memory.
    special = draft.rng.random() < 0.5 and node.op_type != "Resize"
    numbers = special_numbers(x.dtype) if special else [-1, 0.5, 1, 2, 3, 4, 4]
    changed = x.copy()
    changed.flat[pick(draft.rng, (-1, slice(None)))] = pick(draft.rng, numbers)
    node.input[at] = draft.weight(changed, x.dtype)


def change_integers(draft: Draft) -> None:
    integers = {name for name, x in draft.weights.items() if x.dtype.kind == "i" and x.size}
    node, at = _operand(draft, lambda name: name in integers)
    changed = draft.weights[node.input[at]].copy()
    changed.flat[draft.rng.integers(changed.size)] = pick(draft.rng, (-2, -1, 1, 2, 3))
    node.input[at] = draft.weight(changed)


def reshape_constant(draft: Draft) -> None:
    node, at, x = _float_weight(draft)
    shape = pick(draft.rng, ((), (1,), (4,), (4, 1), (4, 4), (1, 1, 1, 1)))
    node.input[at] = draft.weight(np.resize(x, shape), x.dtype)


def route_constant(draft: Draft) -> None:
    _route(draft, *_float_weight(draft))


def route_all_scalars(draft: Draft) -> None:
    for node in list(draft.nodes):
        for at, name in enumerate(node.input):
            x = draft.weights.get(name)
            if x is not None and x.dtype.kind == "f" and x.size == 1:
                _route(draft, node, at, x)


def _route(draft: Draft, node: NodeProto, at: int, x: np.ndarray) -> None:
    """Let a weight arrive through nodes that a runtime folds."""

    def via(op_type: str, *operands: Any, **attributes: Any) -> str:
        names = [y if isinstance(y, str) else draft.weight(y, x.dtype) for y in operands]
        return draft.insert(node, op_type, *names, **attributes)

    code = helper.np_dtype_to_tensor_dtype(x.dtype)
    routes: list[Callable[[], str]] = [
        lambda: via("Identity", x),
        lambda: via("Constant", value=numpy_helper.from_array(x)),
        lambda: via("Squeeze", x[None], axes=[0]),
        lambda: via("Reshape", x.ravel(), np.array(x.shape, np.int64)),
        lambda: via("Gather", np.stack([x * 2, x]), 1),
        lambda: via("Neg", -x),
        lambda: via("Add", x / 2, x / 2),
        lambda: via("Div", x * 4, 4.0),
        lambda: via("Where", True, x, x * 2),
        lambda: via("ReduceMax", x[None], axes=[0], keepdims=0),
        lambda: via("Cast", draft.weight(x, np.float32), to=code),
    ]
    node.input[at] = pick(draft.rng, routes)()


def feed_constant(draft: Draft) -> None:
    """Declare a weight as an input, with or without its stored value."""
    node, at = _operand(draft, lambda name: name in draft.weights)
    x, name = draft.weights[node.input[at]], draft.fresh_name()
    draft.model.graph.input.append(declaration(name, x.dtype, x.shape))
    pick(draft.rng, (draft.weights, draft.feeds))[name] = x
    node.input[at] = name


def insert_idle_nodes(draft: Draft) -> None:
    """Put nodes that a runtime may remove between two others."""
    node, at = _computed(draft)
    code = helper.np_dtype_to_tensor_dtype(draft.dtype)
    other = pick(draft.rng, (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE))
    steps: list[list[tuple[str, Any, dict[str, Any]]]] = [
        [(pick(draft.rng, ("Identity", "Dropout", "Sum")), None, {})],
        [("Cast", None, {"to": code})],
        [("Cast", None, {"to": other}), ("Cast", None, {"to": code})],
        [("Transpose", None, {})] * 2,
        [("Expand", [1], {})],
        [(pick(draft.rng, ("Add", "Sub")), pick(draft.rng, (0.0, -0.0, 1e-60)), {})],
        [(pick(draft.rng, ("Mul", "Div")), pick(draft.rng, (1.0, 1 + 2e-8)), {})],
    ]
    for op_type, operand, attributes in pick(draft.rng, steps):
        operands = [] if operand is None else [draft.weight(operand)]
        node.input[at] = draft.insert(node, op_type, node.input[at], *operands, **attributes)


def insert_special_numbers(draft: Draft) -> None:
    node, at = _computed(draft)
    number = pick(draft.rng, [np.inf, -np.inf] * 8 + special_numbers(draft.dtype))
    kept = draft.weight(draft.rng.random(4) < 0.4)
    node.input[at] = draft.insert(node, "Where", kept, node.input[at], draft.weight(number))


def add_opset(draft: Draft) -> None:
    domain, version = pick(draft.rng, ("", "ai.onnx")), pick(draft.rng, (11, 12, 13, 18))
    draft.model.opset_import.append(helper.make_opsetid(domain, version))


def wrap_in_function(draft: Draft) -> None:
    """Call a node as a function of the file, which may be named like an operator."""
    rng, node = draft.rng, _one_of(draft, [node for node in draft.nodes if all(node.input)])
    inputs = [f"in{at}" for at in range(len(node.input))]
    outputs = [f"out{at}" for at in range(len(node.output))]
    body = helper.make_node(node.op_type, inputs, outputs, domain=node.domain)
    for item in node.attribute:
        body.attribute.add(name=item.name, ref_attr_name=item.name, type=item.type)
    domain = pick(rng, ("local", "local", "local", "", "com.microsoft"))
    name = pick(rng, ("Relu", "Gelu", "Add")) if domain != "local" else f"F{draft.fresh_name()}"
    version = pick(rng, (draft.opset,) * 3 + (11, 13))
    imports = [helper.make_opsetid("", version), helper.make_opsetid("local", 1)]
    function = helper.make_function(domain, name, inputs, outputs, [body], imports)
    if rng.random() < 0.6:
        function.attribute_proto.extend(node.attribute)
        del node.attribute[:]
    else:
        function.attribute.extend(item.name for item in node.attribute)
    node.op_type, node.domain = name, domain
    draft.model.functions.append(function)
    if domain not in {item.domain for item in draft.model.opset_import}:
        draft.model.opset_import.append(helper.make_opsetid(domain, 1))


def make_axes_symbolic(draft: Draft) -> None:
    axes = draft.model.graph.input[0].type.tensor_type.shape.dim
    for axis, symbol in zip(axes, pick(draft.rng, ("n", "nm", "nm", "nn")), strict=False):
        axis.dim_param = symbol


def annotate(draft: Draft) -> None:
    """Declare the shapes that inference finds for another size of the input."""
    traced = draft.finished()
    for axis in traced.graph.input[0].type.tensor_type.shape.dim[:1]:
        axis.dim_value = pick(draft.rng, (1, 2, 4))
    try:
        inferred = onnx.shape_inference.infer_shapes(traced).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise Inapplicable from error
    draft.model.graph.value_info.extend(inferred.value_info)
    make_axes_symbolic(draft)


MUTATIONS: tuple[Callable[[Draft], None], ...] = (
    *(swap_operands, change_attribute, nudge_constant, change_constant, route_constant) * 2,
    *(insert_idle_nodes, insert_idle_nodes, insert_special_numbers, wrap_in_function),
    *(rewire, omit_input, change_operator, change_integers, reshape_constant, feed_constant),
    *(add_opset, make_axes_symbolic, annotate),
)


def mutate(draft: Draft, name: str = "") -> None:
    """Apply the mutation of this name, or else a random one that fits the graph."""
    named = [mutation for mutation in (*MUTATIONS, route_all_scalars) if mutation.__name__ == name]
    for mutation in (*named, *(MUTATIONS[at] for at in draft.rng.permutation(len(MUTATIONS)))):
        with suppress(Inapplicable):
            return mutation(draft)
