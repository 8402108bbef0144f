"""Decides which steps compute in integers, and converts the operands of the others.

Integer inputs and what is made of them are integers. Literals and sizes are reals, until they meet
an integer or serve as an index.
"""

from dataclasses import replace
from enum import IntEnum
from functools import reduce
from typing import NamedTuple

import sympy as sp

from symkern.core.errors import DefinitionError
from symkern.core.interface import NOT_AN_INTEGER
from symkern.symbolic.primitives import columns, indexing, matrices, scalars
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.primitives.custom import WithRule
from symkern.symbolic.primitives.integers import FLOOR_DIVIDE, TO_INTEGER, TO_REAL, Count, Range
from symkern.symbolic.primitives.scalars import (
    ADD,
    CEILING,
    DIVIDE,
    FLOOR,
    MULTIPLY,
    NEGATE,
    POWER,
    SUBTRACT,
)
from symkern.symbolic.primitives.tables import Gather
from symkern.symbolic.programs.program import Statement
from symkern.symbolic.programs.recording import Recording
from symkern.symbolic.programs.values import Literal, Value, equals

# These give integers for integers, or compare them exactly.
_CLOSED_FUNCTIONS = {
    *(ADD, SUBTRACT, NEGATE, MULTIPLY, scalars.MOD, scalars.ABS, scalars.MAX, scalars.MIN),
    *(scalars.SELECT, *scalars.STOPS),
    *(scalars.LESS, scalars.LESS_EQUAL, scalars.EQUAL, scalars.NOT_EQUAL),
}
_CLOSED_CLASSES = (
    *(indexing.Window, indexing.Assemble, indexing.Regroup, matrices.Transpose, matrices.Fill),
    *(matrices.Sum, matrices.LargestEntry, columns.ColumnReduction, columns.Recurrence, Gather),
)
_ROUNDINGS = (FLOOR, CEILING)
_EXACT_CONSTANT = 2**24
"""A constant matrix has the kernel's precision, and float32 holds every integer up to this."""


class _Origin(IntEnum):
    """What a number is made of. Of its parts, the greatest counts."""

    CONSTANTS = 0
    INTEGERS = 1
    ROUNDED_REALS = 2
    """It can be an index, and is a real in every other use."""


class _Fraction(NamedTuple):
    """A value as a quotient of integers."""

    numerator: Value
    denominator: Value | None
    """None for a whole number that no real has entered."""
    origin: _Origin


