"""Turns SymPy expressions into assignments."""

from symkern.symbolic.lowering import matrix_nodes, scalar_nodes, summation
from symkern.symbolic.lowering.scope import Scope

# The node modules register their handlers when imported.
__all__ = ["Scope", "matrix_nodes", "scalar_nodes", "summation"]
