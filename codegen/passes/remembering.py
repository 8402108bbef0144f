"""Finds the slow work in a loop that depends on nothing but its rows of some inputs.

If the batch shares those, the first block keeps each step's results, and the others recall them.
"""

from collections import Counter
from collections.abc import Sequence
from functools import reduce

from symkern.codegen import loop_steps
from symkern.codegen.passes.chains import nominal
from symkern.codegen.passes.guards import Guards, is_slow
from symkern.codegen.routines.base import RoutineCall
from symkern.codegen.steps import Load, operand_bit
from symkern.symbolic.programs.program import Statement
from symkern.symbolic.programs.shapes import entry_count
from symkern.symbolic.programs.values import Value

_WORTH_REMEMBERING = 8
"""Slow functions in one step of a loop. Fewer hide behind its other work."""


def remember_rows(steps: Sequence[Statement], guards: Guards) -> Guards:
    """The guards, with `rows` set on that work."""
    rows = _rows_behind(steps)
    own = [
        x for x in steps if rows.get(x.target) and not isinstance(x.primitive, loop_steps.LoadRow)
    ]
    costs: Counter[Value | None] = Counter()
    for step in own:
        costs[guards[step.target].loop] += _cost(step)
    # A cheap matrix is as quick to compute as to recall. A scalar spares recalling its operands.
    chosen: set[Value] = set()
    for step in reversed(own):
        is_worth_it = costs[guards[step.target].loop] >= _WORTH_REMEMBERING
        if is_worth_it and (step.target in chosen or _cost(step) or not step.target.shape):
            chosen.update((step.target, *step.variables))
    marked = (each.target for each in own if each.target in chosen)
    return guards | {each: guards[each]._replace(rows=rows[each]) for each in marked}


def _rows_behind(steps: Sequence[Statement]) -> dict[Value, int]:
    """The sets of inputs, for the values that are made of constants and of their rows alone. Only
    of a loop that takes each step just once for every block."""
    rows: dict[Value, int] = {}
    loops: set[Value] = set()
    for step in steps:
        target, primitive, operands = step
        if isinstance(primitive, loop_steps.Start):
            loops |= set() if operands or primitive.has_test or primitive.parent else {target}
        elif target.integer or isinstance(primitive, (Load, loop_steps.Invoke)):
            continue
        elif isinstance(primitive, loop_steps.LoadRow):
            if primitive.stage == "forward" and operands[0] in loops:
                rows[target] = operand_bit(primitive.position)
        elif all(each in rows for each in step.variables):
            rows[target] = reduce(int.__or__, map(rows.__getitem__, step.variables), 0)
    return rows


def _cost(step: Statement) -> int:
    if isinstance(step.primitive, RoutineCall):
        return _WORTH_REMEMBERING
    return nominal(entry_count(step.target.shape)) * is_slow(step)
