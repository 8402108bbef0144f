"""Where the entries of a matrix and of its views lie."""

from typing import NamedTuple

import sympy as sp

from symkern.symbolic.primitives.indexing import Placement, Position
from symkern.symbolic.programs.shapes import Shape
from symkern.symbolic.programs.values import Value


class Strides(NamedTuple):
    """A matrix in memory: its entry (i, j) is ``buffer[offset + i*down + j*right]``."""

    buffer: Value
    offset: sp.Expr
    down: sp.Expr
    right: sp.Expr

    @classmethod
    def of(cls, matrix: Value) -> "Strides":
        """Of one that has its own memory."""
        return cls(matrix, sp.S.Zero, matrix.shape[1], sp.S.One)

    def is_row_major(self, shape: Shape) -> bool:
        rows, columns = shape
        return bool((rows == 1 or self.down == columns) and (columns == 1 or self.right == 1))

    def transposed(self) -> "Strides":
        return self._replace(down=self.right, right=self.down)

    def window(self, placement: Placement) -> "Strides":
        origin, down, right = (sp.expand(i * self.down + j * self.right) for i, j in placement)
        return Strides(self.buffer, self.offset + origin, down, right)

    def reshaped(self, before: Shape, after: Shape) -> "Strides | None":
        """None unless the entries are evenly spaced, row by row."""
        step = self.down if before[1] == 1 else self.right
        is_even = 1 in before or self.down == sp.expand(before[1] * step)
        return self._replace(down=sp.expand(after[1] * step), right=step) if is_even else None

    def locate(self, at: Position) -> sp.Expr:
        return self.offset + at[0] * self.down + at[1] * self.right
