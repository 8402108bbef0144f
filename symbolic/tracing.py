"""The values that a definition's function receives, and that record what it does with them.

Scalars stay SymPy expressions until a matrix or the return statement needs them. Each matrix
operator records one assignment at once, because SymPy's own would rewrite the whole expression.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np
import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from symkern.core.errors import DefinitionError
from symkern.symbolic.builder import Builder
from symkern.symbolic.lowering import Scope
from symkern.symbolic.lowering.matrix_nodes import multiply, power
from symkern.symbolic.lowering.scalar_nodes import matrix_hint
from symkern.symbolic.lowering.slicing import take
from symkern.symbolic.names import Namespace
from symkern.symbolic.nodes import Entrywise, describe
from symkern.symbolic.primitives import matrices, scalars, systems
from symkern.symbolic.primitives.base import Primitive, require_matrix
from symkern.symbolic.shapes import ONE_BY_ONE, Shape, describe_shape, shape_of
from symkern.symbolic.values import ZERO, Literal, Value

MAX_OPERATIONS = 20_000
"""The most assignments that tracing one definition may record."""

_active: ContextVar["Trace | None"] = ContextVar("trace", default=None)


class Trace:
    """One run of a definition's function."""

    def __init__(self) -> None:
        self.builder = Builder(MAX_OPERATIONS)
        self.scope = Scope(self.builder, {})
        self.arguments: dict[sp.Basic, Value] = {}
        """The symbols for inputs and for their entries, which hide nothing from SymPy."""
        self._symbols: dict[Value, sp.Basic] = {}
        self._names = Namespace()

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)

    def argument(self, name: str, shape: Shape, is_complex: bool = False) -> sp.Basic:
        variable = self.builder.add_input(name, shape, is_complex)
        self.arguments[self.symbol(variable)] = variable
        return self.symbol(variable)

    def symbol(self, value: Value) -> sp.Basic:
        """The SymPy value that stands for a recorded one."""
        if isinstance(value, Literal):
            return value.value
        if value not in self._symbols:
            name = self._names.claim(value.name)
            real = None if value.is_complex else True
            symbol = (
                TracedMatrix(name, *value.shape) if value.shape else TracedScalar(name, real=real)
            )
            symbol.owner, symbol.value = self, value
            self._symbols[value] = symbol
            self.scope.symbols[symbol] = value
        return self._symbols[value]

    def lower(self, expression: Any) -> Value:
        return self.scope.lower(to_sympy(expression))


def record(expression: sp.Basic) -> sp.Basic:
    """Inside a definition, record a matrix expression now. Anything else can wait."""
    trace = _active.get()
    return trace.symbol(trace.lower(expression)) if trace and expression.is_Matrix else expression


def record_scalar(expression: sp.Basic) -> sp.Basic:
    """Inside a definition, record a scalar now, so that SymPy knows whether it is real."""
    trace = _active.get()
    return trace.symbol(trace.lower(expression)) if trace else expression


def to_sympy(value: Any) -> sp.Basic:
    """A number or a SymPy value as a SymPy value. Strings are never parsed."""
    if isinstance(value, np.ndarray) and value.ndim:
        raise DefinitionError(
            "a NumPy array cannot be combined with SymPy values. Write sy.constant(array)."
        )
    try:
        converted = sp.sympify(value, strict=True)
    except sp.SympifyError:
        converted = None
    if not isinstance(converted, (sp.Expr, sp.logic.boolalg.Boolean)):
        raise DefinitionError(f"expected a SymPy scalar or matrix, got {type(value).__name__}")
    return converted


class _Traced:
    """Keeps ``diff`` and ``subs`` from taking a recorded result for an independent symbol."""

    owner: Trace
    value: Value

    @property
    def _hidden(self) -> set[sp.Basic]:
        arguments = self.owner.arguments
        if self in arguments:
            return set()
        return {each for each, value in arguments.items() if value.sources & self.value.sources}

    @property
    def free_symbols(self) -> set[sp.Basic]:
        return {self, *self._hidden}

    def _refuse_rewriting(self, symbol: sp.Basic) -> None:
        if symbol in self._hidden:
            raise DefinitionError(
                f"SymPy cannot differentiate or substitute {symbol} inside {self}, the result of "
                "a matrix operation. Take derivatives from the compiled op, or work on explicit "
                "matrices: sp.Matrix(A)."
            )

    def _eval_subs(self, old: sp.Basic, new: sp.Basic) -> None:
        self._refuse_rewriting(old)

    def _eval_derivative(self, symbol: sp.Basic) -> Any:
        self._refuse_rewriting(symbol)
        return super()._eval_derivative(symbol)  # type: ignore[misc]

    def _eval_derivative_matrix_lines(self, symbol: sp.Basic) -> Any:
        self._refuse_rewriting(symbol)
        return super()._eval_derivative_matrix_lines(symbol)  # type: ignore[misc]


