"""Functions of a Hermitian matrix, V f(Λ) Vᴴ, and their first two derivatives.

Those come from divided differences of f, and never from the eigenvectors' derivative, which
does not exist at a repeated eigenvalue.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import ClassVar

import mpmath
import numpy as np
import sympy as sp

from symkern.core.errors import DefinitionError
from symkern.symbolic.differentiation.divided_differences import divided_differences
from symkern.symbolic.differentiation.tangents import derivative
from symkern.symbolic.lowering.scope import Scope, Walk, lower_node
from symkern.symbolic.primitives import scalars
from symkern.symbolic.primitives.base import (
    FACTORIZATION_COST,
    Number,
    Primitive,
    require_shapes,
    require_square,
)
from symkern.symbolic.primitives.hermitian import Eigenvalues, Eigenvectors, eigendecomposition
from symkern.symbolic.primitives.indexing import BY_COLUMN, BY_ROW, Window
from symkern.symbolic.primitives.matrices import MATMUL, TRANSPOSE, filled
from symkern.symbolic.programs import nodes
from symkern.symbolic.programs.builder import Builder, require_entrywise
from symkern.symbolic.programs.interpreter import Run
from symkern.symbolic.programs.nesting import without_calls
from symkern.symbolic.programs.program import Program
from symkern.symbolic.programs.shapes import Shape
from symkern.symbolic.programs.values import ZERO, Literal, Value
from symkern.symbolic.stabilisation.rewrites import stabilised

_HIGHEST_ORDER = 2
_LONGEST_SHOWN = 24
"""A longer function is shown by its name: as one expression, a program can grow exponentially."""


@dataclass(frozen=True)
class Spectral(Primitive):
    """The derivative of some order of X ↦ V f(Λ) Vᴴ. Its operands are X, as many directions
    as the order, and the scalars that f takes after the eigenvalue."""

    name = "spectral"
    holomorphic = False
    cost = FACTORIZATION_COST
    variable: ClassVar[str] = "λ"

    function: Program
    order: int = 0

    def result_shape(self, *shapes: Shape) -> Shape:
        square, others = require_square(self.name, shapes[0]), len(self.function.inputs) - 1
        require_shapes(self.name, shapes, [square] * (1 + self.order) + [()] * others)
        return square

    def result_is_complex(self, *operands: bool) -> bool:
        return any(operands) or self.function.outputs[0].is_complex

    def linear_groups(self, count: int) -> Sequence[tuple[int, ...]]:
        return [(1 + at,) for at in range(self.order)]

    def jvp(self, position: int, tangent: sp.Expr, result: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        if position == 0:
            if self.order == _HIGHEST_ORDER:
                raise DefinitionError(
                    f"{self.name} has derivatives in its matrix up to order {_HIGHEST_ORDER}, and "
                    f"this needs order {_HIGHEST_ORDER + 1}. The modes jvp and vjp add one order "
                    "to those inside the definition, and hvp two: build fewer `modes`."
                )
            return replace(self, order=self.order + 1)(operands[0], tangent, *operands[1:])
        if position <= self.order:
            return super().jvp(position, tangent, result, *operands)
        slope = replace(self, function=derivative(self.function, position - self.order))
        return scalars.MULTIPLY(slope(*operands), tangent)

    # The divided differences are symmetric, so the transpose in any direction is G ↦ L(Gᵀ)ᵀ.
    def transpose(self, position: int, cotangent: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        others = operands[position + 1 :]
        return TRANSPOSE(self(*operands[:position], TRANSPOSE(cotangent), *others))

    # In the eigenvectors' basis, the first derivative along E has the entries f[λᵢ, λⱼ] Eᵢⱼ, and
    # the second along E and H has Σₖ f[λᵢ, λₖ, λⱼ] (Eᵢₖ Hₖⱼ + Hᵢₖ Eₖⱼ).
    # Daleckii and Krein (1965); Bhatia, Matrix Analysis (1997), section V.3.
    def expansion(self, builder: Builder, *operands: Value) -> Value:
        apply, product = builder.apply, partial(builder.fold, MATMUL)
        matrix, arguments = operands[0], operands[1 + self.order :]
        values = apply(Eigenvalues(ordered=self.order == 2), matrix)
        vectors = apply(Eigenvectors(ordered=self.order == 2), matrix)
        adjoint = apply(scalars.CONJUGATE, apply(TRANSPOSE, vectors))
        if not self.order:
            mapped = outside_at_a_pole(
                builder, values, at_each(builder, self.function, values, arguments)
            )
            weights = apply(Window(BY_ROW, matrix.shape), mapped)
            return product([vectors, apply(scalars.MULTIPLY, weights, adjoint)])
        rotated = [product([adjoint, each, vectors]) for each in operands[1 : 1 + self.order]]
        factors = divided_differences(builder, self.function, values, arguments)
        if self.order == 1:
            middle = builder.fold(scalars.MULTIPLY, [*rotated, *factors])
        else:
            row, column = (apply(Window(by, matrix.shape), values) for by in (BY_ROW, BY_COLUMN))
            thirds = Scope(builder, {_a: row, _b: column}).lower(_a + scalars.SUBTRACT(_b, _a) / 3)
            curvatures = at_each(
                builder, derivative(derivative(self.function, 0), 0), thirds, arguments
            )
            slopes = builder.fold(scalars.MULTIPLY, factors)
            middle = apply(SECOND_DIFFERENCES, values, slopes, curvatures, *rotated)
        return product([vectors, middle, adjoint])

    def evaluate(self, *operands: Number) -> Number:
        values, vectors = eigendecomposition(operands[0])
        rotated = [vectors.conj().T @ each @ vectors for each in operands[1 : 1 + self.order]]
        difference = self._in_mpmath(operands[1 + self.order :])
        middle = filled(vectors.shape)
        with mpmath.workprec((1 + self.order) * mpmath.mp.prec):  # A quotient cancels.
            for path in np.ndindex((len(values),) * (1 + self.order)):
                steps = list(itertools.pairwise(path))
                middle[path[0], path[-1]] += difference(*sorted(values[list(path), 0])) * sum(
                    mpmath.fprod(each[at] for each, at in zip(directions, steps, strict=True))
                    for directions in itertools.permutations(rotated)
                )
        return vectors @ middle @ vectors.conj().T

    def _in_mpmath(self, arguments: Sequence[Number]) -> Callable[..., Number]:
        """The divided difference at ascending points, from its definition."""

        @cache
        def nth_derivative(order: int) -> Program:
            return derivative(nth_derivative(order - 1), 0) if order else self.function

        @cache
        def difference(*points: Number) -> Number:
            if points[0] < points[-1]:
                return (difference(*points[1:]) - difference(*points[:-1])) / (
                    points[-1] - points[0]
                )
            (value,) = Run(nth_derivative(len(points) - 1), {}, [points[0], *arguments]).outputs
            return value / mpmath.factorial(len(points) - 1)

        return difference

    def display(self, *operands: sp.Basic) -> sp.Basic:
        function, shown = self.function, sp.Symbol("f")
        if len(function) <= _LONGEST_SHOWN:
            eigenvalue = sp.Symbol(self.variable, real=True)
            given = (eigenvalue, *operands[1 + self.order :])
            known = dict(zip(map(function.symbol, function.inputs), given, strict=True))
            for line in function:
                known[line.lhs] = line.rhs.xreplace(known)
            shown = sp.Lambda(eigenvalue, function.symbol(function.outputs[0]).xreplace(known))
            operands = operands[: 1 + self.order]
        name = self.name + ("", "_derivative", "_second_derivative")[self.order]
        return nodes.call(name, self.record, operands[0].shape, shown, *operands)


class SecondDifferences(Primitive):
    """Σₖ f[λᵢ, λₖ, λⱼ] (Eᵢₖ Hₖⱼ + Hᵢₖ Eₖⱼ), from the operands: λ ascending, f[λᵢ, λⱼ],
    f″ a third of the way from λᵢ to λⱼ, E and H."""

    name = "second_differences"
    cost = FACTORIZATION_COST

    def result_shape(self, *shapes: Shape) -> Shape:
        return shapes[-1]


SECOND_DIFFERENCES = SecondDifferences()
_a, _b = sp.symbols("a b", real=True)


def at_each(
    builder: Builder, function: Program, points: Value, arguments: Sequence[Value]
) -> Value:
    (value,) = builder.call(function, points, *arguments)
    return builder.broadcast(value, points.shape)


def outside_at_a_pole(builder: Builder, values: Value, mapped: Value) -> Value:
    """log 0 is -∞, but a singular matrix has no logarithm."""
    infinite = sp.Eq(sp.Abs(_b), sp.oo, evaluate=False)
    pole = Scope(builder, {_a: values, _b: mapped}).lower(scalars.AND(sp.Eq(_a, 0), infinite))
    return builder.apply(scalars.RESTRICT, mapped, builder.apply(scalars.NOT, pole), pole)


@lower_node.register(nodes.OnEigenvalues)
def _lower(node: nodes.OnEigenvalues, scope: Scope) -> Walk[Value]:
    matrix = yield node.args[1]
    f, arguments = with_arguments(node, scope)
    return scope.builder.apply(Spectral(f), matrix, *arguments)


def with_arguments(node: nodes.OnEigenvalues, scope: Scope) -> tuple[Program, list[Value]]:
    """Its function. What does not depend on the value stays outside that, as further arguments."""
    f, inner = scope.closure(node.args[0], [ZERO]), Builder()
    f = f._replace(program=without_calls(f.program))
    if f.program.outputs[0].boolean or f.program.outputs[0].shape:
        raise DefinitionError(f"{node.caller} needs a function that gives one number for a value")
    for target, primitive, _ in f.program.statements:
        require_entrywise(target, primitive)
    arguments: list[Value] = []

    def inside(outer: Value) -> Value:
        if outer.is_complex:  # By parts, since f need not be holomorphic in it.
            parts = (scalars.REAL_PART, scalars.IMAGINARY_PART)
            a, b = (inside(scope.builder.apply(part, outer)) for part in parts)
            return Scope(inner, {_a: a, _b: b}).lower(_a + sp.I * _b)
        if isinstance(outer, Literal):
            return outer
        arguments.append(outer)
        return inner.copy_input(outer)

    eigenvalue = inner.add_input("eigenvalue", ())
    outputs = inner.call(f.program, eigenvalue, *map(inside, f.captured))
    return stabilised(inner.finish("f", outputs)), arguments
