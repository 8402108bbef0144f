"""The steps that a Plan has beyond a Program's primitives."""

from dataclasses import dataclass, field
from typing import NamedTuple

import sympy as sp

from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.programs.shapes import Shape, entry_count
from symkern.symbolic.programs.values import Value

# The bits of an operand set, as in core/kernel.h.
LAST_OPERAND = 60
VALUE = 1 << 61
EVERYTHING = (1 << 62) - 1


def operand_bit(position: int) -> int:
    return 1 << min(position, LAST_OPERAND)


class Target(NamedTuple):
    """How a module's kernels compute."""

    in_lanes: bool
    """One item in each SIMD lane, or else one item at a time on BLAS and LAPACK."""
    field: str
    """A real op with complex values inside it computes in the complex one."""
    is_exported: bool = False
    """Whether there is just one lane, in standalone C."""

    @property
    def layout(self) -> str:
        return "lanes" if self.in_lanes else "blas"

    @property
    def is_batched(self) -> bool:
        """Whether a vector holds several items."""
        return self.in_lanes and not self.is_exported

    @property
    def parts(self) -> int:
        """The vectors in one entry of the dtype."""
        return 2 if self.field == "complex" else 1


class Guard(NamedTuple):
    """When a step runs. EVERYTHING stands for no condition."""

    stage: str
    needs: int
    """In the forward stage, run only if one of these inputs has changed since the last block.
    In a linear stage, only if one of these seeds is present."""
    feeds: int
    """Run only if the value, or the derivative for one of these inputs, is wanted."""
    loop: Value | None = None
    """The one that it is directly inside. There, a `needs` of 0 is no condition either."""
    rows: int = 0
    """The inputs whose rows alone it depends on, if it is recalled while the batch shares them."""

    @property
    def hoisted(self) -> bool:
        return self.stage == "forward" and self.needs != EVERYTHING


@dataclass(frozen=True)
class Load(Primitive):
    """Reads one of the stage's sources."""

    name = "load"
    stage: str
    position: int


@dataclass(frozen=True)
class Store(Primitive):
    """Writes its operand to one of the stage's results."""

    name = "store"
    stage: str
    position: int


@dataclass(frozen=True)
class StoreJacobian(Store):
    """Writes its operands, each input's block in turn, to the columns that the call gives them."""

    rows: int
    widths: tuple[tuple[int, int], ...]
    """Each input's position and columns."""

    def places(self) -> list[tuple[int, int, int]]:
        """For each operand: its input, and its row and column in that one's block."""
        return [
            (source, row, column)
            for source, width in self.widths
            for row in range(self.rows)
            for column in range(width)
        ]

    @property
    def scratch(self) -> sp.Expr:
        return sp.Integer(len(self.places()))


@dataclass(frozen=True)
class StartTable(Store):
    """Clears a table's gradient, unless that is a sum over items."""

    shape: Shape


@dataclass(frozen=True)
class AddToTable(Store):
    """Adds to a view of that gradient. The operands are a condition, and those of a Term."""

    shape: Shape
    strides: tuple[sp.Expr, ...]
    """The view's offset, and its steps down and to the right."""


class AddOuterProduct(AddToTable):
    """The same for u vᵀ, from a condition, the column u and the row vᵀ."""


class Report(Primitive):
    """Tells the caller if its operand holds in any lane: an item is outside the domain."""

    name = "report"


@dataclass(frozen=True, eq=False)
class WhereNeeded(Elementwise):
    """`inner` of the other operands, unless the last one, a condition, holds in no lane."""

    inner: Elementwise = field(kw_only=True)

    def __post_init__(self) -> None:
        """It is never stored, and so is not listed under the name that it shares."""


class Product(Primitive):
    """scale·A·B + D, from the operands (A, B, scale, D). A plain product has 1 and 0."""

    name = "product"


def vector_count(value: Value) -> sp.Expr:
    """An integer has 64 bits, which in single precision take two."""
    return entry_count(value.shape) * (2 if value.is_complex or value.integer else 1)
