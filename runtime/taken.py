"""``sk.take``: the rows of a table, as an argument that is never gathered whole."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from symkern.core.errors import DefinitionError, DTypeError, ShapeError


class Taken:
    """What ``sk.take`` returns. It holds the table and the index themselves, not copies."""

    __slots__ = ("index", "table")

    def __init__(self, table: Any, index: Any) -> None:
        self.table, self.index = table, index

    @property
    def shape(self) -> tuple[int, ...]:
        return (*np.shape(self.index), *np.shape(self.table)[1:])

    @property
    def dtype(self) -> Any:
        return self.table.dtype

    def require_rows(self, op: str, name: str) -> None:
        """That the table has rows, and that the index is of the kind which picks them."""
        if not self.table.ndim:
            raise ShapeError(f"{op}: the table of {name} has no axes, and so no rows to take")
        if (dtype := self.index.dtype).kind not in "iu":
            cure = {"b": "np.flatnonzero", "O": "np.arange"}.get(dtype.kind, ".astype(int)")
            raise DTypeError(
                f"{op}: the index of {name} must hold integers, got {dtype}. Make one with {cure}."
            )

    def require_in_range(self, op: str, name: str) -> None:
        """For an index that is a NumPy array."""
        index, rows = _without_repeats(self.index), self.table.shape[0]
        if not index.size or (int(index.min()) >= -rows and int(index.max()) < rows):
            return
        at = tuple(map(int, np.argwhere((index < -rows) | (index >= rows))[0]))
        where = f" at position {at[0] if len(at) == 1 else at}" if at else ""
        raise ShapeError(
            f"{op}: the index of {name} is out of range: it is {index[at]}{where}, and the table "
            f"has {rows} row{'s' * (rows != 1)}"
        )

    def checked(self, op: str, name: str) -> "Taken":
        """For a table that is an array, of NumPy's or a framework's."""
        checked = Taken(self.table, as_index(self.index))
        checked.require_rows(op, name)
        checked.require_in_range(op, name)
        return checked

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("the rows that sk.take stands for cannot be gathered without a copy")
        checked = Taken(np.asarray(self.table), self.index).checked("take", "the array")
        return np.array(checked.table[checked.index], dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return take, (self.table, self.index)

    def __repr__(self) -> str:
        return f"<take of a table {np.shape(self.table)} at an index {np.shape(self.index)}>"


def take(table: Any, index: Any) -> Taken:
    """Stands for ``table[index]`` as an input of a call, without making that array.

    Its tangent and its gradient have the table's shape, and repeated indices add up.
    """
    if hasattr(table, "free_symbols") or hasattr(index, "free_symbols"):
        raise DefinitionError(
            "sk.take is for the arguments of a call. Inside a definition, write table[index], "
            "with an index that is declared in `integer`."
        )
    if type(table) is Taken:
        raise DTypeError("take: the table is itself taken. Write sk.take(table, first[second]).")
    if isinstance(index, tuple) and any(getattr(each, "ndim", 0) for each in index):
        raise DTypeError(
            "take: the index picks rows, and cannot be a tuple of arrays. For table[i, j], "
            "flatten the table's first axes and use np.ravel_multi_index."
        )
    return Taken(table, index)


def parts_of(argument: Any) -> tuple[Any, ...]:
    """Its table and its index, or else itself."""
    return (argument.table, argument.index) if isinstance(argument, Taken) else (argument,)


def as_index(index: Any) -> NDArray[Any]:
    """An empty list has no dtype of its own, and NumPy would make it a floating one."""
    array = np.asarray(index)
    return array if array.size or hasattr(index, "dtype") else array.astype(np.intp)


def _without_repeats(index: NDArray[Any]) -> NDArray[Any]:
    """A broadcast index may be far longer than its memory."""
    if all(index.strides):
        return index
    return index[tuple(slice(None if stride else 1) for stride in index.strides)]
