"""Sorts the steps into the loops that they belong to. From outside, a loop is then one step."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from symkern.codegen.loop_steps import Outcome, Start
from symkern.symbolic.programs.program import Statement
from symkern.symbolic.programs.values import Value

Scope = Value | None
"""A loop, by the value of its Start, or None outside them all."""


def scopes_of(steps: Sequence[Statement]) -> dict[Value, Scope]:
    """The innermost loop that each step depends on."""
    scopes: dict[Value, Scope] = {}
    depths: dict[Scope, int] = {None: 0}
    for step in steps:
        target, primitive, operands = step
        if isinstance(primitive, Start):
            scopes[target], depths[target] = primitive.parent, depths[primitive.parent] + 1
        elif isinstance(primitive, Outcome):
            scopes[target] = scopes[operands[0]]
        else:
            around = (each if each in depths else scopes.get(each) for each in step.variables)
            scopes[target] = max(around, key=depths.__getitem__, default=None)
    return scopes


def by_scope(
    steps: Sequence[Statement],
    scopes: dict[Value, Scope],
    reads: Callable[[Statement], Iterable[Value]],
) -> dict[Scope, list[Statement]]:
    """Each scope's steps, in an order that they can run in. There, the operands of a Start are all
    that its loop `reads` from outside, and an Outcome has only its first."""
    members: defaultdict[Scope, list[Statement]] = defaultdict(list, {None: []})
    for step in steps:
        members[scopes[step.target]].append(step)
    if not (starts := [each for each in steps if isinstance(each.primitive, Start)]):
        return members
    closed: dict[Value, Statement] = {}

    def seen_from_outside(step: Statement) -> Statement:
        if isinstance(step.primitive, Outcome):
            return Statement(step.target, step.primitive, step.operands[:1])
        return closed.get(step.target, step)

    for start in reversed(starts):  # Inner loops first.
        loop = start.target
        members[loop] = _in_order(list(map(seen_from_outside, members[loop])), reads)
        own = {loop, *(each.target for each in members[loop])}
        own.update(x.target for x in members[scopes[loop]] if x.operands[:1] == (loop,))
        read = (x for step in (start, *members[loop]) for x in reads(step) if x not in own)
        closed[loop] = start._replace(operands=tuple(dict.fromkeys(read)))
    members[None] = _in_order(list(map(seen_from_outside, members[None])), reads)
    return members


def _in_order(
    steps: Sequence[Statement], reads: Callable[[Statement], Iterable[Value]]
) -> list[Statement]:
    """With what a loop reads before it, and no other change."""
    waiting: dict[Value, Statement] = {each.target: each for each in steps}
    ordered: list[Statement] = []
    pending, put_off = list(reversed(steps)), set[Value]()
    while pending:  # Without recursion: a chain of steps may be long.
        step = pending[-1]
        if step.target in waiting and (first := [waiting[x] for x in reads(step) if x in waiting]):
            assert step.target not in put_off, f"{step.target} depends on itself"
            put_off.add(step.target)
            pending += first[::-1]
        elif waiting.pop(pending.pop().target, None):
            ordered.append(step)
    return ordered
