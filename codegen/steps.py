"""The steps that a Plan has beyond a Program's primitives."""

from dataclasses import dataclass
from typing import NamedTuple

import sympy as sp

from symkern.symbolic.primitives.base import Primitive

# The bits of an operand set, as in core/kernel.h.
LAST_OPERAND = 60
VALUE = 1 << 61
EVERYTHING = (1 << 62) - 1


def operand_bit(position: int) -> int:
    return 1 << min(position, LAST_OPERAND)


class Target(NamedTuple):
    """How a module's kernels compute."""

    in_lanes: bool
    """One item in each SIMD lane, or else one item at a time with products on BLAS."""


class Guard(NamedTuple):
    """When a step runs. EVERYTHING stands for no condition."""

    stage: str
    needs: int
    """In the forward stage, run only if one of these inputs has changed since the last block.
    In a linear stage, only if one of these seeds is present."""
    feeds: int
    """Run only if the value, or the derivative for one of these inputs, is wanted."""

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


class Report(Primitive):
    """Tells the caller if its operand holds in any lane: an item is outside the domain."""

    name = "report"


class Product(Primitive):
    """scale·A·B + D, from the operands (A, B, scale, D). A plain product has 1 and 0."""

    name = "product"


@dataclass(frozen=True)
class ExpmState(Primitive):
    """exp(A) in the first entries, then all that its derivative can reuse."""

    name = "expm_state"
    size: sp.Expr


class ExpmTangent(Primitive):
    """The Fréchet derivative, from the operands (state, A, E)."""

    name = "expm_tangent"
