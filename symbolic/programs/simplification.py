"""Equal values that are cheaper than a new statement. Each holds for NaN and infinity too."""

from collections.abc import Sequence

import sympy as sp

from symkern.symbolic.primitives import matrices, scalars
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.primitives.indexing import Assemble, Placement, Window
from symkern.symbolic.primitives.integers import Count, Range
from symkern.symbolic.programs.recording import Recording
from symkern.symbolic.programs.values import (
    CONSTANT_DIGITS,
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Literal,
    Value,
    complex_literal,
    equals,
)

_INVOLUTIONS = (matrices.TRANSPOSE, scalars.CONJUGATE, scalars.NEGATE, scalars.NOT)


def simplified(builder: Recording, primitive: Primitive, operands: Sequence[Value]) -> Value | None:
    if primitive in _INVOLUTIONS and (inner := builder.operands_of(operands[0], primitive)):
        return inner[0]
    if primitive is scalars.TO_COMPLEX:  # Never folded: a literal on the real axis is real.
        return operands[0] if operands[0].is_complex else None
    if isinstance(primitive, Elementwise):
        return (
            _of_parts(builder, primitive, operands[0])
            or _of_choices(builder, primitive, operands)
            or _of_arithmetic(builder, primitive, operands)
            or _folded(
                primitive, [_known(builder, x) if primitive.boolean else x for x in operands]
            )
        )
    if isinstance(primitive, Window) and not primitive.shape:
        return _entry(builder, operands[0], *primitive.placement.origin)
    if isinstance(primitive, matrices.Size) and primitive.extent.is_Integer:
        return Literal(primitive.extent)
    return None


def _of_parts(builder: Recording, primitive: Elementwise, operand: Value) -> Value | None:
    if operand.is_complex:
        return None
    if primitive is scalars.IMAGINARY_PART:
        return builder.broadcast(ZERO, operand.shape)
    return operand if primitive in (scalars.REAL_PART, scalars.CONJUGATE) else None


def _of_choices(
    builder: Recording, primitive: Elementwise, operands: Sequence[Value]
) -> Value | None:
    if primitive is scalars.SELECT:
        test, taken, otherwise = operands
        if opposite := builder.operands_of(test, scalars.NOT):
            return builder.apply(primitive, *opposite, otherwise, taken)
        if test in (TRUE, FALSE):
            return taken if test == TRUE else otherwise
    elif primitive is scalars.NOT_EQUAL and operands[1] == ZERO:
        marked = builder.operands_of(operands[0], scalars.SELECT)
        return marked[0] if marked[1:] == (ONE, ZERO) else None
    elif primitive in (scalars.AND, scalars.OR):
        neutral = TRUE if primitive is scalars.AND else FALSE
        for one, other in (operands, operands[::-1]):
            if one in (neutral, other):
                return other
            if one in (TRUE, FALSE):
                return one
    return None


def _of_arithmetic(
    builder: Recording, primitive: Elementwise, operands: Sequence[Value]
) -> Value | None:
    apply = builder.apply
    if primitive is scalars.ADD:
        for one, other in (operands, operands[::-1]):
            if negated := builder.operands_of(other, scalars.NEGATE):
                return apply(scalars.SUBTRACT, one, *negated)
    elif primitive is scalars.SUBTRACT:
        if equals(operands[1], 0):
            return operands[0]
        if negated := builder.operands_of(operands[1], scalars.NEGATE):
            return apply(scalars.ADD, operands[0], *negated)
    elif primitive in (scalars.MULTIPLY, scalars.DIVIDE):
        for other, one in (operands, operands[::-1])[: 1 + (primitive is scalars.MULTIPLY)]:
            if equals(one, 1):
                return other
            if equals(one, -1):
                return apply(scalars.NEGATE, other)
    elif primitive is scalars.POWER:
        if equals(operands[1], 0):
            return ONE
        if equals(operands[1], 1):
            return operands[0]
    elif primitive is scalars.ABS and (negated := builder.operands_of(operands[0], scalars.NEGATE)):
        return apply(primitive, *negated)
    return None


def _entry(builder: Recording, matrix: Value, row: sp.Expr, column: sp.Expr) -> Value | None:
    """An entry from where it lay before it was moved."""
    if not (producer := builder.producer(matrix)):
        return None
    _, primitive, operands = producer
    if primitive is matrices.TRANSPOSE:
        return builder.apply(Window(Placement((column, row)), ()), *operands)
    if isinstance(primitive, Window):
        row, column = map(sp.expand, primitive.placement.locate(row, column))
        return builder.apply(Window(Placement((row, column)), ()), *operands)
    if isinstance(primitive, matrices.Fill):
        return operands[0]
    if isinstance(primitive, Range) and row.is_Integer:
        return builder.apply(Count(row))
    if isinstance(primitive, Assemble) and row.is_Integer and column.is_Integer:
        if primitive.by_origin is None or any(piece.shape for piece in operands):
            return None
        pieces = [operands[at] for at in primitive.by_origin.get((row, column), ())]
        return builder.as_field(builder.total(pieces or [ZERO]), matrix.is_complex)
    return None


def _known(builder: Recording, value: Value) -> Value:
    """A fixed integer as a literal."""
    producer = builder.producer(value)
    count = producer.primitive if producer else None
    return Literal(count.extent) if type(count) is Count and count.extent.is_Integer else value


def _folded(primitive: Elementwise, operands: Sequence[Value]) -> Literal | None:
    """The result for literal operands, if it is a finite number or a truth value."""
    numbers = [operand.value for operand in operands if isinstance(operand, Literal)]
    if len(numbers) < len(operands) or sp.nan in numbers:
        return None
    # SymPy would round the result to the precision of a Float operand.
    exact = [sp.Float(each, CONSTANT_DIGITS) if each.is_Float else each for each in numbers]
    value = primitive.formula_for(*exact)
    if primitive.boolean:
        return Literal(value) if value in (sp.true, sp.false) else None
    if any(operand.is_complex for operand in operands):
        return complex_literal(value, CONSTANT_DIGITS)
    if not value.is_Rational:
        value = value.evalf(CONSTANT_DIGITS)
    return Literal(value) if value.is_Rational or value.is_Float else None
