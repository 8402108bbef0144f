"""Turns SymPy expressions into assignments."""

from symkern.symbolic.lowering import matrix_nodes, scalar_nodes, special_nodes, summation
from symkern.symbolic.lowering.scope import Scope, bind_symbols

# The node modules register their handlers when imported.
__all__ = ["Scope", "bind_symbols", "matrix_nodes", "scalar_nodes", "special_nodes", "summation"]
