"""Respells a function for one lane, where a vector is a number and a mask is true or false."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from symkern.codegen.emit.variables import CALL
from symkern.codegen.tree.nodes import (
    Assign,
    Block,
    Break,
    Call,
    Cast,
    Conditional,
    Entry,
    Expression,
    For,
    Function,
    If,
    Infix,
    Member,
    Prefix,
    Return,
    Symbol,
    While,
    call,
)
from symkern.codegen.tree.passes import rewritten, type_of, walk
from symkern.core.interface import is_single

_RELATIONS = {"less": "<", "less_equal": "<=", "equal": "==", "not_equal": "!="}
_CONNECTIVES = {"both": "&&", "either": "||"}
_ON_NUMBERS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "==": operator.eq}
_ON_NUMBERS |= {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_BLOCK = Symbol("block", "ptrdiff_t")


def for_one_lane(
    function: Function, dtype: str, field: str, parameters: Mapping[str, Sequence[str]]
) -> Function:
    """Its declarations become its first assignments. `parameters` has the types of those of the
    functions that it may call."""
    constants = {"SINGLE": int(is_single(dtype)), "COMPLEX": int(field == "complex"), "LANES": 1}
    constants |= {"EVERYWHERE": 1, "NOWHERE": 0}

    def as_type(kind: str, node: Expression) -> Expression:
        """To Cython a `num` is a `vec`, so templates can mix pointers to them without casts."""
        own, wanted = (
            x.replace("num", "vec") if field == "real" else x for x in (type_of(node), kind)
        )
        differs = own.endswith("*") and wanted.endswith("*") and wanted not in (own, f"const {own}")
        return Cast(kind, node) if differs else node

    def typed(node: Any) -> Any:
        match node:
            case Symbol(name, kind):
                return Symbol(name, kind) if kind else constants.get(name, node)
            case Cast(kind, operand) if type_of(operand).endswith("*"):
                return as_type(kind, operand)
            case Call("splat", [int() | float() as number]):
                return literal(number, dtype)
            case Call(name, arguments) if name in parameters:
                return call(name, *map(as_type, parameters[name], arguments))
            case Assign(target, value, "="):
                return Assign(target, as_type(type_of(target), value))
        return node

    initial = [
        Assign(Symbol(each.names[0], each.type), each.initial)
        for each in function.declarations
        if each.initial is not None
    ]
    is_stage = CALL in function.parameters

    def respelt(node: Any) -> Any:
        node = typed(node)
        return _folded(_on_numbers(_for_one_item(node) if is_stage else node))

    own = [each for each in function.parameters if not (is_stage and each == _BLOCK)]
    body = _spliced(rewritten([*initial, *function.body], respelt))
    return replace(function, parameters=own, body=body, declarations=())


def literal(number: float, dtype: str) -> Expression:
    real = np.finfo(dtype).dtype
    with np.errstate(over="ignore"):
        rounded = real.type(number)
    if real == "float64" or not np.isfinite(rounded):
        return float(rounded)
    text = Symbol(f"{abs(rounded)!s}f")
    return Prefix("-", text) if np.signbit(rounded) else text


def _for_one_item(node: Any) -> Any:
    """There is no batch: no block to count, nothing to share, and no driver to ask."""
    match node:
        case Call("saved"):
            return Member(CALL, "saved")
        case Cast("vec*", Member(record) as member) if record == CALL:
            return member
        case Member(Entry() as operand, "data"):
            return operand
        case Call("interrupted"):
            return 0
        case Call("run_part", [Symbol(function), *_]):
            return call(function, CALL)
        case Call(function, [first, 1]) if first == CALL and function.startswith("_called"):
            return call(function, CALL)
        case Call(function, arguments):
            return call(function.removesuffix("_short"), *(x for x in arguments if x != _BLOCK))
    return node


def _on_numbers(node: Any) -> Any:
    match node:
        case Call("splat", [number]):
            return number if type_of(number) in ("vec", "real") else Cast("vec", number)
        case Call("select" | "choose" | "integer_select" | "twofold_select", [test, a, b]):
            return Conditional(test, a, b)
        case Call(name, operands) if name in _RELATIONS:
            return Infix(_RELATIONS[name], operands)
        case Call(name, operands) if name in _CONNECTIVES:
            return Infix(_CONNECTIVES[name], operands)
        case Call("opposite", [condition]):
            return Prefix("!", condition)
        case Call("any_lane", [condition]):
            is_truth = isinstance(condition, (Infix, Prefix, int))
            return condition if is_truth else Infix("!=", (condition, 0))
        case Call("over_integer", [dividend, divisor]):
            return Infix("/", (dividend, divisor))
        case Call("min" | "max" as name, operands):
            return call(f"{name}_index", *operands)
    return node


def _folded(node: Any) -> Any:
    """So that an export holds nothing which its sizes or its precision rule out."""
    match node:
        case Infix(sign, [int() | float() as a, int() | float() as b]) if sign in _ON_NUMBERS:
            return +_ON_NUMBERS[sign](a, b)
        case Infix("+", [int(0), other] | [other, int(0)]) | Infix(
            "*", [other, int(1)] | [int(1), other]
        ):
            return other
        case Infix("/", [int() | float() as a, int() | float() as b]) if b and float in map(
            type, (a, b)
        ):
            return a / b
        case Infix("&&" | "||" as sign, operands):
            known, decides = (
                [bool(x) for x in operands if isinstance(x, (int, float))],
                sign == "||",
            )
            if decides in known or len(known) == len(operands):
                return int(decides == (decides in known))
            rest = [_tested(each) for each in operands if not isinstance(each, (int, float))]
            return Infix(sign, rest) if rest[1:] else rest[0]
        case Prefix("-", int() | float() as number):
            return -number
        case Prefix("!", int() | float() as number):
            return int(not number)
        case Prefix("!", operand):
            return Prefix("!", _tested(operand))
        case Conditional(int() | float() as test, then, otherwise):
            return then if test else otherwise
        case Conditional(test):
            return replace(node, test=_tested(test))
        case If(test, then, otherwise, comment):
            return If(_tested(test), _spliced(then), _spliced(otherwise), comment)
        case While(test, body):
            return While(_tested(test), _spliced(body))
        case For(_, _, body):
            return replace(node, body=_spliced(body))
    return node


def _tested(node: Any) -> Any:
    match node:
        case Infix("!=", [condition, int(0)]):
            return condition
    return node


def _spliced(block: Sequence[Any]) -> Block:
    """Without the branches and loops whose outcome is known, and what cannot be reached."""
    spliced: Block = []
    for statement in block:
        match statement:
            case If(int() | float() as test, then, otherwise):
                spliced += then if test else otherwise
            case For(_, int(stop), _, int(start), int(step)) if not range(start, stop, step):
                pass
            case For(counter, int(stop), body, int(start), int(step)) if len(
                range(start, stop, step)
            ) == 1 and Break() not in walk(body):
                spliced += _spliced(rewritten(body, partial(_with_value, counter, start)))
            case _:
                spliced.append(statement)
        if spliced and isinstance(spliced[-1], (Return, Break)):
            break
    return spliced


def _with_value(counter: Expression, value: int, node: Any) -> Any:
    return value if node == counter else _folded(node)