class IntegerTyping(Recording):
    def __init__(self) -> None:
        super().__init__()
        self._fractions: dict[Value, _Fraction | None] = {}
        self._has_integers = False

    def apply(self, primitive: Primitive, *operands: Value) -> Value:
        if primitive.index_count:
            operands = (
                *_data(primitive, operands),
                *map(self.as_index, _indices(primitive, operands)),
            )
        if primitive is TO_REAL and not operands[0].integer:
            return operands[0]
        if any(each.integer for each in _data(primitive, operands)):
            self._has_integers = True
            return self._of_integers(primitive, operands)
        result = super().apply(primitive, *operands)
        if primitive in _ROUNDINGS and self._has_integers:  # As in k // 2, which is floor(k/2).
            rounded = self._fraction(result)
            return rounded.numerator if rounded and rounded.origin is _Origin.INTEGERS else result
        return result

    def as_real(self, value: Value) -> Value:
        return self.apply(TO_REAL, value) if value.integer else value

    def as_index(self, value: Value, what: str = "an index") -> Value:
        fraction = self._fraction(value)
        if not (fraction and self._has_no_rest(fraction)):
            raise DefinitionError(
                f"{what} must be an integer, and {self._called(value)} is not known to be one. "
                'Declare an input as in integer=["k"], divide with //, or round with sp.floor.'
            )
        return fraction.numerator

    def count(self, extent: sp.Expr | int) -> Value:
        return self.apply(Count(sp.sympify(extent)))

    def _called(self, value: Value) -> str:
        if isinstance(value, Literal):
            return str(value.value)
        return "this computed value" if self.producer(value) else value.name

    def _of_integers(self, primitive: Primitive, operands: tuple[Value, ...]) -> Value:
        if primitive in (TO_REAL, FLOOR_DIVIDE) or isinstance(primitive, WithRule):
            return super().apply(primitive, *operands)
        if primitive in (*_ROUNDINGS, TO_INTEGER):
            return operands[0]
        if primitive is POWER and (exponent := _small_exponent(operands[1])):
            return self.fold(MULTIPLY, [operands[0]] * exponent)
        if primitive is POWER and equals(operands[0], -1):  # A real would lose the last bit.
            is_odd = self.apply(scalars.MOD, operands[1], two := self.count(2))
            return self.as_real(self.apply(SUBTRACT, self.count(1), self._product(two, is_odd)))
        data, indices = _data(primitive, operands), _indices(primitive, operands)
        if _is_closed(primitive) and all(each.boolean or self.is_whole(each) for each in data):
            if primitive is MULTIPLY and (simpler := self.simplified(primitive, operands)):
                return self.as_index(simpler)  # The factor 1 that every product starts from.
            typed = [each if each.boolean else self.as_index(each) for each in data]
            return super().apply(primitive, *typed, *indices)
        return super().apply(primitive, *map(self.as_real, data), *indices)

    def _has_no_rest(self, fraction: _Fraction) -> bool:
        return fraction.denominator is None or fraction.denominator is self.count(1)

    def is_whole(self, value: Value) -> bool:
        """Whether it is an integer, or would be one if it met another."""
        fraction = self._fraction(value)
        return bool(fraction and not fraction.denominator and fraction.origin <= _Origin.INTEGERS)

    def _fraction(self, value: Value) -> _Fraction | None:
        pending = [value]
        while value not in self._fractions:  # Without recursion: a chain of sums may be long.
            top = pending[-1]
            statement = None if top.integer else self.producer(top)
            parts = _parts(statement) if statement else []
            if unseen := [each for each in parts if each not in self._fractions]:
                pending += unseen
            elif top not in self._fractions:
                with self.naming(""):
                    self._fractions[top] = (
                        self._computed(statement, parts) if statement else self._given(top)
                    )
            else:
                pending.pop()
        return self._fractions[value]

    def _given(self, value: Value) -> _Fraction | None:
        if not isinstance(value, Literal):
            return _Fraction(value, None, _Origin.INTEGERS) if value.integer else None
        number = value.value
        if not number.is_Rational or max(abs(number.p), number.q) >= -NOT_AN_INTEGER:
            return None
        denominator = None if number.is_Integer else self.count(number.q)
        return _Fraction(self.count(number.p), denominator, _Origin.CONSTANTS)

    def _computed(self, statement: Statement, parts: list[Value]) -> _Fraction | None:
        target, primitive, operands = statement
        source = self.producer(operands[0]) if operands else None
        if primitive is TO_REAL and isinstance(source and source.primitive, Range):
            return _Fraction(operands[0], None, _Origin.CONSTANTS)  # The index of a Sum.
        if primitive is TO_REAL:
            return _Fraction(operands[0], self.count(1), _Origin.INTEGERS)
        if isinstance(primitive, matrices.Size):
            return _Fraction(self.count(primitive.extent), None, _Origin.CONSTANTS)
        if isinstance(primitive, matrices.Constant) and primitive.has_integers:
            return _Fraction(self._exactly(primitive), None, _Origin.CONSTANTS)
        known = [fraction for each in parts if (fraction := self._fractions[each])]
        if not parts or len(known) < len(parts):
            is_whole = primitive in _ROUNDINGS or _holds_whole_numbers(primitive)
            index = super().apply(TO_INTEGER, target) if is_whole else None
            return _Fraction(index, None, _Origin.ROUNDED_REALS) if index else None
        origin = max(each.origin for each in known)
        if primitive in _ROUNDINGS:
            return _Fraction(self._rounded(primitive, *known), None, origin)
        if _is_closed(primitive) and all(map(self._has_no_rest, known)):
            numerators = dict(zip(parts, (each.numerator for each in known), strict=True))
            whole = self.apply(primitive, *(numerators.get(each, each) for each in operands))
            below = next((each.denominator for each in known if each.denominator), None)
            return _Fraction(whole, below, origin)
        quotient = self._arithmetic(statement, *known)
        return quotient and _Fraction(*quotient, origin)

    def _exactly(self, table: matrices.Constant) -> Value:
        """In digits that either precision holds."""
        if all(abs(each) <= _EXACT_CONSTANT for each in table.entries):
            return Recording.apply(self, TO_INTEGER, self.apply(table))
        parts = zip(*(divmod(each, _EXACT_CONSTANT) for each in table.entries), strict=True)
        high, low = (self._exactly(replace(table, entries=each)) for each in parts)
        return self.apply(ADD, self._product(high, self.count(_EXACT_CONSTANT)), low)

    # ⌈a/b⌉ = -⌊-a/b⌋
    def _rounded(self, rounding: Primitive, fraction: _Fraction) -> Value:
        above, below, _ = fraction
        if not below or self._has_no_rest(fraction):
            return above
        if rounding is FLOOR:
            return self.apply(FLOOR_DIVIDE, above, below)
        return self.apply(NEGATE, self.apply(FLOOR_DIVIDE, self.apply(NEGATE, above), below))

    def _arithmetic(
        self, statement: Statement, *known: _Fraction
    ) -> tuple[Value, Value | None] | None:
        """With a/b and c/d."""
        _, primitive, operands = statement
        (a, b, _), (c, d, _), times = known[0], known[-1], self._product
        if primitive is NEGATE:
            return self.apply(NEGATE, a), b
        if primitive in (ADD, SUBTRACT) and b is d:
            return self.apply(primitive, a, c), b
        if primitive in (ADD, SUBTRACT):
            return self.apply(primitive, times(a, d), times(c, b)), times(b, d)
        if primitive is MULTIPLY:
            return times(a, c), times(b, d)
        if primitive is DIVIDE:
            return times(a, d), times(b, c)
        if primitive is POWER and (exponent := _small_exponent(operands[1])):
            return times(*[a] * exponent), b and times(*[b] * exponent)
        return None

    def _product(self, *factors: Value | None) -> Value:
        one = self.count(1)
        others = [each for each in factors if each and each is not one]
        return reduce(lambda a, b: self.apply(MULTIPLY, a, b), others or [one])


