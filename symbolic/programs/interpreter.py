"""Runs a Program on one item as a kernel would: each step's result is rounded to the dtype."""

import threading
from collections.abc import Sequence
from typing import Any

import mpmath
import numpy as np
from numpy.typing import NDArray

from symkern.core.interface import Sizes
from symkern.symbolic.primitives.custom import WithRule
from symkern.symbolic.primitives.indexing import Regroup, Window
from symkern.symbolic.primitives.matrices import Transpose
from symkern.symbolic.programs.evaluation import to_mpmath
from symkern.symbolic.programs.program import Program, Statement
from symkern.symbolic.programs.shapes import resize
from symkern.symbolic.programs.values import Literal, Value

Array = NDArray[Any]

# mpmath has no signed zero, and its own ideas of infinity. NumPy has C's, as the kernels do.
_IN_NUMPY = {
    name: getattr(np, name)
    for name in (
        *("add", "subtract", "multiply", "divide", "power", "sqrt", "exp", "exp2", "expm1", "log"),
        *("asin", "acos", "atan", "asinh", "acosh", "atanh", "atan2", "hypot", "mod", "abs"),
        *("sin", "tan", "sinh", "tanh", "conjugate", "matmul"),
    )
} | {"negate": np.negative, "select": np.where, "re": np.real, "im": np.imag, "arg": np.angle}
_MOVES = (Window, Transpose, Regroup, WithRule)
_precision_lock = threading.Lock()  # All threads share mpmath's precision.


class Run:
    """The value of each variable of a program, for these arguments. A number fills a matrix."""

    def __init__(
        self, program: Program, sizes: Sizes, dtype: np.dtype[Any], arguments: Sequence[Any]
    ) -> None:
        self.program, self.sizes, self.precision = program, sizes, np.finfo(dtype)
        self._values: dict[Value, Array] = {}
        for variable, argument in zip(program.inputs, arguments, strict=True):
            shape = tuple(map(self._measure, variable.shape))
            array = np.reshape(argument, shape) if np.ndim(argument) else np.full(shape, argument)
            self._values[variable] = self._rounded(array, variable)
        for statement in program.statements:
            operands = [self[each] for each in statement.operands]
            self._values[statement.target] = self.apply(statement, operands)

    def __getitem__(self, value: Value) -> Array:
        if isinstance(value, Literal) and value not in self._values:
            kind = bool if value.boolean else complex
            self._values[value] = self._rounded(kind(value.value), value)
        return self._values[value]

    def apply(self, statement: Statement, operands: Sequence[Array]) -> Array:
        """A step's result for any operands."""
        target, primitive, _ = statement
        with np.errstate(all="ignore"), _precision_lock, mpmath.workprec(self.precision.nmant + 1):
            if primitive.name in _IN_NUMPY:
                return self._rounded(_IN_NUMPY[primitive.name](*operands), target)
            given = operands if isinstance(primitive, _MOVES) else map(to_mpmath, operands)
            return self._rounded(primitive.evaluate(self._measure, *given), target)

    def _measure(self, extent: Any) -> int:
        return int(resize(extent, self.sizes))

    def _rounded(self, number: Any, value: Value) -> Array:
        if value.boolean:
            return np.asarray(number, bool)
        with np.errstate(over="ignore"):
            wide = np.asarray(number, np.result_type(self.precision.dtype, np.complex64))
        return wide if value.is_complex else wide.real
