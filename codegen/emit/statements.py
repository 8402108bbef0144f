"""The statements for a unit of a Plan, and those of the steps that only move entries."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby

import sympy as sp

from symkern.codegen import steps
from symkern.codegen.emit import calls, factors, frames, lookups, reductions  # noqa: F401 (they register steps)
from symkern.codegen.emit.along import statements_along
from symkern.codegen.emit.entries import ORIGIN, Entries, added, reported, step_statements
from symkern.codegen.emit.scalars import as_complex, literal, splat
from symkern.codegen.emit.variables import BLOCK, CALL, COUNTERS, SCRATCH
from symkern.codegen.passes.nans import can_make_nan
from symkern.codegen.passes.schedule import Unit
from symkern.codegen.tree.nodes import (
    Assign,
    Block,
    Conditional,
    Entry,
    Expression,
    For,
    If,
    Member,
    Node,
    Symbol,
    call,
    infix,
    product_of,
    sum_of,
)
from symkern.symbolic.primitives import matrices
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.primitives.indexing import (
    Assemble,
    Mirrored,
    Position,
    Regroup,
    Triangle,
    Window,
)
from symkern.symbolic.primitives.integers import Count
from symkern.symbolic.programs.program import Statement
from symkern.symbolic.programs.shapes import ONE_BY_ONE, entry_count
from symkern.symbolic.programs.values import FALSE, TRUE, Value

_SHORT_SIZES, _LARGEST_TINY = (2, 3, 4, 6), 16


def unit_statements(unit: Unit, code: Entries) -> Block:
    first, fusion = unit[0], code.plan.fusion
    if fusion.loop_shape(first) and not all(isinstance(x.primitive, Elementwise) for x in unit):
        return statements_along(unit, code)
    if not isinstance(first.primitive, Elementwise):
        return step_statements(first.primitive, first, code)
    shape = first.target.shape
    if first.target in fusion.triangular:
        return code.lower_triangle(shape, lambda at: [code.assign(x, at) for x in unit])
    if shape and all(map(fusion.is_flat, unit)):
        # All entries as one long row.
        shape = (sp.S.One, entry_count(shape))
    return code.loops(shape, lambda *at: [code.assign(step, at or ORIGIN) for step in unit])


def _set(code: Entries, step: Statement, value: Expression) -> Block:
    return [Assign(code.place(step.target), value)]


@step_statements.register(matrices.Transpose)
@step_statements.register(matrices.Fill)
@step_statements.register(matrices.Identity)
@step_statements.register(Triangle)
@step_statements.register(Window)
@step_statements.register(Count)
def _view(primitive: Primitive, step: Statement, code: Entries) -> Block:
    """One that a routine cannot read in place."""
    target, strides = step.target, code.plan.fusion.view_strides(step)
    is_plain = not (
        target.is_complex or target.integer or code.plan.tables.strides.keys() & step.operands
    )
    by_rows = target.shape and is_plain and not code.plan.target.in_lanes
    if by_rows and strides and strides.transposed().is_row_major(target.shape[::-1]):
        sizes = map(code.index, target.shape[::-1])
        return [call("transpose_matrix", *sizes, code.locals[target], code.start(strides))]
    return code.each_entry(target.shape, partial(code.assign, step))


@step_statements.register
def _mirrored(_: Mirrored, step: Statement, code: Entries) -> Block:
    def both(at: Position) -> Block:
        lower, upper = (code.place(step.target, each) for each in (at, at[::-1]))
        return [Assign(lower, code.entry(step.operands[0], at)), Assign(upper, lower)]

    return code.lower_triangle(step.target.shape, both)


@step_statements.register
def _load(load: steps.Load, step: Statement, code: Entries) -> Block:
    if code.plan.is_callee:
        return frames.read(code, code.plan, load.position, step.target)
    if step.target.shape and not _is_one_number(code, step.target):
        return [_move(code, "load", step.target, load.position)]
    function = _for_scalar("load", step.target)
    function = "load_packed" if load.position < (code.packed or 0) else function
    return _set(code, step, call(function, CALL, load.position, BLOCK))


@step_statements.register
def _store(store: steps.Store, step: Statement, code: Entries) -> Block:
    (value,) = step.operands
    if code.plan.is_callee:
        arguments = len(code.plan.linearization.stages["forward"].sources)
        return frames.written(code, code.plan, arguments + store.position, value)
    if value.shape and not _is_one_number(code, value):
        return [reported(_move(code, "store", value, store.position))]
    given = code.entry(value), CALL, store.position, BLOCK
    if code.packed is None:
        return [reported(call(_for_scalar("store", value), *given))]
    # Only here is the test for NaN worth leaving out, and only here is that safe: a scan,
    # whose carries may have overflowed, keeps them in lanes.
    watched = can_make_nan(code.plan.linearization, store)
    return [reported(call("store_packed", *given, watched))]


def _is_one_number(code: Entries, matrix: Value) -> bool:
    """A batch of those lies in memory as one of scalars does."""
    return code.plan.target.is_batched and matrix.shape == ONE_BY_ONE


def _for_scalar(move: str, value: Value) -> str:
    return f"{move}_{'number' if value.is_complex else 'integer' if value.integer else 'scalar'}"


def _move(code: Entries, function: str, matrix: Value, position: int) -> Node:
    if matrix.integer:
        count = code.index(entry_count(matrix.shape))
        return call(f"{function}_integers", code.pointer(matrix), CALL, position, BLOCK, count)
    size = steps.vector_count(matrix)
    if code.plan.target.in_lanes and size in _SHORT_SIZES:
        function += "_short"
    elif code.plan.is_tiny and size.is_Integer and 0 < size <= _LARGEST_TINY:
        function += "_tiny"
    return call(function, code.vectors(matrix), CALL, position, BLOCK, code.index(size))


@step_statements.register
def _store_jacobian(store: steps.StoreJacobian, step: Statement, code: Entries) -> Block:
    j, width = code.index(COUNTERS[1]), Member(CALL, "width")
    block: Block = []
    placed = zip(store.places(), step.operands, strict=True)
    for source, entries in groupby(placed, key=lambda each: each[0][0]):
        first_column = Entry(Member(CALL, "columns"), source)
        copies = (
            Assign(Entry(SCRATCH, sum_of(product_of(row, width), j, column)), code.entry(x))
            for (_, row, column), x in entries
        )
        block.append(If(infix(first_column, ">=", 0), [Assign(j, first_column), *copies]))
    size = product_of(store.rows, width)
    return [*block, reported(call("store", SCRATCH, CALL, store.position, BLOCK, size))]


@step_statements.register
def _report(_: steps.Report, step: Statement, code: Entries) -> Block:
    return [reported(call("any_lane", code.entry(step.operands[0])))]


@step_statements.register
def _size(size: matrices.Size, step: Statement, code: Entries) -> Block:
    return _set(code, step, splat(code.index(size.extent)))


@step_statements.register
def _given(given: matrices.Given, step: Statement, code: Entries) -> Block:
    data = Member(Entry(Member(CALL, "sources"), given.position), "data")
    return _set(code, step, Conditional(data, literal(TRUE), literal(FALSE)))


@step_statements.register
def _epsilon(_: matrices.Epsilon, step: Statement, code: Entries) -> Block:
    return _set(code, step, splat(Symbol("EPSILON")))


@step_statements.register
def _assemble(assemble: Assemble, step: Statement, code: Entries) -> Block:
    target, tiles = step.target, assemble.tiles([piece.shape for piece in step.operands])

    def place(number: int, at: Position) -> Node:
        piece = step.operands[number]
        home = code.place(target, assemble.placements[number].locate(*at))
        entry = (
            as_complex(code.entry(piece, at), piece) if target.is_complex else code.entry(piece, at)
        )
        return Assign(home, entry) if number < tiles else added(home, entry, target)

    block = [] if tiles else [code.clear(target)]
    for number, piece in enumerate(step.operands):
        block += code.each_entry(piece.shape, partial(place, number))
    return block


@step_statements.register
def _regroup(regroup: Regroup, step: Statement, code: Entries) -> Block:
    def entry(matrix: Value, indices: Sequence[sp.Expr], order: Sequence[int]) -> Expression:
        offset, strides = sp.S.Zero, code.strides(matrix)
        for axis in order:
            offset = offset * regroup.axes[axis] + indices[axis]
        return Entry(code.locals[strides.buffer], code.index(strides.offset + offset))

    def copy(*at: sp.Expr) -> Block:
        source = entry(step.operands[0], at, range(len(at)))
        return [Assign(entry(step.target, at, regroup.order), source)]

    return code.loops(regroup.axes, copy)


@step_statements.register
def _constant(constant: matrices.Constant, step: Statement, code: Entries) -> Block:
    table, i = Symbol(code.routines.constant(constant.entries)), code.index(COUNTERS[0])
    copy = Assign(Entry(code.locals[step.target], i), splat(Entry(table, i)))
    return [For(i, len(constant.entries), [copy])]
