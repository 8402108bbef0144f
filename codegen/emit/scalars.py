"""Literals and scalar primitives as expressions on the functions of lanes.pxd."""

import math
from collections.abc import Sequence
from functools import partial, reduce

from symkern.codegen.tree.nodes import Expression, Infix, Prefix, Symbol, call
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.programs.values import Literal, Value

_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
# A primitive that is not listed here has a function of its own name.
_FUNCTIONS = {
    "abs": "absolute",
    "ceiling": "ceil",
    "and": "both",
    "or": "either",
    "not": "opposite",
    "max": "larger",
    "min": "smaller",
    "power": "real_power",
    "root_of_squares": "sqrt",
}
# For complex operands. One that is not listed has a function complex_<name>.
_COMPLEX_FUNCTIONS = {
    "add": "plus",
    "subtract": "minus",
    "multiply": "times",
    "divide": "over",
    "negate": "negated",
    "abs": "modulus",
    "equal": "same",
    "root_of_squares": "complex_sqrt",
    **{name: name for name in ("re", "im", "conjugate")},
}
_RECIPROCALS = {
    "cot": "tan",
    "sec": "cos",
    "csc": "sin",
    "coth": "tanh",
    "sech": "cosh",
    "csch": "sinh",
}
_OF_RECIPROCAL = {f"a{name}": f"a{inverse}" for name, inverse in _RECIPROCALS.items()}


def splat(number: Expression) -> Expression:
    return call("splat", number)


def as_complex(entry: Expression, value: Value) -> Expression:
    """An entry of a value, as a complex number."""
    return entry if value.is_complex else call("as_num", entry)


def zero(value: Value) -> Expression:
    if value.integer:
        return call("whole", 0)
    return call("as_num", splat(0)) if value.is_complex else splat(0)


def literal(value: Literal) -> Expression:
    if value.value.is_Number:
        return splat(float(value.value))
    if value.boolean:
        return Symbol("EVERYWHERE" if value.value else "NOWHERE")
    return call("from_parts", *(splat(float(part)) for part in value.value.as_real_imag()))


def scalar(
    primitive: Elementwise, operands: Sequence[Value], entries: Sequence[Expression]
) -> Expression:
    """A scalar primitive, applied to an entry of each operand."""
    if primitive.name == "to_complex":
        return as_complex(entries[0], operands[0])
    if any(each.is_complex for each in operands):
        return _complex(primitive.name, operands, entries)
    if primitive.name != "to_real" and any(each.integer for each in operands):
        return _integer(primitive.name, *entries)
    return _real(primitive.name, *entries)


def _integer(name: str, *entries: Expression) -> Expression:
    if name in ("max", "min"):
        return reduce(partial(call, f"integer_{name}"), entries)
    return call(f"integer_{name}", *entries)


def _real(name: str, *entries: Expression) -> Expression:
    if name in _OPERATORS:
        return Infix(_OPERATORS[name], entries)
    if name == "negate":
        return Prefix("-", *entries)
    if name == "restrict":
        return call("select", entries[1], entries[0], splat(math.nan))
    if name in ("max", "min") and len(entries) != 2:
        if not (middle := len(entries) // 2):
            return entries[0]
        return _real(name, _real(name, *entries[:middle]), _real(name, *entries[middle:]))
    if name in _RECIPROCALS:
        return _real("divide", splat(1), call(_RECIPROCALS[name], *entries))
    if name in _OF_RECIPROCAL:
        return call(_OF_RECIPROCAL[name], _real("divide", splat(1), *entries))
    return call(_FUNCTIONS.get(name, name), *entries)


def _complex(name: str, operands: Sequence[Value], entries: Sequence[Expression]) -> Expression:
    numbers, one = list(map(as_complex, entries, operands)), call("as_num", splat(1))
    if name == "select":
        return call("choose", entries[0], *numbers[1:])
    if name == "restrict":
        return call("choose", entries[1], numbers[0], call("from_parts", *[splat(math.nan)] * 2))
    if name == "not_equal":
        return call("opposite", call("same", *numbers))
    if name == "multiply" and not operands[0].is_complex:
        return call("scaled", entries[1], entries[0])
    if name in ("multiply", "divide") and not operands[1].is_complex:
        return call("scaled" if name == "multiply" else "divided", *entries)
    if name in _RECIPROCALS:
        return call("over", one, call(f"complex_{_RECIPROCALS[name]}", *numbers))
    if name in _OF_RECIPROCAL:
        return call(f"complex_{_OF_RECIPROCAL[name]}", call("over", one, *numbers))
    return call(_COMPLEX_FUNCTIONS.get(name, f"complex_{name}"), *numbers)
