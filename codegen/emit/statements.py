"""Builds the statements for one step of a Plan."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, singledispatchmethod
from itertools import groupby

import sympy as sp

from symkern.codegen import steps
from symkern.codegen.emit.routines import Routines
from symkern.codegen.emit.scalars import as_complex, literal, scalar, splat, zero
from symkern.codegen.emit.variables import BLOCK, CALL, COUNTERS, SCRATCH, STATUS, Variables
from symkern.codegen.passes.fusion import Strides
from symkern.codegen.passes.nans import can_make_nan
from symkern.codegen.passes.schedule import Unit
from symkern.codegen.plan import Plan
from symkern.codegen.routines.base import Routine, RoutineCall
from symkern.codegen.routines.products import SUM_RUN, Norm, Product
from symkern.codegen.tree.nodes import (
    Assign,
    Block,
    Cast,
    Conditional,
    Entry,
    Expression,
    For,
    If,
    Local,
    Member,
    Node,
    Prefix,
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
    Placement,
    Position,
    Regroup,
    Triangle,
    Window,
)
from symkern.symbolic.primitives.scalars import MULTIPLY
from symkern.symbolic.programs.program import Statement
from symkern.symbolic.programs.shapes import Shape, entry_count
from symkern.symbolic.programs.values import FALSE, ONE, TRUE, ZERO, Literal, Value

_ORIGIN = (sp.S.Zero, sp.S.Zero)
_SHORT_SIZES = (2, 3, 4, 6)
_RUN_TOTAL, _COMPLEX_RUN_TOTAL = Local("run_total", "vec"), Local("complex_run_total", "num")
_LONG_SUM = Prefix("&", Local("long_sum", "LongSum"))


class StatementWriter:
    def __init__(self, plan: Plan, routines: Routines, variables: Variables) -> None:
        self._plan, self._routines = plan, routines
        self._locals, self._index = variables.locals, variables.index
        loaded = (x.target for x in plan.fusion.steps if isinstance(x.primitive, steps.Load))
        self._streamed = set(() if plan.target.in_lanes else loaded)
        self.packed: int | None = None
        """If set, so many sources and all results are contiguous scalars."""

    def write(self, unit: Unit) -> Block:
        first = unit[0]
        if not isinstance(first.primitive, Elementwise):
            return self._write(first.primitive, first)
        shape = first.target.shape
        if first.target in self._plan.fusion.triangular:
            return self._lower_triangle(shape, lambda at: [self._assign(x, at) for x in unit])
        if shape and all(map(self._plan.fusion.is_flat, unit)):
            # All entries as one long row.
            shape = (sp.S.One, entry_count(shape))
        return self._loops(shape, lambda *at: [self._assign(step, at or _ORIGIN) for step in unit])

    def clear(self, value: Value) -> Node:
        if value.shape:
            return call("clear", self._vectors(value), self._index(steps.vector_count(value)))
        return Assign(self._place(value), zero(value))

    # Reading values

    def _place(self, value: Value, at: Position = _ORIGIN) -> Expression:
        """An entry of a value that has a home."""
        if value not in self._plan.memory.slots:
            return self._locals[value]
        offset = at[0] * value.shape[1] + at[1] if value.shape else 0
        return Entry(self._locals[value], self._index(offset))

    def _entry(self, value: Value, at: Position = _ORIGIN) -> Expression:
        if isinstance(value, Literal):
            return literal(value)
        at = at if value.shape else _ORIGIN  # A scalar is the same at every entry of a loop.
        inlined = self._plan.fusion.inlined.get(value)
        return self._computed(inlined, at) if inlined else self._place(value, at)

    def _computed(self, step: Statement, at: Position) -> Expression:
        """An entry of an elementwise step or of a view."""
        target, primitive, operands = step
        if isinstance(primitive, Elementwise):
            return scalar(primitive, operands, [self._entry(each, at) for each in operands])
        if isinstance(primitive, Window):
            return self._entry(operands[0], primitive.placement.locate(*at))
        row, column = map(self._index, at)
        if isinstance(primitive, Triangle):
            entry, half = self._entry(operands[0], at), Literal(sp.Float(primitive.diagonal))
            inside = infix(row, ">=" if primitive.lower else "<=", column)
            kept = Conditional(inside, entry, zero(target))
            if primitive.diagonal == 1:
                return kept
            scaled = scalar(MULTIPLY, (half, operands[0]), (literal(half), entry))
            return Conditional(infix(row, "==", column), scaled, kept)
        entry = self._entry(operands[0], at[::-1])
        if isinstance(primitive, matrices.Identity) and row != column:
            return Conditional(infix(row, "==", column), entry, zero(target))
        return entry

    def _strides(self, matrix: Value) -> Strides:
        strides = self._plan.fusion.strides(matrix)
        assert strides is not None, "fusion gives a routine's operands memory"
        return strides

    def _start(self, strides: Strides) -> Expression:
        return sum_of(self._locals[strides.buffer], self._index(strides.offset))

    def _pointer(self, matrix: Value) -> Expression:
        """Where a contiguous matrix starts."""
        return self._start(self._strides(matrix))

    def _vectors(self, matrix: Value) -> Expression:
        """The same start, for code that sees a complex entry as two vectors."""
        start = self._pointer(matrix)
        return Cast("vec*", start) if matrix.is_complex else start

    def _loops(
        self, extents: Sequence[sp.Expr], body: Callable[..., Block], depth: int = 0
    ) -> Block:
        """Nested loops around ``body(*indices)``. An extent of 1 needs none."""
        if not extents:
            return body()
        counter = sp.S.Zero if extents[0] == 1 else COUNTERS[depth]
        inner = self._loops(extents[1:], partial(body, counter), depth + 1)
        if counter == 0:
            return inner
        return [For(self._index(counter), self._index(extents[0]), inner)]

    def _each_entry(self, shape: Shape, statement: Callable[[Position], Node]) -> Block:
        return self._loops(shape, lambda *at: [statement(at or _ORIGIN)])

    def _lower_triangle(self, shape: Shape, body: Callable[[Position], Block]) -> Block:
        return self._loops(
            shape[:1], lambda i: self._loops([i + 1], lambda j: body((i, j)), depth=1)
        )

    def _assign(self, step: Statement, at: Position) -> Node:
        return Assign(self._place(step.target, at), self._computed(step, at))

    def _set(self, step: Statement, value: Expression) -> Block:
        return [Assign(self._place(step.target), value)]

    # Steps

    @singledispatchmethod
    def _write(self, primitive: Primitive, step: Statement) -> Block:
        raise NotImplementedError(f"no code for the primitive {primitive.name}")

    @_write.register(matrices.Transpose)
    @_write.register(matrices.Fill)
    @_write.register(matrices.Identity)
    @_write.register(Triangle)
    @_write.register(Window)
    def _view(self, primitive: Primitive, step: Statement) -> Block:
        """One that a routine cannot read in place."""
        target, strides = step.target, self._plan.fusion.view_strides(step)
        by_rows = target.shape and not (self._plan.target.in_lanes or target.is_complex)
        if by_rows and strides and strides.transposed().is_row_major(target.shape[::-1]):
            sizes = map(self._index, target.shape[::-1])
            return [call("transpose_matrix", *sizes, self._locals[target], self._start(strides))]
        return self._each_entry(target.shape, partial(self._assign, step))

    @_write.register
    def _mirrored(self, _: Mirrored, step: Statement) -> Block:
        def both(at: Position) -> Block:
            lower, upper = (self._place(step.target, each) for each in (at, at[::-1]))
            return [Assign(lower, self._entry(step.operands[0], at)), Assign(upper, lower)]

        return self._lower_triangle(step.target.shape, both)

    @_write.register
    def _load(self, load: steps.Load, step: Statement) -> Block:
        if step.target.shape:
            return [self._move("load", step.target, load.position)]
        function = "load_number" if step.target.is_complex else "load_scalar"
        function = "load_packed" if load.position < (self.packed or 0) else function
        return self._set(step, call(function, CALL, load.position, BLOCK))

    @_write.register
    def _store(self, store: steps.Store, step: Statement) -> Block:
        (value,) = step.operands
        if value.shape:
            return _reported(self._move("store", value, store.position))
        arguments = self._entry(value), CALL, store.position, BLOCK
        if self.packed is None:
            function = "store_number" if value.is_complex else "store_scalar"
            return _reported(call(function, *arguments))
        # Only here is the test for NaN worth leaving out, and only here is that safe: a scan,
        # whose carries may have overflowed, keeps them in lanes.
        watched = can_make_nan(self._plan.linearization, store)
        return _reported(call("store_packed", *arguments, watched))

    def _move(self, function: str, matrix: Value, position: int) -> Node:
        size = steps.vector_count(matrix)
        function += "_short" * (self._plan.target.in_lanes and size in _SHORT_SIZES)
        return call(function, self._vectors(matrix), CALL, position, BLOCK, self._index(size))

    @_write.register
    def _store_jacobian(self, store: steps.StoreJacobian, step: Statement) -> Block:
        j, width = self._index(COUNTERS[1]), Member(CALL, "width")
        block: Block = []
        placed = zip(store.places(), step.operands, strict=True)
        for source, entries in groupby(placed, key=lambda each: each[0][0]):
            first_column = Entry(Member(CALL, "columns"), source)
            copies = (
                Assign(Entry(SCRATCH, sum_of(product_of(row, width), j, column)), self._entry(x))
                for (_, row, column), x in entries
            )
            block.append(If(infix(first_column, ">=", 0), [Assign(j, first_column), *copies]))
        size = product_of(store.rows, width)
        return block + _reported(call("store", SCRATCH, CALL, store.position, BLOCK, size))

    @_write.register
    def _report(self, _: steps.Report, step: Statement) -> Block:
        return _reported(call("any_lane", self._entry(step.operands[0])))

    @_write.register
    def _size(self, size: matrices.Size, step: Statement) -> Block:
        return self._set(step, splat(self._index(size.extent)))

    @_write.register
    def _given(self, given: matrices.Given, step: Statement) -> Block:
        data = Member(Entry(Member(CALL, "sources"), given.position), "data")
        return self._set(step, Conditional(data, literal(TRUE), literal(FALSE)))

    @_write.register
    def _epsilon(self, _: matrices.Epsilon, step: Statement) -> Block:
        return self._set(step, splat(Symbol("EPSILON")))

    @_write.register
    def _sum(self, _: matrices.Sum, step: Statement) -> Block:
        (matrix,) = step.operands
        rows, columns = matrix.shape
        if columns == 1:
            return self._add_up(step, columns, rows, lambda _, j: (j, sp.S.Zero))
        return self._add_up(step, rows, columns, lambda i, j: (i, j))

    @_write.register
    def _trace(self, _: matrices.Trace, step: Statement) -> Block:
        return self._add_up(step, sp.S.One, step.operands[0].shape[0], lambda _, j: (j, j))

    def _add_up(
        self, step: Statement, rows: sp.Expr, length: sp.Expr, locate: Callable[..., Position]
    ) -> Block:
        """The sum of the operand's entries at ``locate(i, j)``, in runs along j."""
        (matrix,), total = step.operands, self._place(step.target)
        run = _COMPLEX_RUN_TOTAL if matrix.is_complex else _RUN_TOTAL
        start = Assign(run, zero(matrix))

        def term(to: Expression, i: sp.Expr, j: sp.Expr) -> Block:
            return [_add(to, self._entry(matrix, locate(i, j)), matrix.is_complex)]

        def short_row(i: sp.Expr) -> Block:
            terms = self._loops([length], partial(term, total if rows == 1 else run, i), 1)
            return terms if rows == 1 else [start, *terms, _add(total, run, matrix.is_complex)]

        def long_row(i: sp.Expr) -> Block:
            j, k, end = map(self._index, (*COUNTERS[1:3], length))
            stop = call("min", sum_of(k, SUM_RUN), end)
            terms = For(j, stop, term(run, i, COUNTERS[1]), start=k)
            finish = call("add_run", _LONG_SUM, as_complex(run, matrix))
            return [For(k, end, [start, terms, finish], step=SUM_RUN)]

        if all(side.is_Integer and side <= SUM_RUN for side in (rows, length)):
            return [self.clear(step.target), *self._loops([rows], short_row)]
        rounded = call("rounded_sum", _LONG_SUM)
        result = Assign(total, rounded if matrix.is_complex else call("re", rounded))
        return [call("start_sum", _LONG_SUM), *self._loops([rows], long_row), result]

    @_write.register
    def _any(self, _: matrices.AnyEntry, step: Statement) -> Block:
        return self._fold(step, "either", splat(0))

    @_write.register
    def _largest(self, _: matrices.LargestEntry, step: Statement) -> Block:
        return self._fold(step, "larger", splat(-math.inf))

    def _fold(self, step: Statement, function: str, initial: Expression) -> Block:
        (matrix,), total = step.operands, self._place(step.target)
        return self._set(step, initial) + self._each_entry(
            matrix.shape, lambda at: Assign(total, call(function, total, self._entry(matrix, at)))
        )

    @_write.register
    def _assemble(self, assemble: Assemble, step: Statement) -> Block:
        target, origins = step.target, {placement.origin for placement in assemble.placements}
        entries_only = not any(piece.shape for piece in step.operands)
        covered = entries_only and len(origins) == len(step.operands) == entry_count(assemble.shape)

        def place(placement: Placement, piece: Value, at: Position) -> Node:
            home, entry = self._place(target, placement.locate(*at)), self._entry(piece, at)
            entry = as_complex(entry, piece) if target.is_complex else entry
            return Assign(home, entry) if covered else _add(home, entry, target.is_complex)

        block = [] if covered else [self.clear(target)]
        for placement, piece in zip(assemble.placements, step.operands, strict=True):
            block += self._each_entry(piece.shape, partial(place, placement, piece))
        return block

    @_write.register
    def _regroup(self, regroup: Regroup, step: Statement) -> Block:
        def entry(matrix: Value, indices: Sequence[sp.Expr], order: Sequence[int]) -> Expression:
            offset, strides = sp.S.Zero, self._strides(matrix)
            for axis in order:
                offset = offset * regroup.axes[axis] + indices[axis]
            return Entry(self._locals[strides.buffer], self._index(strides.offset + offset))

        def copy(*at: sp.Expr) -> Block:
            source = entry(step.operands[0], at, range(len(at)))
            return [Assign(entry(step.target, at, regroup.order), source)]

        return self._loops(regroup.axes, copy)

    # Steps that reach routines

    def _call(self, routine: Routine, *arguments: Expression) -> Block:
        if (
            self._plan.leans_on_routines
            and not routine.is_shared
            and any(x > 2 for x in routine.sizes.values())
        ):
            routine = replace(routine, shared_anyway=True)
        sizes = map(self._index, routine.passed.values())
        return [call(self._routines.function(routine), *sizes, *arguments)]

    @_write.register
    def _constant(self, constant: matrices.Constant, step: Statement) -> Block:
        table, i = Symbol(self._routines.constant(constant.entries)), self._index(COUNTERS[0])
        copy = Assign(Entry(self._locals[step.target], i), splat(Entry(table, i)))
        return [For(i, len(constant.entries), [copy])]

    @_write.register
    def _norm(self, _: matrices.Norm, step: Statement) -> Block:
        (matrix,) = step.operands
        routine = Norm(self._plan.target, steps.vector_count(matrix))
        return self._call(routine, Prefix("&", self._place(step.target)), self._vectors(matrix))

    @_write.register
    def _product(self, _: steps.Product, step: Statement) -> Block:
        left, right, scale, addend = step.operands
        routine = Product(
            self._plan.target,
            rows=left.shape[0],
            inner=left.shape[1],
            columns=right.shape[1],
            is_complex=step.target.is_complex,
            left_transposed=not self._strides(left).is_row_major(left.shape),
            right_transposed=not self._strides(right).is_row_major(right.shape),
            scaled=scale != ONE,
            added=addend != ZERO,
            streamed=right in self._streamed,
        ).accurate()
        extras = [self._entry(scale)] * routine.scaled
        if routine.added:
            extras.append(self._vectors(addend))
        return self._call(routine, *map(self._vectors, (step.target, left, right)), *extras)

    @_write.register
    def _routine(self, wanted: RoutineCall, step: Statement) -> Block:
        address = self._vectors if wanted.routine.entries == "vec" else self._pointer
        return self._call(wanted.routine, *map(address, (step.target, *step.operands)), SCRATCH)


def _add(total: Expression, term: Expression, is_complex: bool) -> Node:
    return Assign(total, call("plus", total, term)) if is_complex else Assign(total, term, "+=")


def _reported(status: Expression) -> Block:
    return [Assign(STATUS, status, "|=")]
