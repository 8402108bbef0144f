"""The constants and the memory layout of the exponential's routines."""

import math

import sympy as sp

from symkern.codegen.precision import ByPrecision

THETA = ByPrecision(1.3, 0.78)
"""The norm up to which the Taylor polynomial, of degree 12 or 16, is exact to rounding."""
POWER_LIMIT = ByPrecision(2.0**30, 2.0**250)
"""The norm up to which the fourth power cannot overflow."""

HARD_NORM = 50
"""Above this 1-norm a matrix takes the careful path, in twice the precision."""
CAREFUL_SIZE = 16
"""The largest matrix for which a kernel on BLAS does so."""
CAREFUL_THETA = 0.25
CAREFUL_BLOCKS = ByPrecision(3, 6)
"""The careful polynomial has four times this degree."""

POLYNOMIAL = 7
"""Where the polynomial's value is on its tape, in matrices."""
KEPT = math.ceil(math.log2(HARD_NORM / THETA.double))
"""How many squarings the state has room for: as many as an ordinary matrix takes."""


def state_size(n: sp.Expr, in_lanes: bool) -> sp.Expr:
    """In entries of the dtype."""
    square = n * n if in_lanes else n * n + n
    return sp.expand(n * n + 3 + POLYNOMIAL * n * n + KEPT * square)


def scratch_size(n: sp.Expr, parts: int, in_lanes: bool) -> sp.Expr:
    """The careful path needs the most: six matrices with tangents, twofold, and an offset; and
    three more to embed a complex matrix. The ordinary one needs ten matrices and two offsets."""
    side = parts * (n if in_lanes else sp.Integer(CAREFUL_SIZE))
    careful = (24 if parts == 1 else 27) * side**2 + 2 * side
    return sp.expand(careful if in_lanes else careful + 10 * parts * n * n + 2 * n)
