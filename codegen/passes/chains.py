"""Orders chains of matrix products, before differentiation, so that every mode gains."""

from collections import Counter
from dataclasses import replace
from functools import cache, partial

import sympy as sp

from symkern.symbolic.primitives.matrices import MATMUL
from symkern.symbolic.primitives.nested import Nested
from symkern.symbolic.programs.builder import Builder, lookup
from symkern.symbolic.programs.program import Program
from symkern.symbolic.programs.values import Value

NOMINAL_SIZE = 8
"""What a size that is not fixed is taken to be, when costs are compared."""
_LONGEST_CHAIN = 12
"""Ordering takes cubic time, so longer chains are ordered piece by piece."""


def nominal(extent: sp.Expr) -> int:
    return int(extent.xreplace(dict.fromkeys(extent.free_symbols, NOMINAL_SIZE)))


def order_chains(program: Program) -> Program:
    """Bracket each chain in the cheapest way. The written order wins a tie."""
    if not any(statement.primitive is MATMUL for statement in program.every_statement()):
        return program
    uses = Counter(operand for each in program.statements for operand in each.operands)
    uses.update(program.outputs)
    builder = Builder()
    values: dict[Value, Value] = {each: builder.copy_input(each) for each in program.inputs}
    # For each product: its factors, and what multiplying them costs in the order recorded.
    chains: dict[Value, tuple[list[Value], int]] = {}

    for target, primitive, operands in program.statements:
        if isinstance(primitive, Nested):
            body = primitive.body.derived("ordered", partial(order_chains, primitive.body))
            primitive = replace(primitive, body=body)
        with builder.naming(target.name):
            values[target] = builder.apply(primitive, *lookup(values, operands))
        if primitive is not MATMUL:
            continue
        factors: list[Value] = []
        cost = _cost(operands[0], operands[1], operands[1])
        for operand in operands:
            inner, inner_cost = chains.get(operand, ([], 0))
            if inner and uses[operand] == 1 and len(inner) < _LONGEST_CHAIN:
                factors, cost = factors + inner, cost + inner_cost
            else:
                factors.append(values[operand])
        best_cost, tree = _cheapest(factors)
        if best_cost < cost:
            values[target] = _multiply(builder, tree, target.name)
        chains[target] = (factors, min(cost, best_cost))
    return builder.finish(program.name, lookup(values, program.outputs))


_Tree = Value | tuple["_Tree", "_Tree"]


def _cost(first: Value, middle: Value, last: Value) -> int:
    """Of multiplying the factors from `first` by those from `middle` to `last`."""
    return nominal(first.shape[0] * middle.shape[0] * last.shape[1])


def _cheapest(factors: list[Value]) -> tuple[int, _Tree]:
    @cache
    def best(start: int, stop: int) -> tuple[int, _Tree]:
        if stop - start == 1:
            return 0, factors[start]
        options = []
        for split in range(stop - 1, start, -1):
            (left_cost, left), (right_cost, right) = best(start, split), best(split, stop)
            cost = left_cost + right_cost + _cost(factors[start], factors[split], factors[stop - 1])
            options.append((cost, (left, right)))
        return min(options, key=lambda option: option[0])

    return best(0, len(factors))


def _multiply(builder: Builder, tree: _Tree, name: str = "") -> Value:
    if not isinstance(tree, tuple):
        return tree
    left, right = (_multiply(builder, branch) for branch in tree)
    with builder.naming(name):
        return builder.apply(MATMUL, left, right)
