"""The trace that is running, and how the language's functions reach it."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import numpy as np
import sympy as sp

from symkern.core.errors import DefinitionError

if TYPE_CHECKING:
    from symkern.symbolic.tracing.trace import Trace

P = ParamSpec("P")
T = TypeVar("T")

running: ContextVar["Trace | None"] = ContextVar("trace", default=None)


def listening() -> "Trace | None":
    """The trace, if what SymPy does now is the definition's doing and not symkern's own."""
    trace = running.get()
    return trace if trace and not trace.is_suspended else None


def builds_on_symbols(function: Callable[P, T]) -> Callable[P, T]:
    """For a function that builds SymPy expressions of its arguments, and records the result."""

    @wraps(function)
    def suspended(*arguments: P.args, **named: P.kwargs) -> T:
        if not (trace := listening()):
            return function(*arguments, **named)
        with trace.suspended():
            result = function(*arguments, **named)
        return trace.settled(result)  # type: ignore[no-any-return]

    return suspended


def record(expression: sp.Basic) -> sp.Basic:
    """Inside a definition, record a matrix now, and a scalar if that is what the trace does."""
    trace = running.get()
    if trace and expression.is_Matrix:
        return trace.symbol(trace.lower(expression))
    return trace.settled(expression) if trace else expression


def record_scalar(expression: sp.Basic) -> sp.Basic:
    """Inside a definition, record a scalar now, so that SymPy knows whether it is real."""
    trace = running.get()
    return trace.symbol(trace.lower(expression)) if trace else expression


def to_sympy(value: Any) -> sp.Basic:
    """A number or a SymPy value as a SymPy value. Strings are never parsed."""
    if isinstance(value, np.ndarray) and value.ndim:
        spelling = "sp.Matrix(array)" if value.dtype == object else "sy.constant(array)"
        raise DefinitionError(f"a NumPy array is no SymPy value. Write {spelling}.")
    try:
        converted = sp.sympify(value, strict=True)
    except sp.SympifyError:
        converted = None
    if not isinstance(converted, (sp.Expr, sp.logic.boolalg.Boolean)):
        raise DefinitionError(f"expected a SymPy scalar or matrix, got {type(value).__name__}")
    return converted
