"""Recognises the forms in recorded statements that rewrites.py rewrites."""

from collections import Counter
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial
from math import isclose
from typing import NamedTuple

import sympy as sp

from symkern.symbolic.primitives import matrices, scalars
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.primitives.indexing import Window
from symkern.symbolic.primitives.scalars import ADD, DIVIDE, MULTIPLY, NEGATE, POWER, SUBTRACT
from symkern.symbolic.primitives.stable import LENGTH
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.shapes import ONE_BY_ONE
from symkern.symbolic.programs.values import (
    CONSTANT_DIGITS,
    FALSE,
    INFINITY,
    ONE,
    ZERO,
    Literal,
    Value,
    real_number,
)

_AFFINE_STEPS = 4
_SCALING_STEPS = 3


class Affine(NamedTuple):
    """scale·core + offset, with two real numbers."""

    core: Value
    scale: sp.Expr = sp.S.One
    offset: sp.Expr = sp.S.Zero

    def has_offset(self, multiple: int) -> bool:
        """Whether the offset is this multiple of the scale, to a rounding."""
        return bool(self.scale) and isclose(self.offset / self.scale, multiple, rel_tol=2**-52)


class Factor(NamedTuple):
    """A value as rest()·base**exponent, found so many products deep."""

    base: Value
    exponent: Fraction
    rest: Callable[[], Value]
    depth: int


class Exponentials(NamedTuple):
    """A sum of exponentials with weights. Any other term counts as a weight of exp(0)."""

    shifted: Callable[[Value], Value]
    """The sum with a number taken from every exponent."""
    largest: Value
    """Among the exponents whose weight is not 0."""