class TracedScalar(_Traced, sp.Dummy):
    """A scalar input, or a scalar that a matrix operation gave."""

    def _sympystr(self, printer: Any) -> str:
        return str(self.name)


class TracedMatrix(_Traced, sp.MatrixSymbol):
    """A matrix input or result, whose operators record assignments."""

    _op_priority = 100.0
    __array_ufunc__ = None  # NumPy defers to the reflected operators, which explain.

    # SymPy caches by equality, so symbols of two traces must differ even if named alike.
    def _hashable_content(self) -> tuple[Any, ...]:
        return (*self.args, id(self))

    @property
    def func(self) -> Callable[..., "TracedMatrix"]:
        return lambda *args: self

    # SymPy's scalar functions probe an argument by dividing it by I, π or -1.
    def extract_multiplicatively(self, factor: sp.Expr) -> None:
        return None

    def _apply(self, primitive: Primitive, *operands: Any) -> sp.Basic:
        trace = self.owner
        return trace.symbol(trace.builder.apply(primitive, *map(trace.lower, operands)))

    def _add(self, primitive: Primitive, *operands: Any) -> sp.Basic:
        values = list(map(self.owner.lower, operands))
        if self.shape != ONE_BY_ONE and not all(each.shape or each == ZERO for each in values):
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

    def __abs__(self) -> sp.Basic:
        if self.shape != ONE_BY_ONE:
            raise DefinitionError(f"cannot compile Abs({self}). {matrix_hint(sp.Abs)}")
        return abs(self[0, 0])

    _eval_Abs = __abs__

    def __lt__(self, other: Any) -> NoReturn:
        raise DefinitionError(f"cannot compare the matrix {self}. {matrix_hint(sp.Lt)}")

    __le__ = __gt__ = __ge__ = __lt__

    def __getitem__(self, key: Any) -> sp.Basic:
        if not isinstance(key, tuple):
            if 1 not in self.shape:
                raise DefinitionError(f"{self} is {describe_shape(self.shape)}: give two indices")
            key = (key, 0) if self.shape[1] == 1 else (0, key)
        if len(key) != 2:
            raise DefinitionError(f"a matrix takes two indices, got {len(key)}")
        trace = self.owner
        sizes = {str(size) for variable in trace.builder.inputs for size in variable.shape}
        if any(str(each) not in sizes for at in key for each in getattr(at, "free_symbols", ())):
            return MatrixElement(self, *key)  # The index of a Sum.
        symbol = trace.symbol(take(trace.builder, self.value, *key))
        if self in trace.arguments and not symbol.is_Matrix:
            trace.arguments[symbol] = self.value
        return symbol

    def _entry(self, row: sp.Expr, column: sp.Expr, **hints: Any) -> sp.Basic:
        return self[row, column]

    def __iter__(self) -> Iterator[sp.Basic]:
        if not all(size.is_Integer for size in self.shape):
            raise DefinitionError(
                f"cannot loop over {self}, {describe_shape(self.shape)}. "
                "Give it integer sizes in the signature."
            )
        return (self[row, column] for row in range(self.rows) for column in range(self.cols))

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


def dot(left: Any, right: Any) -> sp.Expr:
    """The sum of the products of corresponding entries. A row and a column may be mixed."""
    left, right = to_sympy(left), to_sympy(right)
    shape, other = (require_matrix("dot", shape_of(each)) for each in (left, right))
    if 1 in shape and shape != other and shape == other[::-1]:
        right = right.T
    return matrices.SUM(scalars.MULTIPLY(left, right))


def _is_known_real(matrix: sp.Basic) -> bool:
    return isinstance(matrix, TracedMatrix) and not matrix.value.is_complex


def elementwise(function: Callable[..., Any], *matrices: Any) -> sp.Basic:
    """Apply a scalar function to corresponding entries. Scalar arguments broadcast."""
    operands = list(map(to_sympy, matrices))
    if not scalars.ADD.result_shape(*map(shape_of, operands)):
        return to_sympy(function(*operands))
    entries = {
        at: sp.Dummy("entry", real=_is_known_real(each) or None)
        for at, each in enumerate(operands)
        if each.is_Matrix
    }
    body = to_sympy(function(*(entries.get(at, each) for at, each in enumerate(operands))))
    return record(
        Entrywise(sp.Lambda(tuple(entries.values()), body), *(operands[at] for at in entries))
    )
