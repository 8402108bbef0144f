"""Primitives that move entries: entries, slices, diagonals, blocks and reshapes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from symkern.symbolic import nodes
from symkern.symbolic.primitives.base import Linear, Measure, Number, Primitive
from symkern.symbolic.primitives.matrices import filled
from symkern.symbolic.shapes import Shape

_0, _1 = sp.S.Zero, sp.S.One
Position = tuple[sp.Expr, sp.Expr]


class Placement(NamedTuple):
    """Where a piece lies in a matrix: its entry (i, j) is at origin + i·down + j·right."""

    origin: Position = (_0, _0)
    down: Position = (_1, _0)
    right: Position = (_0, _1)

    def locate(self, row: Any, column: Any) -> Position:
        rows, columns = (
            at + row * down + column * right for at, down, right in zip(*self, strict=True)
        )
        return rows, columns

    def indices(self, shape: tuple[int, ...], measure: Measure) -> Any:
        """The NumPy index of a piece of this shape."""
        measured = Placement(*((measure(row), measure(column)) for row, column in self))
        return measured.locate(*(np.indices(shape) if shape else (0, 0)))


DIAGONAL = Placement(down=(_1, _1))
"""Of a column, along the main diagonal."""
BY_ROW, BY_COLUMN = Placement(right=(_0, _0)), Placement(down=(_0, _0), right=(_1, _0))
"""Windows that repeat a column: their entry (i, j) is its entry i, or its entry j."""


@dataclass(frozen=True)
class Window(Linear):
    """A piece of a matrix. With the shape (), one entry."""

    name = "window"
    placement: Placement
    shape: Shape

    def result_shape(self, *shapes: Shape) -> Shape:
        return self.shape

    def evaluate(self, measure: Measure, *operands: Number) -> Number:
        return operands[0][self.placement.indices(tuple(map(measure, self.shape)), measure)]

    def display(self, *operands: sp.Basic) -> sp.Basic:
        (row, column), down, right = self.placement
        if not self.shape:
            return MatrixElement(operands[0], row, column)
        if self.placement == DIAGONAL:
            return nodes.call("diagonal", self.record, self.shape, *operands)
        if (down, right) == Placement()[1:] and 0 not in self.shape:
            rows, columns = self.shape
            return sp.MatrixSlice(operands[0], (row, row + rows), (column, column + columns))
        placement = sp.Tuple(*self.placement)
        return nodes.call(self.name, self.record, self.shape, *operands, placement)

    def label(self, *names: str) -> str:
        if self.shape:
            return f"{names[0]}_{'diagonal' if self.placement == DIAGONAL else 'part'}"
        return "_".join(map(str, (names[0], *self.placement.origin)))


@dataclass(frozen=True)
class Assemble(Linear):
    """A matrix of zeros with each operand added in at its placement: the adjoint of Window."""

    name = "assemble"
    placements: tuple[Placement, ...]
    shape: Shape

    def result_shape(self, *shapes: Shape) -> Shape:
        return self.shape

    def evaluate(self, measure: Measure, *operands: Number) -> Number:
        matrix = filled([measure(size) for size in self.shape])
        for placement, piece in zip(self.placements, operands, strict=True):
            np.add.at(matrix, placement.indices(np.shape(piece), measure), piece)
        return matrix

    def transpose(self, position: int, cotangent: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        piece = operands[position]
        return Window(self.placements[position], piece.shape if piece.is_Matrix else ())(cotangent)

    def display(self, *operands: sp.Basic) -> sp.Basic:
        placed = list(zip(self.placements, operands, strict=True))
        if all(size.is_Integer for size in self.shape) and not any(
            piece.is_Matrix for piece in operands
        ):
            matrix = sp.zeros(*self.shape)
            for placement, entry in placed:
                matrix[placement.origin] += entry
            return sp.ImmutableMatrix(matrix)
        if self.placements == (DIAGONAL,):
            return sp.DiagMatrix(*operands)
        pieces = (
            sp.Tuple(piece, *(at if at[1:] != Placement()[1:] else at[:1])) for at, piece in placed
        )
        return nodes.call(self.name, self.record, self.shape, *pieces)

    def label(self, *names: str) -> str:
        return "matrix"


@dataclass(frozen=True)
class Triangle(Linear):
    """One triangle of a matrix, with its diagonal scaled, and zeros elsewhere."""

    name = "triangle"
    lower: bool
    diagonal: float = 1.0

    def result_shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    def evaluate(self, measure: Measure, *operands: Number) -> Number:
        rows, columns = np.indices(operands[0].shape)
        kept = np.where(rows == columns, operands[0] * self.diagonal, operands[0])
        return np.where(rows >= columns if self.lower else rows <= columns, kept, filled(()))

    def transpose(self, position: int, cotangent: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        return self(cotangent)

    def display(self, *operands: sp.Basic) -> sp.Basic:
        name = "lower_triangle" if self.lower else "upper_triangle"
        scale = [sp.Rational(self.diagonal)] * (self.diagonal != 1)
        return nodes.call(name, self.record, operands[0].shape, *operands, *scale)


class Mirrored(Primitive):
    """The symmetric matrix with this lower triangle. Kernels compute no more of the operand."""

    name = "mirrored"

    def result_shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    def label(self, *names: str) -> str:
        return "symmetric"


MIRRORED = Mirrored()


@dataclass(frozen=True)
class Regroup(Linear):
    """Reshape to `axes`, permute them by `order`, and reshape to `shape`; all row-major."""

    name = "regroup"
    axes: tuple[sp.Expr, ...]
    order: tuple[int, ...]
    shape: Shape

    def result_shape(self, *shapes: Shape) -> Shape:
        return self.shape

    def evaluate(self, measure: Measure, *operands: Number) -> Number:
        split = operands[0].reshape([measure(size) for size in self.axes])
        return split.transpose(self.order).reshape([measure(size) for size in self.shape])

    # A permutation's adjoint is its inverse.
    def transpose(self, position: int, cotangent: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        axes = tuple(self.axes[axis] for axis in self.order)
        inverse = tuple(map(self.order.index, range(len(axes))))
        return Regroup(axes, inverse, operands[0].shape)(cotangent)

    def display(self, *operands: sp.Basic) -> sp.Basic:
        details = sp.Tuple(*self.axes), sp.Tuple(*self.order)
        return nodes.call(self.name, self.record, self.shape, *operands, *details)
