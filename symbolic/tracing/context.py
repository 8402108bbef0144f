"""The trace that is running, and how the language's functions reach it."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np
import sympy as sp

from symkern.core.errors import DefinitionError
from symkern.symbolic.lowering import Scope
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.nesting import WORTH_A_CALL
from symkern.symbolic.programs.values import Value, Variable
from symkern.symbolic.tracing.masks import MASK_HINT, Mask

P = ParamSpec("P")
T = TypeVar("T")

_MOST_REPEATED = 2000
"""Steps. Up to it, inlined calls gain more from sharing work than they cost in compile time."""
STACK_HINT = "Take one of its matrices as S[i], or all in turn with sy.map or sy.scan."


class Retrace(BaseException):
    """Ends a trace, past any handler of SymPy's or of the definition's."""


class Reuse(Retrace):
    """Ends a trace that has inlined a long definition too often. Its arguments are the trace and
    that definition."""


class Tracer(ABC):
    """What traced values and the language's functions ask of a trace."""

    def __init__(self, builder: Builder, eager: bool) -> None:
        self.builder, self.scope = builder, Scope(builder, {})
        self.eager = eager
        """Whether scalar operations are recorded at once, or stay SymPy's expressions."""
        self.rule_of: object = None
        """The blueprint whose derivative rule this records, if it records one."""
        self.fixed_inputs = 0
        """Those in which the op has no derivatives, one bit for each."""
        self._inlined: Counter[object] = Counter()
        self.reused: frozenset[object] = frozenset()
        """The blueprints that it calls, where it inlines others."""
        self.is_suspended = self._is_opaque = self._has_steps = False

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """Let SymPy work as usual, on traced values as opaque symbols."""
        before, self.is_suspended = self.is_suspended, True
        try:
            yield
        finally:
            self.is_suspended = before

    @contextmanager
    def opaque(self) -> Iterator[None]:
        """Also hide what a value depends on, which takes a walk through the program to tell. Not in
        a second trace, whose routines could get such an answer from SymPy's cache."""
        before, self._is_opaque = self._is_opaque, self.eager
        try:
            with self.suspended():
                yield
        finally:
            self._is_opaque = before

    def retrace(self) -> None:
        """Start again with SymPy's own scalars, unless that would change nothing."""
        if self._has_steps:
            raise Retrace(self)

    def note_inlined(self, blueprint: object, length: int, added: int) -> None:
        """Start again, to call a definition of this length, if its copies have become too long."""
        self._inlined[blueprint] += added
        is_repeated = self._inlined[blueprint] - length > _MOST_REPEATED
        # A rule's steps must each be linear in its tangents, or else not read them.
        if length >= WORTH_A_CALL and is_repeated and not self.rule_of:
            raise Reuse(self, blueprint)

    def lower(self, expression: Any) -> Value:
        with self.suspended():
            return self.scope.lower(to_sympy(expression))

    @abstractmethod
    def symbol(self, value: Value) -> sp.Basic: ...
    @abstractmethod
    def recorded(self, node: Any, function: Any, arguments: tuple[Any, ...]) -> Any: ...
    @abstractmethod
    def settled(self, result: Any) -> Any: ...
    @abstractmethod
    def symbols_behind(self, value: Variable) -> list[sp.Basic]: ...
    @abstractmethod
    def derivative(self, traced: Any, symbol: sp.Basic) -> sp.Basic: ...
    @abstractmethod
    def substituted(self, traced: Any, rule: Mapping[Any, Any]) -> sp.Basic: ...


running: ContextVar[Tracer | None] = ContextVar("trace", default=None)


def listening() -> Tracer | None:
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


def as_array(value: Any) -> sp.Basic:
    """As `to_sympy`, but with a list, an Array or a NumPy array of objects as a matrix. With one
    axis, that is a column."""
    is_objects = isinstance(value, np.ndarray) and value.dtype == object
    if is_objects or isinstance(value, sp.NDimArray):
        if len(value.shape) > 2:
            raise DefinitionError(f"an array has at most two axes, got the shape {value.shape}")
        value = value.tolist() if value.shape else value[()]
    if not isinstance(value, (list, tuple, sp.Tuple)):
        return to_sympy(value)
    rows = [list(x) if isinstance(x, (list, tuple, sp.Tuple)) else x for x in value]
    entries = [list(map(to_sympy, x)) if isinstance(x, list) else to_sympy(x) for x in rows]
    return sp.ImmutableMatrix(entries) if entries else sp.ImmutableMatrix(0, 1, [])


def to_sympy(value: Any) -> sp.Basic:
    """A number or a SymPy value as a SymPy value. Strings are never parsed."""
    if isinstance(value, np.ndarray) and value.ndim:
        spelling = "sp.Matrix(array)" if value.dtype == object else "sy.constant(array)"
        raise DefinitionError(f"a NumPy array is no SymPy value. Write {spelling}.")
    if isinstance(value, Mask):
        raise DefinitionError(f"expected a scalar or a matrix. {MASK_HINT}")
    try:
        converted = sp.sympify(value, strict=True)
    except sp.SympifyError:
        converted = None
    if not isinstance(converted, (sp.Expr, sp.logic.boolalg.Boolean)):
        raise DefinitionError(f"expected a SymPy scalar or matrix, got {type(value).__name__}")
    return converted
