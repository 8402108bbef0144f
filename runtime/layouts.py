"""Arrays without their addresses, which is all that planning knows of them."""

from collections.abc import Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from symkern.runtime.arguments import Argument, Array, Shape
from symkern.runtime.taken import Taken


class Rows(NamedTuple):
    """How an array is taken from a table."""

    indices: "Layout"
    """With an axis of length 1 for each further axis of the table."""
    table: Shape
    stride: int
    """Between the table's rows."""


class Layout(NamedTuple):
    """An array or a view of one. Strides and the offset are in bytes."""

    owner: int | Array
    """Which of a job's addresses it starts from, or a constant that the job keeps."""
    dtype: np.dtype[Any]
    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0
    aligned: bool = True
    rows: Rows | None = None
    """For ``table[index]``. The strides are then the table's, with 0 along the index's axes."""

    @classmethod
    def packed(
        cls, owner: int | Array, dtype: np.dtype[Any], shape: Shape, offset: int = 0
    ) -> "Layout":
        return cls(owner, dtype, shape, row_major(shape, dtype.itemsize), offset)

    @classmethod
    def of(cls, owner: int, array: Array) -> "Layout":
        return cls(owner, array.dtype, array.shape, array.strides, 0, array.flags.aligned)

    @property
    def gradient_shape(self) -> Shape:
        return self.rows.table if self.rows else self.shape

    def taken_like(self, other: "Layout") -> "Layout":
        """If the other is taken from a table: the same rows of this, which ends in its shape."""
        if not other.rows:
            return self
        return self._taken(other.rows.indices, len(self.shape) - len(other.rows.table))

    def taken_by(self, index: "Layout") -> "Layout":
        further = len(self.shape) - 1
        shape, strides = index.shape + (1,) * further, index.strides + (0,) * further
        return self._taken(index._replace(shape=shape, strides=strides), 0)

    def _taken(self, index: "Layout", axis: int) -> "Layout":
        picked = index.shape[: len(index.shape) + 1 + axis - len(self.shape)]
        return self._replace(
            shape=self.shape[:axis] + picked + self.shape[axis + 1 :],
            strides=self.strides[:axis] + (0,) * len(picked) + self.strides[axis + 1 :],
            rows=Rows(index, self.shape[axis:], self.strides[axis]),
        )

    def block(self, rows: range, columns: range) -> "Layout":
        offset = self.offset + rows.start * self.strides[-2] + columns.start * self.strides[-1]
        return self._replace(shape=(*self.shape[:-2], len(rows), len(columns)), offset=offset)

    def transposed(self) -> "Layout":
        shape, strides = (each[:-2] + each[:-3:-1] for each in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    def unflattened(self, item: Shape) -> "Layout":
        """With its last axis split into these."""
        strides = self.strides[:-1] + row_major(item, self.strides[-1])
        return self._replace(shape=self.shape[:-1] + item, strides=strides)

    def with_axis_before(self, item: Shape) -> "Layout":
        """With a last batch axis of length 1."""
        at = len(self.shape) - len(item)
        shape, strides = ((*each[:at], 1, *each[at:]) for each in (self.shape, self.strides))
        rows = self.rows and self.rows._replace(indices=self.rows.indices.with_axis_before(item))
        return self._replace(shape=shape, strides=strides, rows=rows)


class Layouts(NamedTuple):
    """The checked arguments of a call. A seed of None is zero."""

    dtype: np.dtype[Any]
    """The one to compute in."""
    argument_count: int
    """Then come the addresses of the indices, and then those of the results."""
    inputs: Sequence[Layout]
    cotangents: Sequence[Layout | None]
    tangents: Sequence[Layout | None]
    retained: Sequence[Layout | None]
    """The last result of a call that retained, if this one may read it. For a sparse request, the
    places of each of its sums."""
    params: Sequence[Layout]
    out: Sequence[Layout | None] = ()
    """The caller's array or None for each result, or nothing."""
    taken: tuple[int, ...] = ()
    """The positions of the arguments that have an index."""

    @classmethod
    def of(cls, dtype: np.dtype[Any], *groups: Sequence[Argument | None]) -> "Layouts":
        """From the arrays of the fields `inputs` to `out`, which own addresses in that order."""
        owners, argument_count, taken = count(), sum(map(len, groups[:-1])), list[int]()

        def describe(argument: Argument | None, owner: int) -> Layout | None:
            if not isinstance(argument, Taken):
                return None if argument is None else Layout.of(owner, argument)
            index = Layout.of(argument_count + len(taken), argument.index)
            taken.append(owner)
            return Layout.of(owner, argument.table).taken_by(index)

        described: list[Any] = [list(map(describe, group, owners)) for group in groups]
        return cls(dtype, argument_count, *described)._replace(taken=tuple(taken))


def row_major(shape: Shape, stride: int) -> tuple[int, ...]:
    strides = []
    for length in reversed(shape):
        strides.append(stride)
        stride *= length
    return tuple(reversed(strides))
