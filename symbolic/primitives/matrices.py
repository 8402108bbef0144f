"""Matrix algebra: products, transposes, sums, and the matrices that come from nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

import mpmath
import numpy as np
import sympy as sp

from symkern.core.errors import DefinitionError
from symkern.symbolic.primitives.base import (
    Linear,
    Number,
    Primitive,
    RealOnly,
    require_matrix,
    require_shapes,
    require_square,
)
from symkern.symbolic.primitives.scalars import CONJUGATE, DIVIDE, EQUAL, MULTIPLY, SELECT
from symkern.symbolic.programs.shapes import Shape, describe_shape


def filled(shape: Sequence[int], entry: Number = 0) -> Number:
    """An mpmath matrix with one entry throughout."""
    return np.full(shape, mpmath.mpmathify(entry), dtype=object)


def from_mpmath(matrix: mpmath.matrix) -> Number:
    return np.array(matrix.tolist(), dtype=object)


def is_finite(matrix: Number) -> bool:
    return all(map(mpmath.isfinite, matrix.flat))


def multiplied(left: Number, right: Number) -> Number:
    product = filled((len(left), right.shape[1]))
    for row, column in np.ndindex(product.shape):
        product[row, column] = mpmath.fdot(left[row], right[:, column])
    return product


def _scaled(factor: sp.Expr, matrix: sp.MatrixExpr) -> sp.MatrixExpr:
    """SymPy's product with NaN would be a scalar."""
    return sp.MatMul(factor, matrix) if factor is sp.nan else factor * matrix


