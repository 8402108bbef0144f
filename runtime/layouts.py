"""Arrays without their addresses, which is all that planning knows of them."""

from collections.abc import Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from symkern.runtime.arguments import Array, Shape


class Layout(NamedTuple):
    """An array or a view of one. Strides and the offset are in bytes."""

    owner: int | Array
    """Which of a job's addresses it starts from, or a constant that the job keeps."""
    dtype: np.dtype[Any]
    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0
    aligned: bool = True

    @classmethod
    def packed(cls, owner: int, dtype: np.dtype[Any], shape: Shape, offset: int = 0) -> "Layout":
        return cls(owner, dtype, shape, row_major(shape, dtype.itemsize), offset)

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
        return self._replace(shape=shape, strides=strides)


class Layouts(NamedTuple):
    """The checked arguments of a call. A seed of None is zero."""

    dtype: np.dtype[Any]
    """The one to compute in."""
    argument_count: int
    """The results own the addresses from this one on."""
    inputs: Sequence[Layout]
    cotangents: Sequence[Layout | None]
    tangents: Sequence[Layout | None]
    retained: Sequence[Layout | None]
    """The last result of a call that retained, if this one may read it."""
    params: Sequence[Layout]
    out: Sequence[Layout | None] = ()
    """The caller's array or None for each result, or nothing."""

    @classmethod
    def of(cls, dtype: np.dtype[Any], *groups: Sequence[Array | None]) -> "Layouts":
        """From the arrays of each field from `inputs` on, which own addresses in that order."""
        owners, described = count(), list[Any]()
        for group in groups:
            described.append(
                [
                    x if x is None else Layout(at, x.dtype, x.shape, x.strides, 0, x.flags.aligned)
                    for x, at in zip(group, owners, strict=False)
                ]
            )
        return cls(dtype, sum(map(len, groups[:-1])), *described)


def row_major(shape: Shape, stride: int) -> tuple[int, ...]:
    strides = []
    for length in reversed(shape):
        strides.append(stride)
        stride *= length
    return tuple(reversed(strides))
