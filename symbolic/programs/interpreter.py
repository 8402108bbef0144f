"""Runs a Program on one item: in mpmath as the kernels' reference, or rounded as a kernel is."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import mpmath
import numpy as np
import sympy as sp

from symkern.core.interface import NOT_AN_INTEGER, Sizes
from symkern.symbolic.primitives.base import Number
from symkern.symbolic.primitives.custom import WithRule
from symkern.symbolic.primitives.indexing import Regroup, Window
from symkern.symbolic.primitives.matrices import Transpose
from symkern.symbolic.primitives.nested import Nested, Result
from symkern.symbolic.primitives.scalars import STOP_GRADIENT
from symkern.symbolic.primitives.tables import GATHER
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.program import Program, Statement
from symkern.symbolic.programs.shapes import resize
from symkern.symbolic.programs.stepping import Steps
from symkern.symbolic.programs.values import Literal, Value

_INTEGER_BITS = 200
"""Enough for a product or a rounded quotient of two integers to be exact."""

_to_complex = np.frompyfunc(mpmath.mpc, 1, 1)


def _checked(number: Number) -> Number:
    """An integer exactly, or NaN if it does not fit."""
    return mpmath.mpmathify(number) if NOT_AN_INTEGER < number < -NOT_AN_INTEGER else mpmath.nan


def _as_int64(numbers: Any) -> Number:
    def entry(number: Number) -> int:
        return NOT_AN_INTEGER if mpmath.isnan(_checked(number)) else int(number)

    return np.asarray(np.frompyfunc(entry, 1, 1)(numbers), np.int64)


def to_mpmath(item: Any) -> Number:
    """A vector becomes a column, and a stack has a row for each matrix."""
    array = np.asarray(item)
    convert = {"b": bool, "c": mpmath.mpc, "i": _checked}.get(array.dtype.kind, mpmath.mpf)
    return np.frompyfunc(convert, 1, 1)(
        array.reshape(len(array), math.prod(array.shape[1:])) if array.ndim else array
    )


class Run:
    """The value of each variable, in mpmath at the working precision.

    Given an earlier run as `held`, each ``stop_gradient`` keeps its old result.
    """

    patience: int | None = None
    """The most steps of a solver to follow."""

    def __init__(
        self, program: Program, sizes: Sizes, arguments: Sequence[Number], held: "Run | None" = None
    ) -> None:
        self.program, self.sizes = program, sizes
        self.values: dict[Value, Number] = dict(zip(program.inputs, arguments, strict=True))
        self.steps: dict[Value, Steps[Any]] = {}
        """Those that each loop or call has taken."""
        for statement in program.statements:
            target, primitive, operands = statement
            if isinstance(primitive, Nested):
                earlier = held.steps[target].runs if held else {}
                given = [self[each] for each in operands]
                inner = partial(self._inner, earlier)
                self.steps[target] = Steps(primitive, sizes, given, inner, self.patience)
            elif isinstance(primitive, Result):
                self.values[target] = self._typed(self.steps[operands[0]].result(primitive), target)
            elif held and primitive is STOP_GRADIENT:
                self.values[target] = held[target]
            else:
                self.values[target] = self.apply(statement, [self[each] for each in operands])
        self.outputs = [self[each] for each in program.outputs]

    def _inner(
        self, held: dict[Any, "Run"], program: Program, arguments: list[Number], step: int | None
    ) -> "Run":
        return Run(program, self.sizes, arguments, held.get(step))

    def _typed(self, number: Any, value: Value) -> Number:
        # A scalar function tells by an operand's type whether it is complex.
        return _to_complex(number) if value.is_complex else number

    def __getitem__(self, value: Value) -> Number:
        if not isinstance(value, Literal):
            return self.values[value]
        return bool(value.value) if value.boolean else value.value._to_mpmath(mpmath.mp.prec, False)

    def apply(self, statement: Statement, operands: Sequence[Number]) -> Number:
        """A step's result for any operands."""
        primitive = statement.primitive.resized(self.sizes)
        if statement.target.integer:
            with mpmath.workprec(_INTEGER_BITS):
                return np.frompyfunc(_checked, 1, 1)(primitive.evaluate(*operands))
        return self._typed(primitive.evaluate(*operands), statement.target)


