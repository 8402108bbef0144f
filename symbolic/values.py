"""The operands of a Program's assignments."""

from dataclasses import dataclass
from typing import ClassVar

import sympy as sp

from symkern.symbolic.shapes import Shape


@dataclass(eq=False, slots=True)
class Variable:
    """An input, or the result of one assignment."""

    name: str
    """A hint for readers. It may repeat, and may hold any text."""
    shape: Shape
    sources: int
    """The inputs that it depends on, one bit for each."""
    boolean: bool = False


@dataclass(frozen=True, slots=True)
class Literal:
    """A SymPy number or truth value."""

    value: sp.Basic
    shape: ClassVar[Shape] = ()
    sources: ClassVar[int] = 0

    @property
    def boolean(self) -> bool:
        return self.value in (sp.true, sp.false)


Value = Variable | Literal

ZERO, ONE, MINUS_ONE, NAN, TRUE, FALSE = map(
    Literal, (sp.S.Zero, sp.S.One, sp.S.NegativeOne, sp.nan, sp.true, sp.false)
)


def symbol_for(name: str, shape: Shape) -> sp.Basic:
    """The SymPy symbol that stands for a value of this shape."""
    return sp.MatrixSymbol(name, *shape) if shape else sp.Symbol(name, real=True)
