"""The functions of the language that a traced matrix has as methods too."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import sympy as sp

from symkern.core.errors import DefinitionError
from symkern.symbolic.lowering import arrays
from symkern.symbolic.primitives import matrices, scalars
from symkern.symbolic.primitives.base import require_matrix
from symkern.symbolic.programs import nodes
from symkern.symbolic.programs.nodes import Entrywise, describe
from symkern.symbolic.programs.shapes import Shape, entry_count, extent, shape_of
from symkern.symbolic.programs.values import Value
from symkern.symbolic.tracing.context import (
    as_array,
    builds_on_symbols,
    record,
    running,
    to_sympy,
)


def abstracted(
    function: Callable[..., Any],
    name: str,
    shape: Shape,
    like: Sequence[sp.Basic],
    keeps_integers: bool = False,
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
    symbols = [
        trace.symbol(trace.builder.placeholder(name, shape, each, keeps_integers))
        for each in list(map(trace.lower, like))
    ]
    body = to_sympy(function(*symbols))
    with trace.suspended():
        return sp.Lambda(tuple(symbols), body)


def _plain_symbol(name: str, shape: Shape, like: sp.Basic) -> sp.Basic:
    symbol = sp.Dummy(name, real=like.is_extended_real or None)
    return sp.MatrixSymbol(f"{name}_{symbol.dummy_index}", *shape) if shape else symbol


def applied(
    build: Callable[..., Value], result: Shape, /, *operands: sp.Basic, **details: Any
) -> sp.Expr:
    """``build(builder, *values, **details)``, whose result has this shape, as a SymPy value."""
    return record(nodes.call(build.__name__, partial(build, **details), result, *operands))


@builds_on_symbols
def dot(left: Any, right: Any) -> sp.Expr:
    """The sum of the products of corresponding entries. A row and a column may be mixed."""
    left, right = to_sympy(left), to_sympy(right)
    shape, other = (require_matrix("dot", shape_of(each)) for each in (left, right))
    if 1 in shape and shape != other and shape == other[::-1]:
        right = right.T
    return matrices.SUM(scalars.MULTIPLY(left, right))


def elementwise(function: Callable[..., Any], *matrices: Any) -> sp.Basic:
    """Apply a scalar function to corresponding entries. Scalars, rows and columns broadcast."""
    operands = list(map(to_sympy, matrices))
    if not (shape := arrays.broadcast_shape("elementwise", *map(shape_of, operands))):
        return to_sympy(function(*operands))
    varying = [
        each if shape_of(each) == shape else applied(arrays.spread, shape, each, shape=shape)
        for each in operands
        if each.is_Matrix
    ]

    def of_entries(*entries: sp.Basic) -> Any:
        unused = iter(entries)
        return function(*(next(unused) if each.is_Matrix else each for each in operands))

    return record(Entrywise(abstracted(of_entries, "entry", (), varying, True), *varying))


def entry_by_entry(function: Callable[..., Any], *operands: Any) -> sp.Basic:
    """`elementwise`, but not for all pairs: in NumPy ``A[k, :]`` is a vector, and here a row."""
    shapes = [shape_of(to_sympy(each)) for each in operands]
    if arrays.broadcast_shape("a function of entries", *shapes) not in shapes:
        raise DefinitionError(
            "a row meets a column. To pair their entries, take the .T of one. For the matrix of "
            "all pairs, use sy.elementwise."
        )
    return elementwise(function, *operands)


def reshape(A: Any, *sizes: Any) -> sp.MatrixExpr:
    """The entries, row by row, in another shape. One size gives a vector, and one may be -1."""
    A = as_array(A)
    sizes = tuple(sizes[0]) if len(sizes) == 1 and isinstance(sizes[0], (tuple, list)) else sizes
    if len(sizes) not in (1, 2):
        raise DefinitionError(f"reshape takes one size or two, got {len(sizes)}")
    rows, columns = map(extent, (*sizes, 1)[:2])
    count = entry_count(shape_of(A))
    shape = (
        _quotient(count, columns) if rows == -1 else rows,
        _quotient(count, rows) if columns == -1 else columns,
    )
    if any(size.is_negative for size in shape):
        raise DefinitionError(f"reshape takes at most one -1 and no other negative size: {sizes}")
    return applied(arrays.reshaped, shape, A, shape=shape)


def _quotient(count: sp.Expr, size: sp.Expr) -> sp.Expr:
    quotient = sp.cancel(count / size)
    if sp.denom(sp.together(quotient)) != 1:
        raise DefinitionError(
            f"cannot reshape {count} entries into lines of {size}. A named size must show that "
            f"factor in the signature, as in ({size}*k) where another input has the size k."
        )
    return extent(quotient)


def hstack(*pieces: Any) -> sp.MatrixExpr:
    """Matrices side by side, given one by one or in a list. A vector is a column."""
    return _stacked(pieces, axis=1)


def vstack(*pieces: Any) -> sp.MatrixExpr:
    """Matrices one above the other, given one by one or in a list. That joins vectors into one."""
    return _stacked(pieces, axis=0)


def _stacked(pieces: Sequence[Any], axis: int) -> sp.MatrixExpr:
    listed = pieces[0] if len(pieces) == 1 and isinstance(pieces[0], (tuple, list)) else pieces
    operands = list(map(as_array, listed))
    shape = arrays.joined_shape(list(map(shape_of, operands)), axis)
    return applied(arrays.joined, shape, *operands, axis=axis)
