"""The constants and the memory layout of the exponential's routines."""

import math

import sympy as sp

from symkern.codegen.precision import ByPrecision

THETA = 1.09
"""The norm up to which the Taylor polynomial of degree 18 is exact to rounding. Single precision
would allow more, but the terms would then cancel."""

COMBINATIONS = {
    "P": (-0.10036558103014462, -0.00802924648241157, -0.0008921384980457299, 0),
    "Q": (0, -0.09233646193671186, -0.016936493900208172, -1.4008679818203616e-05),
    "Y": (-0.06764045190713819, 0.06759613017704597, 0.029555257042931552, -1.391802575160607e-05),
    "Z": (1.680158138789062, 0.05717798464788655, -0.006982101224880521, 3.3497501708607054e-05),
    "X": (0.24591022090110864, 1.3626670832081904, 0.4989210256916943, -0.0006409274300585366),
}
KAPPA = -11.148502971774368
"""The coefficients of B, B², B³ and B⁶ in templates/taylor.pyx.j2. They are the paper's, with its
constant terms multiplied out, so that exp(B) - I does not cancel for a small B."""

REDUCED_SIZES = range(2, 9)
"""The fixed sizes at which it is quicker to reduce the polynomial by the characteristic one."""
REDUCED_DEGREE = ByPrecision(13, 18)

POWER_LIMIT = ByPrecision(2.0**20, 2.0**160)
"""The norm up to which the sixth power cannot overflow."""

HARD_NORM = ByPrecision(25, 50)
"""Above this norm a matrix takes the careful path, in twice the precision."""
CAREFUL_SIZE = 16
"""The largest matrix for which a kernel on BLAS does so."""
CAREFUL_BLOCKS = ByPrecision(3, 4)
"""The careful polynomial has four times this degree."""
GRID_SQUARINGS = 20
"""Up to so many, the 2⁻⁷⁹ of numbers on the grid stays below a rounding of the result."""
GRID_DECAY = 2.0**-20
"""A result with no larger entry is computed again in twice the precision."""

POLYNOMIAL = 7
"""Where the polynomial's value is on its tape, in matrices."""
KEPT = math.ceil(math.log2(HARD_NORM.double / THETA))
"""How many squarings the state has room for: as many as an ordinary matrix takes."""


def padding(in_lanes: bool) -> int:
    """The vectors between matrices: a cache line. Without it, matrices of 4 kB or a multiple
    would all compete for the same few lines of the cache."""
    return 1 if in_lanes else 16


def state_size(n: sp.Expr, in_lanes: bool) -> sp.Expr:
    """In entries of the dtype."""
    square = n * n + (padding(in_lanes) if in_lanes else n)
    return sp.expand(
        2 + padding(in_lanes) + POLYNOMIAL * (n * n + padding(in_lanes)) + KEPT * square
    )


def scratch_size(n: sp.Expr, parts: int, in_lanes: bool) -> sp.Expr:
    """The careful path needs the most: six matrices with tangents, twofold, and an offset; and
    three more to embed a complex matrix. The ordinary one needs seven matrices and two offsets."""
    side = parts * (n if in_lanes else sp.Integer(CAREFUL_SIZE))
    careful = (24 if parts == 1 else 27) * side**2 + 2 * side
    return sp.expand(
        5 * padding(in_lanes) + careful + (0 if in_lanes else 7 * parts * n * n + 2 * n)
    )
