"""Asks for a large table's entries some blocks before a stage needs them.

Random places miss every cache, and a block is too long for the processor to look past it.
"""

from collections.abc import Iterator

from symkern.codegen.emit.entries import Entries
from symkern.codegen.emit.lookups import gradient_view, table_view
from symkern.codegen.emit.scalars import scalar
from symkern.codegen.emit.variables import BLOCK, CALL
from symkern.codegen.steps import AddToTable, Load
from symkern.codegen.tree.nodes import Block, Expression, call
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.primitives.integers import Count
from symkern.symbolic.primitives.tables import GATHER
from symkern.symbolic.programs.values import Value

_MOST_STEPS = 2
"""Between an input and an index, as in ``P[i - 1, 2*j + 1]``."""


def prefetches(stage: str, code: Entries) -> Block:
    """One for each single entry whose place is known before the stage has run on its block."""
    plan = code.plan
    producers = {step.target: step for step in plan.fusion.steps} | plan.fusion.inlined

    def known(index: Value, steps: int) -> Expression | None:
        _, primitive, operands = producers[index]
        is_saved = index in plan.memory.slots and plan.guards[index].stage != stage
        if index.shape or not index.integer:
            return None
        if is_saved or isinstance(primitive, Count):
            return code.entry(index)
        if isinstance(primitive, Load):
            return call("load_integer", CALL, primitive.position, BLOCK)
        if not (steps and isinstance(primitive, Elementwise) and set(operands) <= producers.keys()):
            return None
        parts = [x for each in operands if (x := known(each, steps - 1))]
        return scalar(primitive, operands, parts) if len(parts) == len(operands) else None

    places = (
        (table, known(row, _MOST_STEPS), known(column, _MOST_STEPS))
        for table, (row, column) in _lookups(stage, code)
    )
    return [call("prefetch", table, i, j) for table, i, j in places if i and j]


def _lookups(stage: str, code: Entries) -> Iterator[tuple[Expression, tuple[Value, ...]]]:
    for _, primitive, operands in code.plan.steps(stage):
        if primitive is GATHER and operands[0] in code.plan.tables.strides:
            yield table_view(operands[0], code), operands[1:]
        elif type(primitive) is AddToTable and operands[2:]:
            yield gradient_view(primitive, code), operands[2:]
