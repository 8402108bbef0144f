"""The SVD and QR. The SVD's work and overhead are fitted to timings."""

from dataclasses import dataclass
from typing import Any

import sympy as sp

from symkern.codegen.routines.base import ByPrecision, Layout, Routine, array, lapack
from symkern.codegen.routines.hermitian import RealPeak
from symkern.codegen.routines.selector import Rules, Selector
from symkern.codegen.routines.systems import SwapRows
from symkern.symbolic.primitives import qr, singular
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.primitives.matrices import TRANSPOSE
from symkern.symbolic.programs.shapes import Smallest
from symkern.symbolic.programs.values import Value, Variable

_BLOCK = 64
"""No narrower than LAPACK's blocks."""


@dataclass(frozen=True)
class _Thin(Routine):
    long = True
    m: sp.Expr
    n: sp.Expr

    @property
    def k(self) -> sp.Expr:
        return Smallest(self.m, self.n)


@dataclass(frozen=True)
class Svd(_Thin):
    template = "svd_{layout}"
    values_only: bool = False

    def state(self) -> Layout:
        """The vectors are rows, so A = leftᵀ diag(values) right."""
        m, k, n = self.m, self.k, self.n
        return self.as_state(
            values=array("num", k), left=array("num", k, m), right=array("num", k, n)
        )

    def scratch(self) -> Layout:
        m, k, n = self.m, self.k, self.n
        if self.target.in_lanes:
            return self.as_scratch(cosines=array("vec", k), sines=array("num", k))
        return self.as_scratch(
            copied=array("num", m, n),
            U=array("num", m, k),
            reals=array("vec", k),
            integers=array("int", 8 * k),
            work=array("num", 4 * k * k + _BLOCK * (m + n) + 1),
            real_work=array("vec", (7 * k * k + 7 * k + 2 * m * n) * (self.target.parts - 1)),
        )

    def values(self) -> dict[str, Any]:
        arguments = "ciixixxixixi" + "x" * (self.target.parts - 1) + "ii"
        return {
            "k": self.k,
            "gesdd": lapack(self.target, "gesdd", arguments),
            "real_peak": RealPeak(self.target, self.m),
            "swap_values": SwapRows(self.target, self.k, sp.S.One),
            "swap_left": SwapRows(self.target, self.k, self.m),
            "swap_right": SwapRows(self.target, self.k, self.n),
            # Fourth powers stay in range, from the largest entry's to a square of `negligible`.
            "top_exponent": ByPrecision(22, 240),
            "negligible": ByPrecision(2.0**-38, 2.0**-450),
            "most_sweeps": 60,  # It takes about log₂ k + 3.
        }

    def work(self) -> sp.Expr:
        m, k, n = self.m, self.k, self.n
        if self.target.in_lanes:
            return 20 * k**2 * (m + n + 8) + 800 * k
        return (4 if self.values_only else 12) * k * m * n

    def overhead(self) -> sp.Expr:
        return (140 if self.values_only else 300) * self.k**2 + 10 * self.m * self.n + 2000


class Reflect(Routine):
    template = "reflect"
    private = True


class Qr(_Thin):
    template = "qr"

    def state(self) -> Layout:
        """R, and the reflections, whose vectors are in the columns' places."""
        columns, each = array("num", self.n, self.m), array("num", self.k)
        return self.as_state(
            R=array("num", self.k, self.n), columns=columns, taus=each, phases=each
        )

    def scratch(self) -> Layout:
        if self.target.in_lanes:
            return self.as_scratch(scales=array("vec", self.n))
        return self.as_scratch(work=array("num", _BLOCK * self.n + 1))

    def values(self) -> dict[str, Any]:
        return {
            "k": self.k,
            "factored": Qr(self.target, self.m, self.n).state(),
            "reflect": Reflect(self.target),
            "geqrf": lapack(self.target, "geqrf", "iixixxii"),
            "orgqr": lapack(self.target, ("orgqr", "ungqr")[self.target.parts - 1], "iiixixxii"),
            "tiny": ByPrecision(2.0**-100, 2.0**-960),  # A smaller square counts as 0.
        }

    def work(self) -> sp.Expr:
        return self.k * self.m * self.n + 5 * self.m * self.n + 50 * self.k

    def overhead(self) -> sp.Expr:
        return 10 * self.m * self.n + 250 * self.k


class QrVectors(Qr):
    template = "qr_vectors"


def _svd(select: Selector, matrix: Value, alone: bool = False) -> Variable:
    """In lanes, the vectors add little."""
    (m, n), target = matrix.shape, select.target
    return select.state(Svd(target, m, n, alone and not target.in_lanes), matrix)


def _qr(select: Selector, matrix: Value) -> Variable:
    return select.state(Qr(select.target, *matrix.shape), matrix)


def _orthonormal(select: Selector, _: Primitive, matrix: Value) -> Variable:
    m, routine = matrix.shape[0], QrVectors(select.target, *matrix.shape)
    rows = select.matrix((routine.k, m), routine, _qr(select, matrix))
    return select.step("Q", (m, routine.k), TRANSPOSE, rows)


RULES: Rules = {
    singular.SingularValues: lambda s, p, A: s.field(_svd(s, A, p.alone), "values"),
    singular.LeftVectors: lambda s, _, A: s.field(_svd(s, A), "left", True),
    singular.RightVectors: lambda s, _, A: s.field(_svd(s, A), "right"),
    qr.Orthonormal: _orthonormal,
    qr.Triangular: lambda s, _, A: s.field(_qr(s, A), "R"),
}
