"""Sets of conditions as bit masks, so that following them through a program records nothing."""

from symkern.symbolic.primitives import matrices, scalars
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.values import FALSE, Value


class ConditionSets:
    """A set holds where any of its conditions does."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._bits: dict[Value, int] = {}
        self._conditions: list[Value] = []
        self._per_entry = 0

    def single(self, condition: Value) -> int:
        if condition == FALSE or FALSE in self._builder.operands_of(condition, scalars.AND):
            return 0
        if condition not in self._bits:
            self._bits[condition] = 1 << len(self._conditions)
            self._conditions.append(condition)
            if condition.shape:
                self._per_entry |= self._bits[condition]
        return self._bits[condition]

    def per_item(self, conditions: int) -> int:
        """The same set, with each matrix of conditions reduced to one."""
        reduced = conditions & ~self._per_entry
        for condition in self._members(conditions & self._per_entry):
            reduced |= self.single(self._builder.apply(matrices.ANY, condition))
        return reduced

    def record(self, conditions: int) -> Value:
        return self._builder.fold(scalars.OR, [FALSE, *self._members(conditions)])

    def _members(self, conditions: int) -> list[Value]:
        members = []
        while conditions:
            lowest = conditions & -conditions
            members.append(self._conditions[lowest.bit_length() - 1])
            conditions ^= lowest
        return members
