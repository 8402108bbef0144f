"""Decides which steps get no memory of their own, and are computed where they are read.

These are views (transposes, slices, fills), and elementwise work with a single reader.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from symkern.codegen import loop_steps
from symkern.codegen.passes.guards import Guards
from symkern.codegen.passes.strides import Strides
from symkern.codegen.steps import (
    AddOuterProduct,
    AddToTable,
    Product,
    Report,
    Store,
    StoreJacobian,
    Target,
)
from symkern.symbolic.primitives import matrices
from symkern.symbolic.primitives.columns import ColumnReduction, Recurrence
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.primitives.indexing import MIRRORED, Assemble, Mirrored, Triangle, Window
from symkern.symbolic.primitives.integers import Count
from symkern.symbolic.primitives.special import FromScipy
from symkern.symbolic.primitives.tables import Lookup, Scatter
from symkern.symbolic.programs.program import Statement
from symkern.symbolic.programs.shapes import Shape, entry_count
from symkern.symbolic.programs.values import Value, Variable

_VIEWS = (matrices.Transpose, Window, matrices.Fill, matrices.Identity, Triangle, Count)
_READ_ENTRIES = (
    Elementwise,
    Assemble,
    Mirrored,
    matrices.Sum,
    matrices.Trace,
    matrices.AnyEntry,
    matrices.LargestEntry,
    ColumnReduction,
    Recurrence,
    Report,
    loop_steps.Copy,
    loop_steps.PutRow,
)
_INDEXING = (
    *(Lookup, Scatter, AddToTable),
    *(loop_steps.AddTerm, loop_steps.Carry, loop_steps.Row, loop_steps.Invoke),
)
_REDUCTIONS = (matrices.SUM, matrices.LARGEST_ENTRY, matrices.ANY)
_SHORTEST_REDUCED_IN_VECTORS = 32
_LARGEST_EXPRESSION = 6
"""Operations in one fused expression. More would not make it faster, only harder to read."""


class Fusion:
    """The steps that remain, and how to read the values of the others."""

    def __init__(
        self,
        steps: Sequence[Statement],
        guards: Guards,
        tables: Mapping[Value, Strides],
        target: Target,
    ) -> None:
        self.tables = tables
        self._by_rows = not target.in_lanes
        self.inlined: dict[Value, Statement] = {}
        self.steps: list[Statement] = []
        self._sizes: dict[Value, int] = {}
        readers: defaultdict[Value, list[Statement]] = defaultdict(list)
        for step in steps:
            for operand in step.variables:
                readers[operand].append(step)

        self.triangular: set[Value] = set()
        """The elementwise results of which only the lower triangle is read."""
        for value, primitive, _ in reversed(steps):
            if (
                isinstance(primitive, Elementwise)
                and value.shape
                and all(
                    x.primitive is MIRRORED or x.target in self.triangular for x in readers[value]
                )
            ):
                self.triangular.add(value)

        for step in steps:
            value = step.target
            self._sizes[value] = 1 + sum(
                self._sizes[each] for each in step.variables if each in self.inlined
            )
            if value in tables or any(each in tables for each in step.operands):
                # Only its own stage can read a table, so what is taken from one is kept.
                self._sizes[value], inline = 0, value in tables
            elif isinstance(step.primitive, loop_steps.Source):
                self._sizes[value], inline = 0, True
            elif isinstance(step.primitive, _VIEWS):
                self._sizes[value] = 0
                inline = all(self._can_read_view(reader, step) for reader in readers[value])
            else:
                inline = self._can_fuse(step, readers[value], guards)
            if inline:
                self.inlined[value] = step
            else:
                self.steps.append(step)

    def size(self, step: Statement) -> int:
        """About how many operations a step's code has."""
        return max(self._sizes[step.target], len(step.operands), 1)

    def reads(self, step: Statement) -> Iterator[Variable]:
        """The variables whose memory a step reads."""
        for operand in step.variables:
            if operand in self.inlined:
                yield from self.reads(self.inlined[operand])
            else:
                yield operand

    def loop_shape(self, step: Statement) -> Shape:
        """That of a loop over entries which the step can share with others, if there is one.

        With one item at a time, a long real reduction has one too.
        """
        if isinstance(step.primitive, Elementwise):
            return step.target.shape
        if not (self._by_rows and step.primitive in _REDUCTIONS):
            return ()
        (matrix,), count = step.operands, entry_count(step.operands[0].shape)
        is_short = count.is_Integer and count < _SHORTEST_REDUCED_IN_VECTORS
        is_one_line = matrix.shape[1] == 1 or self.is_flat(step)
        is_real = not (matrix.is_complex or matrix.integer)
        return matrix.shape if is_one_line and is_real and not is_short else ()

    def is_flat(self, step: Statement) -> bool:
        """Whether such a step can run over its entries without rows and columns."""
        return all(
            self.is_flat(inlined)
            if isinstance(inlined.primitive, Elementwise)
            else isinstance(inlined.primitive, matrices.Fill) or not inlined.target.shape
            for inlined in filter(None, map(self.inlined.get, step.operands))
        )

    def reads_elsewhere(self, step: Statement) -> Iterator[Variable]:
        """Those of which a step in a loop reads other entries than the one it is at."""
        for operand in step.variables:
            inlined = self.inlined.get(operand)
            if inlined and isinstance(inlined.primitive, Elementwise):
                yield from self.reads_elsewhere(inlined)
            elif inlined:
                yield from self.reads(inlined)
            elif not operand.shape:
                yield operand

    def strides(self, matrix: Value) -> Strides | None:
        """Where a matrix's entries are, unless they are computed on the fly."""
        if matrix in self.inlined:
            return self.tables.get(matrix) or self.view_strides(self.inlined[matrix])
        return Strides.of(matrix)

    def view_strides(self, view: Statement) -> Strides | None:
        whole = self.strides(view.operands[0]) if any(x.shape for x in view.operands) else None
        if whole and isinstance(view.primitive, matrices.Transpose):
            return whole.transposed()
        if whole and isinstance(view.primitive, Window):
            return whole.window(view.primitive.placement)
        return None

    def _can_read_view(self, reader: Statement, view: Statement) -> bool:
        """A routine needs its matrices contiguous, though a product takes transposed factors."""
        shape = view.target.shape
        if not shape or isinstance(reader.primitive, _READ_ENTRIES + _VIEWS):
            return True
        strides = self.view_strides(view)
        if (
            isinstance(reader.primitive, _INDEXING)
            and type(reader.primitive) is not AddOuterProduct
        ):
            is_table = isinstance(reader.primitive, Lookup) and reader.operands[0] is view.target
            return bool(strides) or not is_table
        if strides is None:
            return False
        # In vectors along the rows, only the left factor can be read transposed.
        first_plain = 1 if self._by_rows and not view.target.is_complex else 2
        is_factor = (
            isinstance(reader.primitive, Product)
            and view.target not in reader.operands[first_plain:]
        )
        return strides.is_row_major(shape) or (
            is_factor and strides.transposed().is_row_major(shape[::-1])
        )

    def _can_fuse(self, step: Statement, readers: list[Statement], guards: Guards) -> bool:
        if not isinstance(step.primitive, Elementwise) or len(readers) != 1:
            return False
        (reader,) = readers
        if (
            isinstance(reader.primitive, (StoreJacobian, AddToTable))
            or isinstance(step.primitive, FromScipy)  # Its work is counted by the step.
            or guards[reader.target] != guards[step.target]
            or self._sizes[step.target] >= _LARGEST_EXPRESSION
        ):
            return False
        if step.target.shape:
            return isinstance(reader.primitive, _READ_ENTRIES)
        # A scalar is not moved into a loop.
        in_loop = isinstance(reader.primitive, Elementwise) and reader.target.shape
        return isinstance(reader.primitive, (*_READ_ENTRIES, Store)) and not in_loop
