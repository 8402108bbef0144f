"""Runs a definition's function, and again if it asks SymPy to look inside its scalars, or calls a
long definition many times."""

from collections.abc import Callable
from typing import TypeVar

from symkern.symbolic.tracing import hooks
from symkern.symbolic.tracing.context import Retrace, Reuse, running
from symkern.symbolic.tracing.trace import Trace

T = TypeVar("T")


def traced(run: Callable[[Trace], T]) -> T:
    eager, reused = True, frozenset[object]()
    while True:
        trace = Trace(eager)
        trace.reused = reused
        try:
            return _within(trace, run)
        except Retrace as request:
            if request.args[0] is not trace:  # It is that of a definition around this one.
                raise
            eager, reused = eager and isinstance(request, Reuse), reused.union(request.args[1:])


def _within(trace: Trace, run: Callable[[Trace], T]) -> T:
    token = running.set(trace)
    try:
        with hooks.installed():
            return run(trace)
    finally:
        running.reset(token)
        trace.is_suspended = True  # A value that is kept for later is an inert symbol.
