"""The statements that read a table, or add to one, at places that depend on values."""

from collections.abc import Sequence

import sympy as sp

from symkern.codegen.emit.entries import Entries, for_type_of, reported, step_statements
from symkern.codegen.emit.variables import BLOCK, CALL
from symkern.codegen.passes.strides import Strides
from symkern.codegen.steps import AddToTable, StartTable
from symkern.codegen.tree.nodes import Assign, Block, Expression, Node, call
from symkern.symbolic.primitives.indexing import Position
from symkern.symbolic.primitives.tables import GATHER, Lookup, Scatter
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


def gradient_view(addition: AddToTable, code: Entries) -> Expression:
    whole = call("gradient_table", CALL, addition.position, BLOCK)
    return part_of(code, whole, addition.shape or ONE_BY_ONE, addition.strides)


@step_statements.register
def _look_up(lookup: Lookup, step: Statement, code: Entries) -> Block:
    target, (matrix, *keys) = step.target, step.operands
    table = table_view(matrix, code)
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
    table = gradient_view(addition, code)

    def add(at: Position) -> Node:
        place = [code.entry(x, at) for x in indices] or [call("whole", code.index(x)) for x in at]
        term = code.entry(counts), code.entry(values, at), *place
        return reported(call("add_to_gradient", CALL, BLOCK, table, *term))

    return code.each_entry(values.shape, add)
