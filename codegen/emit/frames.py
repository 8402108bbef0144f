"""Passes the arguments and the results of a call, in scratch memory beyond what the callee uses."""

from symkern.codegen.emit.entries import Entries, reported
from symkern.codegen.emit.scalars import as_complex
from symkern.codegen.emit.variables import CALL, SCRATCH, type_of
from symkern.codegen.loop_steps import Answer
from symkern.codegen.passes.schedule import Unit
from symkern.codegen.plan import Plan
from symkern.codegen.tree.nodes import Assign, Block, Cast, Entry, Expression, Node, call, sum_of
from symkern.symbolic.primitives.indexing import Position
from symkern.symbolic.programs.values import Value


def call_statements(unit: Unit, code: Entries, callee: Plan, function: str) -> Block:
    (_, _, operands), *answers = unit
    block = [x for at, value in enumerate(operands) for x in written(code, callee, at, value)]
    block.append(reported(call(function, CALL, 1)))
    for target, answer, _ in answers:
        assert isinstance(answer, Answer)
        block += read(code, callee, len(operands) + answer.position, target)
    return block


def read(code: Entries, callee: Plan, position: int, to: Value) -> Block:
    """`position` counts the arguments and then the results."""

    def copy(at: Position) -> Node:
        entry, like = _entry(code, callee, position, at), callee.frame[position][0]
        return Assign(code.place(to, at), as_complex(entry, like) if to.is_complex else entry)

    return code.each_entry(to.shape, copy)


def written(code: Entries, callee: Plan, position: int, value: Value) -> Block:
    def copy(at: Position) -> Node:
        return Assign(_entry(code, callee, position, at), code.entry(value, at))

    return code.each_entry(value.shape, copy)


def _entry(code: Entries, callee: Plan, position: int, at: Position) -> Expression:
    value, offset = callee.frame[position]
    start = Cast(f"{type_of(value)}*", sum_of(SCRATCH, code.index(offset)))
    return Entry(start, code.index(at[0] * value.shape[1] + at[1] if value.shape else 0))
