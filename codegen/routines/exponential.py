"""The matrix exponential: scaling and squaring of a Taylor polynomial, and a careful path.

The coefficients are real, so these routines see a complex matrix as twice as many vectors.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any

import sympy as sp

from symkern.codegen.routines.base import (
    ByPrecision,
    Layout,
    OfSquare,
    Routine,
    Table,
    array,
    room_for_each,
)
from symkern.codegen.routines.products import Product
from symkern.codegen.routines.selector import Rules, Selector
from symkern.codegen.steps import Target
from symkern.symbolic.primitives import exponential
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.primitives.indexing import Assemble, Placement, Window
from symkern.symbolic.primitives.matrices import Fill
from symkern.symbolic.primitives.scalars import ADD, EXP, MULTIPLY, SUBTRACT
from symkern.symbolic.programs.shapes import ONE_BY_ONE
from symkern.symbolic.programs.values import Value, Variable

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

_REDUCED_SIZES = range(2, 9)
"""The fixed sizes at which it is quicker to reduce the polynomial by the characteristic one."""
_REDUCED_DEGREE = ByPrecision(13, 18)

_HARD_NORM = ByPrecision(25, 50)
"""Above this norm a matrix takes the careful path, in twice the precision."""
_KEPT = math.ceil(math.log2(_HARD_NORM.double / THETA))
"""How many squarings the state has room for: as many as an ordinary matrix takes."""
_CAREFUL_SIZE = sp.Integer(16)
"""The largest matrix for which a kernel on BLAS takes that path."""
_CAREFUL_BLOCKS = ByPrecision(3, 4)
"""The careful polynomial has four times this degree."""


class Halvings(Routine):
    template = "halvings"
    private = True


@dataclass(frozen=True)
class DualProduct(OfSquare):
    template = "product_dual"
    private = True
    added: bool

    def values(self) -> dict[str, Any]:
        plain = _OnVectors(self.target, self.n)
        return plain.values() | {"plane": plain.size}


@dataclass(frozen=True)
class _OnVectors(OfSquare):
    entries = "vec"
    dual: bool = False
    """Whether a matrix is a pair X, Y that stands for [[X, Y], [0, X]]. Only in lanes."""

    @property
    def size(self) -> sp.Expr:
        return (1 + self.dual) * self.target.parts * self.n**2

    @property
    def stride(self) -> sp.Expr:
        """With a cache line between matrices. Without it, those of 4 kB or a multiple would all
        compete for the same few lines of the cache."""
        return self.size + (1 if self.target.in_lanes else 16)

    def values(self) -> dict[str, Any]:
        n, is_complex = self.n, self.target.parts == 2

        def product(added: bool) -> Routine:
            plain = Product(self.target, n, n, n, is_complex, added=added)
            return DualProduct(self.target, n, added) if self.dual else plain

        return {
            "size": self.size,
            "stride": self.stride,
            "diagonal": f"2 * (i * {n} + i)" if is_complex else f"i * {n} + i",
            "product": product(added=False),
            "add_product": product(added=True),
            "add_scaled_product": Product(
                self.target, n, n, n, is_complex, scaled=True, added=True
            ),
        }


class Taylor(_OnVectors):
    template = "taylor"
    private = True

    def state(self) -> Layout:
        """Its tape, which starts with B and B². B⁶ is in P's place until that is known."""
        names = ("B", "B2", "B3", "P", "Q", "Y", "Z")
        return self.as_state(**dict.fromkeys(names, array("vec", self.stride)))

    def scratch(self) -> Layout:
        """The tangents of P, Q, Y and Z, and before them those of the powers."""
        return self.as_scratch(
            **dict.fromkeys(("d_P", "d_Q", "d_Y", "d_Z"), array("vec", self.stride))
        )

    def values(self) -> dict[str, Any]:
        return super().values() | {"combinations": COMBINATIONS, "kappa": KAPPA}


