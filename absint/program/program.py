"""A lowered function. It holds no arrays, and equal programs share one compilation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jax import Array

from absint.program.operations import Operation, Variable


@dataclass(frozen=True)
class Program:
    """`operations` in the order of evaluation. `inputs` ends with the function's constants."""

    inputs: tuple[Variable, ...]
    operations: tuple[Operation, ...]
    outputs: tuple[Variable, ...]

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.inputs, self.operations, self.outputs))

    @cached_property
    def dtypes(self) -> frozenset[np.dtype]:
        produced = (variable for operation in self.operations for variable in operation.outputs)
        own = frozenset(variable.dtype for variable in (*self.inputs, *produced))
        return own.union(*(body.dtypes for op in self.operations for body in op.kind.bodies))

    @property
    def computed_sizes(self) -> list[int]:
        """The size of each result that isn't exact."""
        return [x.size for operation in self.operations for x in operation.outputs if x.role]

    def walk(self, step: Callable[..., Sequence[Any]], inputs: Sequence[Any]) -> list[Any]:
        """Compute the outputs, with `step(operation, *operands)` for each operation's results."""
        values = {variable.id: x for variable, x in zip(self.inputs, inputs, strict=True)}
        for operation in self.operations:
            results = step(operation, *(values[variable.id] for variable in operation.inputs))
            values.update(zip((v.id for v in operation.outputs), results, strict=True))
        return [values[variable.id] for variable in self.outputs]

    def __call__(self, *inputs: Array) -> list[Array]:
        """Run the program on arrays."""
        return self.walk(execute, inputs)


def execute(operation: Operation, *operands: Array) -> Sequence[Array]:
    results = operation.execute(*operands)
    return results if isinstance(results, list | tuple) else [results]
