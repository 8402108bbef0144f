"""What every primitive provides."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Self, cast

import sympy as sp

from symkern.core.errors import DefinitionError
from symkern.symbolic.programs import nodes
from symkern.symbolic.programs.shapes import (
    Shape,
    SizeMap,
    Smallest,
    describe_shape,
    resize,
    shape_of,
)

Number = Any
"""An mpmath number or a bool; for a matrix, a NumPy object array of them."""

FACTORIZATION_COST = 30
"""Also that of a solve or an exponential."""

_SINGLETONS: dict[type, object] = {}


@dataclasses.dataclass(frozen=True)
class Primitive:
    """One operation. Its fields are its static arguments: extents, in nested tuples."""

    name: ClassVar[str]
    """Identifies it in stored Programs, so it never changes."""
    boolean: ClassVar[bool] = False
    """Whether the result is a condition."""
    real_valued: ClassVar[bool] = False
    """Whether the result is real even for complex operands."""
    holomorphic: ClassVar[bool] = True
    cost: ClassVar[int] = 1
    """Its rough work for each entry of the result, in ordinary steps."""
    failure: ClassVar[str] = ""
    """In words, what `fault` tests for. Empty if it has no such test."""
    linear: ClassVar[tuple[tuple[int, ...], ...]] = ()
    """Its `linear_groups`, if those do not depend on the number of operands."""
    index_count: ClassVar[int] = 0
    """How many of its last operands are indices."""
    noun: ClassVar[str] = ""
    """What to call the result, if not after the primitive and its operands."""
    node: ClassVar[Any] = None
    """SymPy's class for the same operation, if it has one."""

    def __new__(cls, *arguments: Any, **named: Any) -> Self:
        """One with no static arguments is a singleton, which passes can test for with `is`."""
        if dataclasses.fields(cls):
            return super().__new__(cls)
        return cast(Self, _SINGLETONS.setdefault(cls, super().__new__(cls)))

    def result_shape(self, *shapes: Shape) -> Shape:
        """The shape rule. Raises DefinitionError for operands that do not fit."""
        raise NotImplementedError

    def result_is_complex(self, *operands: bool) -> bool:
        return any(operands) and not (self.real_valued or self.boolean)

    def result_is_integer(self, *operands: bool) -> bool:
        """The builder has converted the operands of one that does not keep integers."""
        return any(operands) and not self.boolean

    def evaluate(self, *operands: Number) -> Number:
        """The result in mpmath, by other means than the kernels use. The sizes are bound."""
        raise NotImplementedError

    def jvp(self, position: int, tangent: sp.Expr, result: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        """The part of the result's tangent that comes from one operand's.

        For a real result, the real part of this is taken.
        """
        if (position,) not in self.linear_groups(len(operands)):
            raise DefinitionError(f"{self.name} has no derivative rule for operand {position}")
        return self(*operands[:position], tangent, *operands[position + 1 :])

    def linear_groups(self, count: int) -> Sequence[tuple[int, ...]]:
        """The groups of operands in which it is linear, while the others stand still."""
        return self.linear

    def transpose(self, position: int, cotangent: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        """The transpose, without conjugation, of the linear map from one operand."""
        raise NotImplementedError

    def fault(self, *operands: sp.Expr) -> sp.Basic:
        """The condition that the operands are outside the domain. It is false for NaN."""
        return sp.false

    def expansion(self, builder: Any, *operands: Any) -> Any:
        """The same value from other primitives, for one that has no kernel of its own."""
        return None

    def label(self, *names: str) -> str:
        """A name for the result, from the names of the operands that are variables."""
        return self.noun or "_".join((self.name, *names))

    def __call__(self, *operands: sp.Basic) -> sp.Basic:
        """The application to SymPy values, as a SymPy expression."""
        shape = self.result_shape(*map(shape_of, operands))
        return nodes.call(self.name, self.record, shape, *operands)

    def display(self, *operands: sp.Basic) -> sp.Basic:
        """The right side of an assignment."""
        return (self.node or self)(*operands)

    def record(self, builder: Any, *operands: Any) -> Any:
        return builder.apply(self, *operands)

    def resized(self, sizes: SizeMap) -> Self:
        """The same primitive with sizes substituted in its static arguments."""

        def substitute(argument: Any) -> Any:
            if isinstance(argument, tuple):
                return getattr(argument, "_make", tuple)(map(substitute, argument))
            return resize(argument, sizes) if isinstance(argument, sp.Expr) else argument

        fields = {name: substitute(argument) for name, argument in self.arguments().items()}
        return dataclasses.replace(self, **fields) if fields and sizes else self

    def arguments(self) -> dict[str, Any]:
        """The static arguments by name."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


class Linear(Primitive):
    """Linear in all its operands together, and so its own derivative."""

    def linear_groups(self, count: int) -> Sequence[tuple[int, ...]]:
        return (tuple(range(count)),)


class RealOnly(Primitive):
    """It compares its operands."""

    def result_is_complex(self, *operands: bool) -> bool:
        if any(operands):
            raise DefinitionError(
                "complex values have no order. Take re, im or Abs, or list the input in `real`."
            )
        return False


class OfSquare(Primitive):
    """A function of equally large square matrices, by default of the same shape."""

    arity: ClassVar[int] = 1
    cost = FACTORIZATION_COST

    def result_shape(self, *shapes: Shape) -> Shape:
        require_shapes(self.name, shapes, [require_square(self.name, shapes[0])] * self.arity)
        return shapes[0]


class ScalarOfSquare(OfSquare):
    def result_shape(self, *shapes: Shape) -> Shape:
        return super().result_shape(*shapes)[:0]


class Thin(Primitive):
    """A factor of an m×n matrix, whose inner size k is the smaller of the two."""

    holomorphic = False
    cost = FACTORIZATION_COST

    def thin_shape(self, m: sp.Expr, k: sp.Expr, n: sp.Expr) -> Shape:
        raise NotImplementedError

    def result_shape(self, *shapes: Shape) -> Shape:
        m, n = require_matrix(self.name, *shapes)
        return self.thin_shape(m, Smallest(m, n), n)

    def label(self, *names: str) -> str:
        return self.noun or self.name


def require_square(what: str, shape: Shape) -> Shape:
    if not shape or shape[0] != shape[1]:
        raise DefinitionError(f"{what} needs a square matrix, got {describe_shape(shape)}")
    return shape


def require_matrix(what: str, shape: Shape) -> Shape:
    if not shape:
        raise DefinitionError(f"{what} needs a matrix, got a scalar")
    return shape


def require_shapes(what: str, found: Sequence[Shape], expected: Sequence[Shape]) -> None:
    if list(found) != list(expected):
        needs, got = (" and ".join(map(describe_shape, each)) for each in (expected, found))
        raise DefinitionError(f"{what} needs {needs}, got {got}")
