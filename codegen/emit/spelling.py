"""Numbers and polynomials of sizes: as trees for kernels, and as text for templates."""

import re
import sys
import textwrap
from collections.abc import Callable, Iterator
from functools import lru_cache

import sympy as sp

from symkern.codegen.tree.layout import WIDTH
from symkern.codegen.tree.nodes import Expression, Infix, Symbol, call, product_of, sum_of
from symkern.codegen.tree.printer import print_expression

_BREAKS = re.compile(r"(?<=,) | (?=[-+] |if |else )")


def polynomial(size: sp.Expr | int, symbol: Callable[[str], Expression]) -> Expression:
    """An integer polynomial, with the node that `symbol` gives for each name."""
    if isinstance(size, int) or size.is_Integer:
        return int(size)

    def factor(base: sp.Expr) -> Expression:
        if base.is_Symbol:
            return symbol(base.name)
        return call("min", *(polynomial(each, symbol) for each in base.args))

    added: list[Expression] = []
    subtracted: list[Expression] = []
    for bases, coefficient in _terms(size):
        term = product_of(abs(coefficient), *map(factor, bases))
        (subtracted if coefficient < 0 else added).append(term)
    return Infix("-", (sum_of(*added), *subtracted)) if subtracted else sum_of(*added)


@lru_cache(maxsize=4096)
def _terms(size: sp.Expr) -> list[tuple[list[sp.Expr], int]]:
    """Each one's factors and coefficient, in lexicographic order with the constant last."""
    terms = []
    for monomial, coefficient in sp.expand(size).as_coefficients_dict().items():
        powers = monomial.as_powers_dict().items() if monomial != 1 else ()
        bases = sorted((base for base, power in powers for _ in range(power)), key=_name)
        terms.append((bases, int(coefficient)))
    return sorted(terms, key=lambda term: [*map(_name, term[0]), chr(sys.maxunicode)])


def _name(base: sp.Expr) -> str:
    return str(base.name if base.is_Symbol else base)


def index(size: sp.Expr | int) -> str:
    return print_expression(polynomial(size, Symbol))


def wrapped(source: str) -> str:
    """A template's text, with its long lines broken."""
    return "\n".join(part for line in source.split("\n") for part in _broken(line))


def _broken(line: str) -> Iterator[str]:
    indent = line[: len(line) - len(line.lstrip())]
    code, _, comment = line.partition("# ")
    if len(line) > WIDTH and comment:
        yield from (f"{indent}# {x}" for x in textwrap.wrap(comment, WIDTH - len(indent) - 2))
        if not (line := code.rstrip()):
            return
    depth = 0
    while len(line) > WIDTH:
        # After a comma or before an operator: the last such place among the fewest brackets.
        ends = (each.start() for each in _BREAKS.finditer(line, len(indent) + 20, WIDTH - 1))
        depths = {at: depth + _opened(line[:at]) for at in ends}
        if not depths:
            break
        at = min(depths, key=lambda at: (depths[at] or len(line) * (at < WIDTH // 2), -at))
        yield line[:at] + " \\" * (not depths[at])
        depth, line = depths[at], f"{indent}    {line[at + 1 :]}"
    yield line


def _opened(code: str) -> int:
    return sum(map(code.count, "([")) - sum(map(code.count, ")]"))


def with_long_integers(source: str) -> str:
    """Marks those beyond 32 bits, which Cython would otherwise take for Python's."""
    return re.sub(
        r"(?<![\w.])\d{10,}(?![\w.])", lambda x: x[0] + "LL" * (int(x[0]) >= 2**31), source
    )
