"""The statements of a loop, and of the steps that pass values into it and out of it."""

from collections.abc import Callable, Sequence
from functools import partial

import sympy as sp

from symkern.codegen import loop_steps as steps
from symkern.codegen.emit.entries import Entries, added, reported, step_statements
from symkern.codegen.emit.lookups import part_of
from symkern.codegen.emit.scalars import as_complex, literal, scalar, zero
from symkern.codegen.emit.variables import BLOCK, CALL, SHARED, operand_set, sources_of
from symkern.codegen.passes.buffers import MEMO_VECTORS
from symkern.codegen.passes.chains import nominal
from symkern.codegen.passes.schedule import Part
from symkern.codegen.steps import Guard, vector_count
from symkern.codegen.tree.nodes import (
    Assign,
    Block,
    Break,
    Cast,
    Expression,
    For,
    If,
    Local,
    Member,
    Node,
    Prefix,
    call,
    infix,
    sum_of,
)
from symkern.symbolic.primitives.indexing import Position
from symkern.symbolic.primitives.scalars import SELECT
from symkern.symbolic.programs.program import Statement
from symkern.symbolic.programs.shapes import entry_count
from symkern.symbolic.programs.values import TRUE, Value

_MOST_WORK = 10**6
"""That one step counts for, towards the next look at Ctrl-C."""


def loop_statements(
    unit: Sequence[Statement], code: Entries, part: Callable[[bool, Part], Block]
) -> Block:
    """`part` gives the statements for a part of the body, or the call of their function."""
    (target, loop, _), *outcomes = unit
    assert isinstance(loop, steps.Loop)
    start = loop.kind
    counter, stop = code.index(start.counter), code.index(start.steps)
    before = [node for x in loop.carries for node in copied(code, x.target, x.operands[1])]
    for count in loop.start.operands:
        stop = Local(f"{code.locals[target].name}_count_", "ptrdiff_t")
        before.append(Assign(stop, call("largest_lane", code.entry(count))))
    after: Block = []
    for value, outcome, operands in outcomes:
        if isinstance(outcome, steps.Final):
            after += copied(code, value, operands[1])
        elif isinstance(outcome, steps.Summed):
            before.append(code.clear(value))
        elif isinstance(outcome, steps.Stacked) and outcome.padded:
            rest = code.loops(value.shape[1:], partial(_cleared, code, value, start.counter), 1)
            after.append(For(counter, code.index(start.steps), rest, start=stop))

    work = min(nominal(code.plan.step_work(loop)), _MOST_WORK)
    body: Block = [If(call("interrupted", CALL, work), [Break()])]
    body += [node for is_function, units in loop.parts for node in part(is_function, units)]
    for total, runs in loop.runs:
        arguments = _address(code, total), code.pointer(runs), code.index(vector_count(total))
        before.append(call("start_runs", *arguments[1:]))
        # Forwards or backwards, runs end at the same steps whatever the other lanes' counts are.
        body.append(call("end_run", *arguments, counter))
        after.append(call("join_runs", *arguments))
    if start.reverse:
        return [*before, For(counter, -1, body, infix(stop, "-", 1), step=-1), *after]
    return [*before, For(counter, stop, body), *after]


def remembered(code: Entries, guard: Guard, body: Block, values: Sequence[Value]) -> Block:
    """Work on a step's rows, which later blocks recall if the batch shares those."""
    if not (memo := code.plan.memory.memos.get(guard)) or guard.loop is None:
        return body
    counter, inputs = code.counters[guard.loop], operand_set(guard.rows)

    def moves(function: str) -> Block:
        return [
            call(
                function,
                _address(code, each),
                sum_of(SHARED, code.index(memo.start)),
                *map(code.index, (counter * memo.size + memo.offsets[each], vector_count(each))),
            )
            for each in values
            if each in memo.offsets
        ]

    room = inputs, code.index((counter + 1) * memo.size), MEMO_VECTORS
    fits, is_known = call("can_keep", CALL, *room), call("was_kept", CALL, BLOCK, *room)
    if not moves("keep"):
        return [If(Prefix("!", is_known), body)]
    return [If(is_known, moves("recall"), [*body, If(fits, moves("keep"))])]


