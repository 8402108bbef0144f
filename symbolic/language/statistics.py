"""The language's functions that SciPy has for statistics. On matrices they act entry by entry."""

from itertools import pairwise
from typing import Any

import numpy as np
import sympy as sp

from symkern.core.errors import DefinitionError
from symkern.symbolic.language.functions import constant, where
from symkern.symbolic.lowering import bind_symbols
from symkern.symbolic.primitives import scalars, special, stable
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.primitives.matrices import Constant
from symkern.symbolic.primitives.scalars import AND, EQUAL, LESS, OR, SELECT
from symkern.symbolic.primitives.tables import GATHER, SEARCH
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.shapes import describe_shape, shape_of
from symkern.symbolic.programs.values import ONE, ZERO, Value
from symkern.symbolic.tracing import applied, as_array, entry_by_entry, record, to_sympy


def _of_entries(primitive: Primitive, *operands: Any) -> sp.Expr:
    return entry_by_entry(lambda *entries: record(primitive(*entries)), *operands)


def sigmoid(x: Any) -> sp.Expr:
    """1/(1 + exp(-x))."""
    return _of_entries(stable.LOGISTIC, x)


def softplus(x: Any) -> sp.Expr:
    """log(1 + exp(x))."""
    return _of_entries(stable.LOG_ADD_EXP, x, 0)


def logaddexp(x: Any, y: Any) -> sp.Expr:
    """log(exp(x) + exp(y)). Of two -∞ it is -∞, with derivative 0."""

    def of_pair(a: sp.Expr, b: sp.Expr) -> sp.Expr:
        return where(scalars.EQUAL(scalars.MAX(a, b), -sp.oo), -sp.oo, stable.LOG_ADD_EXP(a, b))

    return entry_by_entry(of_pair, x, y)


def _for_erfc(x: Any) -> sp.Expr:
    return _of_entries(scalars.MULTIPLY, -sp.sqrt(sp.S.Half), x)


def ndtr(x: Any) -> sp.Expr:
    """The standard normal distribution function."""
    return _of_entries(scalars.MULTIPLY, sp.S.Half, _of_entries(scalars.ERFC, _for_erfc(x)))


def log_ndtr(x: Any) -> sp.Expr:
    """The logarithm of `ndtr`, accurate with its derivatives in both tails."""
    return _of_entries(stable.LOG_HALF_ERFC, _for_erfc(x))


def ndtri(p: Any) -> sp.Expr:
    """The inverse of `ndtr`."""
    return _of_entries(special.NDTRI, p)


def betaln(a: Any, b: Any) -> sp.Expr:
    """log|B(a, b)|, accurate with its derivatives for large arguments too."""
    return _of_entries(special.BETALN, a, b)


def xlogy(x: Any, y: Any) -> sp.Expr:
    """x log(y), and 0 for x = 0 unless y is NaN."""
    return _of_entries(stable.XLOGY, x, y)


def i0e(x: Any) -> sp.Expr:
    """exp(-|x|) I₀(x)."""
    return _of_entries(special.I0E, x)


def i1e(x: Any) -> sp.Expr:
    """exp(-|x|) I₁(x)."""
    return _of_entries(special.I1E, x)


def interp(x: Any, xs: Any, ys: Any) -> sp.Expr:
    """The polyline through the points (xs, ys) at x, level beyond its ends. The xs ascend."""
    xs, ys = (constant(each) if _holds_numbers(each) else as_array(each) for each in (xs, ys))
    if shape_of(xs) != shape_of(ys) or shape_of(xs)[1:] != (1,):
        found = " and ".join(describe_shape(shape_of(each)) for each in (xs, ys))
        raise DefinitionError(
            f"interp needs two vectors of one size as its table, got {found}. A row needs .T."
        )
    return applied(_interpolated, shape_of(to_sympy(x)), to_sympy(x), xs, ys)


def _holds_numbers(table: Any) -> bool:
    is_sequence = isinstance(table, (np.ndarray, list, tuple))
    return is_sequence and all(isinstance(each, (int, float, np.number)) for each in table)


def _interpolated(builder: Builder, x: Value, xs: Value, ys: Value) -> Value:
    apply, last = builder.apply, xs.shape[0] - 1
    builder.require(last, "interp needs at least one point")
    source = builder.producer(xs)
    knots = source.primitive.entries if source and isinstance(source.primitive, Constant) else ()
    if not all(a <= b for a, b in pairwise(knots)):
        raise DefinitionError("interp needs xs that ascend. Reverse or sort both vectors.")
    right = apply(scalars.MIN, apply(scalars.MAX, apply(SEARCH, xs, x), ONE), builder.count(last))
    left = apply(scalars.MAX, apply(scalars.SUBTRACT, right, ONE), ZERO)
    ends = [apply(GATHER, table, at, ZERO) for table in (xs, ys) for at in (left, right)]
    scope, (at, x0, x1, y0, y1) = bind_symbols(builder, *map(builder.as_real, (x, *ends)))
    width, rise, run = (scalars.SUBTRACT(*pair) for pair in ((x1, x0), (y1, y0), (at, x0)))
    line = scalars.ADD(y0, scalars.MULTIPLY(rise, scalars.DIVIDE(run, width)))
    is_past = OR(LESS(x1, at), AND(EQUAL(x1, at), EQUAL(x0, at)))
    # Beside an infinite point, as in NumPy: the knot that x is on, or else the infinite value.
    is_right = OR(EQUAL(at, x1), AND(EQUAL(x0, -sp.oo), LESS(x0, at)))
    beside = SELECT(EQUAL(at, x0), y0, SELECT(is_right, y1, scalars.ADD(y0, y1)))
    between = SELECT(AND(scalars.NOT_EQUAL(line, line), EQUAL(at, at)), beside, line)
    return scope.lower(SELECT(LESS(at, x0), y0, SELECT(is_past, y1, between)))
