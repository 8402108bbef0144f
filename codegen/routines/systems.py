"""LU and triangular systems, and the determinants and cofactors that LU gives.

Overheads, and the work of substitution, are fitted to timings.
"""

from dataclasses import dataclass
from typing import Any

import sympy as sp

from symkern.codegen.routines.base import Layout, OfSquare, Routine, array, lapack
from symkern.codegen.routines.selector import Rules, Selector
from symkern.symbolic.primitives import systems
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.primitives.matrices import TRANSPOSE
from symkern.symbolic.programs.values import Value, Variable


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
    template = "lu"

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
    template = "lu_solve"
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
    template = "triangular"
    lower: bool


class Determinant(OfSquare):
    template = "determinant"

    def state(self) -> Layout:
        return self.as_state(value=array("num"), phase=array("num"), log_modulus=array("num"))

    def values(self) -> dict[str, Any]:
        return _helpers(self, self.n)

    def work(self) -> sp.Expr:
        return 10 * self.n


class Cofactors(OfSquare):
    template = "cofactors"

    def scratch(self) -> Layout:
        return self.as_scratch(exponents=array("vec", self.n), column=array("num", self.n))

    def values(self) -> dict[str, Any]:
        return _helpers(self, self.n)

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


def _determinant(select: Selector, matrix: Value) -> Variable:
    return select.state(Determinant(select.target, matrix.shape[0]), _lu(select, matrix))


def _cofactors(select: Selector, _: Primitive, matrix: Value) -> Variable:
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
    systems.Determinant: lambda s, _, A: s.field(_determinant(s, A), "value"),
    systems.DeterminantSign: lambda s, _, A: s.field(_determinant(s, A), "phase"),
    systems.LogAbsDeterminant: lambda s, _, A: s.field(_determinant(s, A), "log_modulus"),
    systems.Cofactors: _cofactors,
    systems.CofactorsTangent: _cofactors_tangent,
}
