"""The statements that read a table, or add to one, at places that depend on values."""

from collections.abc import Sequence

import sympy as sp

from symkern.codegen.emit.entries import Entries, for_type_of, reported, step_statements
from symkern.codegen.emit.variables import BLOCK, CALL
from symkern.codegen.passes.strides import Strides
from symkern.codegen.steps import AddToTable, StartTable
from symkern.codegen.tree.nodes import Assign, Block, Expression, Node, call
from symkern.symbolic.primitives.indexing import Position
from symkern.symbolic.primitives.tables import GATHER, Lookup, Scatter, is_every_index
from symkern.symbolic.programs.program import Statement
from symkern.symbolic.programs.shapes import ONE_BY_ONE, Shape, entry_count
from symkern.symbolic.programs.values import Value


def part_of(
    code: Entries, whole: Expression, shape: Shape, strides: Sequence[sp.Expr]
) -> Expression:
    return call("part_of", whole, *map(code.index, (*shape, *strides)))


def table_view(matrix: Value, code: Entries) -> Expression:
    strides = code.strides(matrix)
    whole = code.table(strides.buffer)
    return (
        whole if strides == Strides.of(matrix) else part_of(code, whole, matrix.shape, strides[1:])
    )


def _gradient(addition: AddToTable) -> Expression:
    return call("gradient_table", CALL, addition.position, BLOCK)


def gradient_view(addition: AddToTable, code: Entries) -> Expression:
    return part_of(code, _gradient(addition), addition.shape or ONE_BY_ONE, addition.strides)


def _as_one_row(
    code: Entries,
    table: Expression,
    shape: Shape,
    strides: Sequence[sp.Expr],
    keys: Sequence[Value],
) -> tuple[Expression, Expression] | None:
    """If the keys pick a whole row or column: a view that has it as a row, and its index."""
    offset, *steps = strides
    for turn in (1, -1) if len(keys) == 2 else ():
        (index, others), (count, length) = keys[::turn], shape[::turn]
        if not index.shape and is_every_index(code.plan.fusion.inlined.get, others, length):
            return part_of(code, table, (count, length), (offset, *steps[::turn])), code.entry(
                index
            )
    return None


@step_statements.register
def _look_up(lookup: Lookup, step: Statement, code: Entries) -> Block:
    target, (matrix, *keys) = step.target, step.operands
    table, strides = table_view(matrix, code), code.strides(matrix)
    row = _as_one_row(code, code.table(strides.buffer), matrix.shape, strides[1:], keys)
    if row and not matrix.integer:
        return [call("gather_row", code.pointer(target), *row)]
    function = for_type_of(matrix, "gather") if lookup is GATHER else "search"

    def find(at: Position) -> Node:
        return Assign(
            code.place(target, at), call(function, table, *(code.entry(x, at) for x in keys))
        )

    return code.each_entry(target.shape, find)


@step_statements.register
def _scatter(_: Scatter, step: Statement, code: Entries) -> Block:
    table = code.table(step.target)

    def add(at: Position) -> Node:
        return call("scatter", table, *(code.entry(each, at) for each in step.operands))

    return [code.clear(step.target), *code.each_entry(step.operands[0].shape, add)]


@step_statements.register
def _start_gradient(start: StartTable, _: Statement, code: Entries) -> Block:
    size = code.index(entry_count(start.shape))
    return [call("start_gradient", CALL, start.position, BLOCK, size)]


@step_statements.register
def _add_to_gradient(addition: AddToTable, step: Statement, code: Entries) -> Block:
    counts, values, *indices = step.operands
    table, whole = gradient_view(addition, code), _gradient(addition)
    row = _as_one_row(code, whole, addition.shape, addition.strides, indices)
    if row and (own := code.plan.fusion.strides(values)) and own.is_row_major(values.shape):
        terms = code.entry(counts), code.pointer(values)
        return [reported(call("add_row_to_gradient", CALL, BLOCK, row[0], *terms, row[1]))]

    def add(at: Position) -> Node:
        place = [code.entry(x, at) for x in indices] or map(code.index, at)
        term = code.entry(counts), code.entry(values, at), *place
        return reported(
            call("add_to_gradient" if indices else "add_to_entry", CALL, BLOCK, table, *term)
        )

    return code.each_entry(values.shape, add)
