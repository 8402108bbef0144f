"""Declares each variable where it gets its value, and drops those that nothing reads."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from symkern.codegen.tree.nodes import (
    Assign,
    Block,
    Call,
    Cast,
    Comment,
    Declare,
    Expression,
    For,
    Function,
    If,
    Node,
    Prefix,
    Symbol,
    While,
    call,
)
from symkern.codegen.tree.passes import walk

_ZEROS = {"num": call("as_num", 0), "ints": call("whole", 0)}
_RECORDS = ("LongSum", "Table", "twofold")

_Variables = dict[Symbol, None]
"""A set that keeps its order."""


def scoped(function: Function) -> Function:
    body = _without_unread(function.body)
    used, changes = _variables(body), Counter(map(_changed, walk(body)))
    own = [each for each in used if each not in function.parameters]
    placed, rest = _declared(body, own, {each for each in own if changes[each] == 1})
    for loop in (each for each in walk(body) if isinstance(each, For)):
        _require_same_in_c(function.name, loop, rest)
    unused = [Cast("void", each) for each in function.parameters if each not in used]
    declarations = [Declare(each.type, [each.name], _zero(each)) for each in rest]
    lead = next((at for at, x in enumerate(placed) if not isinstance(x, Comment)), len(placed))
    return replace(function, body=[*placed[:lead], *declarations, *unused, *placed[lead:]])


def _require_same_in_c(function: str, loop: For, outer: Sequence[Symbol]) -> None:
    """Cython evaluates a range once, and its counter outlives it."""
    changed = set(map(_changed, walk(loop.body)))
    if loop.counter in outer or changed & _variables([loop.counter, loop.stop]).keys():
        raise NotImplementedError(f"{function} has a loop that would mean something else in C")


def _zero(variable: Symbol) -> Expression | None:
    """Every read follows a write, but under guards a compiler cannot always see that."""
    if "[" in variable.type or variable.type in _RECORDS:
        return None
    return Symbol("NULL") if variable.type.endswith("*") else _ZEROS.get(variable.type, 0)


def _variables(tree: Any) -> _Variables:
    return dict.fromkeys(each for each in walk(tree) if isinstance(each, Symbol) and each.type)


def _changed(node: Any) -> Symbol | None:
    match node:
        case Assign(Symbol() as variable) | Prefix("&", Symbol() as variable):
            return variable
    return None


def _blocks(statement: Node) -> dict[str, Sequence[Node]]:
    names = ("then", "otherwise") if isinstance(statement, If) else ("body",)
    return {x: getattr(statement, x) for x in names if isinstance(statement, (If, For, While))}


def _without_unread(body: Block) -> Block:
    """Of a statement that calls a routine for an unread result, the call stays."""

    def kept(block: Sequence[Any]) -> Iterator[Node]:
        for statement in block:
            if inner := {name: list(kept(each)) for name, each in _blocks(statement).items()}:
                if any(not isinstance(x, Comment) for each in inner.values() for x in each):
                    yield replace(statement, **inner)
            elif _changed(statement) not in unread:
                yield statement
            else:
                yield from (
                    x for x in walk(statement) if isinstance(x, Call) and x.function[0] == "_"
                )

    while True:
        everything = list(walk(body))
        writes = Counter(_changed(each) for each in everything if isinstance(each, Assign))
        uses: Counter[Any] = Counter(each for each in everything if isinstance(each, Symbol))
        unread = {each for each, count in writes.items() if uses[each] == count}
        body, before = list(kept(body)), len(everything)
        if sum(1 for _ in walk(body)) == before:
            return body


def _declared(
    block: Sequence[Any], variables: Sequence[Symbol], constants: set[Symbol]
) -> tuple[Block, list[Symbol]]:
    """The block with declarations, and the variables that it does not set before each use."""
    users: defaultdict[Symbol, list[int]] = defaultdict(list)
    for at, statement in enumerate(block):
        for each in _variables(statement):
            users[each].append(at)
    local = [_local_to(each) for each in block]
    placed, rest = list(block), []
    sunk: defaultdict[int, list[Symbol]] = defaultdict(list)
    for each in filter(users.__contains__, variables):
        first = users[each][0]
        if all(each in local[at] for at in users[each]):
            for at in users[each]:
                sunk[at] += [each] * (each != getattr(block[at], "counter", None))
        elif _set_by(block[first]) == each:
            const = "const " * (each in constants and not each.type.endswith("*"))
            placed[first] = Declare(const + each.type, [each.name], block[first].value)
        else:
            rest.append(each)
    for at, own in sunk.items():
        inner = {name: _declared(x, own, constants)[0] for name, x in _blocks(block[at]).items()}
        placed[at] = replace(block[at], **inner)
    return placed, rest


def _set_by(statement: Node) -> Symbol | None:
    match statement:
        case Assign(Symbol() as target, value, "=") if target not in _variables(value):
            return target
    return None


def _local_to(statement: Node) -> set[Symbol]:
    """The variables that a loop or a branch sets before each of its uses of them."""
    if not (blocks := _blocks(statement)):
        return set()
    head = [field for name, field in vars(statement).items() if name not in (*blocks, "counter")]
    outer: set[Any] = set()
    for block in blocks.values():
        known: set[Symbol | None] = set()
        seen: set[Symbol] = set()
        for each in block:
            known |= {_set_by(each)} - seen
            outer |= _variables(each).keys() - known - _local_to(each)
            seen |= _variables(each).keys()
    outer.discard(getattr(statement, "counter", None))
    return _variables(statement).keys() - outer - _variables(head).keys()