def _cleared(code: Entries, stack: Value, row: sp.Expr, column: sp.Expr) -> Block:
    return [Assign(code.place(stack, (row, column)), zero(stack))]


def copied(code: Entries, to: Value, value: Value) -> Block:
    return code.each_entry(
        to.shape, lambda at: Assign(code.place(to, at), _entry(code, value, at, to))
    )


def _entry(code: Entries, value: Value, at: Position, like: Value) -> Expression:
    entry = code.entry(value, at)
    return as_complex(entry, value) if like.is_complex else entry


def _address(code: Entries, value: Value) -> Expression:
    return code.vectors(value) if value.shape else Cast("vec*", Prefix("&", code.place(value)))


def _in_stack(code: Entries, loop: Value, start: int, row: Value, at: Position) -> Position:
    return code.counters[loop], start + at[0] * (row.shape[1] if row.shape else 0) + at[1]


@step_statements.register
def _index(_: steps.Index, step: Statement, code: Entries) -> Block:
    counter = code.index(code.counters[step.operands[0]])
    return [Assign(code.place(step.target), call("whole", counter))]


@step_statements.register
def _running(_: steps.Running, step: Statement, code: Entries) -> Block:
    return [Assign(code.place(step.target), literal(TRUE))]


@step_statements.register
def _copy(_: steps.Copy, step: Statement, code: Entries) -> Block:
    return copied(code, step.target, *step.operands)


@step_statements.register
def _advance(_: steps.Advance, step: Statement, code: Entries) -> Block:
    return copied(code, *step.operands)


@step_statements.register
def _leave(_: steps.Leave, step: Statement, code: Entries) -> Block:
    return [If(Prefix("!", call("any_lane", code.entry(step.operands[1]))), [Break()])]


@step_statements.register
def _row(part: steps.Row, step: Statement, code: Entries) -> Block:
    row, (loop, stack) = step.target, step.operands

    def read(at: Position) -> Node:
        return Assign(
            code.place(row, at), code.entry(stack, _in_stack(code, loop, part.start, row, at))
        )

    return code.each_entry(row.shape, read)


@step_statements.register
def _put_row(_: steps.PutRow, step: Statement, code: Entries) -> Block:
    stack, loop, *pieces = step.operands

    def write(start: int, piece: Value, at: Position) -> Node:
        home = code.place(stack, _in_stack(code, loop, start, piece, at))
        return Assign(home, code.entry(piece, at))

    block = [
        x for at, y in enumerate(pieces) for x in code.each_entry(y.shape, partial(write, at, y))
    ]
    return [If(Member(CALL, "tape"), block)] if stack in code.plan.memory.taped else block


@step_statements.register
def load_row(load: steps.LoadRow, step: Statement, code: Entries) -> Block:
    row, sources = step.target, sources_of(load.stage)
    if row.integer:
        function, home = (
            "load_integer_row",
            code.pointer(row) if row.shape else Prefix("&", code.place(row)),
        )
        offset, size = load.offset, entry_count(row.shape)
    else:
        function, home = "load_row", _address(code, row)
        offset, size = load.offset * (1 + row.is_complex), vector_count(row)
    return [call(function, home, sources, load.position, BLOCK, *map(code.index, (offset, size)))]


@step_statements.register
def _store_row(store: steps.StoreRow, step: Statement, code: Entries) -> Block:
    loop, row = step.operands
    place = map(code.index, (code.counters[loop] * vector_count(row), vector_count(row)))
    return [reported(call("store_row", _address(code, row), CALL, store.position, BLOCK, *place))]


@step_statements.register
def _add_term(addition: steps.AddTerm, step: Statement, code: Entries) -> Block:
    total, counts, values, *indices = step.operands

    def scattered(at: Position) -> Node:
        table = part_of(code, code.table(total), addition.shape, addition.strides)
        terms = (code.entry(each, at) for each in (counts, values, *indices))
        return call("scatter_where", table, *terms)

    def whole(at: Position) -> Node:
        offset, down, right = addition.strides
        home = code.place(total, (sp.S.Zero, offset + at[0] * down + at[1] * right))
        entries = code.entry(counts), _entry(code, values, at, total), zero(total)
        return added(home, scalar(SELECT, (counts, total, total), entries), total)

    return code.each_entry(values.shape, scattered if indices else whole)