class Matcher(Builder):
    """A builder that can look at what it has recorded."""

    def __init__(self) -> None:
        super().__init__()
        self.readers: Counter[Value] = Counter()
        """A sum is taken apart only where it has one, so that no work is done twice."""

    def affine(self, value: Value) -> Affine:
        steps: list[tuple[Primitive, int, sp.Expr]] = []
        while len(steps) < _AFFINE_STEPS and (producer := self.producer(value)):
            _, primitive, operands = producer
            numbers = [at for at, each in enumerate(operands) if real_number(each)]
            if primitive is NEGATE:
                steps.append((MULTIPLY, 0, sp.S.NegativeOne))
            elif len(numbers) == 1 and (
                primitive in (ADD, SUBTRACT, MULTIPLY) or (primitive, *numbers) == (DIVIDE, 1)
            ):
                steps.append((primitive, numbers[0], _exact(operands[numbers[0]])))
            else:
                break
            value = operands[numbers == [0]]
        scale, offset = sp.S.One, sp.S.Zero
        for primitive, position, number in reversed(steps):
            if primitive in (MULTIPLY, DIVIDE):
                number = number if primitive is MULTIPLY else 1 / number
                scale, offset = scale * number, offset * number
            elif primitive is SUBTRACT and position == 0:
                scale, offset = -scale, number - offset
            else:
                offset += number if primitive is ADD else -number
        return Affine(value, scale, offset)

    def argument_of(self, value: Value, function: Primitive) -> Value | None:
        return next(iter(self.operands_of(value, function)), None)

    def two_exponentials(self, value: Value) -> tuple[sp.Expr, Value, Value] | None:
        """c, a and b, if the value is c (eᵃ + eᵇ). For a constant term, b is 0."""
        form = self.affine(value)
        if (exponent := self.argument_of(form.core, scalars.EXP)) and form.has_offset(1):
            return form.scale, exponent, ZERO
        match [self.argument_of(x, scalars.EXP) for x in self.operands_of(form.core, ADD)]:
            case [first, second] if first and second and not form.offset:
                return form.scale, first, second
        return None

    def exponentials(
        self, value: Value, is_scalar: bool, steps: int = _SCALING_STEPS + 1
    ) -> Exponentials | None:
        """Only a scalar, which has one shift, can hold the sum of a matrix's entries."""
        apply, producer = self.apply, self.producer(value)
        if not producer or value.is_complex:
            return None
        _, primitive, operands = producer
        if primitive is scalars.EXP:
            subtracted = self.operands_of(operands[0], SUBTRACT)[1:]
            is_shifted = subtracted and self.argument_of(subtracted[0], scalars.STOP_GRADIENT)
            return None if is_shifted else self._exponential(*operands)
        if not steps:
            return None
        inside = partial(self.exponentials, is_scalar=is_scalar, steps=steps - 1)
        if primitive in (ADD, SUBTRACT):
            return self._joined(self.terms(value, ADD, SUBTRACT), inside)
        if primitive is matrices.SUM and is_scalar and (entries := inside(operands[0])):
            exponents = self.broadcast(entries.largest, operands[0].shape)
            largest = apply(matrices.LARGEST_ENTRY, exponents)
            return Exponentials(lambda shift: apply(primitive, entries.shifted(shift)), largest)
        if primitive in (MULTIPLY, DIVIDE):
            for inner, weight in (operands, operands[::-1])[: 1 + (primitive is MULTIPLY)]:
                if not self._may_overflow(weight) and (found := inside(inner)):
                    return self._weighted(found, primitive, weight)
        return None

    def _exponential(self, exponent: Value) -> Exponentials:
        def shifted(shift: Value) -> Value:
            return self.apply(scalars.EXP, self.apply(SUBTRACT, exponent, shift))

        return Exponentials(shifted, exponent)

    def _may_overflow(self, weight: Value) -> bool:
        """Shifting the term beside such a weight would turn the NaN of ∞·0 into a quiet ∞."""
        parts = self.operands_of(weight, DIVIDE) or (weight,)
        sums = (self.argument_of(each, matrices.SUM) or each for each in parts)
        return any(overflowing(self, each) for each in sums)

    def _weighted(self, terms: Exponentials, primitive: Primitive, weight: Value) -> Exponentials:
        apply = self.apply
        is_idle = apply(scalars.EQUAL, weight, ZERO) if primitive is MULTIPLY else FALSE

        def shifted(shift: Value) -> Value:
            """A term of weight 0 has no say in the shift, and may overflow by it."""
            term = terms.shifted(shift)
            is_lost = apply(scalars.AND, is_idle, apply(scalars.EQUAL, term, INFINITY))
            return apply(primitive, apply(scalars.SELECT, is_lost, _HUGE, term), weight)

        return Exponentials(shifted, apply(scalars.SELECT, is_idle, Literal(-sp.oo), terms.largest))

    def _joined(
        self, terms: list[tuple[Primitive, Value]], inside: Callable[[Value], Exponentials | None]
    ) -> Exponentials | None:
        found = [inside(term) for _, term in terms]
        if not any(found):
            return None
        parts = [
            part or self._weighted(self._exponential(ZERO), MULTIPLY, term)
            for part, (_, term) in zip(found, terms, strict=True)
        ]

        def shifted(shift: Value) -> Value:
            total = parts[0].shifted(shift)
            for part, (sign, _) in zip(parts[1:], terms[1:], strict=True):
                total = self.apply(sign, total, part.shifted(shift))
            return total

        return Exponentials(shifted, self.apply(scalars.MAX, *(part.largest for part in parts)))

    def terms(self, value: Value, *joining: Primitive) -> list[tuple[Primitive, Value]]:
        """The operands of nested sums from left to right, each with the sign before it."""
        terms, pending = [], [(joining[0], value)]
        while pending:
            sign, term = pending.pop()
            producer = self.producer(term)
            is_own = term is value or (self.readers[term] <= 1 and sign is joining[0])
            if is_own and producer and producer.primitive in joining:
                first, *others = producer.operands
                pending += [*((producer.primitive, each) for each in others[::-1]), (sign, first)]
            else:
                terms.append((sign, term))
        return terms

    def factors(self, value: Value, depth: int = 2) -> Iterator[Factor]:
        """The ways to single out one factor of a product."""
        base, exponent = value, Fraction(1)
        power = self.operands_of(value, POWER)
        if root := self.argument_of(value, scalars.SQRT):
            base, exponent = root, Fraction(1, 2)
        elif power and (number := real_number(power[1])) and (2 * number).is_integer():
            base, exponent = power[0], Fraction(number)
        yield Factor(base, exponent, lambda: ONE, 0)
        producer = self.producer(value)
        if not (depth and producer and producer.primitive in (MULTIPLY, DIVIDE, NEGATE)):
            return
        _, primitive, operands = producer

        def with_rest(position: int, rest: Callable[[], Value]) -> Value:
            return self.apply(primitive, *operands[:position], rest(), *operands[position + 1 :])

        for at, operand in enumerate(operands):
            sign = -1 if (primitive, at) == (DIVIDE, 1) else 1
            deeper = int(primitive is not NEGATE)
            for base, exponent, rest, found in self.factors(operand, depth - deeper):
                yield Factor(base, sign * exponent, partial(with_rest, at, rest), found + deeper)

    def squared_legs(self, value: Value, steps: int = _SCALING_STEPS) -> list[Value] | None:
        """The values whose squares add up to this one. Those of a whole matrix come as its norm."""
        legs: list[Value] = []
        for _, term in self.terms(value, ADD):
            if not (own := self._root_of_term(term, steps)):
                return None
            legs += own
        return legs

    def _root_of_term(self, term: Value, steps: int) -> list[Value] | None:
        if self._is_positive(term):
            return [self.apply(scalars.SQRT, term)]
        if not (producer := self.producer(term)) or term.is_complex:
            return None
        _, primitive, operands = producer
        if primitive is POWER and (exponent := real_number(operands[1])) and exponent % 2 == 0:
            return [self.apply(POWER, operands[0], Literal(sp.Integer(exponent / 2)))]
        if primitive is MULTIPLY and operands[0] is operands[1]:
            return [operands[0]]
        if matrix := self._gram_factor(term):
            return [self.broadcast(self.apply(matrices.NORM, matrix), term.shape)]
        if not steps:
            return None
        if primitive is ADD:
            return self.squared_legs(term, steps - 1)
        if primitive is matrices.SUM and (legs := self.squared_legs(operands[0], steps - 1)):
            whole = (self.broadcast(leg, operands[0].shape) for leg in legs)
            return [self.apply(matrices.NORM, leg) for leg in whole]
        if primitive in (MULTIPLY, DIVIDE):
            for inner, weight in (operands, operands[::-1])[: 1 + (primitive is MULTIPLY)]:
                if self._is_positive(weight) and (legs := self.squared_legs(inner, steps - 1)):
                    root = self.apply(scalars.SQRT, weight)
                    return [self.apply(primitive, leg, root) for leg in legs]
        if primitive is MULTIPLY:  # (c x) x
            for inner, leg in (operands, operands[::-1]):
                form = self.affine(inner)
                if form.core is leg and form.scale > 0 and not form.offset:
                    return [
                        self.apply(MULTIPLY, self.apply(scalars.SQRT, Literal(form.scale)), leg)
                    ]
        return None

    def _gram_factor(self, value: Value) -> Value | None:
        """A, if the value is the trace of AᵀA or AAᵀ. That of a 1×1 matrix is its entry."""
        producer = self.producer(value)
        if producer and isinstance(producer.primitive, (Window, matrices.Trace)):
            is_entry = isinstance(producer.primitive, Window)
            if is_entry and producer.operands[0].shape != ONE_BY_ONE:
                return None
            (value,) = producer.operands
        elif value.shape != ONE_BY_ONE:
            return None
        factors = self.operands_of(value, matrices.MATMUL)
        for one, other in (factors, factors[::-1]) if factors else ():
            if self.argument_of(one, matrices.TRANSPOSE) is other:
                return other
        return None

    def _is_positive(self, value: Value) -> bool:
        producer = self.producer(value)
        is_size = producer and isinstance(producer.primitive, matrices.Size)
        return bool(is_size) or (real_number(value) or 0) > 0

    def square_of_length(self, value: Value, steps: int = _SCALING_STEPS) -> Value | None:
        """The square of a length or of a multiple of one, without the root and its kink."""
        if not (legs := self._legs(value, steps)):
            return None
        squares = []
        for leg, is_whole in legs:
            parts = [leg]
            if leg.is_complex:
                parts = [self.apply(x, leg) for x in (scalars.REAL_PART, scalars.IMAGINARY_PART)]
            square = self.total(
                [
                    self.square_of_length(each, steps) or self.apply(POWER, each, _TWO)
                    for each in parts
                ]
            )
            squares.append(self.apply(matrices.SUM, square) if is_whole else square)
        return self.total(squares)

    def _legs(self, value: Value, steps: int) -> list[tuple[Value, bool]]:
        """Each with whether it is a matrix whose entries all count."""
        if not (producer := self.producer(value)) or value.is_complex:
            return []
        _, primitive, operands = producer
        if primitive in LENGTHS:
            return [(each, primitive is matrices.NORM) for each in operands]
        if steps and primitive in (NEGATE, MULTIPLY, DIVIDE) and not value.shape:
            for at in range(1 + (primitive is MULTIPLY)):
                if legs := self._legs(operands[at], steps - 1):
                    return [
                        (self.apply(primitive, *operands[:at], leg, *operands[at + 1 :]), is_whole)
                        for leg, is_whole in legs
                    ]
        return []


