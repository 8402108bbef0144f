"""The functions of the language that a traced matrix has as methods too."""

from collections.abc import Callable, Sequence
from typing import Any

import sympy as sp

from symkern.core.errors import DefinitionError
from symkern.symbolic.primitives import matrices, scalars
from symkern.symbolic.primitives.base import require_matrix
from symkern.symbolic.primitives.elementwise import common_shape
from symkern.symbolic.programs.nodes import Entrywise, describe
from symkern.symbolic.programs.shapes import Shape, shape_of
from symkern.symbolic.tracing.context import builds_on_symbols, record, running, to_sympy


def abstracted(
    function: Callable[..., Any], name: str, shape: Shape, like: Sequence[sp.Basic]
) -> sp.Lambda:
    """A Python function as a Lambda, whose arguments have this shape and the fields of `like`."""
    if not callable(function) or isinstance(function, sp.Symbol):
        raise DefinitionError(
            "sy.spectral, sy.grad or the like takes a function first, such as sp.log or a lambda, "
            f"and got the value {describe(function)}. To differentiate a value, use sp.diff."
        )
    if not (trace := running.get()):
        symbols = [_plain_symbol(name, shape, each) for each in like]
        return sp.Lambda(tuple(symbols), to_sympy(function(*symbols)))
    fields = [trace.lower(each).is_complex for each in like]
    symbols = [trace.symbol(trace.builder.placeholder(name, shape, each)) for each in fields]
    body = to_sympy(function(*symbols))
    with trace.suspended():
        return sp.Lambda(tuple(symbols), body)


def _plain_symbol(name: str, shape: Shape, like: sp.Basic) -> sp.Basic:
    symbol = sp.Dummy(name, real=like.is_extended_real or None)
    return sp.MatrixSymbol(f"{name}_{symbol.dummy_index}", *shape) if shape else symbol


@builds_on_symbols
def dot(left: Any, right: Any) -> sp.Expr:
    """The sum of the products of corresponding entries. A row and a column may be mixed."""
    left, right = to_sympy(left), to_sympy(right)
    shape, other = (require_matrix("dot", shape_of(each)) for each in (left, right))
    if 1 in shape and shape != other and shape == other[::-1]:
        right = right.T
    return matrices.SUM(scalars.MULTIPLY(left, right))


def elementwise(function: Callable[..., Any], *matrices: Any) -> sp.Basic:
    """Apply a scalar function to corresponding entries. Scalar arguments broadcast."""
    operands = list(map(to_sympy, matrices))
    varying = [each for each in operands if each.is_Matrix]
    if not common_shape("elementwise", list(map(shape_of, operands))):
        return to_sympy(function(*operands))

    def of_entries(*entries: sp.Basic) -> Any:
        unused = iter(entries)
        return function(*(next(unused) if each.is_Matrix else each for each in operands))

    return record(Entrywise(abstracted(of_entries, "entry", (), varying), *varying))
