"""Reports an item outside an op's domain, or a NaN from finite input, as NumPy would."""

import sys
import warnings
from collections.abc import Sequence
from types import FrameType
from typing import Any

import numpy as np

from symkern.runtime.threads import in_a_schedulers_task

_NUMPY_INVALID_FLAG = 8


def describe_item(index: Sequence[Any]) -> str:
    return f"item {index[0] if len(index) == 1 else tuple(map(int, index))}"


def report_invalid(op: str, index: Sequence[Any], mode: str = "forward") -> None:
    """`index` is that of the first bad item. It is empty with no batch, or for a sum over one."""
    within = " of a chunk" * in_a_schedulers_task()
    where = f", first at {describe_item(index)}{within}" if index else ""
    option = f", mode={mode!r}" if mode != "forward" else ""
    message = f"invalid value encountered in {op}{where}. op.explain(*inputs{option}) says why."
    action = np.geterr()["invalid"]
    handler: Any = np.geterrcall()
    if action == "raise":
        raise FloatingPointError(message)
    if action == "warn":
        warnings.warn(message, RuntimeWarning, stacklevel=caller_level())
    elif action == "print":
        print(f"Warning: {message}", file=sys.stderr)
    elif action == "call":
        handler("invalid value", _NUMPY_INVALID_FLAG)
    elif action == "log":
        handler.write(f"Warning: {message}\n")


def caller_level() -> int:
    """The stack level of the first frame outside symkern."""
    level = 1
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__", "").startswith("symkern."):
        level, frame = level + 1, frame.f_back
    return level
