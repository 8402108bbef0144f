"""Gives each step its stage and its run-time guard.

Guards make one kernel serve every choice of shared inputs, absent tangents and wanted gradients.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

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


def assign_guards(steps: Sequence[Statement], linearization: Linearization, batched: int) -> Guards:
    seeds = {mode: _bits(stage.sources) for mode, stage in linearization.stages.items()}
    derivatives = seeds.get("jvp", 0)
    if "vjp" in seeds:
        derivatives |= _bits(linearization.stages["vjp"].results)

    stage_of, needs = _propagate_needs(steps, seeds)
    feeds = _propagate_feeds(steps, stage_of, needs, derivatives)
    hoisted = _worth_hoisting(steps, stage_of, needs, _bits(range(batched)))

    guards: Guards = {}
    for step in steps:
        value, stage = step.target, stage_of[step.target]
        always = value not in hoisted if stage == "forward" else needs[value] == seeds[stage]
        all_wanted = derivatives | VALUE if stage == "forward" else derivatives
        guards[value] = Guard(
            stage,
            EVERYTHING if always else needs[value],
            EVERYTHING if feeds[value] & all_wanted == all_wanted else feeds[value],
        )
    return guards


def _bits(positions: Iterable[int]) -> int:
    return sum({operand_bit(position) for position in positions})


def _propagate_needs(
    steps: Sequence[Statement], seeds: dict[str, int]
) -> tuple[dict[Value, str], dict[Value, int]]:
    """A step is in a linear stage if it depends on that stage's seeds."""
    stage_of: dict[Value, str] = {}
    needs: dict[Value, int] = {}
    for step in steps:
        target, primitive, _ = step
        if isinstance(primitive, Load):
            stage_of[target], needs[target] = primitive.stage, operand_bit(primitive.position)
        elif isinstance(primitive, (Store, Report)):
            stage_of[target] = primitive.stage if isinstance(primitive, Store) else "forward"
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
) -> dict[Value, int]:
    feeds: defaultdict[Value, int] = defaultdict(int)
    for step in reversed(steps):
        target, primitive, operands = step
        if isinstance(primitive, StoreJacobian):
            feeds[target] = VALUE
            for (source, _, _), entry in zip(primitive.places(), operands, strict=True):
                feeds[entry] |= operand_bit(source)
            continue
        if isinstance(primitive, Store):
            by_stage = {
                "forward": VALUE,
                "jvp": derivatives,
                "vjp": operand_bit(primitive.position),
            }
            feeds[target] = by_stage[primitive.stage]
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
    if step.target.shape:
        return _WORTH_HOISTING
    costly = isinstance(step.primitive, Elementwise) and step.primitive not in _CHEAP
    return _WORTH_HOISTING // 2 if costly and not step.target.boolean else 1
