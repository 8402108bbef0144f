"""The complex Schur form, and what is solved on it where a quicker attempt has failed.

These routines compute in complex arithmetic even for a real kernel, which sees only their vectors.
Their work is not counted, since most blocks skip it.
"""

from dataclasses import dataclass
from typing import Any

import sympy as sp

from symkern.codegen.routines.attempts import RootAttempt, SylvesterAttempt
from symkern.codegen.routines.base import ByPrecision, External, Field, Layout, Routine, array
from symkern.codegen.routines.products import Product
from symkern.codegen.routines.selector import Rules, Selector
from symkern.codegen.steps import Target
from symkern.symbolic.primitives import schur
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.primitives.scalars import CONJUGATE
from symkern.symbolic.programs.values import Value, Variable


@dataclass(frozen=True)
class _InComplex(Routine):
    long = True
    entries = "vec"
    real: bool
    """Whether the kernel's matrices are."""
    n: sp.Expr

    def form(self, n: sp.Expr) -> Layout:
        """A = Z T Zh, and the uncertainty of T's diagonal, which is NaN unless A is finite."""
        square = array("num", n, n)
        return self.as_state(T=square, Z=square, Zh=square, noise=array("vec"))

    def product(self, rows: sp.Expr, inner: sp.Expr, columns: sp.Expr) -> Product:
        return Product(self.target, rows, inner, columns, is_complex=True)

    def values(self) -> dict[str, Any]:
        return {
            "form": self.form(self.n),
            "element": Entry(self.target, self.real),
            "enlarged": Enlarged(self.target),
        }

    def work(self) -> sp.Expr:
        return self.n**2


@dataclass(frozen=True)
class Entry(Routine):
    template = "schur_entry"
    private = True
    real: bool


class Enlarged(Routine):
    template = "enlarged"
    private = True


class Schur(_InComplex):
    template = "schur"

    def state(self) -> Layout:
        return self.form(self.n)

    def scratch(self) -> Layout:
        n = self.n
        if self.target.in_lanes:
            return self.as_scratch(inside=array("vec", n))
        fields: dict[str, Field] = {"A": array("num", n, n), "vectors": array("num", n, n)}
        return self.as_scratch(
            **fields, spectrum=array("num", 2 * n), work=array("num", 70 * n + 1)
        )

    def values(self) -> dict[str, Any]:
        return super().values() | {
            "dgees": External(self.target, "dgees", "ccxixiixxxixiii"),
            "zgees": External(self.target, "zgees", "ccxixiixxixixii"),
            "roundings": schur.ROUNDINGS,
            "tiny": ByPrecision(2.0**-110, 2.0**-1000),  # A smaller square counts as 0.
            "most_sweeps": 300,  # An eigenvalue takes about four, and a defective one dozens.
        }


@dataclass(frozen=True)
class Flipped(_InComplex):
    """The Schur form of a matrix's transpose or conjugate, from its own."""

    template = "schur_flipped"
    any_size = True
    transposed: bool
    conjugated: bool

    def state(self) -> Layout:
        return self.form(self.n)


class Root(_InComplex):
    template = "schur_root"

    def scratch(self) -> Layout:
        return self.as_scratch(U=array("num", self.n, self.n), half=array("num", self.n, self.n))

    def values(self) -> dict[str, Any]:
        return super().values() | {"product": self.product(self.n, self.n, self.n)}


@dataclass(frozen=True)
class Sylvester(_InComplex):
    template = "schur_sylvester"
    m: sp.Expr
    discrete: bool

    def scratch(self) -> Layout:
        return self.as_scratch(Y=array("num", self.m, self.n), W=array("num", self.m, self.n))

    def values(self) -> dict[str, Any]:
        return super().values() | {
            "left_form": self.form(self.m),
            "from_left": self.product(self.m, self.m, self.n),
            "from_right": self.product(self.m, self.n, self.n),
        }


def _arithmetic(select: Selector) -> tuple[Target, bool]:
    return Target(
        select.target.in_lanes, "complex", select.target.is_exported
    ), select.target.parts == 1


def _schur(select: Selector, matrix: Value, attempt: Value) -> Variable:
    """Within one equation, a matrix and its transpose or conjugate share a factorization."""
    n, transposed, conjugated = matrix.shape[0], False, False
    while step := select.steps.get(matrix):
        is_transpose = select.untransposed(matrix)[1]
        if not (is_transpose or step.primitive is CONJUGATE):
            break
        transposed, conjugated = transposed ^ is_transpose, conjugated ^ (not is_transpose)
        matrix = step.operands[0]
    form = select.state(Schur(*_arithmetic(select), n), matrix, attempt)
    if transposed or conjugated:
        return select.state(Flipped(*_arithmetic(select), n, transposed, conjugated), form, attempt)
    return form


def _root(select: Selector, _: Primitive, matrix: Value) -> Variable:
    routine = Root(*_arithmetic(select), matrix.shape[0])
    attempt = select.state(RootAttempt(select.target, matrix.shape[0]), matrix)
    return select.matrix(matrix.shape, routine, _schur(select, matrix, attempt), attempt)


def _sylvester(select: Selector, equation: schur.Sylvester, *operands: Value) -> Variable:
    A, B, Q = operands
    arguments = B.shape[0], A.shape[0], equation.discrete
    attempt = select.state(SylvesterAttempt(select.target, *arguments), *operands)
    forms = (_schur(select, each, attempt) for each in (A, B))
    return select.matrix(Q.shape, Sylvester(*_arithmetic(select), *arguments), *forms, Q, attempt)


RULES: Rules = {schur.PrincipalRoot: _root, schur.Sylvester: _sylvester}
