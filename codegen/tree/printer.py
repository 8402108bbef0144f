"""Prints a tree as Cython. It decides where lines break and where parentheses go, and no more."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from symkern.codegen.tree import nodes
from symkern.codegen.tree.nodes import Expression, Node

WIDTH = 100
_STEP = "    "
_CHOICE, _NOT, _COMPARISON, _UNION, _INTERSECTION, _SUM, _PRODUCT, _PREFIX, _ATOM = range(9)
_PRECEDENCE = {"|": _UNION, "&": _INTERSECTION, "+": _SUM, "-": _SUM, "*": _PRODUCT, "/": _PRODUCT}
"""Any other infix operator is a comparison."""

_Part = tuple[str, "_Text", str]
"""A text that may get a line of its own, with what stands before and after it."""


class _Text(NamedTuple):
    """An expression on one line, and how it breaks: an opening, indented parts, a closing."""

    flat: str
    precedence: int = _ATOM
    parts: Sequence[_Part] = ()
    opening: str = "("
    closing: str = ")"

    def within(self, precedence: int) -> "_Text":
        return self if self.precedence >= precedence else _bracketed("(", [self])

    def between(self, before: str, after: str, precedence: int) -> "_Text":
        flat, _, parts, opening, closing = self.within(_ATOM)
        return _Text(before + flat + after, precedence, parts, before + opening, closing + after)


def print_expression(node: Expression) -> str:
    """On one line, however long."""
    return _text(node).flat


def print_function(function: nodes.Function) -> str:
    parameters = [_Text(f"{each.type} {each.name}") for each in function.parameters]
    signature = _bracketed(f"cdef {'inline ' * function.inline}int {function.name}(", parameters)
    head = _lines("", "", signature, " noexcept nogil:")
    return "\n".join((*head, *_block(function.declarations), "", *_block(function.body)))


def _block(statements: Sequence[Node], outer: str = "") -> Iterator[str]:
    indent = outer + _STEP
    for statement in statements:
        match statement:
            case nodes.Assign(target, value, operator):
                *lines, last = _lines(indent, "", _text(target), f" {operator} (")
                yield from lines + _lines(indent, last[len(indent) : -1], _text(value))
            case nodes.If(test, then, otherwise, comment):
                *lines, last = _lines(indent, "if ", _text(test), ":")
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
                yield from _lines(indent, f"for {_text(counter).flat} in ", values, ":")
                yield from _block(body, indent)
            case nodes.Declare(kind, names, None):
                for line in textwrap.wrap(", ".join(names), WIDTH - len(f"{indent}cdef {kind} ")):
                    yield f"{indent}cdef {kind} {line.rstrip(',')}"
            case nodes.Declare(kind, [name], initial) if initial is not None:
                yield from _lines(indent, f"cdef {kind} {name} = ", _text(initial))
            case nodes.Break():
                yield f"{indent}break"
            case nodes.Return(value):
                yield from _lines(indent, "return ", _text(value))
            case _:
                yield from _lines(indent, "", _text(statement))


def _text(node: Expression) -> _Text:
    match node:
        case nodes.Symbol():
            return _Text(node.name)
        case nodes.Call(function, arguments):
            return _bracketed(f"{function}(", list(map(_text, arguments)))
        case nodes.Infix(operator, [first, *rest]):
            precedence = _PRECEDENCE.get(operator, _COMPARISON)
            left = _text(first).within(precedence)
            parts = list(left.parts) if left.precedence == precedence else [("", left, "")]
            # Floating-point arithmetic is not associative, so the right side keeps its brackets.
            parts += [(f"{operator} ", _text(each).within(precedence + 1), "") for each in rest]
            return _Text(_joined(parts), precedence, parts)
        case int() | float() if math.isfinite(node):
            return _Text(repr(node))
        case float():
            return _Text("NAN" if math.isnan(node) else "INFINITY" if node > 0 else "-INFINITY")
        case nodes.Entry(array, index):
            if (base := _text(array).within(_ATOM)).parts:
                return base.between("", f"[{_text(index).flat}]", _ATOM)
            return _bracketed(f"{base.flat}[", [_text(index)], "]")
        case nodes.Conditional(test, then, otherwise):
            taken, condition = (_text(each).within(_NOT) for each in (then, test))
            parts = [("", taken, ""), ("if ", condition, ""), ("else ", _text(otherwise), "")]
            return _Text(_joined(parts), _CHOICE, parts)
        case nodes.Prefix("!", operand):
            return _text(operand).between("not ", "", _NOT)
        case nodes.Prefix(operator, operand):
            return _text(operand).between(operator, "", _PREFIX)
        case nodes.Cast(kind, operand):
            return _text(operand).between(f"<{kind}> ", "", _PREFIX)
        case nodes.Member(record, name):
            return _text(record).between("", f".{name}", _ATOM)
        case nodes.Bits(value):
            return _Text(f"{value:#04b}" if value < 2**16 else f"{value:#x}ULL")
    raise TypeError(f"{node} is not an expression")


def _bracketed(opening: str, items: Sequence[_Text], closing: str = ")") -> _Text:
    if len(items) == 1 and items[0].precedence < _PREFIX and items[0].opening == "(":
        parts = items[0].parts  # These brackets also serve to break its operators.
    else:
        parts = [("", item, "," if at < len(items) else "") for at, item in enumerate(items, 1)]
    return _Text(opening + _joined(parts) + closing, _ATOM, parts, opening, closing)


def _joined(parts: Sequence[_Part]) -> str:
    return " ".join([before + text.flat + after for before, text, after in parts])


def _lines(indent: str, before: str, text: _Text, after: str = "") -> list[str]:
    """One line if that fits. Or else the parts are indented: on one line, or on one each."""
    line, inner = indent + before + text.flat + after, indent + _STEP
    if len(line) <= WIDTH:
        return [line]
    if not text.parts or len(indent + before + text.opening) > WIDTH:
        if len(before) <= len(_STEP):  # A line of its own would be no shorter.
            return [line]
        text = _bracketed("(", [text])
    body = [inner + _joined(text.parts)]
    if len(body[0]) > WIDTH:
        body = [line for part in text.parts for line in _lines(inner, *part)]
    return [indent + before + text.opening, *body, indent + text.closing + after]
