"""The search for counterexamples. Only an execution of the model decides that it has found one."""

from absint.search.attack.attack import Attack, Found
from absint.search.attack.together import attack_regions

__all__ = ["Attack", "Found", "attack_regions"]
