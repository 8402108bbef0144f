"""The operands of a Program's assignments."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import sympy as sp

from symkern.symbolic.programs.shapes import Shape

CONSTANT_DIGITS = 60
"""Irrational constants are folded to more digits than verification works with."""

ANY_SOURCE = -1
"""The `sources` of what depends on the argument of a function within a definition."""


class Origin(NamedTuple):
    """Where a step comes from, as far as that is known. It is for messages, and is never stored."""

    place: str = ""
    """The file, line and text of the user's source, as a traceback shows them."""
    derivative_of: str = ""
    """The name of the primitive to whose derivative the step belongs."""


UNKNOWN = Origin()


@dataclass(eq=False, slots=True)
class Variable:
    """An input, or the result of one assignment."""

    name: str
    """A hint for readers. It may repeat, and may hold any text."""
    shape: Shape
    sources: int
    """The inputs that it depends on, one bit for each."""
    boolean: bool = False
    is_complex: bool = False
    origin: Origin = UNKNOWN
    integer: bool = False

    def __setstate__(self, state: tuple[None, dict[str, object]]) -> None:
        """The first release pickled fewer fields."""
        for name, value in {"origin": UNKNOWN, "integer": False, **state[1]}.items():
            setattr(self, name, value)


@dataclass(frozen=True, slots=True)
class Literal:
    """A SymPy number, a + b·I of two numbers, or a truth value."""

    value: sp.Basic
    shape: ClassVar[Shape] = ()
    sources: ClassVar[int] = 0
    integer: ClassVar[bool] = False

    @property
    def boolean(self) -> bool:
        return self.value in (sp.true, sp.false)

    @property
    def is_complex(self) -> bool:
        return not (self.value.is_Number or self.boolean)


Value = Variable | Literal

ZERO, ONE, MINUS_ONE = map(Literal, (sp.S.Zero, sp.S.One, sp.S.NegativeOne))
INFINITY, TRUE, FALSE = map(Literal, (sp.oo, sp.true, sp.false))


def real_number(value: Value) -> float | None:
    """The number that a value is, if it is a finite real literal."""
    if isinstance(value, Literal) and (value.value.is_Rational or value.value.is_Float):
        return float(value.value)
    return None


def equals(value: Value, number: float) -> bool:
    """Whether it is exactly this literal, as an integer, a fraction or a float."""
    if not isinstance(value, Literal) or real_number(value) != number:
        return False
    return bool((value.value - number).is_zero)


def complex_literal(number: sp.Expr, digits: int) -> Literal | None:
    """A finite constant, with each part exact or rounded."""
    real, imaginary = (
        part if part.is_Rational else part.evalf(digits) for part in number.as_real_imag()
    )
    finite = all(part.is_Rational or part.is_Float for part in (real, imaginary))
    return Literal(real + imaginary * sp.I) if finite else None


class ComplexMatrixSymbol(sp.MatrixSymbol):
    """A matrix symbol has no assumptions, so its class says that it is complex."""


def symbol_for(name: str, value: Value) -> sp.Basic:
    """A SymPy symbol that stands for a value."""
    if value.shape:
        return (ComplexMatrixSymbol if value.is_complex else sp.MatrixSymbol)(name, *value.shape)
    return sp.Symbol(name, real=None if value.is_complex else True)
