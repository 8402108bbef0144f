"""LU and triangular systems, and the determinants and cofactors that LU gives.

Overheads, and the work of substitution, are fitted to timings.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import sympy as sp

from symkern.codegen.routines.base import ByPrecision, Layout, OfSquare, Routine, array, lapack
from symkern.codegen.routines.selector import Rules, Selector
from symkern.codegen.steps import Target
from symkern.symbolic.primitives import systems
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.primitives.matrices import TRANSPOSE
from symkern.symbolic.programs.values import Value, Variable

_LEAST_PRODUCT = ByPrecision(2.0**-100, 2.0**-960)
"""Above it, not even a product's rounding error or smaller part underflows enough to count."""


@dataclass(frozen=True)
class _OnColumns(OfSquare):
    columns: sp.Expr


class SwapRows(_OnColumns):
    template = "swap_rows"
    any_size = private = True


class Substitute(_OnColumns):
    template = "substitute_{layout}"
    any_size = private = True

    def values(self) -> dict[str, Any]:
        return {"trsm": lapack(self.target, "trsm", "cccciixxixi")}


class PivotStep(Routine):
    template = "pivot_step"
    private = True


class Transposed(OfSquare):
    template = "transposed"
    private = True


def _helpers(user: OfSquare, columns: sp.Expr) -> dict[str, Any]:
    """What a routine needs to read LU's state and to solve with it."""
    return {
        "factored": LU(user.target, user.n).state(),
        "swap_rows": SwapRows(user.target, user.n, columns),
        "substitute": Substitute(user.target, user.n, columns),
        "pivot_step": PivotStep(user.target),
    }


class LU(OfSquare):
    template, has_tiny_form = "lu", True

    def state(self) -> Layout:
        return self.as_state(
            LU=array("num", self.n, self.n),  # L and U in one matrix.
            pivots=array("num", self.n),  # The row that was exchanged with each.
            nonfinite=array("num"),  # 0, or NaN unless the matrix is finite.
            singular=array("num"),
        )

    def scratch(self) -> Layout:
        n = sp.S.Zero if self.target.in_lanes else self.n
        return self.as_scratch(columns=array("num", n, n), rows=array("int", n))

    def values(self) -> dict[str, Any]:
        return _helpers(self, self.n) | {
            "transposed": Transposed(self.target, self.n),
            "getrf": lapack(self.target, "getrf", "iixiii"),
        }

    def work(self) -> sp.Expr:
        return self.n**3

    def overhead(self) -> sp.Expr:
        return (5 if self.target.parts == 1 else 12) * self.n**2 + 150 * self.n


@dataclass(frozen=True)
class Solve(_OnColumns):
    template, has_tiny_form = "lu_solve", True
    transposed: bool

    def values(self) -> dict[str, Any]:
        return _helpers(self, self.columns)

    def work(self) -> sp.Expr:
        return (1 if self._in_tiles() else 2) * self.n**2 * self.columns

    def overhead(self) -> sp.Expr:
        return (1 if self._in_tiles() else 9) * self.n * self.columns + self.n**2 + 50 * self.n

    def _in_tiles(self) -> bool:
        """Wide real rows are solved so, which takes half the loads."""
        return not self.target.in_lanes and self.target.parts == 1


@dataclass(frozen=True)
class SolveTriangular(Solve):
    template, has_tiny_form = "triangular", False
    lower: bool


@dataclass(frozen=True)
class Determinant(OfSquare):
    template = "determinant"
    as_logarithm: bool

    def state(self) -> Layout:
        names = ("phase", "log_modulus") if self.as_logarithm else ("value",)
        return self.as_state(**dict.fromkeys(names, array("num")))

    def values(self) -> dict[str, Any]:
        return _helpers(self, self.n) | {"least": _LEAST_PRODUCT}

    def work(self) -> sp.Expr:
        return 10 * self.n


class DeterminantByMinors(OfSquare):
    """Of a real 2×2 or 3×3 matrix, in lanes. LU's divisions would each wait for the one before."""

    template = "determinant_by_minors"
    private = True

    def state(self) -> Layout:
        return self.as_state(value=array("vec"))

    def scratch(self) -> Layout:
        return self.as_scratch(factors=array("vec", LU(self.target, self.n).state().size))

    def values(self) -> dict[str, Any]:
        return {
            "lu": LU(self.target, self.n, shared_anyway=True),
            "by_pivots": Determinant(self.target, self.n, as_logarithm=False, shared_anyway=True),
            "least": _LEAST_PRODUCT,
            "cancelled": 2.0**-10,
        }

    def work(self) -> sp.Expr:
        return self.n**3


