"""Interpret a program, and say which layer that has reached."""

from collections.abc import Sequence
from typing import Any

from absint.contract.domain import Domain
from absint.engine import progress
from absint.engine.interpreter import Interpreter
from absint.engine.trips import can_follow
from absint.program.nested import Loop
from absint.program.operations import Bilinear, Operation, Role


class LayerCounter(Interpreter):
    """Each matrix product or convolution of a value that depends on the box starts a layer."""

    def __init__(
        self,
        operations: Sequence[Operation],
        domain: Domain,
        working_dtype: Any,
        *,
        follows_loops: bool,
    ) -> None:
        super().__init__(domain, working_dtype, follows_loops=follows_loops)
        self.layer, self.layers = 0, max(sum(map(_starts_layer, operations)), 1)

    def step(self, operation: Operation, *operands: Any) -> Sequence[Any]:
        if self.follows_loops and can_follow(operation):
            return super().step(operation, *operands)
        if _starts_layer(operation):
            self.layer += 1
            progress.report_layer("tracing", self.layer, self.layers)
        with progress.layer_scope(max(self.layer, 1), self.layers):
            return super().step(operation, *operands)


def _starts_layer(operation: Operation) -> bool:
    kind = operation.kind
    is_product = isinstance(kind, Bilinear) and kind.precision is not None
    return isinstance(kind, Loop) or (is_product and operation.output.role == Role.VARYING)
