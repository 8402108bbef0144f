"""Evaluates a Program in mpmath, at the working precision: the reference for the kernels."""

from collections.abc import Mapping, Sequence
from typing import Any

import mpmath
import numpy as np
import sympy as sp

from symkern.core.interface import Sizes
from symkern.symbolic.primitives.base import Number
from symkern.symbolic.primitives.scalars import STOP_GRADIENT
from symkern.symbolic.programs.program import Program
from symkern.symbolic.programs.shapes import resize
from symkern.symbolic.programs.values import Literal, Value

Values = dict[Value, Number]

_to_complex = np.frompyfunc(mpmath.mpc, 1, 1)


def to_mpmath(item: Any) -> Number:
    """A vector becomes a column."""
    array = np.asarray(item)
    convert = {"b": bool, "c": mpmath.mpc}.get(array.dtype.kind, mpmath.mpf)
    return np.frompyfunc(convert, 1, 1)(array[:, None] if array.ndim == 1 else array)


def evaluate(
    program: Program,
    sizes: Sizes,
    arguments: Sequence[Number],
    held: Mapping[Value, Number] | None = None,
) -> tuple[list[Number], Values]:
    """The outputs, and the value of every variable.

    Given the values of an earlier run as `held`, each ``stop_gradient`` keeps its old result.
    """
    values: Values = dict(zip(program.inputs, arguments, strict=True))

    def value_of(operand: Value) -> Number:
        if not isinstance(operand, Literal):
            return values[operand]
        if operand.boolean:
            return bool(operand.value)
        return operand.value._to_mpmath(mpmath.mp.prec, False)

    def measure(extent: sp.Expr) -> int:
        return int(resize(extent, sizes))

    for target, primitive, operands in program.statements:
        if held is not None and primitive is STOP_GRADIENT:
            values[target] = held[target]
        else:
            value = primitive.evaluate(measure, *map(value_of, operands))
            # A scalar function tells by an operand's type whether it is complex.
            values[target] = _to_complex(value) if target.is_complex else value
    return list(map(value_of, program.outputs)), values
