"""Derives the condition under which an item is outside an op's domain.

A fault counts only if it reaches an output, so one in a branch that is not taken does not.
"""

from collections.abc import Sequence
from functools import reduce

import sympy as sp

from symkern.symbolic.lowering import Scope, bind_symbols
from symkern.symbolic.primitives import scalars
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.primitives.tables import GATHER, Lookup, is_inside
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.conditions import ConditionSets
from symkern.symbolic.programs.program import Statement
from symkern.symbolic.programs.values import FALSE, Value


def outside_domain(
    builder: Builder, statements: Sequence[Statement], outputs: Sequence[Value]
) -> Value:
    """Record the scalar condition that some output met a primitive outside its domain."""
    faults = _Faults(builder)
    for statement in statements:
        faults.propagate(statement)
    return faults.record(faults.per_item(faults.reaching(outputs) | faults.not_integers(outputs)))


class _Faults(ConditionSets):
    """Which conditions spoil which values."""

    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self._spoiling: dict[Value, int] = {}

    def propagate(self, statement: Statement) -> None:
        target, primitive, operands = statement
        if primitive is scalars.SELECT:
            test, *branches = operands
            first, second = (self.reaching([branch]) for branch in branches)
            common = first & second
            either = (self.record(first ^ common), self.record(second ^ common))
            faults = self.reaching([test]) | common
            if first != second:
                faults |= self.single(self._choose(test, *either))
        elif isinstance(primitive, Elementwise) and target.integer:
            faults = self.reaching(operands)
        elif isinstance(primitive, Elementwise):
            symbols = dict(zip(primitive.placeholders(len(operands)), operands, strict=True))
            outside = sp.false if any(each.is_complex for each in operands) else primitive.outside
            own = Scope(self._builder, symbols).lower(
                primitive.outside if primitive is scalars.RESTRICT else outside
            )
            faults = self.reaching(operands) | self.single(own) | self.not_integers(operands)
        else:
            whole = operands[:1] if isinstance(primitive, Lookup) else operands
            faults = self.per_item(self.reaching(whole)) | self.reaching(operands[len(whole) :])
            if primitive is GATHER:
                inside = is_inside(self._builder, *operands)
                faults |= self.single(self._builder.apply(scalars.NOT, inside))
            elif primitive.failure:
                scope, arguments = bind_symbols(self._builder, *operands)
                faults |= self.single(scope.lower(primitive.fault(*arguments)))
        self._spoiling[target] = faults

    def reaching(self, values: Sequence[Value]) -> int:
        return reduce(int.__or__, (self._spoiling.get(value, 0) for value in values), 0)

    def not_integers(self, values: Sequence[Value]) -> int:
        """An integer passes a fault on as NaN does, so it is tested only where it is used."""
        integers = (x for x in values if x.integer and not self._is_constant(x))
        tests = (self._builder.apply(scalars.NOT_EQUAL, each, each) for each in integers)
        return reduce(int.__or__, map(self.single, tests), 0)

    def _is_constant(self, value: Value) -> bool:
        producer = self._builder.producer(value)
        return bool(producer and not producer.operands)

    def _choose(self, test: Value, first: Value, second: Value) -> Value:
        apply = self._builder.apply
        taken = apply(scalars.AND, test, first) if first != FALSE else FALSE
        other = apply(scalars.AND, apply(scalars.NOT, test), second) if second != FALSE else FALSE
        return apply(scalars.OR, taken, other)
