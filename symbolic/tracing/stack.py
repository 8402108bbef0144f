"""A stack of matrices."""

from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import sympy as sp

from symkern.core.errors import DefinitionError
from symkern.core.signature import Dim
from symkern.symbolic.programs.shapes import (
    Shape,
    SizeMap,
    describe_shape,
    from_dim,
    resize,
    shape_of,
)
from symkern.symbolic.tracing.context import STACK_HINT, as_array, record
from symkern.symbolic.tracing.functions import reshape


class Stack:
    """What a definition gets for an input such as ``(k,m,n)``, and what a loop makes of matrices.

    A Program knows it only as `rows`: the matrix that has each of them, flattened, as a row.
    """

    def __init__(self, rows: sp.MatrixExpr, item: Shape) -> None:
        self.rows, self.item = record(rows), item

    @property
    def shape(self) -> Shape:
        return shape_of(self.rows)[0], *self.item

    def __getitem__(self, key: Any) -> Any:
        first, *rest = key if isinstance(key, tuple) else (key,)
        if not (isinstance(first, slice) or as_array(first).is_Matrix):
            matrix = reshape(self.rows[first, :], *self.item)
            return matrix[(*rest, slice(None))[: max(len(rest), 2)]] if rest else matrix
        if rest:
            raise DefinitionError(
                "a range of a stack's matrices takes no further index. For a part of each, write "
                "sy.map(lambda A: A[i, j], S)."
            )
        return Stack(self.rows[first, :], self.item)

    def __len__(self) -> int:
        if not self.shape[0].is_Integer:
            raise DefinitionError(f"{self} has no len(), and no Python loop. {STACK_HINT}")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[sp.MatrixExpr]:
        return map(self.__getitem__, range(len(self)))

    def _sympy_(self, *_: object) -> NoReturn:
        raise DefinitionError(f"{self} is no scalar or matrix. {STACK_HINT}")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = __truediv__ = _sympy_

    def __repr__(self) -> str:
        return describe_shape(self.shape)


def as_declared(value: sp.Basic, dims: Sequence[Dim], sizes: SizeMap) -> Any:
    """A Program's value as a stack, if a signature says that it is one."""
    if len(dims) < 3:
        return value
    return Stack(value, tuple(resize(from_dim(each), sizes) for each in dims[1:]))


def axes_of(value: Any) -> Shape:
    return value.shape if isinstance(value, Stack) else shape_of(value)


def fits(axes: Shape, declared: Sequence[sp.Expr]) -> bool:
    """Whether a value has a signature's shape. A vector is a column, so last sizes of 1 may be
    left out. A loop stacks 1×n matrices, which may stand for the rows of a matrix."""
    if len(axes) == 3 > len(declared) and axes[1] == 1:
        axes = axes[::2]
    return bool(axes) == bool(declared) and (*axes, 1, 1, 1)[:3] == (*declared, 1, 1, 1)[:3]
