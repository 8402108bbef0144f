"""SymPy nodes for what SymPy has no expression of its own."""

from collections.abc import Callable
from typing import Any, NoReturn

import sympy as sp
from sympy.tensor.array.expressions.arrayexpr_derivatives import array_derive

from symkern.core.errors import DefinitionError
from symkern.symbolic.programs.shapes import Shape, size_symbol

_DESCRIBED_NODES = 60


class Operation(sp.Atom):
    """The head of a call: a name to print, and ``build(builder, *values)`` to record it."""

    name: str
    build: Callable[..., Any]

    def __new__(cls, name: str, build: Callable[..., Any]) -> "Operation":
        operation: Operation = super().__new__(cls)
        operation.name, operation.build = name, build
        # Orders operations of one name by age; SymPy sorts the terms of every sum.
        operation._identity = sp.Dummy()
        return operation

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.name, self.build

    def _hashable_content(self) -> tuple[Any, ...]:
        return (self.name, self._identity)

    def _sympystr(self, printer: Any) -> str:
        return self.name


class _Call:
    """An Operation followed by its operands."""

    args: tuple[Any, ...]

    @property
    def operands(self) -> tuple[Any, ...]:
        raise NotImplementedError

    def _sympystr(self, printer: Any) -> str:
        return f"{self.args[0].name}({printer.stringify(self.operands, ', ')})"

    def _latex(self, printer: Any) -> str:
        name = self.args[0].name.replace("_", r"\_")
        operands = ", ".join(map(printer._print, self.operands))
        return rf"\operatorname{{{name}}}\left({operands}\right)"


class ScalarCall(_Call, sp.Expr):
    """A call with a scalar result."""

    is_commutative = True
    is_number = False
    is_Function = True  # Or else ``solve`` would take it for a constant.

    @property
    def operands(self) -> tuple[Any, ...]:
        return self.args[1:]


class _Matrix(sp.MatrixExpr):
    """A matrix whose entries and derivatives SymPy cannot work out, and leaves for later."""

    def _entry(self, row: sp.Expr, column: sp.Expr, **hints: Any) -> sp.Expr:
        return sp.matrices.expressions.matexpr.MatrixElement(self, row, column)

    def _eval_derivative(self, symbol: sp.Expr) -> sp.Expr:
        return MatrixDerivative(self, symbol)


@array_derive.register(_Matrix)
def _refuse_derivative_in_matrix(matrix: _Matrix, symbol: sp.Expr) -> NoReturn:
    raise DefinitionError(
        f"SymPy cannot differentiate {describe(matrix)} in a matrix. Use sy.grad."
    )


class MatrixDerivative(_Matrix):
    """Of a matrix, in a scalar."""

    @property
    def shape(self) -> Shape:
        return tuple(self.args[0].shape)

    @property
    def variables(self) -> tuple[sp.Expr, ...]:
        return tuple(self.args[1:])

    def _eval_subs(self, old: sp.Basic, new: sp.Basic) -> None:
        if self.args[1].has(old) or new.has(self.args[1]):
            raise DefinitionError(
                f"cannot substitute for {old} in a derivative in {self.args[1]}. Use sy.jvp."
            )


class MatrixCall(_Call, _Matrix):
    """A call with a matrix result. Its shape is the argument after the head."""

    @property
    def shape(self) -> Shape:
        return tuple(self.args[1])

    @property
    def operands(self) -> tuple[Any, ...]:
        return self.args[2:]


def call(name: str, build: Callable[..., Any], shape: Shape, *operands: sp.Basic) -> sp.Expr:
    """An unevaluated call, recorded by ``build`` once its operands have been.

    The first operand may be a Lambda, which ``build`` gets as a Closure. The next is its argument.
    """
    head = Operation(name, build)
    if not shape:
        return ScalarCall(head, *operands)
    # In the operands' own size symbols, which SymPy compares when it joins blocks.
    sizes = (size for each in operands if each.is_Matrix for size in each.shape)
    own = {size_symbol(each.name): each for each in sp.Tuple(*sizes).free_symbols}
    return MatrixCall(head, sp.Tuple(*(size.xreplace(own) for size in shape)), *operands)


class Slice(sp.MatrixSlice):
    """One that lies inside its matrix, so that SymPy need not clamp its shape."""

    @property
    def shape(self) -> Shape:
        return tuple(sp.expand(stop - start) for start, stop, _ in (self.rowslice, self.colslice))


class Entrywise(_Matrix):
    """A Lambda of scalars, applied to the entries of equally shaped matrices."""

    @property
    def shape(self) -> Shape:
        return tuple(self.args[1].shape)

    def _entry(self, row: sp.Expr, column: sp.Expr, **hints: Any) -> sp.Expr:
        return self.args[0](*(matrix[row, column] for matrix in self.args[1:]))

    def _sympystr(self, printer: Any) -> str:
        return f"elementwise({printer.stringify(self.args, ', ')})"

    def _latex(self, printer: Any) -> str:
        function, *matrices = map(printer._print, self.args)
        return rf"{function}_{{\circ}}\left({', '.join(matrices)}\right)"


class OnEigenvalues(_Matrix):
    """A Lambda of a scalar, applied to the eigenvalues of a Hermitian matrix."""

    caller = "spectral"

    @property
    def shape(self) -> Shape:
        return tuple(self.args[1].shape)

    def _sympystr(self, printer: Any) -> str:
        return f"{self.caller}({printer.stringify(self.args, ', ')})"

    def _latex(self, printer: Any) -> str:
        function, matrix = map(printer._print, self.args)
        return rf"{function}\left({matrix}\right)"


class OnSingularValues(OnEigenvalues):
    caller = "spectral_svd"


class Select(sp.Expr):
    """``Select(condition, a, b)``. Unlike Piecewise it never rewrites its condition,
    which would change what it does with NaN."""

    is_commutative = is_Function = True
    is_number = False


def describe(expression: Any) -> str:
    """An expression for an error message. A DAG can be far too large to print as a tree."""
    if not isinstance(expression, sp.Basic):
        return repr(expression)
    for count, _ in enumerate(sp.preorder_traversal(expression)):
        if count > _DESCRIBED_NODES:
            return f"{type(expression).__name__}(...)"
    return str(expression)
