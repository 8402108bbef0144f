"""Puts steps with equal guards together, merges their loops, and cuts long stages into parts."""

from collections.abc import Iterable, Sequence
from itertools import groupby

import sympy as sp

from symkern.codegen import loop_steps
from symkern.codegen.passes.fusion import Fusion
from symkern.codegen.passes.guards import Guards
from symkern.codegen.passes.scopes import Scope, by_scope
from symkern.codegen.passes.sharing import SourceProduct
from symkern.codegen.routines.products import SUM_RUN
from symkern.codegen.steps import AddToTable, StartTable, Store, vector_count
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.programs.program import Statement
from symkern.symbolic.programs.shapes import Shape
from symkern.symbolic.programs.values import Value, Variable

Unit = list[Statement]
"""One step, or those of one shape and guard that share a loop over entries, or a loop or a call
with its outcomes."""
Part = list[Unit]

_LOOP_STEPS = 24
_PART_SIZE = 500
"""Operations in one function. Compilers take more than linear time in a function's length."""
_LONGEST_BODY = 1000
"""Of a loop that stays in one function, where its carries can stay in registers."""
_VECTORISED_SIZE = 10
"""What one on a matrix counts for outside lanes, where the compiler makes several loops of it."""


_AT_THE_COUNTER = (
    *(loop_steps.Index, loop_steps.Row, loop_steps.LoadRow),
    *(loop_steps.PutRow, loop_steps.StoreRow, loop_steps.Leave, SourceProduct),
)


class Scheduler:
    def __init__(self, fusion: Fusion, guards: Guards, in_lanes: bool) -> None:
        self._fusion, self._guards, self._in_lanes = fusion, guards, in_lanes
        self._steps: dict[Value, Statement] = {each.target: each for each in fusion.steps}
        scopes: dict[Value, Scope] = {each: guards[each].loop for each in self._steps}
        self._recalling = {guard.loop for guard in guards.values() if guard.rows}
        self._members = by_scope(fusion.steps, scopes, fusion.reads)

    def stage(self, stage: str) -> list[Part]:
        steps = [each for each in self._members[None] if self._guards[each.target].stage == stage]
        return self._cut(self._units(steps))

    def _order(self, step: Statement) -> tuple[int, ...]:
        # An operand needs no more and feeds no less than its reader, so it still comes first.
        # Outputs are written after every input has been read, since `out` may be an input.
        stage, needs, feeds, loop, rows = self._guards[step.target]
        is_output = stage == "forward" and isinstance(step.primitive, Store) and not loop
        is_last = is_output or isinstance(step.primitive, loop_steps.Advance)
        rank = is_last - isinstance(step.primitive, StartTable)
        if isinstance(step.primitive, loop_steps.LoadRow) and loop in self._recalling:
            rank = -2
        rank = -1 if rows else rank
        return (rank, rows.bit_count(), rows, needs.bit_count(), needs, -feeds.bit_count(), feeds)

    def _units(self, steps: Iterable[Statement]) -> list[Unit]:
        sections = groupby(sorted(steps, key=self._order), key=self._order)
        units = [unit for _, section in sections for unit in _merge_loops(section, self._fusion)]
        return [self._loop(x) if isinstance(x[0].primitive, loop_steps.Start) else x for x in units]

    def _size(self, unit: Unit) -> int:
        if isinstance(loop := unit[0].primitive, loop_steps.Loop):
            return loop.size
        is_loop = unit[0].target.shape or self._fusion.loop_shape(unit[0])
        weight = _VECTORISED_SIZE if is_loop and not self._in_lanes else 1
        return weight * sum(map(self._fusion.size, unit))

    def _cut(self, units: Iterable[Unit]) -> list[Part]:
        parts: list[Part] = [[]]
        size = 0
        for unit in units:
            if size >= _PART_SIZE:
                parts.append([])
                size = 0
            parts[-1].append(unit)
            size += self._size(unit)
        return parts

    def _is_at_the_counter(self, unit: Unit) -> bool:
        """Such a one stays in the function that runs its loop."""
        target, primitive, _ = unit[0]
        if isinstance(primitive, AddToTable):
            return bool(sp.sympify(primitive.strides[0]).has(sp.Dummy))
        return isinstance(primitive, _AT_THE_COUNTER) or bool(self._guards[target].rows)

    def _loop(self, unit: Sequence[Statement]) -> Unit:
        (target, start, reads), *outcomes = unit
        assert isinstance(start, loop_steps.Start)
        carries = [x for x in self._members[target] if isinstance(x.primitive, loop_steps.Carry)]
        units = self._units(
            x for x in self._members[target] if not isinstance(x.primitive, loop_steps.Carry)
        )
        parts = [(False, units)]
        if sum(map(self._size, units)) > _LONGEST_BODY:
            runs = groupby(units, key=self._is_at_the_counter)
            parts = [(not stays, part) for stays, run in runs for part in self._cut(run)]
        is_long = not (start.steps.is_Integer and start.steps <= SUM_RUN)
        sums = [
            (x, Variable(f"{x.name}_runs", (2 * vector_count(x), sp.S.One), 0))
            for x, primitive, _ in outcomes
            if is_long and isinstance(primitive, loop_steps.Summed) and not x.integer
        ]
        size = sum(1 if is_function else sum(map(self._size, x)) for is_function, x in parts)
        loop = loop_steps.Loop(self._steps[target], carries, parts, sums, size + len(carries))
        return [Statement(target, loop, reads), *(self._steps[each.target] for each in outcomes)]


def _merge_loops(steps: Iterable[Statement], fusion: Fusion) -> list[Unit]:
    """A step joins the last loop of its shape, if all it reads is ready there."""
    units: list[Unit] = []
    unit_of: dict[Value, int] = {}
    last_loop: dict[tuple[Shape, bool], int] = {}
    for step in steps:
        shape = fusion.loop_shape(step)
        loop = shape, step.target in fusion.triangular
        at = last_loop.get(loop)
        if isinstance(step.primitive, loop_steps.Outcome):
            at = unit_of[step.operands[0]]
        elif (
            at is None
            or len(units[at]) >= _LOOP_STEPS
            or any(unit_of.get(value, -1) > at for value in fusion.reads(step))
            or any(unit_of.get(value) == at for value in fusion.reads_elsewhere(step))
            or not _has_one_counter([*units[at], step], fusion)
        ):
            at = len(units)
            units.append([])
        units[at].append(step)
        unit_of[step.target] = at
        if shape:
            last_loop[loop] = at
    return units


def _has_one_counter(unit: Unit, fusion: Fusion) -> bool:
    """Or else no reduction, which needs that."""
    is_plain = all(isinstance(step.primitive, Elementwise) for step in unit)
    return is_plain or fusion.loop_shape(unit[0])[1] == 1 or all(map(fusion.is_flat, unit))
