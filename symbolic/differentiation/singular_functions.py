"""Functions of the singular values, U f(Σ) Vᴴ, and their first two derivatives.

Those never come from the vectors' derivatives, which do not exist at a repeated value.
"""

from collections.abc import Sequence

import sympy as sp

from symkern.symbolic.differentiation.divided_differences import divided_differences
from symkern.symbolic.differentiation.matrix_functions import (
    Spectral,
    at_each,
    outside_at_a_pole,
    with_arguments,
)
from symkern.symbolic.lowering.scope import Scope, Walk, bind_symbols, lower_node
from symkern.symbolic.primitives.base import (
    Number,
    Primitive,
    require_matrix,
    require_shapes,
)
from symkern.symbolic.primitives.indexing import DIAGONAL, Assemble, Placement, Window
from symkern.symbolic.primitives.matrices import (
    ANY,
    EPSILON,
    LARGEST_ENTRY,
    MATMUL,
    adjoint,
)
from symkern.symbolic.primitives.scalars import (
    ABS,
    ADD,
    AND,
    CONJUGATE,
    DIVIDE,
    EQUAL,
    IMAGINARY_PART,
    LESS,
    LESS_EQUAL,
    MULTIPLY,
    NEGATE,
    REAL_PART,
    SELECT,
    SQRT,
    SUBTRACT,
)
from symkern.symbolic.primitives.singular import (
    LEFT_VECTORS,
    RIGHT_VECTORS,
    SINGULAR_VALUES,
    factors_of,
    rounding_of,
)
from symkern.symbolic.primitives.vectors import by_column, is_tall, on_diagonal, pairs_of
from symkern.symbolic.programs import nodes
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.interpreter import evaluated
from symkern.symbolic.programs.program import Program
from symkern.symbolic.programs.shapes import Shape
from symkern.symbolic.programs.values import ZERO, Literal, Value

_0, _1 = sp.S.Zero, sp.S.One


