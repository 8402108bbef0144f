"""The Program: a flat list of SymPy assignments, one primitive each."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import sympy as sp
from sympy.codegen.ast import Assignment

from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.programs.names import Namespace
from symkern.symbolic.programs.values import Literal, Value, Variable, symbol_for

_SHOWN_DIGITS = 17


class Statement(NamedTuple):
    target: Variable
    primitive: Primitive
    operands: tuple[Value, ...]

    @property
    def variables(self) -> list[Variable]:
        """The operands that are not literals."""
        return [operand for operand in self.operands if isinstance(operand, Variable)]


def needed_for(results: Iterable[Value | None], statements: Sequence[Statement]) -> list[Statement]:
    """The statements that the results depend on, in their order."""
    live = set(results)
    kept = []
    for statement in reversed(statements):
        if statement.target in live:
            kept.append(statement)
            live.update(statement.operands)
    return kept[::-1]


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """Straight-line code with symbolic sizes. Iterating gives its SymPy assignments."""

    name: str
    inputs: tuple[Variable, ...]
    statements: tuple[Statement, ...]
    outputs: tuple[Value, ...]

    @cached_property
    def _symbols(self) -> dict[Variable, sp.Basic]:
        variables = (*self.inputs, *(statement.target for statement in self.statements))
        sizes = {str(size) for variable in self.inputs for size in variable.shape}
        names = Namespace(sizes)
        return {each: symbol_for(names.claim(each.name), each) for each in variables}

    @property
    def has_complex_values(self) -> bool:
        """Also in the programs that its primitives hold, such as a rule."""
        operands = (each for statement in self.statements for each in statement.operands)
        held = (x for each in self.statements for x in vars(each.primitive).values())
        return any(value.is_complex for value in (*self.outputs, *operands)) or any(
            each.has_complex_values for each in held if isinstance(each, Program)
        )

    def symbol(self, value: Value) -> sp.Basic:
        """The SymPy symbol or number that the assignments use for a value."""
        if not isinstance(value, Literal):
            return self._symbols[value]
        too_long = any(each._prec > 64 for each in value.value.atoms(sp.Float))
        return value.value.evalf(_SHOWN_DIGITS) if too_long else value.value

    @cached_property
    def assignments(self) -> tuple[Assignment, ...]:
        return tuple(
            Assignment(self.symbol(target), primitive.display(*map(self.symbol, operands)))
            for target, primitive, operands in self.statements
        )

    def __iter__(self) -> Iterator[Assignment]:
        return iter(self.assignments)

    def __len__(self) -> int:
        return len(self.statements)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(str(self.symbol(value)) for value in side)
            for side in (self.inputs, self.outputs)
        )
        lines = [f"{line.lhs} = {' '.join(str(line.rhs).split())}" for line in self]
        return "\n    ".join([f"{self.name}({inputs}):", *lines, f"return {outputs}"])

    def latex(self) -> str:
        """The assignments as an ``aligned`` environment."""
        lines = [f"{sp.latex(line.lhs)} &= {sp.latex(line.rhs)}" for line in self]
        outputs = ",\\; ".join(sp.latex(self.symbol(value)) for value in self.outputs)
        body = " \\\\\n".join([*lines, f"&\\text{{return }} {outputs}"])
        return f"\\begin{{aligned}}\n{body}\n\\end{{aligned}}"

    def _latex(self, printer: object) -> str:
        return self.latex()

    def _repr_latex_(self) -> str:
        return f"$${self.latex()}$$"
