"""The domain of a call that names none."""

from typing import Any

from absint.contract.domain import Domain
from absint.domains.sound.named import FPSoundZonotope


def chosen_domain(domain: Any) -> Domain:
    if domain is None:
        return FPSoundZonotope()
    if not isinstance(domain, Domain):
        raise TypeError(f"`domain` must be a domain such as `FPSoundZonotope()`, not {domain!r}.")
    return domain
