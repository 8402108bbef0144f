"""Primitives that move entries: entries, slices, diagonals, blocks and reshapes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from symkern.core.errors import DefinitionError
from symkern.symbolic.primitives.base import (
    Linear,
    Number,
    Primitive,
    require_matrix,
    require_square,
)
from symkern.symbolic.primitives.matrices import filled
from symkern.symbolic.programs import nodes
from symkern.symbolic.programs.shapes import ONE_BY_ONE, Shape, describe_shape, entry_count

_0, _1 = sp.S.Zero, sp.S.One
Position = tuple[sp.Expr, sp.Expr]
_MOST_TILES = 16
"""Each pair of them is compared."""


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

    def transposed(self) -> "Placement":
        return self._replace(down=self.right, right=self.down)

    def within(self, inner: "Placement") -> "Placement":
        """Where a piece of this piece lies."""
        steps = self._replace(origin=(_0, _0))
        origin, down, right = (
            (sp.expand(row), sp.expand(column))
            for row, column in (self.locate(*inner.origin), *(steps.locate(*x) for x in inner[1:]))
        )
        return Placement(origin, down, right)

    def margins(self, piece: Shape, whole: Shape) -> list[sp.Expr]:
        """How far a piece is from each edge. Inside, none is negative, also for an empty piece
        that starts just past the end."""
        margins = []
        for (at, *steps), size in zip(zip(*self, strict=True), whole, strict=True):
            spans = [(step, step * (count - 1)) for step, count in zip(steps, piece, strict=False)]
            margins.append(at + sum(span for step, span in spans if step < 0))
            margins.append(size - 1 - at - sum(span for step, span in spans if step > 0))
        return margins

    def require_inside(self, piece: Shape, whole: Shape) -> None:
        """As far as the sizes are known. What is left is a requirement of the op."""
        require_matrix("an index", whole)
        known = all(size.is_Integer and size for size in piece)
        if known and any(each.is_Integer and each.p < 0 for each in self.margins(piece, whole)):
            where = f"{describe_shape(piece)} at {self.origin}"
            raise DefinitionError(f"{where} is outside {describe_shape(whole)}")

    def indices(self, shape: Shape) -> Any:
        """The NumPy index of a piece of this shape, once the sizes are bound."""
        plain = Placement(*((int(row), int(column)) for row, column in self))
        return plain.locate(*(np.indices(shape) if shape else (0, 0)))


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
        self.placement.require_inside(self.shape, *shapes)
        return self.shape

    def evaluate(self, *operands: Number) -> Number:
        return operands[0][self.placement.indices(self.shape)]

    def display(self, *operands: sp.Basic) -> sp.Basic:
        (row, column), down, right = self.placement
        if not self.shape:
            return MatrixElement(operands[0], row, column)
        if self.placement == DIAGONAL:
            return nodes.call("diagonal", self.record, self.shape, *operands)
        if (down, right) == Placement()[1:] and 0 not in self.shape:
            rows, columns = self.shape
            return nodes.Slice(operands[0], (row, row + rows), (column, column + columns))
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
    noun = "matrix"
    placements: tuple[Placement, ...]
    shape: Shape

    def result_shape(self, *shapes: Shape) -> Shape:
        for placement, piece in zip(self.placements, shapes, strict=True):
            placement.require_inside(piece, self.shape)
        return self.shape

    @cached_property
    def by_origin(self) -> dict[Position, list[int]] | None:
        """The operands that start at each position, if all positions are numbers."""
        operands: dict[Position, list[int]] = {}
        for at, placement in enumerate(self.placements):
            operands.setdefault(placement.origin, []).append(at)
        return operands if all(at.is_Integer for origin in operands for at in origin) else None

    def tiles(self, shapes: Sequence[Shape]) -> int:
        """How many of the first pieces are known to cover each entry exactly once, or else 0."""
        if not any(shapes):
            origins = {placement.origin for placement in self.placements}
            return len(shapes) * (len(origins) == len(shapes) == entry_count(self.shape))
        uncovered, blocks = entry_count(self.shape), list[tuple[Position, Shape]]()
        for placement, shape in zip(self.placements[:_MOST_TILES], shapes, strict=False):
            block = placement.origin, shape or ONE_BY_ONE
            is_block = not shape or placement[1:] == Placement()[1:]
            if not (
                is_block and all(_ends_before(x, block) or _ends_before(block, x) for x in blocks)
            ):
                break
            blocks.append(block)
            if (uncovered := sp.expand(uncovered - entry_count(shape))) == 0:
                return len(blocks)
        return 0

    def evaluate(self, *operands: Number) -> Number:
        matrix = filled(self.shape)
        for placement, piece in zip(self.placements, operands, strict=True):
            np.add.at(matrix, placement.indices(np.shape(piece)), piece)
        return matrix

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


def _ends_before(block: tuple[Position, Shape], other: tuple[Position, Shape]) -> bool:
    """Along one of the axes. Each is given by its origin and its shape."""
    axes = zip(*block, other[0], strict=True)
    return any(sp.expand(start - at - size).is_nonnegative for at, size, start in axes)


@dataclass(frozen=True)
class Triangle(Linear):
    """One triangle of a matrix, with its diagonal scaled, and zeros elsewhere."""

    name = "triangle"
    lower: bool
    diagonal: float = 1.0

    def result_shape(self, *shapes: Shape) -> Shape:
        return require_matrix(self.name, *shapes)

    def evaluate(self, *operands: Number) -> Number:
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
    noun = "symmetric"

    def result_shape(self, *shapes: Shape) -> Shape:
        return require_square(self.name, *shapes)


MIRRORED = Mirrored()


@dataclass(frozen=True)
class Regroup(Linear):
    """Reshape to `axes`, permute them by `order`, and reshape to `shape`; all row-major."""

    name = "regroup"
    axes: tuple[sp.Expr, ...]
    order: tuple[int, ...]
    shape: Shape

    def result_shape(self, *shapes: Shape) -> Shape:
        counts = (entry_count(require_matrix(self.name, *shapes)), entry_count(self.shape))
        if set(counts) != {sp.expand(sp.Mul(*self.axes))}:
            raise DefinitionError(
                f"cannot reshape {describe_shape(*shapes)} as {describe_shape(self.shape)}"
            )
        return self.shape

    @property
    def is_reshape(self) -> bool:
        """Whether the entries stay in their order."""
        return self.order == tuple(sorted(self.order))

    def evaluate(self, *operands: Number) -> Number:
        return operands[0].reshape(self.axes).transpose(self.order).reshape(self.shape)

    # A permutation's adjoint is its inverse.
    def transpose(self, position: int, cotangent: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        axes = tuple(self.axes[axis] for axis in self.order)
        inverse = tuple(map(self.order.index, range(len(axes))))
        return Regroup(axes, inverse, operands[0].shape)(cotangent)

    def display(self, *operands: sp.Basic) -> sp.Basic:
        details = sp.Tuple(*self.axes), sp.Tuple(*self.order)
        return nodes.call(self.name, self.record, self.shape, *operands, *details)
