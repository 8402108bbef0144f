"""The Program: a flat list of SymPy assignments, one primitive each."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import sympy as sp
from sympy.codegen.ast import Assignment

from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.programs.names import Namespace
from symkern.symbolic.programs.shapes import SizeMap, resize, size_symbol
from symkern.symbolic.programs.values import Literal, Value, Variable, symbol_for

_SHOWN_DIGITS = 17

T = TypeVar("T")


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
    """A list of steps with symbolic sizes. Iterating gives its SymPy assignments."""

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

    @cached_property
    def _derived(self) -> dict[Hashable, Any]:
        return {}

    def derived(self, key: Hashable, make: Callable[[], T]) -> T:
        """What a pass makes of it, made once. Statements that share a body then go on sharing."""
        if key not in self._derived:
            self._derived[key] = make()
        return self._derived[key]  # type: ignore[no-any-return]

    def resized(self, sizes: SizeMap) -> "Program":
        changed = {name: size for name, size in sizes.items() if size != size_symbol(name)}
        if not changed:
            return self
        return self.derived(tuple(changed.items()), lambda: self._resized(changed))

    def _resized(self, sizes: SizeMap) -> "Program":
        new: dict[Any, Any] = {
            each: replace(each, shape=tuple(resize(size, sizes) for size in each.shape))
            for each in (*self.inputs, *(statement.target for statement in self.statements))
        }

        def renamed(values: Sequence[Value]) -> Any:
            return tuple(new.get(each, each) for each in values)

        statements = tuple(
            Statement(new[target], primitive.resized(sizes), renamed(operands))
            for target, primitive, operands in self.statements
        )
        return Program(self.name, renamed(self.inputs), statements, renamed(self.outputs))

    @cached_property
    def bodies(self) -> tuple["Program", ...]:
        """Those of its loops and calls and of theirs, each once."""
        own = (getattr(each.primitive, "body", None) for each in self.statements)
        return tuple(
            dict.fromkeys(x for body in own if body is not None for x in (body, *body.bodies))
        )

    def every_statement(self) -> Iterator[Statement]:
        """Its own, and those of its bodies."""
        return (each for program in (self, *self.bodies) for each in program.statements)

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
    def titles(self) -> dict["Program", str]:
        """A distinct name for each body."""
        names = Namespace([self.name])
        return {body: names.claim(body.name) for body in self.bodies}

    @cached_property
    def assignments(self) -> tuple[Assignment, ...]:
        return self.shown_with(self.titles)

    def shown_with(self, titles: dict["Program", str]) -> tuple[Assignment, ...]:
        """The assignments, with these names for bodies."""

        def shown(target: Variable, primitive: Primitive, operands: Sequence[Value]) -> Assignment:
            body = getattr(primitive, "body", None)
            title = [] if body is None else [sp.Symbol(titles[body])]
            right = primitive.display(*title, *map(self.symbol, operands))
            return Assignment(self.symbol(target), right)

        return tuple(shown(*each) for each in self.statements)

    def __iter__(self) -> Iterator[Assignment]:
        return iter(self.assignments)

    def __len__(self) -> int:
        return len(self.statements)

    def _listed(self, values: Sequence[Value], printer: Callable[[Any], str], comma: str) -> str:
        return comma.join(printer(self.symbol(value)) for value in values)

    def __repr__(self) -> str:
        texts = []
        for program, title in {self: self.name, **self.titles}.items():
            inputs, outputs = (
                program._listed(side, str, ", ") for side in (program.inputs, program.outputs)
            )
            shown = program.shown_with(self.titles)
            lines = [f"{line.lhs} = {' '.join(str(line.rhs).split())}" for line in shown]
            texts.append("\n    ".join([f"{title}({inputs}):", *lines, f"return {outputs}"]))
        return "\n\n".join(texts)

    def latex(self) -> str:
        """The assignments as an ``aligned`` environment, and then those of each body."""
        lines = []
        for program in (self, *self.bodies):
            inputs, outputs = (
                program._listed(side, sp.latex, ",\\; ")
                for side in (program.inputs, program.outputs)
            )
            if program is not self:
                title = sp.latex(sp.Symbol(self.titles[program]))
                lines.append(f"{title}&\\left({inputs}\\right):")
            shown = program.shown_with(self.titles)
            lines += [f"{sp.latex(line.lhs)} &= {sp.latex(line.rhs)}" for line in shown]
            lines.append(f"&\\text{{return }} {outputs}")
        body = " \\\\\n".join(lines)
        return f"\\begin{{aligned}}\n{body}\n\\end{{aligned}}"

    def _latex(self, printer: object) -> str:
        return self.latex()

    def _repr_latex_(self) -> str:
        return f"$${self.latex()}$$"
