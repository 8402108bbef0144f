"""A loop along one item that holds reductions, as a compiler can vectorise it.

It goes in runs. A run computes the elementwise steps and lists each reduction's terms, which are
reduced while they are in the cache.
"""

import math

import sympy as sp

from symkern.codegen.emit.entries import Entries
from symkern.codegen.emit.scalars import as_complex, splat
from symkern.codegen.emit.variables import COUNTERS
from symkern.codegen.passes.schedule import Unit
from symkern.codegen.routines.products import SUM_RUN
from symkern.codegen.tree.nodes import (
    Assign,
    Block,
    Entry,
    Expression,
    For,
    Local,
    Prefix,
    call,
    infix,
    sum_of,
)
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.primitives.matrices import ANY, SUM
from symkern.symbolic.programs.shapes import entry_count


def statements_along(unit: Unit, code: Entries) -> Block:
    fusion, (_, within, start, _) = code.plan.fusion, COUNTERS
    j, k, end = map(code.index, (within, start, entry_count(fusion.loop_shape(unit[0]))))
    count, at = call("min", infix(end, "-", k), SUM_RUN), (start + within, sp.S.Zero)
    if fusion.loop_shape(unit[0])[1] != 1:  # All entries as one long row.
        at = at[::-1]
    before: Block = []
    listing: Block = []
    reducing: Block = []
    after: Block = []
    for step in unit:
        if isinstance(step.primitive, Elementwise):
            listing.append(code.assign(step, at))
            continue
        (matrix,), total, name = (
            step.operands,
            code.place(step.target),
            code.locals[step.target].name,
        )
        terms: Expression = Local(f"{name}_terms_", f"vec[{SUM_RUN}]")
        if matrix in code.plan.memory.slots:
            terms = sum_of(code.pointer(matrix), k)
        else:
            listing.append(Assign(Entry(terms, j), code.entry(matrix, at)))
        if step.primitive is SUM:
            runs = Prefix("&", Local(f"{name}_runs_", "LongSum"))
            before.append(call("start_sum", runs))
            reducing.append(
                call("add_run", runs, as_complex(call("sum_of_run", terms, count), matrix))
            )
            after.append(Assign(total, call("re", call("rounded_sum", runs))))
        else:  # Here a condition is 0 or 1, so the largest tells whether any holds.
            before.append(Assign(total, splat(0 if step.primitive is ANY else -math.inf)))
            reducing.append(
                Assign(total, call("larger", total, call("largest_of_run", terms, count)))
            )
    body = [For(j, count, listing), *reducing] if listing else reducing
    return [*before, For(k, end, body, step=SUM_RUN), *after]
