"""Reports an item outside an op's domain, or a NaN from finite input, as NumPy would."""

import sys
import warnings
from types import FrameType
from typing import Any

import numpy as np

_NUMPY_INVALID_FLAG = 8


def report_invalid(op: str) -> None:
    message = f"invalid value encountered in {op}"
    action = np.geterr()["invalid"]
    handler: Any = np.geterrcall()
    if action == "raise":
        raise FloatingPointError(message)
    if action == "warn":
        warnings.warn(message, RuntimeWarning, stacklevel=_caller_level())
    elif action == "print":
        print(f"Warning: {message}", file=sys.stderr)
    elif action == "call":
        handler("invalid value", _NUMPY_INVALID_FLAG)
    elif action == "log":
        handler.write(f"Warning: {message}\n")


def _caller_level() -> int:
    """The stack level of the first frame outside symkern."""
    level = 1
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__", "").startswith("symkern."):
        level, frame = level + 1, frame.f_back
    return level
