"""Runs a definition's function, a second time if it asks SymPy to look inside its scalars."""

from collections.abc import Callable
from typing import TypeVar

from symkern.symbolic.tracing import hooks
from symkern.symbolic.tracing.context import Retrace, running
from symkern.symbolic.tracing.trace import Trace

T = TypeVar("T")


def traced(run: Callable[[Trace], T]) -> T:
    trace = Trace(eager=True)
    try:
        return _within(trace, run)
    except Retrace as request:
        if request.args[0] is not trace:  # It is that of a definition around this one.
            raise
    return _within(Trace(eager=False), run)


def _within(trace: Trace, run: Callable[[Trace], T]) -> T:
    token = running.set(trace)
    try:
        with hooks.installed():
            return run(trace)
    finally:
        running.reset(token)
        trace.is_suspended = True  # A value that is kept for later is an inert symbol.
