"""The nodes: the little that a kernel needs of a language like C. Types have their names in C."""

from collections.abc import Sequence
from dataclasses import dataclass


class Node:
    """Its children are the fields that hold nodes or numbers, or sequences of them."""


class Leaf(Node):
    """Passes do not look inside."""


Expression = Node | float
"""Python's integers, floats and truth values stand for themselves."""
Block = list[Node]


@dataclass(frozen=True)
class Symbol(Leaf):
    """A parameter, or a name from outside the function."""

    name: str
    type: str = ""


@dataclass(frozen=True)
class Local(Symbol):
    """A function that uses it also declares it."""

    initial: Expression | None = None


@dataclass(frozen=True)
class Bits(Leaf):
    """An unsigned integer that is read as a set."""

    value: int


@dataclass(frozen=True)
class Call(Node):
    """An expression, or a statement."""

    function: str
    arguments: Sequence[Expression]


@dataclass(frozen=True)
class Infix(Node):
    """Applied from left to right."""

    operator: str
    operands: Sequence[Expression]


@dataclass(frozen=True)
class Prefix(Node):
    operator: str
    operand: Expression


@dataclass(frozen=True)
class Cast(Node):
    type: str
    operand: Expression


@dataclass(frozen=True)
class Conditional(Node):
    """Evaluates only the side that it takes."""

    test: Expression
    then: Expression
    otherwise: Expression


@dataclass(frozen=True)
class Entry(Node):
    array: Expression
    index: Expression


@dataclass(frozen=True)
class Member(Node):
    record: Expression
    name: str


@dataclass(frozen=True)
class Assign(Node):
    target: Expression
    value: Expression
    operator: str = "="


@dataclass(frozen=True)
class If(Node):
    test: Expression
    then: Block
    otherwise: Sequence[Node] = ()
    comment: str = ""


@dataclass(frozen=True)
class For(Node):
    counter: Expression
    stop: Expression
    body: Block
    start: Expression = 0
    step: int = 1


@dataclass(frozen=True)
class While(Node):
    test: Expression
    body: Block


@dataclass(frozen=True)
class Break(Leaf):
    pass


@dataclass(frozen=True)
class Comment(Leaf):
    text: str


@dataclass(frozen=True)
class Return(Node):
    value: Expression | None


@dataclass(frozen=True)
class Declare(Node):
    type: str
    names: Sequence[str]
    initial: Expression | None = None


@dataclass(frozen=True)
class Function(Node):
    name: str
    parameters: Sequence[Symbol]
    body: Block
    inline: bool
    declarations: Sequence[Declare] = ()
    returns: str = "int"


def call(function: str, *arguments: Expression) -> Call:
    return Call(function, arguments)


def infix(left: Expression, operator: str, right: Expression) -> Infix:
    return Infix(operator, (left, right))


def sum_of(*terms: Expression) -> Expression:
    return _chain("+", terms, neutral=0)


def product_of(*factors: Expression) -> Expression:
    return 0 if 0 in factors else _chain("*", factors, neutral=1)


def _chain(operator: str, operands: Sequence[Expression], neutral: int) -> Expression:
    kept = [each for each in operands if each != neutral] or [neutral]
    return Infix(operator, kept) if len(kept) > 1 else kept[0]
