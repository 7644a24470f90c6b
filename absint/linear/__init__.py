"""Linear relaxations of a program as an immutable graph, and bounds by back-substitution.

docs/extending.md shows how to build a domain on these names.
"""

from absint.linear.concretisation import tighten
from absint.linear.graph import Vertex, relax, restrict

__all__ = ["Vertex", "relax", "restrict", "tighten"]