class SpectralSvd(Spectral):
    """The same for A ↦ U f(Σ) Vᴴ and a real f."""

    name = "spectral_svd"
    variable = "σ"

    def result_shape(self, *shapes: Shape) -> Shape:
        shape, others = require_matrix(self.name, shapes[0]), len(self.function.inputs) - 1
        require_shapes(self.name, shapes, [shape] * (1 + self.order) + [()] * others)
        return shape

    # It is the gradient of Σ F(σⱼ) with F′ = f, so each derivative is its own adjoint.
    def transpose(self, position: int, cotangent: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        others = operands[position + 1 :]
        return CONJUGATE(self(*operands[:position], CONJUGATE(cotangent), *others))

    def expansion(self, builder: Builder, *operands: Value) -> Value:
        matrix, arguments = operands[0], operands[1 + self.order :]
        values = builder.apply(SINGULAR_VALUES, matrix)
        mapped = at_each(builder, self.function, values, arguments)
        if self.order == 0:
            scope, (A, f) = bind_symbols(
                builder, matrix, outside_at_a_pole(builder, values, mapped)
            )
            U = LEFT_VECTORS(A)
            return scope.lower(MATMUL(MULTIPLY(U, by_column(f, U)), RIGHT_VECTORS(A)))
        if self.order == 2:
            return self._through_the_dilation(builder, *operands)
        slopes = divided_differences(builder, self.function, values, arguments)
        scope, (A, E, f, *factors) = bind_symbols(builder, matrix, operands[1], mapped, *slopes)
        return scope.lower(_first_derivative(A, E, f, factors, matrix.is_complex))

    # [[0, A], [Aᴴ, 0]] has the eigenvalues ±σ and 0. For the odd g that extends f, the corner of
    # g of it is U f(Σ) Vᴴ. Noferini, A formula for the Fréchet derivative of a generalized matrix
    # function (2017).
    def _through_the_dilation(self, builder: Builder, *operands: Value) -> Value:
        values = builder.apply(SINGULAR_VALUES, operands[0])
        mapped = at_each(builder, self.function, values, operands[1 + self.order :])
        scope, (f, A, *others) = bind_symbols(builder, mapped, *operands)
        (m, n), s = A.shape, SINGULAR_VALUES(A)
        corner = Placement((_0, m))
        dilation = Assemble((corner, Placement((m, _0))), (sp.expand(m + n),) * 2)
        # In units of σ₁, since second differences of f would leave the range long before f does.
        unit = SELECT(LESS(_0, LARGEST_ENTRY(s)), LARGEST_ENTRY(s), _1)
        scaled = (DIVIDE(each, unit) for each in (A, *others[: self.order]))
        matrices = (dilation(each, adjoint(each)) for each in scaled)
        is_zero = LESS_EQUAL(s, rounding_of(A))
        floor = SELECT(ANY(is_zero), _0, MULTIPLY(-sp.S.Half, LARGEST_ENTRY(NEGATE(s))))
        arguments = *others[self.order :], unit, floor
        whole = Spectral(_odd(self.function), self.order)(*matrices, *arguments)
        spoilt = SELECT(ANY(AND(is_zero, _is_sizeable(f, f))), sp.nan, _1)
        return scope.lower(MULTIPLY(spoilt, Window(corner, (m, n))(whole)))

    def evaluate(self, *operands: Number) -> Number:
        return evaluated(self._through_the_dilation if self.order else self.expansion, operands)


def _is_sizeable(entries: sp.Expr, f: sp.Expr) -> sp.Expr:
    """Against f's values. At a singular value of 0 that is a jump, since the vectors may flip."""
    return LESS(MULTIPLY(SQRT(EPSILON()), LARGEST_ENTRY(ABS(f))), ABS(entries))


# With P = Uᴴ E V, the derivative scales P's Hermitian part by f[σᵢ, σⱼ], and its skew part by
# (f(σᵢ) + f(σⱼ))/(σᵢ + σⱼ). What E has outside U's or V's span is scaled by f(σ)/σ (ibid.).
def _first_derivative(
    A: sp.Expr, E: sp.Expr, f: sp.Expr, factors: Sequence[sp.Expr], is_complex: bool
) -> sp.Expr:
    U, s, V = factors_of(A)
    P = MATMUL(adjoint(U), MATMUL(E, V))
    hermitian, slopes = ADD(P, adjoint(P)), _1
    for factor in factors:
        hermitian, slopes = MULTIPLY(hermitian, factor), MULTIPLY(slopes, factor)
    rises, sums = ADD(*pairs_of(f)), ADD(*pairs_of(s))
    ratios = SELECT(AND(EQUAL(sums, _0), EQUAL(rises, _0)), slopes, DIVIDE(rises, sums))
    ratios = SELECT(AND(LESS_EQUAL(sums, rounding_of(A)), _is_sizeable(rises, f)), sp.nan, ratios)
    # A real skew part has no diagonal, which so needs no ratio.
    paired = ratios if is_complex else SELECT(on_diagonal(s.rows), _0, ratios)
    middle = MULTIPLY(sp.S.Half, ADD(hermitian, MULTIPLY(paired, SUBTRACT(P, adjoint(P)))))

    def outside(W: sp.Expr, image: sp.Expr, projected: sp.Expr) -> sp.Expr:
        own = SELECT(is_tall(W), Window(DIAGONAL, s.shape)(ratios), _0)
        return MULTIPLY(SUBTRACT(image, MATMUL(W, projected)), by_column(own, W))

    left = MATMUL(U, middle)
    if U.rows != U.cols:
        left = ADD(left, outside(U, MATMUL(E, V), P))
    if V.rows == V.cols:
        return MATMUL(left, adjoint(V))
    right = outside(V, MATMUL(adjoint(E), U), adjoint(P))
    return ADD(MATMUL(left, adjoint(V)), MATMUL(U, adjoint(right)))


def _odd(f: Program) -> Program:
    """sign(x) f(|x|), but 0 where |x| is below a floor. It takes x in a unit, and then both."""
    builder = Builder()
    apply, (x, *arguments) = builder.apply, map(builder.copy_input, f.inputs)
    unit, floor = (builder.add_input(name, ()) for name in ("unit", "floor"))
    is_negative = apply(LESS, x, ZERO)
    size = apply(MULTIPLY, unit, apply(SELECT, is_negative, apply(NEGATE, x), x))
    (y,) = builder.call(f, size, *arguments)
    signed = apply(SELECT, is_negative, apply(NEGATE, y), y)
    return builder.finish(f.name, [apply(SELECT, apply(LESS, size, floor), ZERO, signed)])


@lower_node.register(nodes.OnSingularValues)
def _lower(node: nodes.OnSingularValues, scope: Scope) -> Walk[Value]:
    matrix = yield node.args[1]
    f, arguments = with_arguments(node, scope)

    def of_part(part: Primitive) -> Value:
        inner = Builder()
        (value,) = inner.call(f, *map(inner.copy_input, f.inputs))
        real = inner.finish(f.name, [inner.apply(part, value)])
        return scope.builder.apply(SpectralSvd(real), matrix, *arguments)

    if not f.outputs[0].is_complex:
        return of_part(REAL_PART)
    imaginary = scope.builder.apply(MULTIPLY, Literal(sp.I), of_part(IMAGINARY_PART))
    return scope.builder.apply(ADD, of_part(REAL_PART), imaginary)
