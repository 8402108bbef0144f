"""Where a term of a derivative is 0 although it computes as 0·∞.

No rule takes every such product for 0: the slope of cos(√x) at 0 is one too, and is -½. Each
class here knows one cause for which 0 is right.
"""

from collections.abc import Mapping
from functools import partial

import sympy as sp

from symkern.symbolic.primitives import matrices, scalars
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.primitives.indexing import Regroup, Window
from symkern.symbolic.primitives.tables import Gather
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.conditions import ConditionSets
from symkern.symbolic.programs.program import Statement
from symkern.symbolic.programs.values import FALSE, INFINITY, TRUE, ZERO, Value, real_number
from symkern.symbolic.stabilisation.patterns import overflowing


class ConstantBranches:
    """A value that comes from a constant branch stands still: sqrt(Max(x, 0)) is flat left of 0."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._conditions: dict[Value, Value] = {}

    def mask(self, operand: Value, slope: Value) -> Value:
        return self._builder.apply(
            scalars.SELECT, self._conditions.get(operand, FALSE), ZERO, slope
        )

    def note(self, statement: Statement, masks: Mapping[int, Value]) -> None:
        """`masks` says, for each operand that contributes, where it is a branch not taken."""
        inherited = [self._conditions.get(statement.operands[at], FALSE) for at in masks]
        branches = sum(not each.boolean for each in statement.operands)
        if masks and (len(masks) < branches or set(inherited) != {FALSE}):
            each = map(partial(self._builder.apply, scalars.OR), masks.values(), inherited)
            self._conditions[statement.target] = self._builder.fold(scalars.AND, each)


class ZeroSeeds:
    """A value stands still if the inputs that it depends on do: x**y has no slope in y for a
    negative x, and needs none along (1, 0). The masks are not linear, and so have no transpose."""

    def __init__(self, builder: Builder, seeds: Mapping[Value, Value]) -> None:
        self._builder, self._sets = builder, ConditionSets(builder)
        self._seeds = set(seeds)
        self._moving = {each: self._nonzero(tangent) for each, tangent in seeds.items()}

    def note(self, statement: Statement, tangent: Value) -> None:
        target, primitive, operands = statement
        moves_entries = isinstance(primitive, (Window, matrices.Transpose, Regroup, Gather))
        if moves_entries and operands[0] in self._seeds:
            self._seeds.add(target)
            self._moving[target] = self._nonzero(tangent)
            return
        moving = 0
        for operand in operands:
            moving |= self._moving.get(operand, 0)
        entrywise = isinstance(primitive, Elementwise)
        self._moving[target] = moving if entrywise else self._sets.per_item(moving)

    def moves(self, statement: Statement, position: int) -> Value:
        """Where an operand moves, if the slope in it can be infinite or NaN at a finite value."""
        _, primitive, operands = statement
        assert isinstance(primitive, Elementwise)
        exponent = real_number(operands[1]) if primitive is scalars.POWER else None
        is_tame = primitive.linear or (exponent is not None and exponent >= 1)
        if is_tame or primitive.outside is sp.false or operands[position] not in self._moving:
            return TRUE
        return self._sets.record(self._moving[operands[position]])

    def _nonzero(self, tangent: Value) -> int:
        return self._sets.single(self._builder.apply(scalars.NOT_EQUAL, tangent, ZERO))


def saturated(builder: Builder, statement: Statement, position: int, slope: Value) -> Value:
    """Where a function has levelled off while its operand's slope overflows, as in exp(-exp(x)).

    A pole is no such cause: 1/(1/x + 1) has slope 1 at 0.
    """
    _, primitive, operands = statement
    assert isinstance(primitive, Elementwise)
    operand, apply = operands[position], builder.apply
    if not primitive.levels_off or (position,) in primitive.linear or slope.is_complex:
        return FALSE
    if not (origins := overflowing(builder, operand)) or _is_growing_power(statement, position):
        return FALSE

    def is_huge(value: Value) -> Value:
        """Its square overflows, so that its slope or its curvature may."""
        return apply(scalars.EQUAL, apply(scalars.MULTIPLY, value, value), INFINITY)

    overflowed = builder.fold(scalars.OR, map(is_huge, origins))
    return builder.fold(
        scalars.AND, [apply(scalars.EQUAL, slope, ZERO), is_huge(operand), overflowed]
    )


def _is_growing_power(statement: Statement, position: int) -> bool:
    """Whether it is a power with a constant exponent above 0."""
    if statement.primitive is not scalars.POWER or position:
        return False
    return (real_number(statement.operands[1]) or 0) > 0
