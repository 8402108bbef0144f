"""The steps of an opened loop, whose body lies in the same list as the steps around it.

A step is inside a loop if it depends on that loop's `Start`. So what does not change is outside.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sympy as sp

from symkern.codegen.steps import Load, Store
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.programs.program import Statement
from symkern.symbolic.programs.shapes import Shape
from symkern.symbolic.programs.values import Value, Variable


@dataclass(frozen=True)
class Start(Primitive):
    """Its value stands for the loop. Its operand, if it has one, is each lane's count of steps."""

    name = "step"
    counter: sp.Symbol
    steps: sp.Expr
    reverse: bool
    has_test: bool
    parent: Value | None


class Index(Primitive):
    """The number of the step, as an integer."""

    name = "index"


class Running(Primitive):
    """A condition that always holds. It ties what reads it to the loop."""

    name = "running"


class Carry(Primitive):
    """From the loop and the first value."""

    name = "carry"


@dataclass(frozen=True)
class Row(Primitive):
    """From the loop and a matrix: this step's row from some column on, in the target's shape."""

    name = "row"
    start: int = 0


@dataclass(frozen=True)
class Source(Load):
    """Stands for one that is read row by row, and loads nothing."""


@dataclass(frozen=True)
class LoadRow(Primitive):
    """From the loop and a Source: the entries from an offset on, which depends on the counter."""

    name = "load_row"
    stage: str
    position: int
    offset: sp.Expr


@dataclass(frozen=True)
class StoreRow(Store):
    """From the loop and this step's row of a result."""


class Copy(Primitive):
    """Its operand, in a place of its own. Carries can then be overwritten in any order."""

    name = "copy"


class Effect(Primitive):
    """It is needed if its first operand is."""


class Leave(Effect):
    """From the loop and a condition: ends the loop unless that holds in some lane."""

    name = "leave"


class Advance(Effect):
    """From a carry and its next value."""

    name = "advance"


class PutRow(Effect):
    """From a Stacked, the loop, and this step's row or its entries."""

    name = "put_row"


@dataclass(frozen=True)
class AddTerm(Effect):
    """From a Summed, and then as AddToTable."""

    name = "add_term"
    shape: Shape
    strides: tuple[sp.Expr, ...]


class Outcome(Primitive):
    """A result of the loop or the call that is its first operand. It lies outside the loop."""


class Final(Outcome):
    """From the loop and a carry."""

    name = "final"


@dataclass(frozen=True)
class Stacked(Outcome):
    """From the loop and a row or its entries. In a Plan, a PutRow has those."""

    name = "stacked"
    padded: bool = False
    """Whether something may read the rows that no lane has reached, which must then be 0."""


class Summed(Outcome):
    """From the loop, a condition and a term. In a Plan, AddTerm steps have those."""

    name = "summed"


@dataclass(frozen=True)
class Answer(Outcome):
    """An output of a call."""

    name = "answer"
    position: int


@dataclass(frozen=True, eq=False)
class Invoke(Primitive):
    """Calls a function that has a Plan of its own."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    name = "invoke"
    plan: Any


@dataclass(frozen=True, eq=False)
class Loop(Primitive):
    """A whole loop as one step of a schedule. Its operands are all that it reads from outside."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    name = "loop"
    start: Statement
    carries: Sequence[Statement]
    parts: Sequence[tuple[bool, list[list[Statement]]]]
    """Each with whether it is a function of its own."""
    runs: Sequence[tuple[Variable, Variable]]
    """Each long sum, with the place where it adds up its runs of terms in single precision."""
    size: int
    """About how many operations stand in the function that runs it."""

    @property
    def kind(self) -> Start:
        assert isinstance(self.start.primitive, Start)
        return self.start.primitive

    def steps(self) -> list[Statement]:
        """Those directly inside it."""
        return [*self.carries, *(x for _, part in self.parts for unit in part for x in unit)]
