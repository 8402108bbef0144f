"""Refuses what cannot fit in memory. The system would promise it, and kill the process later."""

import math
import os
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from symkern.core.errors import ShapeError
from symkern.runtime._driver import allocate

_MOST_AXES = 64
_MOST_ENTRIES = 2**50
"""Weeks of work, and few enough that no count of bytes overflows in NumPy or in the driver."""


class TooLargeError(ShapeError, MemoryError):
    """Also a MemoryError, as NumPy would raise."""


@cache
def _physical_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def copies_that_fit(size: int) -> int:
    """Of a workspace, in half of the memory. There is one for each thread."""
    return min(max(1, _physical_bytes() // (2 * size)), 2**20)


def require_array(op: str, shape: tuple[int, ...], entry_bytes: int) -> None:
    """That a result can be allocated."""
    if len(shape) > _MOST_AXES:
        raise ShapeError(f"{op}: a result needs {len(shape)} axes, and NumPy allows {_MOST_AXES}")
    require_room(op, "a result", shape, entry_bytes)
    require_countable(op, "a result", shape)


def require_room(op: str, what: str, shape: tuple[int, ...], entry_bytes: int) -> None:
    if (size := math.prod(shape) * entry_bytes) > _physical_bytes():
        what += f" of shape {shape}" if shape else ""
        raise TooLargeError(
            f"{op}: {what} is too large: it needs {size / 1e9:,.0f} GB, and this machine has "
            f"{_physical_bytes() / 1e9:,.0f} GB of memory."
        )


def require_countable(op: str, what: str, shape: tuple[int, ...]) -> None:
    """For what may take no memory, being empty or broadcast. NumPy too skips the lengths of 0."""
    if math.prod(filter(None, shape)) > _MOST_ENTRIES:
        raise TooLargeError(
            f"{op}: {what} of shape {shape} is too large. The limit is {_MOST_ENTRIES:,} entries."
        )


def copy_of(op: str, array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    require_room(op, "a copy of an argument", array.shape, dtype.itemsize)
    copy = allocate(array.shape, dtype)
    copy[...] = array
    return copy
