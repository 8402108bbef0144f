"""The walk over a SymPy expression as a DAG: each node once, and without recursion."""

from collections import ChainMap
from collections.abc import Generator, Iterable, Mapping, MutableMapping
from functools import singledispatch
from typing import Any, TypeVar

import sympy as sp
from sympy.core.function import AppliedUndef

from symkern.core.errors import DefinitionError
from symkern.symbolic.builder import Builder
from symkern.symbolic.nodes import MatrixCall, ScalarCall, describe
from symkern.symbolic.primitives.matrices import Size
from symkern.symbolic.shapes import size_symbol
from symkern.symbolic.values import Value

T = TypeVar("T")
Walk = Generator[sp.Basic, Value, T]
"""A handler yields each subexpression that it needs, and is sent its value."""

SYMBOL_TYPES = (sp.Symbol, sp.MatrixSymbol, AppliedUndef, sp.Derivative)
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


def lower_all(nodes: Iterable[sp.Basic]) -> Walk[list[Value]]:
    values = []
    for node in nodes:
        values.append((yield node))  # noqa: PERF401 (a comprehension cannot yield)
    return values


def unsupported(node: sp.Basic, hint: str = "") -> DefinitionError:
    hint = hint or f"symkern has no kernel for {type(node).__name__}."
    return DefinitionError(f"cannot compile {describe(node)}. {hint}")


@singledispatch
def lower_node(node: Any, scope: Scope) -> Value | Walk[Value]:
    """The value of one node. A handler with subexpressions is a generator."""
    raise unsupported(node)


@lower_node.register(sp.Symbol)
@lower_node.register(sp.MatrixSymbol)
@lower_node.register(AppliedUndef)
def _unbound(node: sp.Basic, scope: Scope) -> Value:
    if node.is_Symbol:
        size = size_symbol(node.name)
        if any(size in variable.shape for variable in scope.builder.inputs):
            return scope.builder.apply(Size(size))
        if node.is_Dummy and node.name in ("entry", "eigenvalue"):
            raise DefinitionError(
                f"the function of an {node.name} must not mix its argument into a matrix. For all "
                "pairs from two vectors, apply sy.elementwise to x * sp.OneMatrix(1, m) and "
                "sp.OneMatrix(n, 1) * y.T."
            )
    raise DefinitionError(
        f"the free symbol {describe(node)} is not an argument. "
        "Make it an input or a parameter, or substitute a number for it."
    )


@lower_node.register(sp.Derivative)
def _derivative(node: sp.Derivative, scope: Scope) -> Value:
    raise unsupported(node, "It is not an argument. Make it one, or evaluate it with .doit().")


@lower_node.register(ScalarCall)
@lower_node.register(MatrixCall)
def _call(node: ScalarCall | MatrixCall, scope: Scope) -> Walk[Value]:
    operands = yield from lower_all(node.operands)
    value: Value = node.args[0].build(scope.builder, *operands)
    return value