def _data(primitive: Primitive, operands: tuple[Value, ...]) -> tuple[Value, ...]:
    return operands[: len(operands) - primitive.index_count]


def _indices(primitive: Primitive, operands: tuple[Value, ...]) -> tuple[Value, ...]:
    return operands[len(operands) - primitive.index_count :]


def _is_closed(primitive: Primitive) -> bool:
    return isinstance(primitive, _CLOSED_CLASSES) or primitive in _CLOSED_FUNCTIONS


def _parts(statement: Statement) -> list[Value]:
    """The operands from whose fractions the target's may follow."""
    target, primitive, operands = statement
    if target.boolean or not (_is_closed(primitive) or primitive in (DIVIDE, POWER, *_ROUNDINGS)):
        return []
    return [each for each in _data(primitive, operands) if not each.boolean]


def _small_exponent(value: Value) -> int:
    """0 unless it is a positive literal integer to which some integer beyond 1 can be raised."""
    is_small = isinstance(value, Literal) and value.value.is_Integer and 0 < value.value < 63
    return int(value.value) if is_small and isinstance(value, Literal) else 0


def _holds_whole_numbers(primitive: Primitive) -> bool:
    return isinstance(primitive, matrices.Constant) and all(
        float(each).is_integer() and abs(each) <= _EXACT_CONSTANT for each in primitive.entries
    )
