"""Iterations that take only products, and are several times as quick as the Schur form.

They serve well-conditioned matrices. Each checks its result, and says where it has failed.
"""

from dataclasses import dataclass
from typing import Any

import sympy as sp

from symkern.codegen.routines.base import Layout, OfSquare, Routine, array
from symkern.codegen.routines.products import Product


class TotalMagnitude(Routine):
    template = "total_magnitude"
    private = True


class _Attempt(OfSquare):
    long = True

    def result(self, rows: sp.Expr) -> Layout:
        """The flag comes first, where the routines that take over read it."""
        return self.as_state(failed=array("num"), X=array("num", rows, self.n))

    def product(self, rows: sp.Expr, inner: sp.Expr, columns: sp.Expr) -> Product:
        return Product(self.target, rows, inner, columns, is_complex=self.target.parts == 2)


class RootAttempt(_Attempt):
    template = "attempt_root"

    def state(self) -> Layout:
        return self.result(self.n)

    def scratch(self) -> Layout:
        square = array("num", self.n, self.n)
        return self.as_scratch(Y=square, Z=square, T=square, spare=square)

    def values(self) -> dict[str, Any]:
        return {
            "norm": TotalMagnitude(self.target),
            "product": self.product(self.n, self.n, self.n),
            "most_steps": 18,  # For eigenvalues down to about 1e-4 of their sum.
        }

    def work(self) -> sp.Expr:
        return 30 * self.n**3 + 50 * self.n**2

    def overhead(self) -> sp.Expr:
        return 40 * self.n**2 + 3000


@dataclass(frozen=True)
class SylvesterAttempt(_Attempt):
    template = "attempt_sylvester"
    m: sp.Expr
    discrete: bool

    def state(self) -> Layout:
        return self.result(self.m)

    def scratch(self) -> Layout:
        m, n = self.m, self.n
        left, right, between = array("num", m, m), array("num", n, n), array("num", m, n)
        return self.as_scratch(
            L=left, spare_L=left, R=right, spare_R=right, half=between, term=between
        )

    def values(self) -> dict[str, Any]:
        m, n = self.m, self.n
        return {
            "norm": TotalMagnitude(self.target),
            "from_left": self.product(m, m, n),
            "from_right": self.product(m, n, n),
            "left_square": self.product(m, m, m),
            "right_square": self.product(n, n, n),
            "most_steps": 14,  # For a spectral radius up to about 0.998.
        }

    def work(self) -> sp.Expr:
        return 8 * (self.m + self.n) * (self.m**2 + self.n**2)

    def overhead(self) -> sp.Expr:
        return 20 * (self.m**2 + self.n**2) + 3000
