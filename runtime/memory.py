"""Refuses what cannot fit in memory. The system would promise it, and kill the process later."""

import math
import os
from functools import cache

from symkern.core.errors import ShapeError


class TooLargeError(ShapeError, MemoryError):
    """Also a MemoryError, as NumPy would raise."""


@cache
def _physical_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def require_room(op: str, what: str, shape: tuple[int, ...], entry_bytes: int) -> None:
    if (size := math.prod(shape) * entry_bytes) > _physical_bytes():
        what += f" of shape {shape}" if shape else ""
        raise TooLargeError(
            f"{op}: {what} is too large: it needs {size / 1e9:,.0f} GB, and this machine has "
            f"{_physical_bytes() / 1e9:,.0f} GB of memory."
        )
