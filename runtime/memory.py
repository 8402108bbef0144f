"""Refuses what cannot fit in memory. The system would promise it, and kill the process later."""

import math
import os
from functools import cache
from typing import Any

import numpy as np

from symkern.core.errors import ShapeError
from symkern.runtime.arguments import Array, Shape


class TooLargeError(ShapeError, MemoryError):
    """Also a MemoryError, as NumPy would raise."""


@cache
def _physical_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def require_room(op: str, what: str, size: int) -> None:
    if size > _physical_bytes():
        raise TooLargeError(
            f"{op}: {what} is too large: it needs {size / 1e9:,.0f} GB, and this machine has "
            f"{_physical_bytes() / 1e9:,.0f} GB of memory."
        )


def allocate(op: str, shape: Shape, dtype: np.dtype[Any]) -> Array:
    if (size := math.prod(shape) * dtype.itemsize) > _physical_bytes():
        require_room(op, f"a result of shape {shape}", size)
    return np.empty(shape, dtype)
