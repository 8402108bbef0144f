"""The matrices that a definition's function receives.

Each operator records one assignment at once, where SymPy's would rewrite the whole expression.
"""

import operator
from collections.abc import Callable, Iterator
from functools import partial, partialmethod
from typing import Any

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from symkern.core.errors import DefinitionError
from symkern.symbolic.lowering.matrix_nodes import VARYING_SLICE, multiply, power
from symkern.symbolic.lowering.scalar_nodes import matrix_hint
from symkern.symbolic.lowering.slicing import take
from symkern.symbolic.primitives import matrices, scalars, systems
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.programs.nodes import describe
from symkern.symbolic.programs.shapes import (
    ONE_BY_ONE,
    Shape,
    SizeSymbol,
    describe_shape,
    entry_count,
    shape_of,
)
from symkern.symbolic.programs.values import ZERO
from symkern.symbolic.tracing.context import as_array, record, to_sympy
from symkern.symbolic.tracing.functions import dot, elementwise, hstack, reshape, vstack
from symkern.symbolic.tracing.symbols import Traced

_ORDERINGS = (sp.Lt, sp.Le, sp.Gt, sp.Ge)


class TracedMatrix(Traced, sp.MatrixSymbol):
    """A matrix input or result."""

    _op_priority = 100.0
    __array_ufunc__ = None  # NumPy defers to the reflected operators, which explain.

    # SymPy caches by equality, so symbols of two traces must differ even if named alike.
    def _hashable_content(self) -> tuple[Any, ...]:
        return (*self._args, id(self))

    @property
    def name(self) -> str:
        return str(self._args[0].name)

    @property
    def shape(self) -> Shape:
        return self._args[1:]

    # SymPy's scalar functions probe an argument by dividing it by I, π or -1.
    def extract_multiplicatively(self, factor: sp.Expr) -> None:
        return None

    def _apply(self, primitive: Primitive, *operands: Any) -> sp.Basic:
        trace = self.owner
        return trace.symbol(trace.builder.apply(primitive, *map(trace.lower, operands)))

    def _add(self, primitive: Primitive, *operands: Any) -> sp.Basic:
        values = list(map(self.owner.lower, operands))
        if 1 not in self.shape and not all(each.shape or each == ZERO for each in values):
            raise DefinitionError(
                f"cannot add a scalar and {describe_shape(self.shape)}. Multiply the scalar by "
                "sp.Identity(n) for the diagonal, or by sp.OneMatrix(m, n) for every entry."
            )
        return self.owner.symbol(self.owner.builder.apply(primitive, *values))

    def _multiply(self, left: Any, right: Any) -> sp.Basic:
        trace = self.owner
        return trace.symbol(multiply(trace.builder, trace.lower(left), trace.lower(right)))

    def __add__(self, other: Any) -> sp.Basic:
        return self._add(scalars.ADD, self, other)

    def __radd__(self, other: Any) -> sp.Basic:
        return self._add(scalars.ADD, other, self)

    def __sub__(self, other: Any) -> sp.Basic:
        return self._add(scalars.SUBTRACT, self, other)

    def __rsub__(self, other: Any) -> sp.Basic:
        return self._add(scalars.SUBTRACT, other, self)

    def __neg__(self) -> sp.Basic:
        return self._apply(scalars.NEGATE, self)

    def __mul__(self, other: Any) -> sp.Basic:
        return self._multiply(self, other)

    def __rmul__(self, other: Any) -> sp.Basic:
        return self._multiply(other, self)

    __matmul__, __rmatmul__ = __mul__, __rmul__

    def __truediv__(self, other: Any) -> sp.Basic:
        return self._apply(scalars.DIVIDE, self, _divisor(to_sympy(other)))

    def __rtruediv__(self, other: Any) -> sp.Basic:
        return to_sympy(other) / _divisor(self)

    def __pow__(self, exponent: Any) -> sp.Basic:
        exponent = to_sympy(exponent)
        if self.shape == ONE_BY_ONE:
            return self._apply(scalars.POWER, self, exponent)
        return self.owner.symbol(power(self.owner.builder, self.value, exponent))

    def _eval_power(self, exponent: sp.Expr) -> sp.Basic:
        return self**exponent

    def __rpow__(self, base: Any) -> sp.Basic:
        return to_sympy(base) ** self._as_scalar(sp.Pow, f"raise to the power of the matrix {self}")

    def __abs__(self) -> sp.Basic:
        return abs(self._as_scalar(sp.Abs, f"compile Abs({self})"))

    _eval_Abs = __abs__

    def _as_scalar(self, function: type, action: str) -> sp.Basic:
        if self.shape != ONE_BY_ONE:
            raise DefinitionError(f"cannot {action}. {matrix_hint(function)}")
        return self[0, 0]

    def _compared(self, relation: type, other: Any) -> Any:
        return relation(self, other)

    __lt__, __le__, __gt__, __ge__ = map(partial(partialmethod, _compared), _ORDERINGS)

    def __getitem__(self, key: Any) -> sp.Basic:
        if not isinstance(key, tuple):
            if 1 not in self.shape:
                raise DefinitionError(f"{self} is {describe_shape(self.shape)}: give two indices")
            key = (key, 0) if self.shape[1] == 1 else (0, key)
        if len(key) != 2:
            raise DefinitionError(f"a matrix takes two indices, got {len(key)}")
        if any(at is None for at in key):
            raise DefinitionError("None adds no axis. A vector is a column, and its .T a row.")
        trace = self.owner
        key = tuple(at if isinstance(at, slice) else as_array(at) for at in key)
        with trace.suspended():
            bounds = [x for at in key for x in _bounds(at) if isinstance(x, sp.Basic)]
            symbols = sp.Tuple(*bounds).free_symbols
            is_slice = any(isinstance(at, slice) for at in key)
            if not (is_slice or all(isinstance(x, (SizeSymbol, Traced)) for x in symbols)):
                return MatrixElement(self, *key)  # The index of a Sum, or a size by its name.
            return trace.symbol(take(trace.builder, self.value, *map(self._key, key)))

    def _key(self, at: Any) -> Any:
        """As `take` wants it."""
        is_known = all(x is None or self.owner.scope.is_extent(to_sympy(x)) for x in _bounds(at))
        if isinstance(at, slice) and not is_known:
            raise DefinitionError(f"cannot slice {self} so. {VARYING_SLICE}")
        return at if is_known else self.owner.lower(at)

    def _entry(self, row: sp.Expr, column: sp.Expr, **hints: Any) -> sp.Basic:
        return self[row, column]

    def __iter__(self) -> Iterator[sp.Basic]:
        if not all(size.is_Integer for size in self.shape):
            raise DefinitionError(
                f"cannot loop over {self}, {describe_shape(self.shape)}. "
                "Give it integer sizes in the signature."
            )
        return (self[row, column] for row in range(self.rows) for column in range(self.cols))

    def __len__(self) -> int:
        if not (count := entry_count(self.shape)).is_Integer:
            raise TypeError(f"{self}, {describe_shape(self.shape)}, has no len()")
        return int(count)

    def __bool__(self) -> bool:
        return True

    def row(self, at: Any) -> sp.Basic:
        return self[at, :]

    def col(self, at: Any) -> sp.Basic:
        return self[:, at]

    def reshape(self, *sizes: Any) -> sp.Basic:
        return reshape(self, *sizes)

    def row_join(self, other: Any) -> sp.Basic:
        return hstack(self, other)

    def col_join(self, other: Any) -> sp.Basic:
        return vstack(self, other)

    def normalized(self) -> sp.Basic:
        if 1 not in self.shape:
            raise DefinitionError(f"only a vector can be normalized, and {self} is a matrix")
        return self / self.norm()

    def __floordiv__(self, other: Any) -> sp.Basic:
        return elementwise(operator.floordiv, self, other)

    def __mod__(self, other: Any) -> sp.Basic:
        return elementwise(operator.mod, self, other)

    def transpose(self) -> sp.Basic:
        return self._apply(matrices.TRANSPOSE, self)

    def conjugate(self) -> sp.Basic:
        return self._apply(scalars.CONJUGATE, self)

    def adjoint(self) -> sp.Basic:
        return self._apply(scalars.CONJUGATE, self.T)

    H = property(adjoint)
    _eval_conjugate, _eval_adjoint = conjugate, adjoint

    def as_real_imag(self, deep: bool = True, **hints: Any) -> tuple[sp.Basic, sp.Basic]:
        if self.shape == ONE_BY_ONE and not self.value.is_complex:
            return self, sp.S.Zero  # SymPy's step functions insist on this very zero.
        return self._apply(scalars.REAL_PART, self), self._apply(scalars.IMAGINARY_PART, self)

    def inverse(self) -> sp.Basic:
        return self._apply(systems.INVERSE, self)

    inv = _eval_inverse = inverse

    def det(self) -> sp.Basic:
        return self._apply(systems.DETERMINANT, self)

    def solve(self, right: Any) -> sp.Basic:
        return self._apply(systems.SOLVE, self, right)

    LUsolve = solve

    def trace(self) -> sp.Basic:
        return self._apply(matrices.TRACE, self)

    def norm(self, ord: Any = None) -> sp.Basic:
        """The Euclidean norm of a vector, the Frobenius norm of a matrix."""
        if not (ord in (None, "fro", "frobenius") or (ord == 2 and 1 in self.shape)):
            raise DefinitionError(
                f"cannot compile the norm of order {ord}. Write it with sy.sum and sy.elementwise, "
                "or for an integer size, take sp.Matrix(A).norm."
            )
        return self._apply(matrices.NORM, self)

    def dot(self, other: Any) -> sp.Basic:
        """The sum of the products of corresponding entries."""
        return self.owner.symbol(self.owner.lower(dot(self, other)))

    def cross(self, other: Any) -> sp.Basic:
        other = to_sympy(other)
        if {shape_of(self), shape_of(other)} - {(3, 1), (1, 3)}:
            found = f"{describe_shape(self.shape)} and {describe_shape(shape_of(other))}"
            raise DefinitionError(f"a cross product needs two vectors of size 3, got {found}")
        return record(to_sympy(self.as_explicit().cross(other.as_explicit())))

    def jacobian(self, variables: Any) -> sp.Basic:
        return sp.Matrix(self).jacobian(sp.Matrix(variables))

    def applyfunc(self, function: Callable[[sp.Expr], Any]) -> sp.Basic:
        return elementwise(function, self)

    def multiply_elementwise(self, other: Any) -> sp.Basic:
        return self._apply(scalars.MULTIPLY, self, other)


def _divisor(value: sp.Basic) -> sp.Basic:
    if shape_of(value) not in ((), ONE_BY_ONE):
        raise DefinitionError(
            f"cannot divide by the matrix {describe(value)}. "
            "Write sy.solve, or sy.elementwise(lambda a, b: a / b, A, B) to divide entry by entry."
        )
    return value[0, 0] if value.is_Matrix else value


def _bounds(key: Any) -> tuple[Any, ...]:
    return (key.start, key.stop, key.step) if isinstance(key, slice) else (key,)
