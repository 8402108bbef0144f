"""Derives the condition under which an item is outside an op's domain.

A fault counts only if it reaches an output, so one in a branch that is not taken does not.
"""

from collections.abc import Sequence
from functools import reduce

import sympy as sp

from symkern.symbolic.builder import Builder
from symkern.symbolic.differentiation import bind_symbols
from symkern.symbolic.lowering import Scope
from symkern.symbolic.primitives import matrices, scalars
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.program import Statement
from symkern.symbolic.values import FALSE, Value


def outside_domain(
    builder: Builder, statements: Sequence[Statement], outputs: Sequence[Value]
) -> Value:
    """Record the scalar condition that some output met a primitive outside its domain."""
    faults = _Faults(builder)
    for statement in statements:
        faults.propagate(statement)
    return faults.condition(faults.per_item(faults.reaching(outputs)))


class _Faults:
    """Which conditions spoil which values. A set of conditions is a bit mask, so that
    following them through a long program records nothing."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._bits: dict[Value, int] = {}
        self._conditions: list[Value] = []
        self._per_entry = 0
        self._spoiling: dict[Value, int] = {}

    def propagate(self, statement: Statement) -> None:
        target, primitive, operands = statement
        if primitive is scalars.SELECT:
            test, *branches = operands
            first, second = (self.reaching([branch]) for branch in branches)
            common = first & second
            either = (self.condition(first ^ common), self.condition(second ^ common))
            faults = self.reaching([test]) | common
            if first != second:
                faults |= self._bit(self._choose(test, *either))
        elif isinstance(primitive, Elementwise):
            symbols = dict(zip(primitive.placeholders(len(operands)), operands, strict=True))
            outside = sp.false if any(each.is_complex for each in operands) else primitive.outside
            own = Scope(self._builder, symbols).lower(
                primitive.outside if primitive is scalars.RESTRICT else outside
            )
            faults = self.reaching(operands) | self._bit(own)
        else:
            faults = self.per_item(self.reaching(operands))
            if primitive.expensive:
                scope, arguments = bind_symbols(self._builder, *operands)
                faults |= self._bit(scope.lower(primitive.fault(*arguments)))
        self._spoiling[target] = faults

    def reaching(self, values: Sequence[Value]) -> int:
        return reduce(int.__or__, (self._spoiling.get(value, 0) for value in values), 0)

    def per_item(self, faults: int) -> int:
        """The same faults, with each matrix of conditions reduced to one."""
        reduced = faults & ~self._per_entry
        for condition in self._members(faults & self._per_entry):
            reduced |= self._bit(self._builder.apply(matrices.ANY, condition))
        return reduced

    def condition(self, faults: int) -> Value:
        return self._builder.fold(scalars.OR, [FALSE, *self._members(faults)])

    def _choose(self, test: Value, first: Value, second: Value) -> Value:
        apply = self._builder.apply
        taken = apply(scalars.AND, test, first) if first != FALSE else FALSE
        other = apply(scalars.AND, apply(scalars.NOT, test), second) if second != FALSE else FALSE
        return apply(scalars.OR, taken, other)

    def _members(self, faults: int) -> list[Value]:
        members = []
        while faults:
            lowest = faults & -faults
            members.append(self._conditions[lowest.bit_length() - 1])
            faults ^= lowest
        return members

    def _bit(self, condition: Value) -> int:
        producer = self._builder.producer(condition)
        if condition == FALSE or (
            producer and producer.primitive is scalars.AND and FALSE in producer.operands
        ):
            return 0
        if condition not in self._bits:
            self._bits[condition] = 1 << len(self._conditions)
            self._conditions.append(condition)
            if condition.shape:
                self._per_entry |= self._bits[condition]
        return self._bits[condition]
