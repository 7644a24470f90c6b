"""Tools that try to break a domain: a simulator, a containment check and backdoored networks."""

from absint.simulator.evaluation import Evaluation
from absint.simulator.simulation import simulate, sum_terms
from absint.testing.backdoors import DETECTORS, Detector, with_backdoor
from absint.testing.checking import ContainmentError, DomainReport, check_domain

__all__ = [
    "DETECTORS",
    "ContainmentError",
    "Detector",
    "DomainReport",
    "Evaluation",
    "check_domain",
    "simulate",
    "sum_terms",
    "with_backdoor",
]
