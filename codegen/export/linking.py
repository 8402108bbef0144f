"""Puts together the C of one file: what its public functions use, and no more."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from symkern.codegen.emit.routines import Text
from symkern.codegen.export import headers
from symkern.codegen.export.identifiers import comment, variable_name
from symkern.codegen.export.one_lane import for_one_lane, literal
from symkern.codegen.export.scoping import scoped
from symkern.codegen.routines.base import External, Table
from symkern.codegen.tree.c_printer import print_expression, print_function, print_head
from symkern.codegen.tree.nodes import Call, Cast, Declare, Function, Symbol
from symkern.codegen.tree.passes import rewritten, walk
from symkern.codegen.tree.reader import read
from symkern.core.interface import is_single

_BESIDE_LANES = {"Call": "sk_call", "VALUE": "SK_VALUE", "Py_ssize_t": "ptrdiff_t", "bint": "int"}
_BESIDE_LANES |= {name: f"sk_{name}" for name in ("min_index", "max_index", "watch_block")}
_FRAME_BYTES = 256
"""Beside a function's variables: saved registers, temporaries, and the helpers that it calls."""
_VARIABLE_BYTES = {"sk_num": 16, "sk_twofold": 16, "sk_long_sum": 16, "sk_table": 40}


class _Part(NamedTuple):
    """A generated function or table."""

    text: str
    field: str
    prototype: str = ""
    frame_bytes: int = 0
    introduction: str = ""
    """The comment at the top of its template."""


class Linked(NamedTuple):
    """Each list is in an order that compiles."""

    helpers: list[str]
    tables: list[str]
    prototypes: list[str]
    functions: list[str]


class Linker:
    def __init__(
        self, dtype: str, field: str, stages: Sequence[Function], routines: Mapping[str, Text]
    ) -> None:
        self._dtype, self._is_single, self._field = dtype, is_single(dtype), field
        self._parts: dict[str, _Part] = {}
        data = {
            x: y.routine for x, y in routines.items() if isinstance(y.routine, (Table, External))
        }
        code = [text for name, text in routines.items() if name not in data]
        functions = [(each, field, "") for each in stages]
        for text, (comments, own) in zip(code, read([each.source for each in code]), strict=True):
            introduction = comment(comments) if comments else ""
            functions += [(each, text.routine.target.field, introduction) for each in own]
        parameters = headers.declarations()[1] | {
            each.name: [x.type for x in each.parameters] for each, *_ in functions[len(stages) :]
        }
        for function, own_field, introduction in functions:
            function = _in_c(scoped(for_one_lane(function, dtype, own_field, parameters)))
            texts = print_function(function), print_head(function, ";")
            body, head = (headers.spelt_out(x, self._is_single, own_field) for x in texts)
            self._parts[function.name] = _Part(
                body, own_field, head, _frame_bytes(function), introduction
            )
        self._parts |= {c_name(x): _Part(self._table(c_name(x), y), field) for x, y in data.items()}
        self.stack_bytes = cache(self._stack_bytes)

    def _table(self, name: str, routine: Table | External) -> str:
        if isinstance(routine, External):
            return f"sk_pointer {name};"
        dtype = self._dtype if routine.type == "real" else "float64"
        entries = ", ".join(print_expression(literal(x, dtype)) for x in routine.numbers or (0.0,))
        lines = textwrap.fill(
            entries,
            initial_indent="    ",
            subsequent_indent="    ",
            width=100,
            break_on_hyphens=False,
        )
        return (
            f"static const {'float' if is_single(dtype) else 'double'} {name}[] = {{\n{lines}\n}};"
        )

    def _stack_bytes(self, name: str) -> int:
        """Of a function's deepest chain of calls, if every variable has a place of its own."""
        part = self._parts[name]
        callees = (x for x in headers.names_used_by(part.text) if x != name and x in self._parts)
        return part.frame_bytes + max(map(self.stack_bytes, callees), default=0)

    def link(self, public: Sequence[str]) -> tuple[list[str], Linked]:
        """The public functions in plain C, and all that they need."""
        helpers: dict[str, str] = {}
        used: set[str] = set()

        def visit(text: str, field: str) -> None:
            known = headers.definitions(self._is_single, field)
            for name in headers.names_used_by(text):
                if (own := self._name_in(field, name)) in used:
                    continue
                used.add(own)
                if name in self._parts:
                    visit(self._parts[name].text, self._parts[name].field)
                elif name in known:
                    visit(known[name], field)
                    helpers[own] = self._renamed(known[name], field)

        public = [headers.spelt_out(each, self._is_single, self._field) for each in public]
        for each in public:
            visit(each, self._field)
        linked, introduced = Linked(list(helpers.values()), [], [], []), {""}
        for part in (part for name, part in self._parts.items() if name in used):
            if not part.prototype:
                linked.tables.append(part.text)
                continue
            linked.prototypes.append(self._renamed(part.prototype, part.field))
            linked.functions.extend({part.introduction} - introduced)
            linked.functions.append(self._renamed(part.text, part.field))
            introduced.add(part.introduction)
        return public, linked

    def _name_in(self, field: str, name: str) -> str:
        """A real op's routines may be complex, and then need helpers of their own."""
        is_foreign = field != self._field and name not in self._parts
        return name + "_of_complex" * (is_foreign and _depends_on_field(name, self._is_single))

    def _renamed(self, text: str, field: str) -> str:
        return headers.OWN_NAME.sub(lambda name: self._name_in(field, name[0]), text)


@cache
def _depends_on_field(name: str, is_single: bool) -> bool:
    real, own = (headers.definitions(is_single, x).get(name) for x in ("real", "complex"))
    others = (each for each in headers.names_used_by(own or "") if each != name)
    return real != own or any(_depends_on_field(x, is_single) for x in others)


def c_name(name: str) -> str:
    """That of what a function mentions. Generated names start with an underscore."""
    if name[0] != "_":
        return (headers.declarations()[0] | _BESIDE_LANES).get(name, name)
    return f"sk{name}" + "_routine" * (f"sk{name}" in headers.definitions(False, "complex"))


def _in_c(function: Function) -> Function:
    named = cache(c_name)

    def kind(text: str) -> str:
        return re.sub(r"[A-Za-z_]\w*", lambda word: named(word[0]), text)

    def renamed(node: Any) -> Any:
        match node:
            case Symbol(name, own):
                return Symbol(variable_name(name), kind(own)) if own else Symbol(named(name))
            case Call(name, arguments):
                return Call(named(name), arguments)
            case Cast(own, operand):
                return Cast(kind(own), operand)
            case Declare(own, names, initial):
                return Declare(kind(own), list(map(variable_name, names)), initial)
            case Function(name):
                return replace(node, name=named(name), returns=kind(node.returns))
        return node

    result: Function = rewritten(function, renamed)
    return result


def _frame_bytes(function: Function) -> int:
    total = _FRAME_BYTES
    declared: list[Any] = [x for x in walk(function.body) if isinstance(x, Declare)]
    for each in (*function.parameters, *declared):
        kind, _, length = each.type.removeprefix("const ").rstrip("]").partition("[")
        total += _VARIABLE_BYTES.get(kind, 8) * int(length or 1)
    return total
