"""Abstract domains. Those under the `FPSound` layer hold in floating point."""

from absint.contract.domain import Domain, Terms
from absint.domains.crown import Crown
from absint.domains.interval import Interval
from absint.domains.product import Product
from absint.domains.sound.layer import FPSound
from absint.domains.sound.named import FPSoundCrown, FPSoundInterval, FPSoundZonotope
from absint.domains.symbolic import FPSoundSymbolic
from absint.domains.zonotope import Zonotope
from absint.program.maps import LinearMap
from absint.program.operations import Known, Operation

__all__ = [
    "Crown",
    "Domain",
    "FPSound",
    "FPSoundCrown",
    "FPSoundInterval",
    "FPSoundSymbolic",
    "FPSoundZonotope",
    "Interval",
    "Known",
    "LinearMap",
    "Operation",
    "Product",
    "Terms",
    "Zonotope",
]