_SEARCH_DEPTH = 6
"""How many statements may lie between an overflow and the function that levels it off."""

LENGTHS = (LENGTH, scalars.HYPOT, scalars.ABS, matrices.NORM)
_TWO, _HUGE = Literal(sp.Integer(2)), Literal(sp.Float(3e38))


def _exact(literal: Value) -> sp.Expr:
    """So that SymPy does not round a product of two floats."""
    assert isinstance(literal, Literal)
    return sp.Float(literal.value, CONSTANT_DIGITS) if literal.value.is_Float else literal.value


def overflowing(builder: Builder, value: Value) -> list[Value]:
    """The results of fast-growing functions that reach a value through arithmetic."""
    origins: dict[Value, None] = {}
    frontier = [value]
    for _ in range(_SEARCH_DEPTH):
        statements = filter(None, map(builder.producer, dict.fromkeys(frontier)))
        frontier = []
        for target, primitive, operands in statements:
            if not isinstance(primitive, Elementwise) or target.is_complex:
                continue
            polynomial = primitive is scalars.POWER and isinstance(operands[1], Literal)
            if primitive.grows and not polynomial:
                origins[target] = None
            elif polynomial or primitive.linear or primitive in (scalars.SQRT, scalars.ABS):
                frontier += operands[: 1 if primitive is scalars.DIVIDE else None]
    return list(origins)
