"""Skips the slow functions of a branch that no lane takes.

Lanes compute both sides of a choice. Each value gets the condition under which it can reach a
result, and a slow step then tests that first. Quick steps run anyway, on what nobody reads.
A matrix of conditions counts entry by entry, as far as the steps are elementwise.
"""

from collections.abc import Iterator, Sequence
from functools import partial, reduce

from symkern.codegen.loop_steps import Outcome, Start
from symkern.codegen.passes.scopes import scopes_of
from symkern.codegen.steps import WhereNeeded
from symkern.symbolic.primitives import scalars
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.programs.program import Statement
from symkern.symbolic.programs.values import Literal, Value, Variable

_Test = tuple[Value, bool]
"""A condition, and whether it holds."""
_Need = frozenset[frozenset[_Test]]
"""Holds where all the tests of any one member do. Dropping a test is always safe."""

_ALWAYS: _Need = frozenset({frozenset()})
_MOST_TESTS = 4
_QUICK = {
    *("add", "subtract", "multiply", "negate", "select", "restrict"),
    *("abs", "max", "min", "sign", "floor", "ceiling", "heaviside"),
}
_INSTRUCTIONS = (scalars.DIVIDE, scalars.SQRT, scalars.ROOT_OF_SQUARES)
"""Slow, but worth a branch only beside a function that has the same one."""


def skip_untaken_branches(steps: Sequence[Statement], in_lanes: bool) -> list[Statement]:
    needs = _needs(steps)
    # With one item at a time, a branch would keep a loop over entries from becoming vector code.
    slow = {
        step.target: step
        for step in steps
        if _is_slow(step) and (in_lanes or not step.target.shape)
    }
    calls = (step for step in slow.values() if step.primitive not in _INSTRUCTIONS)
    worthwhile = {test for step in calls for tests in needs[step.target] for test in tests}
    if not worthwhile:
        return list(steps)
    rewriter = _Rewriter(steps)
    for step in steps:
        need = needs[step.target] if step.target in slow else _ALWAYS
        rewriter.add(step, _simplified(frozenset(tests & worthwhile for tests in need)))
    return list(rewriter.steps.values())


def _is_slow(step: Statement) -> bool:
    target, primitive, operands = step
    if target.boolean or any(x.is_complex or x.integer for x in (target, *operands)):
        return False
    if primitive is scalars.POWER:
        return not isinstance(operands[1], Literal)
    return isinstance(primitive, Elementwise) and primitive.name not in _QUICK


def _needs(steps: Sequence[Statement]) -> dict[Value, _Need]:
    negated: dict[Value, Value] = {
        step.target: step.operands[0] for step in steps if step.primitive is scalars.NOT
    }
    needs: dict[Value, _Need] = {}
    scopes = scopes_of(steps)
    for step in reversed(steps):
        own = needs.setdefault(step.target, _ALWAYS)
        for operand, test in _tested_operands(step):
            if test and test[0] in negated:
                test = negated[test[0]], not test[1]
            need = frozenset(tests | {test} for tests in own) if test else own
            if not (isinstance(step.primitive, Elementwise) and operand.shape):
                need = frozenset(frozenset(x for x in tests if not x[0].shape) for tests in need)
            if scopes[operand] is not scopes[step.target]:  # A step's tests mean nothing outside.
                need = _ALWAYS
            needs[operand] = _simplified(need | needs.get(operand, need))
    return needs


def _tested_operands(step: Statement) -> Iterator[tuple[Value, _Test | None]]:
    """Each with the test that must hold for it to affect the step."""
    _, primitive, operands = step
    decides = primitive in (scalars.SELECT, scalars.AND)
    for position, operand in enumerate(operands):
        if isinstance(operand, Variable):
            yield operand, (operands[0], position == 1) if decides and position else None


def _simplified(need: _Need) -> _Need:
    while True:
        need = frozenset(tests for tests in need if not any(other < tests for other in need))
        # (P and c) or (P and not c) = P
        merged = {
            tests - {(condition, holds)}
            for tests in need
            for condition, holds in tests
            if tests - {(condition, holds)} | {(condition, not holds)} in need
        }
        if not merged:
            return need if sum(map(len, need)) <= _MOST_TESTS else _ALWAYS
        need |= merged


class _Rewriter:
    def __init__(self, steps: Sequence[Statement]) -> None:
        self.steps: dict[Value, Statement] = {}
        self._original: dict[Value, Statement] = {step.target: step for step in steps}
        self._positions: dict[Value, int] = {step.target: at for at, step in enumerate(steps)}
        self._conditions: dict[tuple[Primitive, tuple[Value, ...]], Value] = {}

    def add(self, step: Statement, need: _Need) -> None:
        target, primitive, operands = step
        tested = self._in_order({condition for tests in need for condition, _ in tests})
        ready = {condition for condition in tested if self._prepare(condition, target)}
        need = _simplified(
            frozenset(frozenset(x for x in tests if x[0] in ready) for tests in need)
        )
        if need != _ALWAYS:
            assert isinstance(primitive, Elementwise)
            lazy = WhereNeeded(primitive.name, primitive.formula, inner=primitive)
            step = Statement(target, lazy, (*operands, self._condition(need)))
        self.steps.setdefault(target, step)

    def _in_order(self, values: set[Value]) -> list[Value]:
        """Those that steps compute. A set's own order would change the code from run to run."""
        return sorted(filter(self._positions.__contains__, values), key=self._positions.__getitem__)

    def _prepare(self, condition: Value, target: Variable) -> bool:
        """Compute a condition now, if that takes quick steps alone, and no further input, which
        would keep the target from being hoisted."""
        if condition.sources & ~target.sources:
            return False
        missing: set[Value] = set()
        pending: list[Value] = [condition]
        while pending:
            if (value := pending.pop()) not in self.steps and value not in missing:
                step = self._original[value]
                if _is_slow(step) or isinstance(step.primitive, (Start, Outcome)):
                    return False
                missing.add(value)
                pending += step.variables
        for value in self._in_order(missing):
            self.steps[value] = self._original[value]
        return True

    def _condition(self, need: _Need) -> Value:
        members = sorted(
            sorted((self._positions[condition], holds, condition) for condition, holds in tests)
            for tests in need
        )
        conjunctions = (
            reduce(
                partial(self._apply, scalars.AND),
                (test if holds else self._apply(scalars.NOT, test) for _, holds, test in tests),
            )
            for tests in members
        )
        return reduce(partial(self._apply, scalars.OR), conjunctions)

    def _apply(self, primitive: Primitive, *operands: Value) -> Value:
        if (primitive, operands) not in self._conditions:
            shape = next((each.shape for each in operands if each.shape), ())
            target = Variable("needed", shape, 0, boolean=True)
            self.steps[target] = Statement(target, primitive, operands)
            self._conditions[primitive, operands] = target
        return self._conditions[primitive, operands]
