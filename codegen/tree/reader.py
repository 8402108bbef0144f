"""Reads the Cython of a routine back into trees, so that it can be printed in another language.

Templates use a small part of Cython. Its declarations, casts and addresses are first respelt as
Python, and Python's own parser does the rest.
"""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from symkern.codegen.tree import nodes
from symkern.codegen.tree.nodes import Assign, Block, Expression, Function, Infix, Prefix, Symbol
from symkern.codegen.tree.passes import type_of, walk

_TYPE = r"(?:const )?\w+(?:\*|\[\d+\])?"
_FUNCTION = re.compile(rf"cdef (?:public |(inline) )?({_TYPE}) (\w+)\((.*)\) noexcept nogil:")
_DECLARATION = re.compile(rf"cdef ({_TYPE}) (.*)")
_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "/",
    ast.Mod: "%",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.LShift: "<<",
    ast.And: "&&",
    ast.Or: "||",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.USub: "-",
    ast.Not: "!",
    ast.Invert: "&",
}


def read(sources: Sequence[str]) -> list[tuple[list[str], list[Function]]]:
    """Of each, the comments outside its functions, and those. They may call each other."""
    modules: list[list[Any]] = [ast.parse("\n".join(_as_python(each))).body for each in sources]
    definitions = [[x for x in each if isinstance(x, ast.FunctionDef)] for each in modules]
    parameters = {x.name: [name for _, name in _head(x)[2]] for each in definitions for x in each}
    return [
        (
            [x.value.value for x in module if x not in own],
            [_Reader(parameters).function(x) for x in own],
        )
        for module, own in zip(modules, definitions, strict=True)
    ]


def _head(function: ast.FunctionDef) -> tuple[bool, str, list[tuple[str, str]]]:
    """Whether it is inline, what it returns, and each parameter's type and name."""
    inline, returns, listed = ast.literal_eval(function.args.defaults[0])
    return bool(inline), returns, re.findall(rf"({_TYPE}) (\w+)", listed)


def _as_python(source: str) -> Iterator[str]:
    """A comment becomes a string, `<T> x` becomes `"T" ** x`, and `&x` becomes `~x`."""
    line, comments = "", list[str]()
    for physical in source.splitlines():
        code, _, comment = physical.partition("#")
        line += f" {code.strip()}" if line else code.rstrip()
        comments += [repr(comment.removeprefix(" "))] * bool(comment)
        if line.endswith("\\") or line.count("(") + line.count("[") > line.count(")") + line.count(
            "]"
        ):
            line = line.removesuffix("\\")
            continue
        indent = " " * (len(line or code) - len((line or code).lstrip()))
        line = re.sub(r"&(?=\w)", "~", re.sub(rf"<({_TYPE})> ", r'"\1" ** ', line.strip()))
        if head := _FUNCTION.fullmatch(line):
            line = f"def {head[3]}(_={head.group(1, 2, 4)!r}):"
        elif declared := _DECLARATION.fullmatch(line):
            line = f"cdef({declared[1]!r}, {declared[2].replace(' = ', ' := ')})"
        if line.endswith(":"):
            yield from (indent + line, *(f"{indent}    {each}" for each in comments))
        else:
            yield from (indent + each for each in (*comments, line))
        line, comments = "", []


