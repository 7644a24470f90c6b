"""The benchmarks' problems, solved with auto_LiRPA (Xu et al. 2020), at its default options."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from auto_LiRPA import BoundedModule, BoundedTensor, PerturbationLpNorm
from torch.nn import functional

from benchmarks import pendulum
from benchmarks.tasks import Task

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

# Each operator takes only the attributes that it honours, so any other raises.


def _conv(
    *operands: torch.Tensor,
    kernel_shape: Any = None,
    strides: Any = 1,
    pads: Any = (0, 0, 0, 0),
    dilations: Any = 1,
    group: int = 1,
) -> torch.Tensor:
    if pads[:2] != pads[2:]:
        raise ValueError(f"Uneven padding {pads} is not supported.")
    return functional.conv2d(
        *operands, stride=strides, padding=pads[:2], dilation=dilations, groups=group
    )


def _gemm(
    *operands: torch.Tensor, alpha: float = 1, beta: float = 1, transB: int = 0
) -> torch.Tensor:
    if (alpha, beta, transB) != (1, 1, 1):
        raise ValueError("Only a Gemm that is a plain linear layer is supported.")
    return functional.linear(*operands)


OPERATORS: dict[str, Callable[..., torch.Tensor]] = {
    "Add": torch.add,
    "Constant": lambda value: torch.tensor(onnx.numpy_helper.to_array(value), device=DEVICE),
    "Conv": _conv,
    "Div": torch.div,
    "Flatten": lambda x, axis=1: x.flatten(axis),
    "Gemm": _gemm,
    "MatMul": torch.matmul,
    "Relu": functional.relu,
    "Sub": torch.sub,
}


class Network(torch.nn.Module):
    """An ONNX classifier as the operations that a hand-written PyTorch module would call."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.graph = onnx.load(path).graph
        arrays = (onnx.numpy_helper.to_array(x) for x in self.graph.initializer)
        self.weights = torch.nn.ParameterList(torch.tensor(x) for x in arrays)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        values = dict(zip((w.name for w in self.graph.initializer), self.weights, strict=True))
        values[next(i.name for i in self.graph.input if i.name not in values)] = x
        for node in self.graph.node:
            attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
            operands = (values[name] for name in node.input)
            values[node.output[0]] = OPERATORS[node.op_type](*operands, **attributes)
        return values[self.graph.output[0].name]


def verifier(task: Task, method: str, batch_size: int, steps: int = 0) -> Callable[[], np.ndarray]:
    """Bound every margin from below, directly and with no upper bounds."""
    network = Network(task.model).eval().to(DEVICE)
    example = torch.zeros(1, *task.inputs.shape[1:], device=DEVICE)
    # All the steps are taken, as ours are.
    search = {"iteration": steps, "early_stop_patience": steps}
    options = {"optimize_bound_args": search} if steps else None
    model = BoundedModule(network, example, options, device=DEVICE)
    identity = torch.eye(network(example).shape[1], device=DEVICE)
    margins = torch.stack([row - identity[row == 0] for row in identity])

    def verify_batch(x: torch.Tensor, eps: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        ends = [end.clamp(*task.clip) if task.clip else end for end in (x - eps, x + eps)]
        box = PerturbationLpNorm(x_L=ends[0], x_U=ends[1])
        with torch.set_grad_enabled(steps > 0):
            lower, _ = model.compute_bounds(
                (BoundedTensor(x, box),), C=margins[labels], method=method, bound_upper=False
            )
        return (lower > 0).all(1)

    def verify() -> np.ndarray:
        given = task.inputs, task.eps, task.labels
        x, eps, labels = (torch.as_tensor(each, device=DEVICE) for each in given)
        batches = (each.split(batch_size) for each in (x, eps.expand_as(x), labels))
        return torch.cat(list(map(verify_batch, *batches))).cpu().numpy()

    return verify


class Swing(torch.nn.Module):
    """The pendulum of `benchmarks.pendulum`."""

    def __init__(self) -> None:
        super().__init__()
        layers = [torch.nn.Linear(*w.shape[::-1]) for w, _ in pendulum.CONTROLLER]
        for layer, (w, b) in zip(layers, pendulum.CONTROLLER, strict=True):
            layer.load_state_dict({"weight": torch.tensor(w), "bias": torch.tensor(b)})
        tanh = torch.nn.Tanh()
        self.controller = torch.nn.Sequential(layers[0], tanh, layers[1], tanh, layers[2])

    def forward(self, state: torch.Tensor) -> torch.Tensor:
        for _ in range(pendulum.STEPS):
            parts = state[:, :1], state[:, 1:], self.controller(state)
            state = torch.cat(pendulum.advance(*parts, torch.sin), 1)
        return state


def swing_widths() -> np.ndarray:
    start = torch.tensor(pendulum.START[None], device=DEVICE)
    model = BoundedModule(Swing().eval().to(DEVICE), start, device=DEVICE)
    box = BoundedTensor(start, PerturbationLpNorm(eps=pendulum.RADIUS))
    with torch.no_grad():
        lower, upper = model.compute_bounds((box,), method="CROWN")
    return (upper - lower)[0].cpu().numpy()
