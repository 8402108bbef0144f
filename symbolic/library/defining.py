"""Makes the library's functions, which use the whole language, work on plain symbols too."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar, cast

from symkern.symbolic.definitions.frontend import define
from symkern.symbolic.primitives.custom import Implicit
from symkern.symbolic.programs.program import Program
from symkern.symbolic.tracing import Trace, as_array, traced
from symkern.symbolic.tracing.bodies import parameter_name, trace_for

F = TypeVar("F", bound=Callable[..., Any])


def defined(signature: str, **options: Any) -> Callable[[F], F]:
    """As a call of a definition, which checks the shapes. That is traced on first use."""

    def decorate(function: F) -> F:
        name = options.pop("name", function.__name__)
        definition = cache(lambda: define(signature, name=name, **options)(function))

        @wraps(function)
        def call(*inputs: Any, **params: Any) -> Any:
            return definition()(*map(as_array, inputs), **params)

        return cast(F, call)

    return decorate


def with_tangent(result: Any, rule: Callable[..., Any], *inputs: Any) -> Any:
    """The result, with ``rule(result, *inputs, *tangents)`` for its derivatives of every order."""
    trace = trace_for(rule.__name__)
    values = list(map(trace.lower, (result, *inputs)))

    def record(inner: Trace) -> Program:
        arguments = [
            inner.argument(parameter_name(rule, at, "x"), each.shape, each.is_complex)
            for at, each in enumerate((*values, *values[1:]))
        ]
        return inner.finish(rule.__name__.lstrip("_"), [inner.lower(rule(*arguments))])

    return trace.symbol(trace.builder.apply(Implicit(traced(record), 0, (), exact=True), *values))
