"""Primitives that make integers, and that turn them into reals.

An integer has 64 bits in either precision. The most negative one stands for NaN: it is what an
overflow or a division by 0 gives, and every operation passes it on.
"""

from dataclasses import dataclass

import mpmath
import numpy as np
import sympy as sp

from symkern.symbolic.primitives.base import Number, Primitive
from symkern.symbolic.primitives.elementwise import Elementwise, x, y
from symkern.symbolic.programs import nodes
from symkern.symbolic.programs.shapes import Shape


class _ToReal(Elementwise):
    def result_is_integer(self, *operands: bool) -> bool:
        return False


class _ToInteger(Elementwise):
    def result_is_integer(self, *operands: bool) -> bool:
        return True


TO_REAL = _ToReal("to_real", x, rule=(0,), noun="real")
TO_INTEGER = _ToInteger("to_integer", x, rule=(0,), noun="index")
"""Of a real that is a whole number."""
FLOOR_DIVIDE = _ToInteger("floor_divide", sp.floor(x / y), 2, rule=(0, 0), noun="quotient")


@dataclass(frozen=True)
class Count(Primitive):
    """A number or an extent, as an integer."""

    name = "count"
    extent: sp.Expr

    def result_shape(self, *shapes: Shape) -> Shape:
        return ()

    def result_is_integer(self, *operands: bool) -> bool:
        return True

    def evaluate(self, *operands: Number) -> Number:
        return mpmath.mpmathify(int(self.extent))

    def display(self, *operands: sp.Basic) -> sp.Basic:
        return self.extent


@dataclass(frozen=True)
class Range(Count):
    """The column of integers from 0 up to an extent."""

    name = "range"
    noun = "indices"

    def result_shape(self, *shapes: Shape) -> Shape:
        return (self.extent, sp.S.One)

    def evaluate(self, *operands: Number) -> Number:
        return np.array(list(map(mpmath.mpf, range(self.extent))), dtype=object)[:, None]

    def display(self, *operands: sp.Basic) -> sp.Basic:
        return nodes.call("arange", self.record, self.result_shape(), self.extent)