def evaluated(record: Callable[..., Value], operands: Sequence[Number]) -> Number:
    """``record(builder, *values)`` in mpmath, for a primitive that is made of others."""
    builder = Builder()
    for each in operands:
        is_complex = any(isinstance(x, mpmath.mpc) for x in np.ravel(each))
        builder.add_input("x", tuple(map(sp.Integer, np.shape(each))), is_complex)
    return Run(builder.finish("f", [record(builder, *builder.inputs)]), {}, operands).outputs[0]


# mpmath has no signed zero, and its own ideas of infinity. NumPy has C's, as the kernels do.
_SAME_IN_NUMPY = """add subtract multiply divide power sqrt exp exp2 expm1 log hypot mod abs atan2
    sin tan sinh tanh asin acos atan asinh acosh atanh heaviside conjugate matmul"""
_IN_NUMPY = {name: getattr(np, name) for name in _SAME_IN_NUMPY.split()}
_IN_NUMPY |= {"negate": np.negative, "select": np.where, "re": np.real, "im": np.imag}
_IN_NUMPY["arg"] = lambda x: np.angle(x if np.iscomplexobj(x) else x + 0)  # A real -0 is 0.
_IN_NUMPY["erfc"] = np.frompyfunc(math.erfc, 1, 1)
for _name, _base in {"cot": "tan", "sec": "cos", "csc": "sin"}.items():
    for _h in ("", "h"):
        _IN_NUMPY[_name + _h] = lambda x, f=_base + _h: 1 / getattr(np, f)(x)
        _IN_NUMPY[f"a{_name}{_h}"] = lambda x, f=f"a{_base}{_h}": getattr(np, f)(1 / x)
_MOVES = (Window, Transpose, Regroup, WithRule)
_precision_lock = threading.Lock()  # All threads share mpmath's precision.


class RoundedRun(Run):
    """Each value is an array of the dtype's precision and range. A number fills a matrix input."""

    def __init__(
        self, program: Program, sizes: Sizes, arguments: Sequence[Any], dtype: np.dtype[Any]
    ) -> None:
        self.precision = np.finfo(dtype)
        rounded = []
        for variable, argument in zip(program.inputs, arguments, strict=True):
            shape = tuple(int(resize(size, sizes)) for size in variable.shape)
            array = np.reshape(argument, shape) if np.ndim(argument) else np.full(shape, argument)
            rounded.append(self._typed(array, variable))
        super().__init__(program, sizes, rounded)

    def __getitem__(self, value: Value) -> Number:
        if isinstance(value, Literal) and value not in self.values:
            self.values[value] = self._typed(value.value, value)
        return self.values[value]

    def apply(self, statement: Statement, operands: Sequence[Number]) -> Number:
        target, primitive, _ = statement
        with self.in_mpmath():
            if primitive is GATHER:  # Its table may be large.
                entries = primitive.evaluate(operands[0], *map(to_mpmath, operands[1:]))
                return self._typed(entries, target)
            if target.integer:
                return _as_int64(super().apply(statement, list(map(to_mpmath, operands))))
            if primitive.name in _IN_NUMPY:
                return self._typed(_IN_NUMPY[primitive.name](*operands), target)
            given = operands if isinstance(primitive, _MOVES) else map(to_mpmath, operands)
            return self._typed(primitive.resized(self.sizes).evaluate(*given), target)

    def _inner(
        self, held: dict[Any, Run], program: Program, arguments: list[Number], step: int | None
    ) -> Run:
        return type(self)(program, self.sizes, arguments, self.precision.dtype)

    @contextmanager
    def in_mpmath(self) -> Iterator[None]:
        with np.errstate(all="ignore"), _precision_lock, mpmath.workprec(self.precision.nmant + 1):
            yield

    def _typed(self, number: Any, value: Value) -> Number:
        if value.boolean:
            return np.asarray(number, bool)
        if value.integer:
            return _as_int64(number)
        with np.errstate(over="ignore"):
            wide = np.asarray(number, np.result_type(self.precision.dtype, np.complex64))
        return wide if value.is_complex else wide.real
