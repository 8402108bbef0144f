"""Gives each step its stage and its run-time guard.

Guards make one kernel serve every choice of shared inputs, absent tangents and wanted gradients.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce

from symkern.codegen import loop_steps
from symkern.codegen.passes.scopes import Scope, by_scope, scopes_of
from symkern.codegen.steps import (
    EVERYTHING,
    VALUE,
    Guard,
    Load,
    Report,
    Store,
    StoreJacobian,
    operand_bit,
)
from symkern.symbolic.differentiation.linearization import Linearization
from symkern.symbolic.primitives import scalars
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.programs.program import Statement
from symkern.symbolic.programs.values import Value

Guards = dict[Value, Guard]

_WORTH_HOISTING = 24
"""In multiplications. Cheaper work is repeated, which beats a branch and a trip to memory."""
_CHEAP = (scalars.ADD, scalars.SUBTRACT, scalars.MULTIPLY, scalars.NEGATE, scalars.SELECT)


def assign_guards(
    steps: Sequence[Statement], linearization: Linearization, batched: int, is_exported: bool
) -> Guards:
    seeds = {mode: _bits(stage.sources) for mode, stage in linearization.stages.items()}
    derivatives = seeds.get("jvp", 0)
    if "vjp" in seeds:
        derivatives |= _bits(linearization.stages["vjp"].results)
    members = by_scope(steps, scopes_of(steps), lambda step: step.variables)
    outer, stores = members[None], _stores_in(members)
    stage_of, needs = _propagate_needs(outer, seeds, stores)
    feeds = _propagate_feeds(outer, stage_of, needs, derivatives, stores, is_exported)
    hoisted = _worth_hoisting(outer, stage_of, needs, _bits(range(batched)))
    guards: Guards = {}
    for step in outer:
        value, stage = step.target, stage_of[step.target]
        always = value not in hoisted if stage == "forward" else needs[value] == seeds[stage]
        all_wanted = derivatives | VALUE if stage == "forward" else derivatives
        guards[value] = Guard(
            stage,
            EVERYTHING if always else needs[value],
            EVERYTHING if feeds[value] & all_wanted == all_wanted else feeds[value],
        )
        if isinstance(step.primitive, loop_steps.Outcome):
            guards[value] = guards[step.operands[0]]
    seeded = defaultdict(int, {x: own for x, own in needs.items() if stage_of[x] != "forward"})
    sums = {each.target for each in steps if isinstance(each.primitive, loop_steps.Summed)}
    for target, primitive, _ in steps:  # Outer loops come first.
        if not isinstance(primitive, loop_steps.Start):
            continue
        for final in steps:
            if isinstance(final.primitive, loop_steps.Final) and final.operands[0] is target:
                feeds[final.operands[1]] |= feeds[final.target]
        for step in members[target]:
            feeds[step.target] |= _fed_by(stores.get(step.target, ()), derivatives)
            if isinstance(step.primitive, loop_steps.Start):  # It may add to an outer loop's sum.
                feeds[step.target] |= _union(
                    feeds[each] for each in sums.intersection(step.operands)
                )
        guards |= _inside(target, members[target], guards[target].stage, seeded, feeds)
    return guards


def _inside(
    loop: Value,
    steps: Sequence[Statement],
    stage: str,
    needs: defaultdict[Value, int],
    feeds: defaultdict[Value, int],
) -> Guards:
    """A carry passes both sets on to the next step, so they take a fixed point."""
    own = {each.target for each in steps}
    before = None
    while before != (before := [(needs[each], feeds[each]) for each in own]):
        for target, primitive, operands in steps:
            skipped = isinstance(primitive, (loop_steps.PutRow, loop_steps.AddTerm))
            behind = (needs[each] for each in operands[skipped:] if each is not loop)
            needs[target] |= _union(behind)
            if isinstance(primitive, loop_steps.Advance):
                needs[operands[0]] |= needs[target]
        for target, primitive, operands in reversed(steps):
            if isinstance(primitive, loop_steps.Effect):
                feeds[target] |= feeds[operands[0]]
            feeds.update({each: feeds[each] | feeds[target] for each in operands if each in own})
    guards: Guards = {}
    for target, primitive, operands in steps:
        writes = isinstance(primitive, (loop_steps.Advance, loop_steps.PutRow, loop_steps.StoreRow))
        guards[target] = Guard(
            stage,
            EVERYTHING if writes or not needs[loop] & ~needs[target] else needs[target],
            EVERYTHING if not feeds[loop] & ~feeds[target] else feeds[target],
            loop,
        )
        if isinstance(primitive, loop_steps.Outcome):
            guards[target] = guards[operands[0]]
    return guards


def _stores_in(members: Mapping[Scope, Sequence[Statement]]) -> dict[Value, list[Store]]:
    """For each step, the results that it writes: a loop's are those of all steps inside it."""

    def written(step: Statement) -> list[Store]:
        if isinstance(step.primitive, Store):
            return [step.primitive]
        return [store for each in members.get(step.target, ()) for store in written(each)]

    return {x.target: own for steps in members.values() for x in steps if (own := written(x))}


