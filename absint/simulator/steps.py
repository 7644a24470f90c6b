"""The steps that the simulator leaves to JAX, compiled one at a time."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from absint.engine.cache import ANALYSES
from absint.program.program import Program


class Steps:
    """Run eagerly, each step's code would stay with JAX. Here a program's are released together."""

    def __init__(self, program: Program, examples: int) -> None:
        self.compiled: dict[Any, Callable[..., Any]] = ANALYSES.get(
            (Steps, program, examples), dict
        )

    def run(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        """Call `function` for each example. An operand that all share has a first axis of 1."""
        axes = tuple(None if len(x) == 1 else 0 for x in operands)
        arrays = [x[0] if len(x) == 1 else x for x in operands]
        if (function, axes) not in self.compiled:
            # JAX keeps code for as long as the function lives, so it gets one that is ours alone.
            own = jax.vmap(function, axes) if 0 in axes else partial(function)
            self.compiled[function, axes] = jax.jit(own)
        results = self.compiled[function, axes](*arrays)
        return results if 0 in axes else jax.tree.map(_one_example, results)


def _one_example(x: Any) -> Any:
    is_key = jax.dtypes.issubdtype(x.dtype, jax.dtypes.extended)
    return (x if is_key else np.asarray(x))[None]
