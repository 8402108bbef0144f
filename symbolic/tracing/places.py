"""Finds the line of a definition's source that is running."""

import linecache
import sys
from functools import cache

_LIBRARIES = ("symkern", "sympy", "numpy", "contextlib", "functools")
_START_OF_TRACE = f"{__package__}.running"


class Places:
    """For one trace, since a file may be edited before the next."""

    def __init__(self) -> None:
        self._quoted = cache(_quoted)

    def current(self) -> str:
        """The innermost line of the user's within the trace. Empty if there is none."""
        frame = sys._getframe()
        while (module := frame.f_globals.get("__name__", "")) != _START_OF_TRACE and frame.f_back:
            if module.partition(".")[0] not in _LIBRARIES:
                return self._quoted(frame.f_code.co_filename, frame.f_lineno)
            frame = frame.f_back
        return ""


def _quoted(file: str, line: int) -> str:
    linecache.checkcache(file)
    return f'File "{file}", line {line}\n    {linecache.getline(file, line).strip()}'.strip()
