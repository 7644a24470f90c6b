"""Several domains side by side, each of which relaxes with the bounds that all agree on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import jax.numpy as jnp
from jax import Array

from absint.contract.domain import Domain, Terms
from absint.domains.sound.layer import FPSound
from absint.numerics.ball import Ball
from absint.numerics.box import Box
from absint.program import operations
from absint.program.operations import Known, Operation

Parts = tuple[Any, ...]
"""One value of each component."""


@dataclass(frozen=True, init=False)
class Product(Domain[Parts]):
    """`Product(a, b, ...)` intersects the components' bounds before each nonlinear operation.

    If all are float-sound the result is `FPSound` of the product of their inner domains, which
    follows the deployment's rounding once. Otherwise it holds for real arithmetic only.
    """

    components: tuple[Domain, ...]

    def __new__(cls, *domains: Any, **options: Any) -> Any:
        if not domains or not all(isinstance(domain, FPSound) for domain in domains):
            return super().__new__(cls)
        if len(deployments := {domain.deployment for domain in domains}) > 1:
            names = ", ".join(sorted(map(str, deployments)))
            raise ValueError(f"The components of a product must share one deployment, not {names}.")
        asked = {domain.error_bound for domain in domains} - {None}
        error_bound = options.pop("error_bound", asked.pop() if len(asked) == 1 else None)
        deployment = options.pop("deployment", domains[0].deployment)
        inner = cls(*(domain.inner for domain in domains), **_widest(domains) | options)
        return FPSound(inner, deployment=deployment, error_bound=error_bound)

    def __init__(self, *domains: Domain, **options: Any) -> None:
        domains = options.pop("components", domains)  # As `dataclasses.replace` passes them.
        if not domains or not all(isinstance(domain, Domain) for domain in domains):
            raise TypeError(f"Product takes domains such as `Interval()`, not {list(domains)}.")
        plain = tuple(x.inner if isinstance(x, FPSound) else x for x in domains)
        object.__setattr__(self, "components", plain)
        super().__init__(**_widest(domains) | options)

    @cached_property
    def _each(self) -> list[Domain]:
        shared: dict[str, Any] = {"workspace": self.workspace, "skip_inactive": self.skip_inactive}
        shared |= {"arithmetic": self.arithmetic} if self.arithmetic.outward else {}
        return [replace(domain, **shared) for domain in self.components]

    @property
    def pays_own_rounding(self) -> bool:  # type: ignore[override]
        return all(domain.pays_own_rounding for domain in self.components)

    @property
    def name(self) -> str:
        return f"Product({', '.join(domain.name for domain in self.components)})"

    @property
    def relational(self) -> bool:
        return any(domain.relational for domain in self.components)

    def expansion(self, primitive: str) -> Callable[..., Any] | None:
        found = super().expansion(primitive), *(x.expansion(primitive) for x in self.components)
        return next(filter(None, found), None)

    def is_box(self, value: Parts) -> bool:
        return all(domain.is_box(x) for domain, x in self._pairs(value))

    def from_box(self, box: Box) -> Parts:
        return tuple(domain.from_box(box) for domain in self._each)

    def from_ball(self, ball: Ball) -> Parts:
        return tuple(domain.from_ball(ball) for domain in self._each)

    def to_box(self, value: Parts) -> Box:
        return _meet([domain.to_box(x) for domain, x in self._pairs(value)])

    def final_box(self, value: Parts) -> Box:
        return _meet([domain.final_box(x) for domain, x in self._pairs(value)])

    def enclosure(self, value: Parts) -> Box:
        return _meet([domain.enclosure(x) for domain, x in self._pairs(value)])

    def refine(self, value: Parts, box: Box) -> Parts:
        return tuple(domain.refine(x, box) for domain, x in self._pairs(value))

    def maybe_nan(self, value: Parts) -> Array | None:
        flags = [domain.maybe_nan(x) for domain, x in self._pairs(value)]
        known = [flag for flag in flags if flag is not None]
        return reduce(jnp.logical_or, known) if known else None

    def affine(self, terms: Terms[Parts], offset: Array | None) -> Parts:
        return tuple(
            domain.affine([(linear, x[at]) for linear, x in terms], offset)
            for at, domain in enumerate(self._each)
        )

    def add_error(self, value: Parts, radius: Array) -> Parts:
        return tuple(domain.add_error(x, radius) for domain, x in self._pairs(value))

    def apply(self, operation: Operation, *operands: Any) -> Parts:
        if not _is_linear(operation, operands):
            operands = tuple(
                x if isinstance(x, Known) else self.refine(x, self.to_box(x)) for x in operands
            )
        return tuple(
            domain.apply(operation, *(x if isinstance(x, Known) else x[at] for x in operands))
            for at, domain in enumerate(self._each)
        )

    def _pairs(self, value: Parts) -> list[tuple[Domain, Any]]:
        return list(zip(self._each, value, strict=True))


def _meet(boxes: list[Box]) -> Box:
    return reduce(Box.__and__, boxes)


def _widest(domains: Sequence[Domain]) -> dict[str, Any]:
    return {"working_dtype": max((x.working_dtype or "" for x in domains), default="") or None}


def _is_linear(operation: Operation, operands: Sequence[Any]) -> bool:
    if isinstance(operation.kind, operations.Bilinear):
        return any(isinstance(x, Known) for x in operands)
    linear = operations.Add | operations.Cast | operations.Move | operations.Sum
    return isinstance(operation.kind, linear)
