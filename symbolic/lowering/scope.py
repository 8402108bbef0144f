"""The walk over a SymPy expression as a DAG: each node once, and without recursion."""

from collections import ChainMap
from collections.abc import Generator, Iterable, Mapping, MutableMapping, Sequence
from functools import singledispatch
from typing import Any, TypeVar

import sympy as sp
from sympy.core.function import AppliedUndef
from sympy.tensor.array.expressions import ArrayElement, ArraySymbol

from symkern.core.errors import DefinitionError
from symkern.symbolic.lowering.closures import Closure, closure
from symkern.symbolic.primitives.matrices import Size
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.nodes import MatrixCall, ScalarCall, describe
from symkern.symbolic.programs.shapes import Smallest, shape_of, size_symbol, unclamped
from symkern.symbolic.programs.values import CONSTANT_DIGITS, Value, complex_literal, symbol_for

T = TypeVar("T")
Walk = Generator[sp.Basic, Value, T]
"""A handler yields each subexpression that it needs, and is sent its value."""

SYMBOL_TYPES = (
    *(sp.Symbol, sp.MatrixSymbol, sp.IndexedBase, sp.Indexed, ArraySymbol, ArrayElement),
    *(AppliedUndef, sp.Derivative),
)
"""What may stand for an argument. ``q(t)`` and its derivatives count as symbols."""


class Scope:
    """A builder, and the values that symbols stand for."""

    def __init__(self, builder: Builder, symbols: MutableMapping[sp.Basic, Value]) -> None:
        self.builder = builder
        self.symbols = symbols
        # By identity, since comparing two equal DAGs walks them as trees. Each entry holds
        # its node, so that the id stays taken.
        self._lowered: dict[int, tuple[sp.Basic, Value]] = {}

    def extended(self, symbols: Mapping[sp.Basic, Value]) -> "Scope":
        return Scope(self.builder, ChainMap(dict(symbols), self.symbols))

    def closure(
        self, function: sp.Lambda, arguments: Sequence[Value], context: bool = False
    ) -> Closure:
        """A Lambda, for arguments in these fields. A traced one's steps are recorded already.
        With `context`, it will be differentiated, and so takes no integers."""
        variables = {
            symbol: getattr(symbol, "value", None)
            or self.builder.placeholder(str(symbol.name), shape_of(symbol), argument, not context)
            for symbol, argument in zip(function.variables, arguments, strict=True)
        }
        result = self.extended(variables).lower(function.expr)
        return closure(self.builder, list(variables.values()), result, context)

    def is_extent(self, expression: sp.Expr) -> bool:
        """Whether it is a polynomial in the sizes, and so known before a kernel runs."""
        if expression.is_Matrix or any(each in self.symbols for each in expression.free_symbols):
            return False
        try:
            unclamped(expression)
        except DefinitionError:
            return False
        return True

    def lower(self, expression: sp.Basic) -> Value:
        """Record whatever the expression needs, and return its value."""
        stack: list[tuple[sp.Basic, Walk[Value]]] = []
        node = expression
        while True:
            value: Any = self._known(node)
            if value is None:
                started = lower_node(node, self)
                if isinstance(started, Generator):
                    stack.append((node, started))
                else:
                    value = started
            while stack:
                parent, handler = stack[-1]
                try:
                    node = handler.send(value)
                    break
                except StopIteration as finished:
                    value = finished.value
                    self._lowered[id(parent)] = (parent, value)
                    stack.pop()
            else:
                return value  # type: ignore[no-any-return]

    def _known(self, node: sp.Basic) -> Value | None:
        if id(node) in self._lowered:
            return self._lowered[id(node)][1]
        return self.symbols.get(node) if isinstance(node, SYMBOL_TYPES) else None


def bind_symbols(builder: Builder, *values: Value) -> tuple[Scope, list[sp.Basic]]:
    """Plain SymPy symbols for a rule to work on, and the scope that reads its result back."""
    symbols = [symbol_for(f"v{at}", value) for at, value in enumerate(values)]
    return Scope(builder, dict(zip(symbols, values, strict=True))), symbols


def lower_all(nodes: Iterable[sp.Basic]) -> Walk[list[Value]]:
    values = []
    for node in nodes:
        values.append((yield node))  # noqa: PERF401 (a comprehension cannot yield)
    return values


def unsupported(node: sp.Basic, hint: str = "") -> DefinitionError:
    hint = hint or f"symkern has no kernel for {type(node).__name__}."
    return DefinitionError(f"cannot compile {describe(node)}. {hint}")


def constant(node: sp.Basic, hint: str = "") -> Value:
    """What has no kernel is refused, unless SymPy evaluates it to a number."""
    number = node.evalf(CONSTANT_DIGITS) if getattr(node, "is_number", False) else None
    if number is None or not (literal := complex_literal(number, CONSTANT_DIGITS)):
        raise unsupported(node, hint)
    return literal


@singledispatch
def lower_node(node: Any, scope: Scope) -> Value | Walk[Value]:
    """The value of one node. A handler with subexpressions is a generator."""
    return constant(node)


@lower_node.register(sp.Symbol)
@lower_node.register(sp.MatrixSymbol)
@lower_node.register(sp.IndexedBase)
@lower_node.register(ArraySymbol)
@lower_node.register(AppliedUndef)
def _unbound(node: sp.Basic, scope: Scope) -> Value:
    if node.is_Symbol:
        size = size_symbol(node.name)
        if any(each.has(size) for variable in scope.builder.inputs for each in variable.shape):
            return scope.builder.apply(Size(size))
    hint = "Make it an input or a parameter, or substitute a number for it."
    if any(str(each) == str(node) for each in scope.symbols):
        hint = (
            "An argument has its name, but SymPy tells symbols apart by their assumptions and "
            "their kind too. Use the argument's own symbol."
        )
    raise DefinitionError(f"the free symbol {describe(node)} is not an argument. {hint}")


@lower_node.register(Smallest)
def _smallest(node: Smallest, scope: Scope) -> Value:
    return scope.builder.apply(Size(unclamped(node)))


@lower_node.register(sp.Subs)
def _substitution(node: sp.Subs, scope: Scope) -> Walk[Value]:
    points = yield from lower_all(node.point)
    return scope.closure(sp.Lambda(node.variables, node.expr), points)(scope.builder, *points)


@lower_node.register(sp.Integral)
@lower_node.register(sp.Limit)
def _unevaluated(node: sp.Basic, scope: Scope) -> Value:
    return constant(
        node,
        "Only a closed form compiles. If .doit() finds none, as it cannot through a matrix "
        "operation, write a sum or a quadrature rule in a Python loop.",
    )


@lower_node.register(ScalarCall)
@lower_node.register(MatrixCall)
def _call(node: ScalarCall | MatrixCall, scope: Scope) -> Walk[Value]:
    functions = [each for each in node.operands[:1] if isinstance(each, sp.Lambda)]
    operands = yield from lower_all(node.operands[len(functions) :])
    closures = (scope.closure(each, operands[:1], context=True) for each in functions)
    value: Value = node.args[0].build(scope.builder, *closures, *operands)
    return value
