"""Numbers and polynomials of sizes: as trees for kernels, and as text for templates."""

import re
import sys
from collections.abc import Callable, Mapping
from functools import lru_cache

import sympy as sp

from symkern.codegen.tree.nodes import Expression, Infix, Symbol, product_of, sum_of
from symkern.codegen.tree.printer import print_expression


def polynomial(size: sp.Expr | int, symbol: Callable[[str], Expression]) -> Expression:
    """An integer polynomial, with the node that `symbol` gives for each name."""
    if isinstance(size, int) or size.is_Integer:
        return int(size)
    added: list[Expression] = []
    subtracted: list[Expression] = []
    for names, coefficient in _terms(size):
        term = product_of(abs(coefficient), *map(symbol, names))
        (subtracted if coefficient < 0 else added).append(term)
    return Infix("-", (sum_of(*added), *subtracted)) if subtracted else sum_of(*added)


@lru_cache(maxsize=4096)
def _terms(size: sp.Expr) -> list[tuple[list[str], int]]:
    """Each one's factors and coefficient, in lexicographic order with the constant last."""
    terms = []
    for monomial, coefficient in sp.expand(size).as_coefficients_dict().items():
        powers = monomial.as_powers_dict().items() if monomial != 1 else ()
        names = sorted(base.name for base, power in powers for _ in range(power))
        terms.append((names, int(coefficient)))
    return sorted(terms, key=lambda term: [*term[0], chr(sys.maxunicode)])


def index(size: sp.Expr | int, names: Mapping[str, str]) -> str:
    """An integer polynomial, with each size under the name that it has in the code."""
    return print_expression(polynomial(size, lambda name: Symbol(names.get(name, name))))


def number(value: float) -> str:
    """Valid in C and in Cython."""
    return print_expression(value)


def with_long_integers(source: str) -> str:
    """Marks those beyond 32 bits, which Cython would otherwise take for Python's."""
    return re.sub(
        r"(?<![\w.])\d{10,}(?![\w.])", lambda x: x[0] + "LL" * (int(x[0]) >= 2**31), source
    )
