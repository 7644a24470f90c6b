"""Input sets that are bounded in the ℓ1 or the ℓ2 norm."""

import math
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import jax
import numpy as np

from absint.numerics.box import Box, as_arrays


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, kw_only=True)
class Ball(Box):
    """The points of a box whose distance from some point of `centre` is at most `radius`."""

    centre: Box
    radius: Any
    norm: int = field(metadata={"static": True})

    def __post_init__(self) -> None:
        if self.norm not in (1, 2):
            raise ValueError(f"The `norm` of a Ball must be 1 or 2, not {self.norm!r}.")

    @classmethod
    def around(cls, x: Any, eps: Any, clip: tuple[Any, Any] | None = None, *, norm: Any = 2) -> Box:
        """The points within `eps` of the array `x` in the given norm, cut to `clip`."""
        box, norm = Box.around(x, eps, clip), chosen_norm(norm)
        if norm is None:
            return box
        if not hasattr(x := as_arrays(x), "shape") or np.size(eps) != 1:
            raise ValueError("A ball has one array for its centre, and one number for its radius.")
        radius = np.asarray(eps) if np.isscalar(eps) else as_arrays(eps).reshape(())
        return cls(box.lower, box.upper, centre=Box.around(x, 0), radius=radius, norm=norm)


def chosen_norm(norm: Any) -> int | None:
    """1 or 2, or None for the ℓ∞ norm, whose ball is a box."""
    if not isinstance(norm, str | Real) or norm not in (1, 2, math.inf, "1", "2", "inf"):
        raise ValueError(f"`norm` must be 1, 2 or 'inf', not {norm!r}.")
    return {1.0: 1, 2.0: 2}.get(float(norm))
