"""Shapes with symbolic sizes."""

from collections.abc import Callable, Mapping
from typing import Any

import sympy as sp

from symkern.core.errors import DefinitionError
from symkern.core.signature import Dim, evaluate, names_in

Shape = tuple[sp.Expr, ...]
"""``()`` for a scalar, else (rows, columns): expanded polynomials in size symbols."""

SizeMap = Mapping[str, Any]
"""What each size name stands for: an integer, or an extent in other sizes."""

ONE_BY_ONE: Shape = (sp.S.One, sp.S.One)


class SizeSymbol(sp.Symbol):
    """A class of its own, so that the index of a Sum never equals a size of the same name."""


def size_symbol(name: str) -> sp.Symbol:
    return SizeSymbol(name, integer=True, nonnegative=True)


class Smallest(sp.Function):
    """The least of some extents. Unlike SymPy's Min, it counts as a factor of a polynomial."""

    is_integer = is_nonnegative = True

    @classmethod
    def eval(cls, *extents: sp.Expr) -> sp.Expr | None:
        flat = {x for each in extents for x in (each.args if isinstance(each, cls) else [each])}
        least = [x for x in flat if not any(sp.expand(x - y).is_nonnegative for y in flat - {x})]
        least.sort(key=sp.default_sort_key)
        if len(least) == 1:
            return least[0]
        return None if tuple(least) == extents else cls(*least)

    def _sympystr(self, printer: Any) -> str:
        return f"min({printer.stringify(self.args, ', ')})"

    def _latex(self, printer: Any, **details: Any) -> str:
        return str(printer._print(sp.Min(*self.args, evaluate=False), **details))


def extent(value: Any) -> sp.Expr:
    """A size or an index in canonical form, so that equal ones compare equal."""
    value = sp.sympify(value, strict=True)
    if value.is_Integer:
        return value
    renamed = _in_sizes(value)
    plain = renamed.xreplace({each: sp.Add(*each.args) for each in renamed.atoms(Smallest)})
    if not (plain.is_polynomial() and renamed.is_integer):
        raise DefinitionError(f"a size or an index is a polynomial in the sizes, got {value}")
    return sp.expand(renamed)


def _in_sizes(value: sp.Expr) -> sp.Expr:
    """Sizes go by name: a user's own Symbol("n") is the signature's n."""
    return value.xreplace({symbol: size_symbol(symbol.name) for symbol in value.free_symbols})


def unclamped(value: Any, require: Callable[[sp.Expr], object] = bool) -> sp.Expr:
    """The extent that a size or an index is for large sizes. `require` gets what must not be
    negative for that. From 1.15 on, SymPy clamps a slice: ``A[:3, :]`` has Min(3, n) rows."""

    def grows(margin: sp.Expr) -> bool:
        factors = [factor for term, factor in margin.as_coefficients_dict().items() if term != 1]
        return bool(min(factors, default=margin) >= 0)

    def resolve(clamp: sp.Expr) -> sp.Expr:
        side = -1 if isinstance(clamp, sp.Min) else 1
        for each in clamp.args:
            margins = [extent(side * (each - other)) for other in clamp.args]
            if all(map(grows, margins)):
                for margin in margins:
                    require(margin)
                return each
        return clamp

    value = sp.sympify(value, strict=True)
    if not value.is_Atom and value.has(sp.Min, sp.Max, sp.sign):
        value = _in_sizes(value).replace(sp.sign, lambda x: sp.Max(-1, sp.Min(1, x)))
        value = value.replace(lambda node: isinstance(node, (sp.Min, sp.Max)), resolve)
    return extent(value)


def resize(value: sp.Expr, sizes: SizeMap) -> sp.Expr:
    """An extent with its sizes substituted."""
    if value.is_Integer or not sizes:
        return value
    return extent(value.xreplace({size_symbol(name): size for name, size in sizes.items()}))


def from_dim(dim: Dim) -> sp.Expr:
    return extent(evaluate(dim, {name: size_symbol(name) for name in names_in(dim)}, Smallest))


def to_dim(value: sp.Expr) -> Dim:
    return int(value) if value.is_Integer else str(value)


def from_dims(dims: tuple[Dim, ...]) -> Shape:
    """The shape of one argument of a signature. A vector is a column, and a stack has a row for
    each of its matrices."""
    sizes = tuple(map(from_dim, dims))
    return (sizes[0], sp.expand(sp.Mul(*sizes[1:]))) if sizes else ()


def shape_of(expression: sp.Basic) -> Shape:
    return tuple(map(unclamped, expression.shape)) if expression.is_Matrix else ()


def entry_count(shape: Shape) -> sp.Expr:
    return sp.expand(shape[0] * shape[1]) if shape else sp.S.One


def describe_shape(shape: Shape) -> str:
    if not shape:
        return "a scalar"
    sizes = "×".join(
        str(size) if size.is_Atom or size.is_Function else f"({size})" for size in shape
    )
    return f"a {sizes} {'matrix' if len(shape) == 2 else 'stack'}"
