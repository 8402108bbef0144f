"""Spells one step of a Plan."""

from collections.abc import Callable, Mapping, Sequence
from functools import singledispatchmethod
from itertools import groupby

import sympy as sp

from symkern.codegen import steps
from symkern.codegen.emit import exponential, factorizations, spelling
from symkern.codegen.emit.products import Form, long_product
from symkern.codegen.emit.routines import SUM_RUN, Routine, Routines
from symkern.codegen.emit.spelling import Code
from symkern.codegen.passes.fusion import Strides
from symkern.codegen.passes.nans import can_make_nan
from symkern.codegen.passes.schedule import Unit
from symkern.codegen.plan import Plan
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
from symkern.symbolic.primitives.scalars import MULTIPLY
from symkern.symbolic.programs.program import Statement
from symkern.symbolic.programs.shapes import Shape, entry_count
from symkern.symbolic.programs.values import ONE, ZERO, Literal, Value

COUNTERS = "ijkl"
# Dummies, so that a size called i is not taken for a counter.
_COUNTERS = [sp.Dummy(f"#{name}", integer=True) for name in COUNTERS]
_ORIGIN = (sp.S.Zero, sp.S.Zero)
_SHORT_SIZES = (2, 3, 4, 6)
RUN_TOTALS = {"vec": "run_total", "num": "complex_run_total"}
_EXPONENTIALS = {
    "expm": exponential.exponential,
    "expm_value": exponential.value,
    "expm_frechet": exponential.frechet,
}


def indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]


