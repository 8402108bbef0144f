"""Prints a tree as ISO C99 that is also C++, with the parentheses that compilers ask for."""

import math
import textwrap
from collections.abc import Iterator, Sequence

from symkern.codegen.tree import nodes
from symkern.codegen.tree.layout import (
    ATOM,
    CHOICE,
    COMPARISON,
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
from symkern.codegen.tree.nodes import Assign, Declare, Expression, Node

_PRECEDENCE = {"&&": NOT, "||": NOT, "|": UNION, "&": UNION, "<<": UNION, "+": SUM, "-": SUM}
_PRECEDENCE |= dict.fromkeys("*/%", PRODUCT)
"""Any other infix operator is a comparison."""


def print_expression(node: Expression) -> str:
    return _text(node).flat


def print_signature(head: str, parameters: Sequence[str], after: str = "") -> str:
    return "\n".join(laid_out("", "", bracketed(f"{head}(", list(map(Text, parameters))), after))


def print_head(function: nodes.Function, after: str) -> str:
    head = f"static {'inline ' * function.inline}{declarator(function.returns, function.name)}"
    return print_signature(head, [declarator(x.type, x.name) for x in function.parameters], after)


def print_function(function: nodes.Function) -> str:
    return "\n".join((print_head(function, " {"), *print_block(function.body), "}"))


def declarator(kind: str, name: str) -> str:
    kind, bracket, length = kind.partition("[")
    return f"{kind.rstrip('*')} {'*' * kind.count('*')}{name}{bracket}{length}"


def print_block(statements: Sequence[Node], outer: str = "") -> Iterator[str]:
    indent = outer + STEP
    for statement in statements:
        match statement:
            case Assign(target, value, operator):
                yield from laid_out(indent, f"{_text(target).flat} {operator} ", _text(value), ";")
            case Declare(kind, [name], None):
                yield f"{indent}{declarator(kind, name)};"
            case Declare(kind, [name], initial) if initial is not None:
                yield from laid_out(indent, f"{declarator(kind, name)} = ", _text(initial), ";")
            case nodes.If():
                yield from _branches(statement, indent, "if ")
            case nodes.While(test, body):
                yield from laid_out(indent, "while ", bracketed("(", [_text(test)]), " {")
                yield from (*print_block(body, indent), indent + "}")
            case nodes.For(nodes.Symbol(name, kind), stop, body, start, step):
                going = _text(nodes.infix(nodes.Symbol(name), "<" if step > 0 else ">", stop)).flat
                advance = {1: "++", -1: "--"}.get(step, f" += {step}")
                first = f"{kind} {name} = {_text(start).flat}"
                yield f"{indent}for ({first}; {going}; {name}{advance}) {{"
                yield from (*print_block(body, indent), indent + "}")
            case nodes.Comment(text):
                yield from (f"{indent}// {x}" for x in textwrap.wrap(text, WIDTH - len(indent) - 3))
            case nodes.Break():
                yield f"{indent}break;"
            case nodes.Return(None):
                yield f"{indent}return;"
            case nodes.Return(value) if value is not None:
                yield from laid_out(indent, "return ", _text(value), ";")
            case _:
                yield from laid_out(indent, "", _text(statement), ";")


def _branches(node: nodes.If, indent: str, opening: str) -> Iterator[str]:
    comment = f" // {node.comment}" if node.comment else ""
    *lines, last = laid_out(indent, opening, bracketed("(", [_text(node.test)]), " {")
    yield from (*lines, last + comment, *print_block(node.then, indent))
    match node.otherwise:
        case [nodes.If() as other]:
            yield from _branches(other, indent, "} else if ")
            return
        case [_, *_]:
            yield from (indent + "} else {", *print_block(node.otherwise, indent))
    yield indent + "}"


def _text(node: Expression) -> Text:
    match node:
        case nodes.Symbol(name):
            return Text(name)
        case nodes.Call(function, arguments):
            return bracketed(f"{function}(", list(map(_text, arguments)))
        case nodes.Infix(operator, operands):
            precedence = _PRECEDENCE.get(operator, COMPARISON)
            return chained(operator, precedence, [_operand(operator, each) for each in operands])
        case int() | float() if math.isfinite(node):
            return Text(repr(+node), PREFIX if repr(node).startswith("-") else ATOM)
        case float():
            return Text("NAN" if math.isnan(node) else "-" * (node < 0) + "INFINITY", PREFIX)
        case nodes.Entry(array, index):
            return _text(array).between("", f"[{_text(index).flat}]", ATOM)
        case nodes.Conditional(test, then, otherwise):
            condition, taken = _operand("&&", test).within(NOT), _text(then).within(NOT)
            parts = [("", condition, ""), ("? ", taken, ""), (": ", _text(otherwise), "")]
            return Text(joined(parts), CHOICE, parts)
        case nodes.Prefix(operator, operand):
            return _text(operand).between(operator, "", PREFIX)
        case nodes.Cast(kind, operand):
            return _text(operand).between(f"({declarator(kind, '').rstrip()})", "", PREFIX)
        case nodes.Member(record, name):
            is_pointer = isinstance(record, nodes.Symbol) and record.type.endswith("*")
            return _text(record).between("", f"{'->' if is_pointer else '.'}{name}", ATOM)
        case nodes.Bits(value):
            return Text(f"{value:#x}")
    raise TypeError(f"{node} is not an expression")


def _operand(operator: str, node: Expression) -> Text:
    """C's order among logical and bitwise operators and comparisons is hard to remember, and
    compilers warn of relying on it."""
    text, outer = _text(node), _PRECEDENCE.get(operator, COMPARISON)
    match node:
        case nodes.Prefix("!"):
            is_plain = outer == NOT
        case nodes.Infix(inner) if inner != operator or outer == COMPARISON:
            is_tested = (outer, text.precedence) == (NOT, COMPARISON)
            is_plain = is_tested or (outer not in (NOT, UNION) and text.precedence >= SUM)
        case _:
            is_plain = True
    return text if is_plain else bracketed("(", [text])
