"""Cholesky's factor and the eigendecomposition. Overheads are fitted to timings."""

from typing import Any

import sympy as sp

from symkern.codegen.routines.base import ByPrecision, External, Layout, OfSquare, array, lapack
from symkern.codegen.routines.selector import Rules, Selector
from symkern.codegen.routines.systems import SwapRows
from symkern.symbolic.differentiation import matrix_functions
from symkern.symbolic.primitives import hermitian
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.programs.values import Value, Variable


class Cholesky(OfSquare):
    template, has_tiny_form = "cholesky", True

    def state(self) -> Layout:
        return self.as_state(
            L=array("num", self.n, self.n),  # NaN if there is none.
            indefinite=array("num"),  # 1 if the matrix is finite all the same.
        )

    def values(self) -> dict[str, Any]:
        return {"potrf": lapack(self.target, "potrf", "cixii")}

    def work(self) -> sp.Expr:
        return self.n**3

    def overhead(self) -> sp.Expr:
        return 3 * self.n**2


class Eigh(OfSquare):
    template = "eigh_{layout}"
    long = True

    def state(self) -> Layout:
        """The eigenvalues in no order, and the eigenvectors as rows."""
        return self.as_state(values=array("num", self.n), rows=array("num", self.n, self.n))

    def scratch(self) -> Layout:
        n, column = self.n, array("vec", self.n)
        if self.target.in_lanes:
            A = array("num", n, n)
            return self.as_scratch(diagonal=column, beside=column, inside=column, A=A)
        numbers = 2 * n * n + 70 * n + 1  # What LAPACK wants, with room for its blocks.
        return self.as_scratch(
            diagonal=column,
            integers=array("int", 5 * n + 3),
            work=array("num", numbers),
            real_work=array("vec", numbers * (self.target.parts - 1)),
        )

    def values(self) -> dict[str, Any]:
        return {
            "syevd": External(self.target, "dsyevd", "ccixixxiiii"),
            "heevd": External(self.target, "zheevd", "ccixixxixiiii"),
            "top_exponent": ByPrecision(50, 400),
            "tiny": ByPrecision(2.0**-120, 2.0**-1000),  # A smaller square counts as 0.
            # So does one beside the diagonal, through which the shift would underflow.
            "negligible": ByPrecision(2.0**-64, 2.0**-590),
            "most_sweeps": 30,  # Times n, as in LAPACK. An eigenvalue takes two or three.
        }

    def work(self) -> sp.Expr:
        return 8 * self.n**3 + 100 * self.n**2

    def overhead(self) -> sp.Expr:
        return 150 * self.n**2 + 700


class RealPeak(OfSquare):
    template = "real_peak"
    any_size = private = True


class Ordered(OfSquare):
    template = "eigh_ordered"
    any_size = True

    def state(self) -> Layout:
        """Eigh's, in order, and a matrix that is 1 at each row's largest entry."""
        fields = Eigh(self.target, self.n).state().fields
        return self.as_state(**fields, peaks=fields["rows"])

    def values(self) -> dict[str, Any]:
        return {
            "unordered": Eigh(self.target, self.n).state(),
            "real_peak": RealPeak(self.target, self.n),
            "swap_values": SwapRows(self.target, self.n, sp.S.One),
            "swap_rows": SwapRows(self.target, self.n, self.n),
        }

    def work(self) -> sp.Expr:
        return self.n**3


class SecondDifferences(OfSquare):
    template = "second_differences"
    any_size = True

    def work(self) -> sp.Expr:
        return 12 * self.n**3


def _cholesky(select: Selector, matrix: Value) -> Variable:
    return select.state(Cholesky(select.target, matrix.shape[0]), matrix)


def _eigh(select: Selector, matrix: Value, ordered: bool) -> Variable:
    state = select.state(Eigh(select.target, matrix.shape[0]), matrix)
    return select.state(Ordered(select.target, matrix.shape[0]), state) if ordered else state


def _second_differences(select: Selector, _: Primitive, *operands: Value) -> Variable:
    n = operands[0].shape[0]
    return select.matrix((n, n), SecondDifferences(select.target, n), *operands)


RULES: Rules = {
    hermitian.Cholesky: lambda s, _, X: s.field(_cholesky(s, X), "L"),
    hermitian.Indefinite: lambda s, _, X: s.field(_cholesky(s, X), "indefinite"),
    hermitian.Eigenvalues: lambda s, p, X: s.field(_eigh(s, X, p.ordered), "values"),
    hermitian.Eigenvectors: lambda s, p, X: s.field(_eigh(s, X, p.ordered), "rows", True),
    hermitian.Peaks: lambda s, p, X: s.field(_eigh(s, X, p.ordered), "peaks", True),
    matrix_functions.SecondDifferences: _second_differences,
}