class StatementWriter:
    def __init__(
        self,
        plan: Plan,
        routines: Routines,
        names: Mapping[Value, str],
        size_names: Mapping[str, str],
    ) -> None:
        self._plan, self._routines, self._names = plan, routines, names
        loaded = (x.target for x in plan.fusion.steps if isinstance(x.primitive, steps.Load))
        self._streamed = set(() if plan.target.in_lanes else loaded)
        self.packed: int | None = None
        """If set, so many sources and all results are contiguous scalars."""
        self._index_names = {**size_names, **{f"#{name}": name for name in COUNTERS}}

    def write(self, unit: Unit) -> list[str]:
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

    def clear(self, value: Value) -> str:
        if value.shape:
            return f"clear({self._vectors(value)}, {self.index(steps.vector_count(value))})"
        return f"{self._place(value)} = {spelling.zero(value)}"

    def index(self, polynomial: sp.Expr | int) -> str:
        return spelling.index(polynomial, self._index_names)

    # Reading values

    def _place(self, value: Value, at: Position = _ORIGIN) -> str:
        """An entry of a value that has a home."""
        if value not in self._plan.memory.slots:
            return self._names[value]
        offset = at[0] * value.shape[1] + at[1] if value.shape else 0
        return f"{self._names[value]}[{self.index(offset)}]"

    def _entry(self, value: Value, at: Position = _ORIGIN) -> Code:
        if isinstance(value, Literal):
            return spelling.literal(value)
        at = at if value.shape else _ORIGIN  # A scalar is the same at every entry of a loop.
        inlined = self._plan.fusion.inlined.get(value)
        return (
            self._computed(inlined, at)
            if inlined
            else spelling.named(self._place(value, at), value)
        )

    def _computed(self, step: Statement, at: Position) -> Code:
        """An entry of an elementwise step or of a view."""
        target, primitive, operands = step
        if isinstance(primitive, Elementwise):
            return spelling.scalar(
                primitive, operands, [self._entry(each, at) for each in operands]
            )
        if isinstance(primitive, Window):
            return self._entry(operands[0], primitive.placement.locate(*at))
        (row, column), zero = map(self.index, at), spelling.zero(target)
        if isinstance(primitive, Triangle):
            entry, half = self._entry(operands[0], at), Literal(sp.Float(primitive.diagonal))
            text = f"{entry.text} if {row} {'>=' if primitive.lower else '<='} {column} else {zero}"
            if primitive.diagonal != 1:
                scaled = spelling.scalar(
                    MULTIPLY, (half, operands[0]), (spelling.literal(half), entry)
                )
                text = f"{scaled.text} if {row} == {column} else {text}"
            return spelling.named(f"({text})", target)
        entry = self._entry(operands[0], at[::-1])
        if isinstance(primitive, matrices.Identity) and row != column:
            return spelling.named(f"({entry.text} if {row} == {column} else {zero})", target)
        return entry

    def _pointer(self, matrix: Value) -> tuple[str, bool]:
        """Where a contiguous matrix starts, and whether it is stored transposed."""
        strides = self._plan.fusion.strides(matrix)
        assert strides is not None, "fusion gives a routine's operands memory"
        return self._start(strides), not strides.is_row_major(matrix.shape)

    def _start(self, strides: Strides) -> str:
        shift = f" + {self.index(strides.offset)}" if strides.offset != 0 else ""
        return self._names[strides.buffer] + shift

    def _vectors(self, matrix: Value) -> str:
        """The same start, for code that sees a complex entry as two vectors."""
        start = self._pointer(matrix)[0]
        return f"<vec*> ({start})" if matrix.is_complex else start

    def _add(self, place: str, total: Value, term: Code) -> str:
        if total.is_complex:
            return f"{place} = plus({place}, {term.as_complex})"
        return f"{place} += {term.text}"

    def _loops(
        self, extents: Sequence[sp.Expr], body: Callable[..., list[str]], depth: int = 0
    ) -> list[str]:
        """Nested loops around ``body(*indices)``. An extent of 1 needs none."""
        if not extents:
            return body()
        counter = sp.S.Zero if extents[0] == 1 else _COUNTERS[depth]
        inner = self._loops(extents[1:], lambda *rest: body(counter, *rest), depth + 1)
        if counter == 0:
            return inner
        return [f"for {COUNTERS[depth]} in range({self.index(extents[0])}):", *indented(inner)]

    def _each_entry(self, shape: Shape, line: Callable[[Position], str]) -> list[str]:
        return self._loops(shape, lambda *at: [line(at or _ORIGIN)])

    def _lower_triangle(self, shape: Shape, body: Callable[[Position], list[str]]) -> list[str]:
        return self._loops(
            shape[:1], lambda i: self._loops([i + 1], lambda j: body((i, j)), depth=1)
        )

    def _assign(self, step: Statement, at: Position) -> str:
        return f"{self._place(step.target, at)} = {self._computed(step, at).text}"

    def _call(self, routine: Routine, *arguments: str) -> list[str]:
        return [routine(*arguments, names=self._index_names)]

    # Steps

    @singledispatchmethod
    def _write(self, primitive: Primitive, step: Statement) -> list[str]:
        raise NotImplementedError(f"no code for the primitive {primitive.name}")

    @_write.register(matrices.Transpose)
    @_write.register(matrices.Fill)
    @_write.register(matrices.Identity)
    @_write.register(Triangle)
    @_write.register(Window)
    def _view(self, primitive: Primitive, step: Statement) -> list[str]:
        """One that a routine cannot read in place."""
        target, strides = step.target, self._plan.fusion.view_strides(step)
        by_rows = target.shape and not (self._plan.target.in_lanes or target.is_complex)
        if by_rows and strides and strides.transposed().is_row_major(target.shape[::-1]):
            sizes = ", ".join(map(self.index, target.shape[::-1]))
            return [f"transpose_matrix({sizes}, {self._names[target]}, {self._start(strides)})"]
        return self._each_entry(target.shape, lambda at: self._assign(step, at))

    @_write.register
    def _mirrored(self, _: Mirrored, step: Statement) -> list[str]:
        def both(at: Position) -> list[str]:
            places = (self._place(step.target, each) for each in (at, at[::-1]))
            return [" = ".join((*places, self._entry(step.operands[0], at).text))]

        return self._lower_triangle(step.target.shape, both)

    @_write.register
    def _load(self, load: steps.Load, step: Statement) -> list[str]:
        if not step.target.shape:
            function = "load_number" if step.target.is_complex else "load_scalar"
            function = "load_packed" if load.position < (self.packed or 0) else function
            return [f"{self._place(step.target)} = {function}(call, {load.position}, block)"]
        return [self._move("load", step.target, load.position)]

    @_write.register
    def _store(self, store: steps.Store, step: Statement) -> list[str]:
        (value,) = step.operands
        if value.shape:
            return [f"status |= {self._move('store', value, store.position)}"]
        arguments = f"{self._entry(value).text}, call, {store.position}, block"
        if self.packed is None:
            return [f"status |= store_{'number' if value.is_complex else 'scalar'}({arguments})"]
        # Only here is the test for NaN worth leaving out, and only here is that safe: a scan,
        # whose carries may have overflowed, keeps them in lanes.
        watched = can_make_nan(self._plan.linearization, store)
        return [f"status |= store_packed({arguments}, {watched})"]

    def _move(self, function: str, matrix: Value, position: int) -> str:
        size = steps.vector_count(matrix)
        function += "_short" * (self._plan.target.in_lanes and size in _SHORT_SIZES)
        return f"{function}({self._vectors(matrix)}, call, {position}, block, {self.index(size)})"

    @_write.register
    def _store_jacobian(self, store: steps.StoreJacobian, step: Statement) -> list[str]:
        lines, placed = [], zip(store.places(), step.operands, strict=True)
        for source, entries in groupby(placed, key=lambda each: each[0][0]):
            lines += [f"if call.columns[{source}] >= 0:", f"    j = call.columns[{source}]"]
            for (_, row, column), entry in entries:
                place = f"{row} * call.width + " * (row > 0) + "j" + f" + {column}" * (column > 0)
                lines.append(f"    scratch[{place}] = {self._entry(entry).text}")
        size = f"{store.rows} * call.width"
        return [*lines, f"status |= store(scratch, call, {store.position}, block, {size})"]

    @_write.register
    def _report(self, _: steps.Report, step: Statement) -> list[str]:
        return [f"status |= any_lane({self._entry(step.operands[0]).text})"]

    @_write.register
    def _size(self, size: matrices.Size, step: Statement) -> list[str]:
        return [f"{self._place(step.target)} = splat({self.index(size.extent)})"]

    @_write.register
    def _given(self, given: matrices.Given, step: Statement) -> list[str]:
        data = f"call.sources[{given.position}].data"
        return [f"{self._place(step.target)} = EVERYWHERE if {data} else NOWHERE"]

    @_write.register
    def _epsilon(self, _: matrices.Epsilon, step: Statement) -> list[str]:
        return [f"{self._place(step.target)} = splat(EPSILON)"]

    @_write.register
    def _constant(self, constant: matrices.Constant, step: Statement) -> list[str]:
        table, name = self._routines.constant(constant), self._names[step.target]
        return [f"for i in range({len(constant.entries)}):", f"    {name}[i] = splat({table}[i])"]

    @_write.register
    def _sum(self, _: matrices.Sum, step: Statement) -> list[str]:
        (matrix,) = step.operands
        rows, columns = matrix.shape
        if columns == 1:
            return self._add_up(step, columns, rows, lambda _, j: (j, sp.S.Zero))
        return self._add_up(step, rows, columns, lambda i, j: (i, j))

    @_write.register
    def _trace(self, _: matrices.Trace, step: Statement) -> list[str]:
        return self._add_up(step, sp.S.One, step.operands[0].shape[0], lambda _, j: (j, j))

    def _add_up(
        self, step: Statement, rows: sp.Expr, length: sp.Expr, locate: Callable[..., Position]
    ) -> list[str]:
        """The sum of the operand's entries at ``locate(i, j)``, in runs along j."""
        (matrix,), total = step.operands, self._place(step.target)
        run = spelling.named(RUN_TOTALS[spelling.entry_type(matrix)], matrix)
        start = f"{run.text} = {spelling.zero(matrix)}"

        def term(to: str, i: sp.Expr, j: sp.Expr) -> list[str]:
            return [self._add(to, matrix, self._entry(matrix, locate(i, j)))]

        def short_row(i: sp.Expr) -> list[str]:
            to = total if rows == 1 else run.text
            terms = self._loops([length], lambda j: term(to, i, j), 1)
            return terms if rows == 1 else [start, *terms, self._add(total, matrix, run)]

        def long_row(i: sp.Expr) -> list[str]:
            end = self.index(length)
            terms = [
                f"for j in range(k, min(k + {SUM_RUN}, {end})):",
                *indented(term(run.text, i, _COUNTERS[1])),
            ]
            body = [start, *terms, f"add_run(&long_sum, {run.as_complex})"]
            return [f"for k in range(0, {end}, {SUM_RUN}):", *indented(body)]

        if all(side.is_Integer and side <= SUM_RUN for side in (rows, length)):
            return [self.clear(step.target), *self._loops([rows], short_row)]
        rounded = "rounded_sum(&long_sum)" if matrix.is_complex else "re(rounded_sum(&long_sum))"
        return ["start_sum(&long_sum)", *self._loops([rows], long_row), f"{total} = {rounded}"]

    @_write.register
    def _any(self, _: matrices.AnyEntry, step: Statement) -> list[str]:
        (matrix,), total = step.operands, self._place(step.target)
        entries = self._each_entry(
            matrix.shape, lambda at: f"{total} = either({total}, {self._entry(matrix, at).text})"
        )
        return [self.clear(step.target), *entries]

    @_write.register
    def _largest(self, _: matrices.LargestEntry, step: Statement) -> list[str]:
        (matrix,), best = step.operands, self._place(step.target)
        entries = self._each_entry(
            matrix.shape, lambda at: f"{best} = larger({best}, {self._entry(matrix, at).text})"
        )
        return [f"{best} = splat(-INFINITY)", *entries]

    @_write.register
    def _assemble(self, assemble: Assemble, step: Statement) -> list[str]:
        origins = {placement.origin for placement in assemble.placements}
        entries_only = not any(piece.shape for piece in step.operands)
        covered = entries_only and len(origins) == len(step.operands) == entry_count(assemble.shape)
        lines = [] if covered else [self.clear(step.target)]
        for placement, piece in zip(assemble.placements, step.operands, strict=True):

            def place(
                at: Position,
                locate: Callable[..., Position] = placement.locate,
                piece: Value = piece,
            ) -> str:
                home, entry = self._place(step.target, locate(*at)), self._entry(piece, at)
                if not covered:
                    return self._add(home, step.target, entry)
                return f"{home} = {entry.as_complex if step.target.is_complex else entry.text}"

            lines += self._each_entry(piece.shape, place)
        return lines

    @_write.register
    def _regroup(self, regroup: Regroup, step: Statement) -> list[str]:
        def flat(indices: Sequence[sp.Expr], order: Sequence[int]) -> str:
            offset = sp.S.Zero
            for axis in order:
                offset = offset * regroup.axes[axis] + indices[axis]
            return self.index(offset)

        name, (source, _) = self._names[step.target], self._pointer(step.operands[0])
        source = f"({source})" if " " in source else source
        return self._loops(
            regroup.axes,
            lambda *at: [
                f"{name}[{flat(at, regroup.order)}] = {source}[{flat(at, range(len(at)))}]"
            ],
        )

    @_write.register
    def _norm(self, _: matrices.Norm, step: Statement) -> list[str]:
        (matrix,) = step.operands
        routine = self._routines.norm(steps.vector_count(matrix))
        return self._call(routine, f"&{self._place(step.target)}", self._vectors(matrix))

    @_write.register
    def _product(self, _: steps.Product, step: Statement) -> list[str]:
        left, right, scale, addend = step.operands
        transposed = (self._pointer(factor)[1] for factor in (left, right))
        kinds = step.target.is_complex, right in self._streamed
        form = Form(*transposed, scale != ONE, addend != ZERO, *kinds)  # type: ignore[call-arg]
        extras = [self._entry(scale).text] * form.scaled
        if form.added:
            extras.append(self._vectors(addend))
        routine = long_product(self._routines, left.shape[0], left.shape[1], right.shape[1], form)
        return self._call(routine, *map(self._vectors, (step.target, left, right)), *extras)

    @_write.register
    def _routine(self, call: steps.RoutineCall, step: Statement) -> list[str]:
        matrices = (step.target, *step.operands)
        if call.routine in _EXPONENTIALS:
            routine = _EXPONENTIALS[call.routine](self._routines, *call.sizes)
            return self._call(routine, *map(self._vectors, matrices), "scratch")
        routine = getattr(factorizations, call.routine)(self._routines, *call.sizes, *call.flags)
        return self._call(routine, *(self._pointer(each)[0] for each in matrices), "scratch")
