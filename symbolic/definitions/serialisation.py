"""Programs as JSON. This is a stored format: what it has written must stay readable."""

import copyreg
import json
from functools import lru_cache
from typing import Any

import sympy as sp

from symkern.core.manifest import Json, require_known
from symkern.symbolic.differentiation import matrix_functions, nearest_rotation, singular_functions
from symkern.symbolic.primitives import (
    columns,
    custom,
    exponential,
    hermitian,
    indexing,
    integers,
    matrices,
    nested,
    qr,
    schur,
    singular,
    systems,
    tables,
    vectors,
)
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.primitives.elementwise import BY_NAME, Elementwise
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.program import Program
from symkern.symbolic.programs.shapes import from_dim, to_dim
from symkern.symbolic.programs.values import Literal, Value

_CLASSES: dict[str, type[Primitive]] = {
    each.name: each
    for module in (
        *(columns, custom, exponential, hermitian, indexing, integers),
        *(matrices, matrix_functions, nested, systems, tables),
        *(nearest_rotation, qr, schur, singular, singular_functions, vectors),
    )
    for each in vars(module).values()
    if isinstance(each, type) and issubclass(each, Primitive) and "name" in vars(each)
}
_NAMES = {*_CLASSES, *BY_NAME}
_NESTED = ("body", "carries", "rows_in", "rows_out", "steps")
_STORED_FIELDS = {
    "assemble": ("placements", "shape"),
    "call": _NESTED,
    "constant": ("shape", "entries"),
    "count": ("extent",),
    "fill": ("shape",),
    "given": ("position",),
    "identity": ("size",),
    "implicit": ("rule", "output", "sizes", "exact"),
    "range": ("extent",),
    "regroup": ("axes", "order", "shape"),
    "result": ("group", "at", "shape", "kind"),
    "scan": (*_NESTED, "reverse", "counted"),
    "scatter": ("shape",),
    "singular_values": ("alone",),
    "size": ("extent",),
    "solve_triangular": ("lower",),
    "spectral": ("function", "order"),
    "spectral_svd": ("function", "order"),
    "sylvester": ("discrete",),
    "triangle": ("lower", "diagonal"),
    "while": (*_NESTED, "tolerance"),
    "window": ("placement", "shape"),
    "with_rule": ("rule", "output", "sizes", "exact"),
} | dict.fromkeys(("eigenvalues", "eigenvectors", "peaks"), ("ordered",))
"""The keys of each primitive's static arguments, in its constructor's order. They never change,
whatever its fields are called. A new one goes last, and has a default for what is stored."""
_SPECIAL_LITERALS = {str(each): each for each in (sp.true, sp.false, sp.nan, sp.oo, -sp.oo)}


def dump_program(program: Program) -> Json:
    """Variables are numbered in order of appearance, and literals are strings."""
    variables = (*program.inputs, *(statement.target for statement in program.statements))
    numbers: dict[Value, int] = {variable: at for at, variable in enumerate(variables)}

    def operand(value: Value) -> int | str:
        return _dump_literal(value.value) if isinstance(value, Literal) else numbers[value]

    return {
        "name": program.name,
        "inputs": [
            [each.name, list(map(to_dim, each.shape)), each.is_complex, each.boolean]
            + [True] * each.integer
            for each in program.inputs
        ],
        "statements": [
            [target.name, primitive.name, _dump_arguments(primitive), list(map(operand, operands))]
            for target, primitive, operands in program.statements
        ],
        "outputs": list(map(operand, program.outputs)),
    }


def load_program(data: Json) -> Program:
    builder = Builder()
    values: list[Value] = [
        builder.add_input(name, tuple(map(from_dim, dims)), *kind)
        for name, dims, *kind in data["inputs"]
    ]

    def operand(stored: int | str) -> Value:
        return values[stored] if isinstance(stored, int) else Literal(_load_literal(stored))

    for name, kind, arguments, operands in data["statements"]:
        with builder.naming(name):
            values.append(builder.apply(_load_primitive(kind, arguments), *map(operand, operands)))
    return builder.finish(data["name"], list(map(operand, data["outputs"])))


# A pickle holds this form too, and so refers to `load_program`.
copyreg.pickle(Program, lambda program: (load_program, (dump_program(program),)))


def _dump_arguments(primitive: Primitive) -> Json:
    if isinstance(primitive, Elementwise):
        return {}
    keys = _STORED_FIELDS.get(primitive.name, ())
    return dict(zip(keys, map(_dump, primitive.arguments().values()), strict=True))


def _load_primitive(name: str, arguments: Json) -> Primitive:
    keys = _STORED_FIELDS.get(name, ())[: len(arguments)]
    require_known("the op", [name], _NAMES)
    require_known(f"the op's {name}", arguments, keys)
    return BY_NAME.get(name) or _CLASSES[name](*(_load(arguments[key]) for key in keys))


def _dump(argument: Any) -> Any:
    if isinstance(argument, indexing.Placement):
        return {"placement": [to_dim(each) for position in argument for each in position]}
    if isinstance(argument, Program):
        return {"program": dump_program(argument)}
    if isinstance(argument, sp.Expr):
        return {"extent": to_dim(argument)}
    return list(map(_dump, argument)) if isinstance(argument, tuple) else argument


def _load(stored: Any) -> Any:
    match stored:
        case {"placement": dims}:
            extents = list(map(from_dim, dims))
            return indexing.Placement(*zip(extents[::2], extents[1::2], strict=True))
        case {"program": program}:
            return _load_held(json.dumps(program))
        case {"extent": dim}:
            return from_dim(dim)
        case list():
            return tuple(map(_load, stored))
    return stored


@lru_cache(maxsize=16)
def _load_held(text: str) -> Program:
    """Cached, so that the calls of one body share it again."""
    return load_program(json.loads(text))


def _dump_literal(number: sp.Basic) -> str:
    """A Float is its exact mantissa and binary exponent, and its precision in bits."""
    if Literal(number).is_complex:
        return ",".join(map(_dump_literal, number.as_real_imag()))
    if not number.is_Float:
        return str(number)
    negative, mantissa, exponent, _ = number._mpf_
    return f"{-mantissa if negative else mantissa} {exponent} {number._prec}"


def _load_literal(text: str) -> sp.Basic:
    if text in _SPECIAL_LITERALS:
        return _SPECIAL_LITERALS[text]
    if "," in text:
        real, imaginary = map(_load_literal, text.split(","))
        return real + imaginary * sp.I
    if " " not in text:
        return sp.Rational(*map(int, text.split("/")))
    mantissa, exponent, precision = map(int, text.split())
    return sp.Float(mantissa * sp.Integer(2) ** exponent, precision=precision)
