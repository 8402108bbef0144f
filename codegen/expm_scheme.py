"""The constants and the memory layout of the exponential's routines."""

import math
from typing import NamedTuple

import sympy as sp

from symkern.codegen.steps import Target

HARD_NORM = 50
"""Above this 1-norm a matrix takes the careful path, in twice the precision."""
CAREFUL_SIZE = 16
"""The largest matrix for which a kernel on BLAS does so."""
CAREFUL_THETA = 0.25


class Scheme(NamedTuple):
    blocks: int
    """The Taylor polynomial has four times this degree."""
    theta: float
    """The norm up to which its truncation error is below the dtype's rounding error."""
    careful_blocks: int
    power_limit: float
    """The norm up to which the fourth power cannot overflow."""

    @property
    def polynomial(self) -> int:
        """Where the polynomial's value is on its tape, in matrices."""
        return 3 + self.blocks

    @property
    def kept(self) -> int:
        """How many squarings the state has room for: as many as an ordinary matrix takes."""
        return math.ceil(math.log2(HARD_NORM / self.theta))


SCHEMES = {"float32": Scheme(3, 1.3, 3, 2.0**30), "float64": Scheme(4, 0.78, 6, 2.0**250)}


def state_size(n: sp.Expr, target: Target) -> sp.Expr:
    scheme = SCHEMES[target.dtype]
    square = n * n if target.in_lanes else n * n + n
    return sp.expand(n * n + 3 + scheme.polynomial * n * n + scheme.kept * square)


def scratch_size(n: sp.Expr) -> sp.Expr:
    """The careful path needs the most: six matrices with tangents, twofold, and an offset.
    The ordinary one needs at most ten matrices and two offsets."""
    return sp.expand(24 * n * n + 2 * n)