class MatMul(Primitive):
    name = "matmul"
    node = sp.MatMul
    linear = ((0,), (1,))

    def result_shape(self, *shapes: Shape) -> Shape:
        left, right = (require_matrix("a matrix product", shape) for shape in shapes)
        if left[1] != right[0]:
            hint = ". Entry by entry, write sp.hadamard_product(A, B)." * (left == right)
            raise DefinitionError(
                f"cannot multiply {describe_shape(left)} by {describe_shape(right)}{hint}"
            )
        return (left[0], right[1])

    def evaluate(self, *operands: Number) -> Number:
        return multiplied(*operands)

    # ⟨G, A B⟩ = ⟨G Bᵀ, A⟩ = ⟨Aᵀ G, B⟩
    def transpose(self, position: int, cotangent: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        left, right = operands
        return cotangent * right.T if position == 0 else left.T * cotangent

    def label(self, *names: str) -> str:
        return "_".join(names)


class Transpose(Linear):
    name = "transpose"
    node = sp.Transpose

    def result_shape(self, *shapes: Shape) -> Shape:
        return require_matrix("a transpose", shapes[0])[::-1]

    def evaluate(self, *operands: Number) -> Number:
        return operands[0].T

    def transpose(self, position: int, cotangent: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        return cotangent.T

    def label(self, *names: str) -> str:
        return f"{names[0]}T"


class Trace(Linear):
    name = "trace"
    node = sp.Trace

    def result_shape(self, *shapes: Shape) -> Shape:
        require_square("Trace", shapes[0])
        return ()

    def evaluate(self, *operands: Number) -> Number:
        return mpmath.fsum(operands[0].diagonal())

    # g tr(A) = ⟨g I, A⟩
    def transpose(self, position: int, cotangent: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        return Identity(operands[0].rows)(cotangent)


class _Reduction(Primitive):
    """From a matrix to a scalar."""

    def result_shape(self, *shapes: Shape) -> Shape:
        return require_matrix(self.name, *shapes)[:0]


class Sum(_Reduction, Linear):
    """The sum of all entries."""

    name = "sum"

    def evaluate(self, *operands: Number) -> Number:
        return mpmath.fsum(operands[0].flat)

    def transpose(self, position: int, cotangent: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        return Fill(operands[0].shape)(cotangent)


class Norm(_Reduction):
    """The Frobenius norm."""

    name = "norm"
    real_valued = True
    holomorphic = False

    def evaluate(self, *operands: Number) -> Number:
        return mpmath.sqrt(mpmath.fsum(operands[0].flat, absolute=True, squared=True))

    # d‖A‖ = ⟨A/‖A‖, dA⟩, and 0 at A = 0.
    def jvp(self, position: int, tangent: sp.Expr, result: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        direction = SELECT(sp.Eq(result, 0), sp.S.Zero, DIVIDE(operands[0], result))
        return SUM(MULTIPLY(CONJUGATE(direction), tangent))


class LargestEntry(_Reduction, RealOnly):
    """It is -∞ for a matrix with no entries."""

    name = "largest_entry"

    def evaluate(self, *operands: Number) -> Number:
        entries = list(operands[0].flat)
        return mpmath.nan if any(map(mpmath.isnan, entries)) else max(entries, default=-mpmath.inf)

    # The entries that tie share the derivative equally.
    def jvp(self, position: int, tangent: sp.Expr, result: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        ties = EQUAL(operands[0], result)
        moved, count = (SUM(SELECT(ties, each, sp.S.Zero)) for each in (tangent, sp.S.One))
        return DIVIDE(moved, count)


class AnyEntry(_Reduction):
    """Whether a matrix of conditions holds anywhere."""

    name = "any"
    boolean = True

    def evaluate(self, *operands: Number) -> Number:
        return any(operands[0].flat)


@dataclass(frozen=True)
class Fill(Linear):
    """A matrix with its scalar operand in every entry."""

    name = "fill"
    noun = "filled"
    shape: Shape

    def result_shape(self, *shapes: Shape) -> Shape:
        require_shapes(self.name, shapes, [()])
        return self.shape

    def evaluate(self, *operands: Number) -> Number:
        return filled(self.shape, operands[0])

    def transpose(self, position: int, cotangent: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        return SUM(cotangent)

    def display(self, *operands: sp.Basic) -> sp.Basic:
        return _scaled(operands[0], sp.OneMatrix(*self.shape))


@dataclass(frozen=True)
class Identity(Linear):
    """The identity matrix times its scalar operand."""

    name = "identity"
    size: sp.Expr

    def result_shape(self, *shapes: Shape) -> Shape:
        require_shapes(self.name, shapes, [()])
        return (self.size, self.size)

    def evaluate(self, *operands: Number) -> Number:
        matrix = filled([self.size] * 2)
        np.fill_diagonal(matrix, operands[0])
        return matrix

    def transpose(self, position: int, cotangent: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        return sp.Trace(cotangent)

    def display(self, *operands: sp.Basic) -> sp.Basic:
        return _scaled(operands[0], sp.Identity(self.size))


@dataclass(frozen=True)
class Constant(Primitive):
    """A matrix of given doubles, or of integers, which are reals until they meet another."""

    name = "constant"
    shape: Shape
    entries: tuple[float, ...]

    @property
    def has_integers(self) -> bool:
        return all(isinstance(each, int) for each in self.entries[:1])

    def result_shape(self, *shapes: Shape) -> Shape:
        return self.shape

    def evaluate(self, *operands: Number) -> Number:
        entries = np.array([mpmath.mpf(float(entry)) for entry in self.entries], dtype=object)
        return entries.reshape(self.shape)

    def display(self, *operands: sp.Basic) -> sp.Basic:
        return sp.ImmutableMatrix(*self.shape, list(map(float, self.entries)))


@dataclass(frozen=True)
class Size(Primitive):
    """An extent as a scalar, as in ``Trace(A)/n``."""

    name = "size"
    extent: sp.Expr

    def result_shape(self, *shapes: Shape) -> Shape:
        return ()

    def evaluate(self, *operands: Number) -> Number:
        return mpmath.mpf(int(self.extent))

    def display(self, *operands: sp.Basic) -> sp.Basic:
        return self.extent


@dataclass(frozen=True)
class Given(Primitive):
    """Whether the kernel's caller passed this source, or None for it."""

    name = "given"
    boolean = True
    position: int

    def result_shape(self, *shapes: Shape) -> Shape:
        return ()


class Epsilon(Primitive):
    """The spacing of the kernel's numbers at 1."""

    name = "epsilon"

    def result_shape(self, *shapes: Shape) -> Shape:
        return ()

    def evaluate(self, *operands: Number) -> Number:
        return +mpmath.eps


MATMUL, TRANSPOSE, TRACE, SUM, NORM, ANY = MatMul(), Transpose(), Trace(), Sum(), Norm(), AnyEntry()
LARGEST_ENTRY, EPSILON = LargestEntry(), Epsilon()


def adjoint(matrix: sp.Expr) -> sp.Expr:
    """For rules: SymPy's own would rewrite the expression."""
    return CONJUGATE(TRANSPOSE(matrix))