def _fed_by(stores: Iterable[Store], derivatives: int) -> int:
    by_stage = {"forward": VALUE, "jvp": derivatives}
    return _union(by_stage.get(each.stage, operand_bit(each.position)) for each in stores)


def _union(sets: Iterable[int]) -> int:
    return reduce(int.__or__, sets, 0)


def _bits(positions: Iterable[int]) -> int:
    return sum({operand_bit(position) for position in positions})


def _propagate_needs(
    steps: Sequence[Statement], seeds: dict[str, int], stores: Mapping[Value, Sequence[Store]]
) -> tuple[dict[Value, str], dict[Value, int]]:
    """A step is in a linear stage if it depends on that stage's seeds."""
    stage_of: dict[Value, str] = {}
    needs: dict[Value, int] = {}
    for step in steps:
        target, primitive, _ = step
        if isinstance(primitive, Load):
            stage_of[target], needs[target] = primitive.stage, operand_bit(primitive.position)
        elif target in stores or isinstance(primitive, Report):
            stage_of[target] = stores[target][0].stage if target in stores else "forward"
            needs[target] = seeds[stage_of[target]]
        else:
            linear = [each for each in step.variables if stage_of[each] != "forward"]
            stage_of[target], needs[target] = stage_of[linear[0]] if linear else "forward", 0
            for operand in linear or step.variables:
                needs[target] |= needs[operand]
    return stage_of, needs


def _propagate_feeds(
    steps: Sequence[Statement],
    stage_of: dict[Value, str],
    needs: dict[Value, int],
    derivatives: int,
    stores: Mapping[Value, Sequence[Store]],
    is_exported: bool,
) -> defaultdict[Value, int]:
    """An export computes all blocks of a whole Jacobian, which takes a tenth less than by input."""
    feeds: defaultdict[Value, int] = defaultdict(int)
    for step in reversed(steps):
        target, primitive, operands = step
        if isinstance(primitive, StoreJacobian):
            feeds[target] = VALUE
            for (source, _, _), entry in zip(primitive.places(), operands, strict=True):
                feeds[entry] |= VALUE if is_exported else operand_bit(source)
            continue
        if target in stores:
            feeds[target] |= _fed_by(stores[target], derivatives)
        elif isinstance(primitive, Report):
            feeds[target] = EVERYTHING
        for operand in step.variables:
            # The jvp reads a saved value only when one of the reader's tangents is present.
            saved_for_jvp = (stage_of[operand], stage_of[target]) == ("forward", "jvp")
            feeds[operand] |= needs[target] if saved_for_jvp else feeds[target]
    return feeds


def _worth_hoisting(
    steps: Sequence[Statement], stage_of: dict[Value, str], needs: dict[Value, int], inputs: int
) -> set[Value]:
    """The forward steps to skip while their inputs stay the same, with all that they read."""
    candidates = [
        step
        for step in steps
        if stage_of[step.target] == "forward" and inputs & ~needs[step.target]
    ]
    costs: Counter[int] = Counter()
    for step in candidates:
        costs[needs[step.target]] += _cost(step)
    hoisted: set[Value] = set()
    for step in reversed(candidates):
        if step.target in hoisted or costs[needs[step.target]] >= _WORTH_HOISTING:
            hoisted.update((step.target, *step.variables))
    return hoisted


def _cost(step: Statement) -> int:
    if step.target.shape or isinstance(step.primitive, (loop_steps.Start, loop_steps.Invoke)):
        return _WORTH_HOISTING
    return _WORTH_HOISTING // 2 if is_slow(step) else 1


def is_slow(step: Statement) -> bool:
    """Whether it is a function of entries that takes many times as long as a sum."""
    is_function = isinstance(step.primitive, Elementwise) and step.primitive not in _CHEAP
    return is_function and not step.target.boolean
