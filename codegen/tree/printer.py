"""Prints a tree as Cython. It decides where lines break and where parentheses go, and no more."""

import math
import textwrap
from collections.abc import Iterator, Sequence

from symkern.codegen.tree import nodes
from symkern.codegen.tree.layout import (
    ATOM,
    CHOICE,
    COMPARISON,
    INTERSECTION,
    NOT,
    PREFIX,
    PRODUCT,
    STEP,
    SUM,
    UNION,
    WIDTH,
    Text,
    bracketed,
    chained,
    joined,
    laid_out,
)
from symkern.codegen.tree.nodes import Expression, Node

_PRECEDENCE = {"|": UNION, "&": INTERSECTION, "+": SUM, "-": SUM, "*": PRODUCT, "/": PRODUCT}
"""Any other infix operator is a comparison."""


def print_expression(node: Expression) -> str:
    """On one line, however long."""
    return _text(node).flat


def print_function(function: nodes.Function) -> str:
    parameters = [Text(f"{each.type} {each.name}") for each in function.parameters]
    signature = bracketed(f"cdef {'inline ' * function.inline}int {function.name}(", parameters)
    head = laid_out("", "", signature, " noexcept nogil:")
    return "\n".join((*head, *_block(function.declarations), "", *_block(function.body)))


def _block(statements: Sequence[Node], outer: str = "") -> Iterator[str]:
    indent = outer + STEP
    for statement in statements:
        match statement:
            case nodes.Assign(target, value, operator):
                *lines, last = laid_out(indent, "", _text(target), f" {operator} (")
                yield from lines + laid_out(indent, last[len(indent) : -1], _text(value))
            case nodes.If(test, then, otherwise, comment):
                *lines, last = laid_out(indent, "if ", _text(test), ":")
                if comment and len(f"{last}  # {comment}") > WIDTH:
                    lines.insert(0, f"{indent}# {comment}")
                elif comment:
                    last += f"  # {comment}"
                yield from (*lines, last, *_block(then, indent))
                if otherwise:
                    yield from (f"{indent}else:", *_block(otherwise, indent))
            case nodes.For(counter, stop, body, start, step):
                limits = [start, stop, step] if step != 1 else [start, stop] if start else [stop]
                values = _text(nodes.Call("range", limits))
                yield from laid_out(indent, f"for {_text(counter).flat} in ", values, ":")
                yield from _block(body, indent)
            case nodes.Declare(kind, names, None):
                for line in textwrap.wrap(", ".join(names), WIDTH - len(f"{indent}cdef {kind} ")):
                    yield f"{indent}cdef {kind} {line.rstrip(',')}"
            case nodes.Declare(kind, [name], initial) if initial is not None:
                yield from laid_out(indent, f"cdef {kind} {name} = ", _text(initial))
            case nodes.Break():
                yield f"{indent}break"
            case nodes.Return(value) if value is not None:
                yield from laid_out(indent, "return ", _text(value))
            case _:
                yield from laid_out(indent, "", _text(statement))


def _text(node: Expression) -> Text:
    match node:
        case nodes.Symbol():
            return Text(node.name)
        case nodes.Call(function, arguments):
            return bracketed(f"{function}(", list(map(_text, arguments)))
        case nodes.Infix(operator, operands):
            precedence = _PRECEDENCE.get(operator, COMPARISON)
            return chained(operator, precedence, list(map(_text, operands)))
        case int() | float() if math.isfinite(node):
            return Text(repr(node))
        case float():
            return Text("NAN" if math.isnan(node) else "INFINITY" if node > 0 else "-INFINITY")
        case nodes.Entry(array, index):
            if (base := _text(array).within(ATOM)).parts:
                return base.between("", f"[{_text(index).flat}]", ATOM)
            return bracketed(f"{base.flat}[", [_text(index)], "]")
        case nodes.Conditional(test, then, otherwise):
            taken, condition = (_text(each).within(NOT) for each in (then, test))
            parts = [("", taken, ""), ("if ", condition, ""), ("else ", _text(otherwise), "")]
            return Text(joined(parts), CHOICE, parts)
        case nodes.Prefix("!", operand):
            return _text(operand).between("not ", "", NOT)
        case nodes.Prefix(operator, operand):
            return _text(operand).between(operator, "", PREFIX)
        case nodes.Cast(kind, operand):
            return _text(operand).between(f"<{kind}> ", "", PREFIX)
        case nodes.Member(record, name):
            return _text(record).between("", f".{name}", ATOM)
        case nodes.Bits(value):
            return Text(f"{value:#04b}" if value < 2**16 else f"{value:#x}ULL")
    raise TypeError(f"{node} is not an expression")