class ReducedTaylor(Taylor):
    template = "taylor_reduced"

    @property
    def k(self) -> int:
        """The highest power that is formed."""
        return max(2, (int(self.n) + 1) // 2)

    def state(self) -> Layout:
        return self.as_state(
            tape=array("vec", self.k, self.stride),  # The powers.
            H=array("vec", self.stride),
            # The qₘ, the cⱼ, and each step's top cⱼ.
            numbers=array("vec", self.n + int(_REDUCED_DEGREE.double) + 1),
        )

    def scratch(self) -> Layout:
        fields = self.state().fields
        return self.as_scratch(d_tape=fields["tape"], d_H=fields["H"])

    def values(self) -> dict[str, Any]:
        terms = tuple(1 / math.factorial(k) for k in range(int(_REDUCED_DEGREE.double) + 1))
        coefficients = Table(self.target, "taylor_coefficients", terms)
        return super().values() | {
            "k": self.k,
            "degree": _REDUCED_DEGREE,
            "coefficients": coefficients,
        }


@dataclass(frozen=True)
class TwofoldProduct(OfSquare):
    template = "twofold_product"
    any_size = private = True
    on_grid: bool


class Careful(OfSquare):
    template = "expm_careful"
    any_size = True

    def scratch(self) -> Layout:
        jet = 2 * self.n**2
        square = array("twofold", jet)
        powers = array("twofold", 4, jet)
        return self.as_scratch(powers=powers, X=square, following=square, d=array("vec", self.n))

    def values(self) -> dict[str, Any]:
        exact = (Fraction(1, math.factorial(k)) for k in range(4 * int(_CAREFUL_BLOCKS.double) + 2))
        parts = tuple(
            float(part) for each in exact for part in (each, each - Fraction(float(each)))
        )
        return {
            "blocks": _CAREFUL_BLOCKS,
            "inverse_factorials": Table(self.target, "inverse_factorials", parts),
            "product": TwofoldProduct(self.target, self.n, on_grid=False),
            "halvings": Halvings(self.target),
            "flows": Flows(self.target, self.n),
        }


class Flows(Careful):
    template = "expm_flows"
    private = True

    def values(self) -> dict[str, Any]:
        return super().values() | {
            "product": TwofoldProduct(self.target, self.n, on_grid=True),
            # Up to so many, the 2⁻⁷⁹ of numbers on the grid stays below a rounding of the result.
            "most_squarings": 20,
            # A result with no larger entry is computed again in twice the precision.
            "smallest": 2.0**-20,
        }


class Embedded(OfSquare):
    template = "expm_embedded"
    any_size = True

    def scratch(self) -> Layout:
        square = array("vec", 2 * self.n, 2 * self.n)
        rest = array("vec", Careful(self.target, 2 * self.n).scratch_size())
        return self.as_scratch(real_result=square, real_A=square, real_E=square, rest=rest)

    def values(self) -> dict[str, Any]:
        return {"careful": Careful(self.target, 2 * self.n)}


def _is_reduced(target: Target, n: sp.Expr) -> bool:
    return target.in_lanes and target.parts == 1 and n in _REDUCED_SIZES


def _careful(target: Target, n: sp.Expr) -> Routine:
    return (Careful if target.parts == 1 else Embedded)(target, n)


class Unfolded(OfSquare):
    template = "expm_unfolded"
    any_size = True

    def scratch(self) -> Layout:
        square = array("vec", 2 * self.n, 2 * self.n * self.target.parts)
        rest = array("vec", _careful(self.target, 2 * self.n).scratch_size())
        return self.as_scratch(whole_result=square, whole_A=square, whole_E=square, rest=rest)

    def values(self) -> dict[str, Any]:
        return {"careful": _careful(self.target, 2 * self.n)}


class Powers(_OnVectors):
    template = "expm_powers"
    long = True

    def state(self) -> Layout:
        powers = dict.fromkeys(("B", "B2", "B3", "B6"), array("vec", self.stride))
        return self.as_state(**powers, unit=array("vec"))

    def work(self) -> sp.Expr:
        return 3 * self.n**3


@dataclass(frozen=True)
class Expm(_OnVectors):
    """Fills the state that the value and the derivative share."""

    template = "expm_{layout}"
    long = True
    of_multiple: bool = False
    """Whether A is t Q, and it is given t and the Powers of Q too."""

    def state(self) -> Layout:
        number = array("vec")
        return self.as_state(
            hard_norm=number,  # 0 for a matrix that does not take the careful path.
            squarings=number,
            # On BLAS this is only padding, which makes the tape start a cache line.
            scale=number if self.target.in_lanes else array("vec", 14),
            tape=array("vec", self._taylor().state().size),
            X=array("vec", _KEPT, self._square()),  # The polynomial's value, and its squares.
        )

    def scratch(self) -> Layout:
        d_tape = array("vec", self._taylor().scratch_size())
        if self.target.in_lanes:
            return self.as_scratch(d_tape=d_tape)
        late_squares = array("vec", 2, self._square())
        return self.as_scratch(d_tape=d_tape, d_X=array("vec", self.stride), late=late_squares)

    def scratch_size(self) -> sp.Expr:
        careful = self._careful(self.n if self.target.in_lanes else _CAREFUL_SIZE)
        return room_for_each((self.scratch().size, careful.scratch_size()))

    def values(self) -> dict[str, Any]:
        return super().values() | {
            "taylor": self._taylor(),
            "powers": Powers(self.target, self.n).state(),
            "careful": self._careful(self.n),
            "halvings": Halvings(self.target),
            "theta": THETA,
            "kept": _KEPT,
            "hard": _HARD_NORM,
            "careful_size": _CAREFUL_SIZE,
            # The norm up to which the sixth power cannot overflow.
            "power_limit": ByPrecision(2.0**20, 2.0**160),
        }

    def work(self) -> sp.Expr:
        return (4 if self.of_multiple else 7) * self._product_work

    def overhead(self) -> sp.Expr:
        return sp.S.Zero if self.entry else 10 * self.n**2 + 800

    @property
    def _product_work(self) -> sp.Expr:
        return (3 if self.dual else 1) * self.n**3

    def _square(self) -> sp.Expr:
        """On BLAS, the offsets of a square's diagonal follow it."""
        return self.stride if self.target.in_lanes else self.size + self.n

    def _taylor(self) -> Taylor:
        reduces = _is_reduced(self.target, self.n)
        return (ReducedTaylor if reduces and not self.dual else Taylor)(
            self.target, self.n, self.dual
        )

    def _careful(self, n: sp.Expr) -> Routine:
        return (Unfolded if self.dual else _careful)(self.target, n)


class ExpmValue(Expm):
    entry = "_value"

    def work(self) -> sp.Expr:
        return self._product_work


class ExpmFrechet(Expm):
    entry = "_frechet"

    def work(self) -> sp.Expr:
        return 16 * self._product_work


def _exponential(select: Selector, _: Primitive, matrix: Value, *tangent: Value) -> Variable:
    def exponential_of(matrix: Value, *tangent: Value, dual: bool = False) -> Variable:
        multiple = () if dual else _as_multiple(select, matrix)
        kind = select.target, matrix.shape[1], dual, bool(multiple)
        state = select.state(Expm(*kind), matrix, *multiple)
        finish = (ExpmFrechet if tangent else ExpmValue)(*kind)
        return select.matrix(matrix.shape, finish, state, matrix, *tangent)

    if matrix.shape == ONE_BY_ONE and select.target.parts == 1:
        return _of_one_entry(select, matrix, *tangent)
    pairs = [_as_pair(select, each) for each in (matrix, *tangent)]
    if not (select.target.in_lanes and all(pairs)):
        return exponential_of(matrix, *tangent)
    pair = exponential_of(*filter(None, pairs), dual=True)
    n = pair.shape[1]
    X, Y = (select.step("half", (n, n), Window(at, (n, n)), pair) for at in _halves(n))
    return select.step("expm", matrix.shape, Assemble(exponential.blocks(n), matrix.shape), X, Y, X)


def _of_one_entry(select: Selector, matrix: Value, *tangent: Value) -> Variable:
    """NaN for -∞, as for a larger matrix."""
    step = partial(select.step, "expm", ONE_BY_ONE)
    value = step(ADD, step(EXP, matrix), step(SUBTRACT, matrix, matrix))
    return step(MULTIPLY, value, *tangent) if tangent else value


def _as_multiple(select: Selector, matrix: Value) -> tuple[Variable, ...]:
    """If it is t Q for a real variable t: the powers of Q, and t as a matrix."""
    step, (target, n) = select.steps.get(matrix), (select.target, matrix.shape[0])
    if not step or step.primitive is not MULTIPLY or target.is_exported or _is_reduced(target, n):
        return ()
    t, Q = sorted(step.operands, key=lambda each: len(each.shape))
    if t.shape or t.is_complex or not isinstance(t, Variable):
        return ()
    cell = select.step("time", ONE_BY_ONE, Fill(ONE_BY_ONE), select.widened(t))
    return select.state(Powers(target, n), Q), cell


def _as_pair(select: Selector, matrix: Value) -> Variable | None:
    """X above Y, if it is known to be [[X, Y], [0, X]], as in a second derivative."""
    step, n = select.steps.get(matrix), sp.expand(matrix.shape[0] / 2)
    if not (step and isinstance(step.primitive, Assemble)):
        return None
    (first, corner, last), pieces = exponential.blocks(n), step.operands
    is_dual = step.primitive.placements in ((first, corner, last), (first, last))
    if not (is_dual and pieces[0] is pieces[-1] and all(each.shape == (n, n) for each in pieces)):
        return None
    stacked = Assemble(_halves(n)[: len(pieces) - 1], (2 * n, n))
    return select.step("pair", stacked.shape, stacked, *pieces[:-1])


def _halves(n: sp.Expr) -> tuple[Placement, ...]:
    return Placement(), Placement((n, sp.S.Zero))


RULES: Rules = {exponential.Expm: _exponential, exponential.ExpmFrechet: _exponential}
