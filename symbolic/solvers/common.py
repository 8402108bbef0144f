"""What solvers and the library need beside the public language, for scalars and matrices."""

import math
from functools import reduce
from numbers import Real
from typing import Any

import sympy as sp

from symkern.core.errors import DefinitionError
from symkern.symbolic.language import arrays
from symkern.symbolic.primitives import matrices, scalars
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.programs.shapes import Shape, entry_count
from symkern.symbolic.tracing import elementwise, reshape
from symkern.symbolic.tracing.bodies import trace_for


def exactly(primitive: Primitive, *operands: Any) -> Any:
    """One step, past SymPy. Its logic does not allow for NaN: it takes ¬(a < b) for a ≥ b."""
    trace = trace_for("while_loop")
    return trace.symbol(trace.builder.apply(primitive, *map(trace.lower, operands)))


def below(a: Any, b: Any) -> Any:
    return exactly(scalars.LESS, a, b)


def at_most(a: Any, b: Any) -> Any:
    return exactly(scalars.LESS_EQUAL, a, b)


def is_number(a: Any) -> Any:
    return exactly(scalars.EQUAL, a, a)


def every(*conditions: Any) -> Any:
    return reduce(lambda p, q: exactly(scalars.AND, p, q), conditions)


def some(*conditions: Any) -> Any:
    return reduce(lambda p, q: exactly(scalars.OR, p, q), conditions)


def unless(condition: Any) -> Any:
    return exactly(scalars.NOT, condition)


def either(condition: Any, a: Any, b: Any) -> Any:
    return exactly(scalars.SELECT, condition, a, b)


def detached(x: Any) -> Any:
    return exactly(scalars.DETACH, x)


def checked(x: Any, is_good: Any, is_bad: Any) -> Any:
    """NaN unless it is good. That is reported if it is bad, and else if all inputs are finite."""
    return exactly(scalars.RESTRICT, x, is_good, is_bad)


def epsilon() -> sp.Expr:
    """The spacing of the kernel's numbers at 1."""
    return exactly(matrices.EPSILON)


def magnitudes(x: Any) -> Any:
    return exactly(scalars.ABS, x)


def largest(x: Any) -> sp.Expr:
    """Of the entries, or NaN."""
    return arrays.max(x) if x.is_Matrix else x


def size(x: Any) -> sp.Expr:
    return largest(magnitudes(x))


def generic(shape: Shape) -> Any:
    """Entries in [-1, 1] with no pattern: a direction that has a part in every mode of a system."""
    if not shape:
        return sp.Float(1)
    indices = arrays.arange(entry_count(shape))
    return reshape(elementwise(lambda i: sp.cos((i + 0.5) ** 2), indices), *shape)


def real(name: str, x: Any) -> Any:
    """Also for integers, which then have a derivative of 0."""
    trace = trace_for("while_loop")
    if (value := trace.lower(x)).is_complex:
        raise DefinitionError(f"{name} must be real. List the input in `real`.")
    return trace.symbol(trace.builder.as_real(value))


def tolerance(name: str, given: Any) -> float:
    if not (isinstance(given, (Real, sp.Number)) and 0 <= float(given) < math.inf):
        found = "a value of the definition" if getattr(given, "free_symbols", 0) else repr(given)
        raise DefinitionError(f"{name} is a fixed number that is not negative, and got {found}")
    return float(given)