class Cofactors(OfSquare):
    template = "cofactors"

    def scratch(self) -> Layout:
        return self.as_scratch(exponents=array("vec", self.n), column=array("num", self.n))

    def values(self) -> dict[str, Any]:
        return _helpers(self, self.n)

    def work(self) -> sp.Expr:
        return 2 * self.n**3


class CofactorsByMinors(OfSquare):
    template = "cofactors_by_minors"
    private = True

    def scratch(self) -> Layout:
        return self.as_scratch(
            factors=array("vec", LU(self.target, self.n).state().size),
            from_factors=array("vec", self.n, self.n),
            rest=array("vec", Cofactors(self.target, self.n).scratch_size()),
        )

    def values(self) -> dict[str, Any]:
        return {
            "lu": LU(self.target, self.n, shared_anyway=True),
            "by_factors": Cofactors(self.target, self.n, shared_anyway=True),
        }

    def work(self) -> sp.Expr:
        return 2 * self.n**3


class CofactorsTangent(OfSquare):
    template = "cofactors_tangent"
    any_size = True

    def scratch(self) -> Layout:
        square, column = array("num", self.n, self.n), array("num", self.n)
        order = array("vec", self.n)
        return self.as_scratch(
            M=square, F=square, after=column, diagonal=column, rows=order, columns=order
        )

    def values(self) -> dict[str, Any]:
        return _helpers(self, self.n)

    def work(self) -> sp.Expr:
        return 5 * self.n**3

    def overhead(self) -> sp.Expr:
        return 2 * self.n**3


def _lu(select: Selector, matrix: Value) -> Variable:
    """A matrix and its transpose use the same factors."""
    return select.state(LU(select.target, matrix.shape[0]), select.untransposed(matrix)[0])


def _solve(select: Selector, _: Primitive, matrix: Value, right: Value) -> Variable:
    routine = Solve(select.target, right.shape[0], right.shape[1], select.untransposed(matrix)[1])
    return select.matrix(right.shape, routine, _lu(select, matrix), right)


def _solve_triangular(
    select: Selector, solve: systems.SolveTriangular, matrix: Value, right: Value
) -> Variable:
    (stored, transposed), (n, columns) = select.untransposed(matrix), right.shape
    routine = SolveTriangular(select.target, n, columns, transposed, solve.lower != transposed)
    return select.matrix(right.shape, routine, stored, right)


def _suits_minors(target: Target, matrix: Value) -> bool:
    return target.in_lanes and target.parts == 1 and matrix.shape[0] in (2, 3)


def _determinant(name: str, select: Selector, _: Primitive, matrix: Value) -> Variable:
    target, n = select.target, matrix.shape[0]
    if name == "value" and _suits_minors(target, matrix):
        by_minors = select.state(DeterminantByMinors(target, n), select.untransposed(matrix)[0])
        return select.field(by_minors, name)
    routine = Determinant(target, n, as_logarithm=name != "value")
    return select.field(select.state(routine, _lu(select, matrix)), name)


def _cofactors(select: Selector, _: Primitive, matrix: Value) -> Variable:
    if _suits_minors(select.target, matrix):
        return select.matrix(
            matrix.shape, CofactorsByMinors(select.target, matrix.shape[0]), matrix
        )
    routine = Cofactors(select.target, matrix.shape[0])
    cofactors = select.matrix(matrix.shape, routine, _lu(select, matrix))
    if select.untransposed(matrix)[1]:
        return select.step("cofactors", matrix.shape, TRANSPOSE, cofactors)
    return cofactors


def _cofactors_tangent(select: Selector, _: Primitive, matrix: Value, along: Value) -> Variable:
    routine = CofactorsTangent(select.target, matrix.shape[0])
    return select.matrix(matrix.shape, routine, matrix, along)


RULES: Rules = {
    systems.Solve: _solve,
    systems.SolveTriangular: _solve_triangular,
    systems.Singular: lambda s, _, A: s.field(_lu(s, A), "singular"),
    systems.Determinant: partial(_determinant, "value"),
    systems.DeterminantSign: partial(_determinant, "phase"),
    systems.LogAbsDeterminant: partial(_determinant, "log_modulus"),
    systems.Cofactors: _cofactors,
    systems.CofactorsTangent: _cofactors_tangent,
}
