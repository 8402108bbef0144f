"""The primitives that hold a Program and run it: the two loops, and a call.

Each has several results, which `Result` reads one at a time.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Generic, NamedTuple, Self, TypeVar

import sympy as sp

from symkern.symbolic.primitives.base import FACTORIZATION_COST, Primitive, require_shapes
from symkern.symbolic.programs import nodes
from symkern.symbolic.programs.program import Program
from symkern.symbolic.programs.shapes import Shape, SizeMap, entry_count, resize
from symkern.symbolic.programs.values import Value, Variable

T = TypeVar("T")


class Groups(NamedTuple, Generic[T]):
    """A body's inputs or its outputs, by what becomes of them from step to step."""

    carries: Sequence[T]
    rows: Sequence[T]
    """Each step has its own. Outside the loop it is a row of a matrix, flattened row-major."""
    wholes: Sequence[T]
    """An input is the same in every step, and an output is summed over the steps."""


class Place(NamedTuple):
    """One result: a field of Groups and a position in it, or else "count"."""

    group: str
    at: int = 0


COUNT = Place("count")
"""The steps that a While has taken."""


@dataclass(frozen=True)
class Nested(Primitive):
    """Its operands are the first carries, the matrices whose rows the steps take, and the rest."""

    cost = FACTORIZATION_COST
    has_test: ClassVar[bool] = False
    body: Program
    carries: int = 0
    rows_in: int = 0
    rows_out: int = 0
    steps: sp.Expr = sp.S.One

    def inputs(self, values: Sequence[T]) -> Groups[T]:
        """From the operands, or from what stands for the body's inputs."""
        return _grouped(values[: len(self.body.inputs)], self.carries, self.rows_in)

    def outputs(self, values: Sequence[T]) -> Groups[T]:
        """From what stands for the body's outputs."""
        return _grouped(values[: len(values) - self.has_test], self.carries, self.rows_out)

    def by_place(self, values: Sequence[T]) -> dict[Place, T]:
        """The same, by the result that each goes to."""
        groups = self.outputs(values)._asdict().items()
        return {Place(name, at): x for name, group in groups for at, x in enumerate(group)}

    def operand_models(self) -> list[Variable]:
        """A variable like each operand."""
        carries, rows, wholes = self.inputs(self.body.inputs)
        return [*carries, *(replace(x, shape=self.stacked(x.shape)) for x in rows), *wholes]

    def stacked(self, shape: Shape) -> Shape:
        return self.steps, entry_count(shape)

    def result(self, place: Place) -> "Result":
        if place == COUNT:
            return Result(*place, (), "integer")
        own = getattr(self.outputs(self.body.outputs), place.group)[place.at]
        shape = self.stacked(own.shape) if place.group == "rows" else own.shape
        return Result(*place, shape, kind_of(own))

    def result_shape(self, *shapes: Shape) -> Shape:
        require_shapes(self.name, shapes, [each.shape for each in self.operand_models()])
        return ()

    def result_is_complex(self, *operands: bool) -> bool:
        return False

    result_is_integer = result_is_complex

    def resized(self, sizes: SizeMap) -> Self:
        return replace(self, body=self.body.resized(sizes), steps=resize(self.steps, sizes))

    def label(self, *names: str) -> str:
        return self.name

    def display(self, *operands: sp.Basic) -> sp.Basic:
        """The first operand is the body's name."""
        return nodes.call(self.name, self.record, (), *operands)


@dataclass(frozen=True)
class Scan(Nested):
    name = "scan"
    reverse: bool = False
    counted: bool = False
    """Whether a last operand, from 0 to `steps`, says how many of the first steps an item takes.
    The others leave its carries alone, and give zeros."""

    def operand_models(self) -> list[Variable]:
        return super().operand_models() + [Variable("count", (), 0, integer=True)] * self.counted

    def display(self, *operands: sp.Basic) -> sp.Basic:
        name = "reversed_" * self.reverse + "counted_" * self.counted + self.name
        return nodes.call(name, self.record, (), operands[0], self.steps, *operands[1:])


@dataclass(frozen=True)
class While(Nested):
    """The body's last output tests its carries. An item stops where that fails, or after `steps`.
    Rows past an item's count are unspecified, so only a scan with that count may read them."""

    name = "while"
    has_test = True
    tolerance: float | None = None
    """A solver's, relative. A solver recovers from a step that leaves the domain."""

    def display(self, *operands: sp.Basic) -> sp.Basic:
        return nodes.call("while_loop", self.record, (), operands[0], self.steps, *operands[1:])


@dataclass(frozen=True)
class Call(Nested):
    """One step with no carries and no rows. Kernels hold its body once for all its calls."""

    name = "call"


@dataclass(frozen=True)
class Result(Primitive):
    name = "result"
    group: str
    at: int
    shape: Shape
    kind: str

    @property
    def place(self) -> Place:
        return Place(self.group, self.at)

    @property
    def boolean(self) -> bool:  # type: ignore[override]
        return self.kind == "condition"

    def result_shape(self, *shapes: Shape) -> Shape:
        return self.shape

    def result_is_complex(self, *operands: bool) -> bool:
        return self.kind == "complex"

    def result_is_integer(self, *operands: bool) -> bool:
        return self.kind == "integer"

    def label(self, *names: str) -> str:
        return _NOUNS[self.group]

    def display(self, *operands: sp.Basic) -> sp.Basic:
        position = [sp.Integer(self.at)] * (self.place != COUNT)
        return nodes.call(_NOUNS[self.group], self.record, self.shape, *operands, *position)


_NOUNS = {"carries": "final", "rows": "stacked", "wholes": "summed", "count": "steps"}


def is_solver(primitive: Primitive) -> bool:
    return isinstance(primitive, While) and primitive.tolerance is not None


def kind_of(value: Value) -> str:
    if value.boolean:
        return "condition"
    return "integer" if value.integer else "complex" if value.is_complex else "real"


def _grouped(values: Sequence[T], carries: int, rows: int) -> Groups[T]:
    return Groups(values[:carries], values[carries : carries + rows], values[carries + rows :])
