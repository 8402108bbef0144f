"""Spells one step of a Plan."""

from collections.abc import Callable, Mapping, Sequence
from functools import singledispatchmethod

import sympy as sp

from symkern.codegen import steps
from symkern.codegen.emit import spelling
from symkern.codegen.emit.exponential import exponential
from symkern.codegen.emit.products import Form, product
from symkern.codegen.emit.routines import Routine, Routines
from symkern.codegen.emit.spelling import Code
from symkern.codegen.passes.schedule import Unit
from symkern.codegen.plan import Plan
from symkern.symbolic.primitives import matrices
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.primitives.indexing import Assemble, Position, Regroup, Window
from symkern.symbolic.program import Statement
from symkern.symbolic.shapes import Shape, entry_count
from symkern.symbolic.values import ONE, ZERO, Literal, Value

COUNTERS = "ijkl"
# Dummies, so that a size called i is not taken for a counter.
_COUNTERS = [sp.Dummy(f"#{name}", integer=True) for name in COUNTERS]
_ORIGIN = (sp.S.Zero, sp.S.Zero)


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
        self._index_names = {**size_names, **{f"#{name}": name for name in COUNTERS}}

    def write(self, unit: Unit) -> list[str]:
        first = unit[0]
        if not isinstance(first.primitive, Elementwise):
            return self._write(first.primitive, first)
        shape = first.target.shape
        if shape and all(map(self._plan.fusion.is_flat, unit)):
            # All entries as one long row.
            shape = (sp.S.One, entry_count(shape))
        return self._loops(shape, lambda *at: [self._assign(step, at or _ORIGIN) for step in unit])

    def clear(self, value: Value) -> str:
        if value.shape:
            return f"clear({self._names[value]}, {self.index(entry_count(value.shape))})"
        return f"{self._place(value)} = splat(0)"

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
        inlined = self._plan.fusion.inlined.get(value)
        return self._computed(inlined, at) if inlined else Code(self._place(value, at))

    def _computed(self, step: Statement, at: Position) -> Code:
        """An entry of an elementwise step or of a view."""
        _, primitive, operands = step
        if isinstance(primitive, Elementwise):
            return spelling.scalar(
                primitive, operands, [self._entry(each, at) for each in operands]
            )
        if isinstance(primitive, Window):
            return self._entry(operands[0], primitive.placement.locate(*at))
        entry = self._entry(operands[0], at[::-1])
        if isinstance(primitive, matrices.Identity) and at[0] != at[1]:
            return Code(
                f"({entry.text} if {self.index(at[0])} == {self.index(at[1])} else splat(0))"
            )
        return entry

    def _pointer(self, matrix: Value) -> tuple[str, bool]:
        """Where a contiguous matrix starts, and whether it is stored transposed."""
        strides = self._plan.fusion.strides(matrix)
        assert strides is not None, "fusion gives a routine's operands memory"
        start = self._names[strides.buffer]
        if strides.offset != 0:
            start += f" + {self.index(strides.offset)}"
        return start, not strides.is_row_major(matrix.shape)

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
    @_write.register(Window)
    def _view(self, primitive: Primitive, step: Statement) -> list[str]:
        """One that a routine cannot read in place."""
        return self._each_entry(step.target.shape, lambda at: self._assign(step, at))

    @_write.register
    def _load(self, load: steps.Load, step: Statement) -> list[str]:
        if not step.target.shape:
            return [f"{self._place(step.target)} = load_scalar(call, {load.position}, block)"]
        size = self.index(entry_count(step.target.shape))
        return [f"load({self._names[step.target]}, call, {load.position}, block, {size})"]

    @_write.register
    def _store(self, store: steps.Store, step: Statement) -> list[str]:
        (value,) = step.operands
        if not value.shape:
            return [f"store_scalar({self._entry(value).text}, call, {store.position}, block)"]
        size = self.index(entry_count(value.shape))
        return [f"store({self._pointer(value)[0]}, call, {store.position}, block, {size})"]

    @_write.register
    def _report(self, _: steps.Report, step: Statement) -> list[str]:
        return [f"status = any_lane({self._entry(step.operands[0]).text})"]

    @_write.register
    def _size(self, size: matrices.Size, step: Statement) -> list[str]:
        return [f"{self._place(step.target)} = splat({self.index(size.extent)})"]

    @_write.register
    def _constant(self, constant: matrices.Constant, step: Statement) -> list[str]:
        table, name = self._routines.constant(constant), self._names[step.target]
        return [f"for i in range({len(constant.entries)}):", f"    {name}[i] = splat({table}[i])"]

    @_write.register
    def _sum(self, _: matrices.Sum, step: Statement) -> list[str]:
        (matrix,), total = step.operands, self._place(step.target)

        # Row by row, so that rounding errors grow with a side and not with the area.
        def row(i: sp.Expr) -> list[str]:
            entries = self._loops(
                matrix.shape[1:], lambda j: [f"row_total += {self._entry(matrix, (i, j)).text}"], 1
            )
            return ["row_total = splat(0)", *entries, f"{total} += row_total"]

        if matrix.shape[1] == 1:
            return self._reduce(
                step, matrix.shape, lambda at: f"{total} += {self._entry(matrix, at).text}"
            )
        return [self.clear(step.target), *self._loops(matrix.shape[:1], row)]

    @_write.register
    def _trace(self, _: matrices.Trace, step: Statement) -> list[str]:
        (matrix,), total = step.operands, self._place(step.target)
        return self._reduce(
            step,
            matrix.shape[:1],
            lambda at: f"{total} += {self._entry(matrix, (at[0], at[0])).text}",
        )

    @_write.register
    def _any(self, _: matrices.AnyEntry, step: Statement) -> list[str]:
        (matrix,), total = step.operands, self._place(step.target)
        return self._reduce(
            step,
            matrix.shape,
            lambda at: f"{total} = either({total}, {self._entry(matrix, at).text})",
        )

    def _reduce(self, step: Statement, shape: Shape, line: Callable[[Position], str]) -> list[str]:
        return [self.clear(step.target), *self._each_entry(shape, line)]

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
                entry = self._entry(piece, at).text
                return f"{self._place(step.target, locate(*at))} {'=' if covered else '+='} {entry}"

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
        routine = self._routines.norm(entry_count(matrix.shape))
        return self._call(routine, f"&{self._place(step.target)}", self._pointer(matrix)[0])

    @_write.register
    def _product(self, _: steps.Product, step: Statement) -> list[str]:
        left, right, scale, addend = step.operands
        (A, left_transposed), (B, right_transposed) = self._pointer(left), self._pointer(right)
        form = Form(left_transposed, right_transposed, scaled=scale != ONE, added=addend != ZERO)
        extras = [self._entry(scale).text] * form.scaled
        if form.added:
            extras.append(self._pointer(addend)[0])
        routine = product(self._routines, *left.shape, right.shape[1], form)  # type: ignore[call-arg]
        return self._call(routine, self._names[step.target], A, B, *extras)

    @_write.register(steps.ExpmState)
    @_write.register(steps.ExpmTangent)
    def _exponential(self, primitive: Primitive, step: Statement) -> list[str]:
        routine = exponential(self._routines, step.operands[-1].shape[0])
        if isinstance(primitive, steps.ExpmTangent):
            routine = routine.variant("frechet")
        operands = (self._pointer(operand)[0] for operand in step.operands)
        return self._call(routine, self._names[step.target], *operands, "scratch")
