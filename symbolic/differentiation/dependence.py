"""Finds which values a derivative can pass through, without recording any."""

from collections.abc import Mapping, Sequence
from functools import reduce

from symkern.symbolic.primitives import scalars
from symkern.symbolic.primitives.custom import Implicit
from symkern.symbolic.primitives.nested import Nested, Place, Result
from symkern.symbolic.programs.program import Program, Statement
from symkern.symbolic.programs.values import Value


def moving_operands(nested: Nested) -> dict[Place, int]:
    """For each result, the operands whose tangents can reach it, one bit for each."""

    def find() -> dict[Place, int]:
        masks = nested.by_place(_moving_inputs(nested.body))
        # A carry has its first value if no step is taken, and else what any step has put in it.
        carried = {at: masks[Place("carries", at)] | 1 << at for at in range(nested.carries)}
        for _ in carried:
            carried = {at: _through(carried, mask) for at, mask in carried.items()}
        masks |= {Place("carries", at): mask for at, mask in carried.items()}
        return {place: _through(carried, mask) for place, mask in masks.items()}

    return nested.body.derived("moving operands", find)


def _through(carried: Mapping[int, int], mask: int) -> int:
    return reduce(int.__or__, (own for at, own in carried.items() if mask >> at & 1), mask)


def _moving_inputs(program: Program) -> list[int]:
    inputs = enumerate(program.inputs)
    masks: dict[Value, int] = {x: 1 << at for at, x in inputs if not (x.boolean or x.integer)}
    producers: dict[Value, Statement] = {each.target: each for each in program.statements}
    for statement in program.statements:
        behind = (masks.get(each, 0) for each in _movers(statement, producers))
        masks[statement.target] = reduce(int.__or__, behind, 0)
    return [masks.get(each, 0) for each in program.outputs]


def on_paths_to(outputs: Sequence[Value], statements: Sequence[Statement]) -> list[Statement]:
    """Those whose tangents can reach the outputs."""
    producers: dict[Value, Statement] = {each.target: each for each in statements}
    reached = set(outputs)
    for statement in reversed(statements):
        if statement.target in reached:
            reached.update(_movers(statement, producers))
            reached.update(statement.operands if isinstance(statement.primitive, Result) else ())
    return [each for each in statements if each.target in reached]


def _movers(statement: Statement, producers: Mapping[Value, Statement]) -> Sequence[Value]:
    """The values whose tangents its target's is made of. A result's are its loop's operands."""
    target, primitive, operands = statement
    if target.boolean or target.integer or primitive in scalars.STOPS:
        return ()
    if isinstance(primitive, Result):
        _, nested, operands = producers[operands[0]]
        assert isinstance(nested, Nested)
        mask = moving_operands(nested)[primitive.place]
        return [each for at, each in enumerate(operands) if mask >> at & 1]
    return () if isinstance(primitive, Nested) else operands[isinstance(primitive, Implicit) :]