class _Reader:
    def __init__(self, parameters: Mapping[str, Sequence[str]]) -> None:
        self._parameters, self._symbols = parameters, dict[str, Symbol]()

    def function(self, node: ast.FunctionDef) -> Function:
        inline, returns, listed = _head(node)
        parameters = [self._declare(*each) for each in listed]
        return Function(node.name, parameters, self._block(node.body), inline, (), returns)

    def _declare(self, kind: str, name: str) -> Symbol:
        self._symbols[name] = Symbol(name, kind)
        return self._symbols[name]

    def _block(self, statements: Sequence[ast.stmt]) -> Block:
        return [node for each in statements for node in self._statement(each)]

    def _statement(self, statement: ast.stmt) -> Iterator[Any]:
        value = self._expression
        match statement:
            case ast.Expr(ast.Constant(str(text))):
                yield nodes.Comment(text)
            case ast.Expr(ast.Call(ast.Name("cdef"), [ast.Constant(str(kind)), *declared])):
                for each in declared:
                    symbol = self._declare(kind, ast.unparse(getattr(each, "target", each)))
                    if isinstance(each, ast.NamedExpr):
                        yield Assign(symbol, value(each.value))
            case ast.Expr(call):
                yield value(call)
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(sources)):
                yield from self._at_once(list(map(value, targets)), list(map(value, sources)))
            case ast.Assign([first, *rest], source):
                yield Assign(value(first), value(source))
                yield from (Assign(value(each), value(first)) for each in rest)
            case ast.AugAssign(target, operator, source):
                yield Assign(value(target), value(source), f"{_OPERATORS[type(operator)]}=")
            case ast.If(test, then, otherwise):
                yield nodes.If(value(test), self._block(then), self._block(otherwise))
            case ast.While(test, body, []):
                yield nodes.While(value(test), self._block(body))
            case ast.For(counter, ast.Call(ast.Name("range"), limits), body, otherwise):
                start, stop = map(value, limits[:2] if limits[1:] else [ast.Constant(0), *limits])
                step = ast.literal_eval(limits[2]) if limits[2:] else 1
                loop = nodes.For(value(counter), stop, self._block(body), start, step)
                yield from self._with_else(loop, self._block(otherwise)) if otherwise else [loop]
            case ast.Break():
                yield nodes.Break()
            case ast.Return(result):
                yield nodes.Return(value(result) if result else None)
            case _:
                raise NotImplementedError(
                    f"a routine cannot be exported with {ast.unparse(statement)}"
                )

    def _with_else(self, loop: nodes.For, otherwise: Block) -> Block:
        flag = self._declare("int", "has_run_out")

        def flagged(block: Sequence[nodes.Node]) -> Iterator[nodes.Node]:
            for each in block:
                if isinstance(each, nodes.If):
                    each = replace(
                        each, then=[*flagged(each.then)], otherwise=[*flagged(each.otherwise)]
                    )
                yield from (Assign(flag, 0), each) if each == nodes.Break() else [each]

        return [
            Assign(flag, 1),
            replace(loop, body=[*flagged(loop.body)]),
            nodes.If(flag, otherwise),
        ]

    def _at_once(self, targets: list[Any], sources: list[Expression]) -> Iterator[Assign]:
        """A source goes through a variable of its own if an earlier target could change it."""
        for at, source in enumerate(sources):
            read = list(walk(source))
            has_entry = any(isinstance(each, (nodes.Entry, nodes.Member)) for each in read)
            if any(x in read if isinstance(x, Symbol) else has_entry for x in targets[:at]):
                sources[at] = self._declare(type_of(targets[at]), f"next_{len(self._symbols)}")
                yield Assign(sources[at], source)
        yield from map(Assign, targets, sources)

    def _expression(self, node: ast.expr) -> Expression:
        value = self._expression
        match node:
            case ast.Constant(int(number) | float(number)):
                return +number
            case ast.Name(name):
                return self._symbols.get(name) or Symbol(name)
            case ast.BinOp(ast.Constant(str(kind)), ast.Pow(), operand):
                return nodes.Cast(kind, value(operand))
            case ast.BinOp(ast.Constant(int(left)), ast.Div(), ast.Constant(int(right))):
                return left / right
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
                return Infix(_OPERATORS[type(operator)], (value(left), value(right)))
            case ast.BoolOp(operator, operands):
                return Infix(_OPERATORS[type(operator)], tuple(map(value, operands)))
            case ast.UnaryOp(operator, operand):
                return Prefix(_OPERATORS[type(operator)], value(operand))
            case ast.IfExp(test, then, otherwise):
                return nodes.Conditional(value(test), value(then), value(otherwise))
            case ast.Subscript(array, index):
                return nodes.Entry(value(array), value(index))
            case ast.Attribute(record, name):
                return nodes.Member(value(record), name)
            case ast.Call(ast.Name(function), arguments, keywords):
                named = {each.arg: each.value for each in keywords}
                rest = self._parameters[function][len(arguments) :] if named else ()
                return nodes.call(function, *map(value, (*arguments, *(named[x] for x in rest))))
        raise NotImplementedError(f"a routine cannot be exported with {ast.unparse(node)}")
