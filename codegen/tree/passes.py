"""Passes from tree to tree, between the emitters and a printer."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from symkern.codegen.tree.nodes import (
    Call,
    Cast,
    Conditional,
    Declare,
    Entry,
    Expression,
    Function,
    Infix,
    Leaf,
    Local,
    Member,
    Node,
    Prefix,
    Symbol,
    call,
)

_LARGEST_MULTIPLIED_POWER = 16
"""Beyond it, repeated multiplication loses more digits than pow does."""
_LOW_ORDERS = range(2, 21)
_DIVISOR_LIMIT = 2**20
"""Below it, ``over_integer`` rounds as a division does, except near underflow."""


def finished(function: Function) -> Function:
    """The function after every pass."""
    result: Function = rewritten(declared(function), reduced_in_strength)
    return result


def rewritten(tree: Any, rule: Callable[[Expression], Expression]) -> Any:
    """Applies a rule to every node and number, children first."""
    if isinstance(tree, str):
        return tree
    if isinstance(tree, (list, tuple)):
        return [rewritten(each, rule) for each in tree]
    if isinstance(tree, Node) and not isinstance(tree, Leaf):
        tree = type(tree)(*[rewritten(field, rule) for field in vars(tree).values()])
    return tree if tree is None else rule(tree)


def walk(tree: Any) -> Iterator[Any]:
    """Every node and number, parents first."""
    pending = [tree]
    while pending:
        if isinstance(each := pending.pop(), (list, tuple)):
            pending += reversed(each)
        elif each is not None and not isinstance(each, str):
            yield each
            if isinstance(each, Node) and not isinstance(each, Leaf):
                pending += reversed(vars(each).values())


def type_of(node: Expression) -> str:
    """That of a variable, an entry or an address. It is empty for what has none declared."""
    match node:
        case Symbol(_, kind) | Cast(kind):
            return re.sub(r"\[\d+\]", "*", kind)
        case Entry(array):
            return type_of(array).removeprefix("const ").removesuffix("*")
        case Member(_, "high" | "low"):
            return "vec"
        case Prefix("&", operand):
            return f"{type_of(operand)}*"
        case Infix("+" | "-", operands):
            return next((kind for kind in map(type_of, operands) if kind.endswith("*")), "")
        case Conditional(_, then, otherwise):
            return type_of(then) or type_of(otherwise)
    return ""


def declared(function: Function) -> Function:
    """Declares the locals that it uses, each after those that its initial value reads."""
    used: dict[str, Local] = {}
    _find_locals(function.body, used)
    plain, initialised = defaultdict(list), []
    for local in used.values():
        if local.initial is None:
            plain[local.type].append(local.name)
        else:
            initialised.append(Declare(local.type, [local.name], local.initial))
    return replace(function, declarations=[*map(Declare, plain, plain.values()), *initialised])


def _find_locals(tree: object, found: dict[str, Local]) -> None:
    if isinstance(tree, Local):
        if tree.name not in found:
            _find_locals(tree.initial, found)
            found[tree.name] = tree
    elif isinstance(tree, (Node, list, tuple)):
        for child in vars(tree).values() if isinstance(tree, Node) else tree:
            _find_locals(child, found)


def reduced_in_strength(node: Expression) -> Expression:
    """Cheaper forms of a division, a power or a polygamma function with a suitable constant."""
    match node:
        case Infix("/", [dividend, Call("splat", [float(divisor)])]):
            # The compiler already handles powers of 2.
            suits = divisor.is_integer() and 0 < divisor < _DIVISOR_LIMIT
            if suits and int(divisor).bit_count() > 1:
                return call("over_integer", dividend, int(divisor))
        case Call("polygamma", [Call("splat", [float(order)]), x]) if order in _LOW_ORDERS:
            return call("low_polygamma", int(order), x)
        case Call("real_power", [base, Call("splat", [float(exponent)])]):
            return _multiplied_power("", base, exponent) or node
        case Call("complex_power", [base, Call("as_num", [Call("splat", [float(exponent)])])]):
            return _multiplied_power("complex_", base, exponent) or node
    return node


def _multiplied_power(prefix: str, base: Expression, exponent: float) -> Call | None:
    for factor, count in ((base, exponent), (call(f"{prefix}sqrt", base), 2 * exponent)):
        if count.is_integer() and abs(count) <= _LARGEST_MULTIPLIED_POWER:
            return call(f"{prefix}integer_power", factor, int(count))
    return None
