"""Follows a non-finite entry of a result back to where it arose."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import mpmath
import numpy as np

from symkern.core.interface import as_numbers
from symkern.symbolic.primitives.base import Number
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.primitives.integers import FLOOR_DIVIDE
from symkern.symbolic.primitives.nested import Call, Place, Result, While, is_solver
from symkern.symbolic.primitives.scalars import ADD, RESTRICT, SELECT, SUBTRACT
from symkern.symbolic.programs.interpreter import RoundedRun, Run, to_mpmath
from symkern.symbolic.programs.program import Program, Statement, needed_for
from symkern.symbolic.programs.shapes import resize
from symkern.symbolic.programs.values import Literal, Value, Variable

Index = tuple[int, ...]

_NO_VECTORS = "are equal to rounding, where their vectors have no derivative"
_NO_DERIVATIVE = {
    **dict.fromkeys(
        ("eigenvalues", "eigenvectors"), f"two eigenvalues {_NO_VECTORS} (sy.spectral has)"
    ),
    **dict.fromkeys(
        ("singular_values", "left_vectors", "right_vectors"),
        f"two singular values, or one and 0, {_NO_VECTORS} (sy.spectral_svd has)",
    ),
    **dict.fromkeys(("qr_orthonormal", "qr_triangular"), "the leading columns are dependent"),
    "spectral_svd": "f or its slope is not finite, or a singular value is 0 and f is not 0 there",
    "nearest_rotation": "more than one rotation is nearest",
}
"""By primitive, why its derivative can be NaN where its value is not."""


class Entry(NamedTuple):
    value: Value
    at: Index


def non_finite(run: RoundedRun, value: Value) -> list[Entry]:
    return [Entry(value, tuple(at)) for at in np.argwhere(~_is_finite(run[value])).tolist()]


def _is_finite(array: Number) -> Number:
    return np.isfinite(as_numbers(array))


def describe_cause(run: RoundedRun, entry: Entry) -> str:
    """The input or the step from which a non-finite entry stems, with its source and its values."""
    return _described(run, _trail(run, entry)[-1], [])


_Around = list[tuple[RoundedRun, Statement, int]]
"""The loops and calls that a run is inside, outermost first, each with its run and its step."""


def _described(run: RoundedRun, cause: Entry, around: _Around) -> str:
    while moved := _across_a_loop(run, cause, around):
        run, cause = moved[0], _trail(*moved)[-1]
    value, number = cause.value, run[cause.value][cause.at]
    if isinstance(value, Literal):
        return f"It is the constant {number}."
    index = list(cause.at[:1] if value.shape[1:] == (1,) else cause.at) or ""
    statement = next((each for each in run.program.statements if each.target is value), None)
    if statement is None:
        return f"It stems from an input: {value.name}{index} is {number} in {run.precision.dtype}."
    if isinstance(statement.primitive, Result):
        return f"It is a sum over the steps of a loop, which overflows {run.precision.dtype}."
    loop = _loop_behind(run, statement)
    # A solver that has met a NaN does not count that as a fault of its own.
    is_quiet = statement.primitive is RESTRICT and not run[statement.operands[2]].any()
    spoilt = (
        (x for each in loop.variables for x in non_finite(run, each)) if loop and is_quiet else ()
    )
    for entry in (x for x in spoilt if np.isnan(as_numbers(run[x.value])[x.at])):
        return _described(run, _trail(run, entry)[-1], around)
    loops = ((at, x.primitive) for _, x, at in around[::-1])
    lines = [
        *(_given_up(run, loop) if loop else _at_fault(run, statement, cause, index)),
        *(
            f"That is in step {at} of a loop, counted from 0."
            for at, x in loops
            if type(x) is not Call
        ),
        value.origin.place or "Its line of source is not known.",
    ]
    return "\n".join(lines)


def _at_fault(run: RoundedRun, statement: Statement, cause: Entry, index: object) -> list[str]:
    value, steps = statement.target, _with_conditions(statement, run.program.statements)
    targets = [each.target for each in steps]
    operands = tuple(dict.fromkeys(x for each in steps for x in each.variables if x not in targets))
    shown, derivative_of = Program("", operands, tuple(steps), (value,)), value.origin.derivative_of
    step = f"step in the derivative of {derivative_of}" if derivative_of else "step"
    return [
        f"It stems from this {step}, where {shown.symbol(value)}{index} is {run[value][cause.at]}, "
        f"because {_reason(run, shown, cause.at)}:",
        *(f"    {line.lhs} = {' '.join(str(line.rhs).split())}" for line in shown),
        *["with"] * bool(operands),
        *(_listed(f"    {shown.symbol(each)} = ", run[each]) for each in operands),
    ]


def _across_a_loop(
    run: RoundedRun, entry: Entry, around: _Around
) -> tuple[RoundedRun, Entry] | None:
    """From a loop's result into a step, or from a step's input to the step before or out again.
    It keeps `around` up to date."""
    value, at = entry
    producers: dict[Value, Statement] = {each.target: each for each in run.program.statements}
    if value in producers and isinstance(result := producers[value].primitive, Result):
        loop, (group, _) = producers[producers[value].operands[0]], result.place
        taken = list(run.steps[loop.target].runs)
        if group == "carries":
            return _into(run, loop, taken[-1:], result.place, at, around)
        if group == "rows":
            return _into(run, loop, at[:1], result.place, at[1:], around)
        return _into(run, loop, taken, result.place, at, around)
    if not around or value not in run.program.inputs:
        return None
    (outer, loop, step), position = around.pop(), run.program.inputs.index(value)
    nested, taken = outer.steps[loop.target].nested, list(outer.steps[loop.target].runs)
    if position < nested.carries:
        before = taken[: taken.index(step)][-1:]
        return _into(outer, loop, before, Place("carries", position), at, around)
    if position < nested.carries + nested.rows_in:
        at = step, int(np.ravel_multi_index(at, run[value].shape)) if at else 0
    return outer, Entry(loop.operands[position], at)


def _into(
    run: RoundedRun, loop: Statement, steps: Sequence[int], place: Place, at: Index, around: _Around
) -> tuple[RoundedRun, Entry] | None:
    """The first of these steps that has spoilt a result's entry. With no steps, the first carry."""
    taken = run.steps[loop.target]
    output = taken.nested.by_place(taken.nested.body.outputs)[place]
    for step in steps:
        inner = taken.runs[step]
        if place.group == "rows":
            at = tuple(map(int, np.unravel_index(at[0], inner[output].shape)))
        if not _is_finite(inner[output][at]):
            around.append((run, loop, step))
            return inner, Entry(output, at)
    return None if steps else (run, Entry(loop.operands[place.at], at))


def _listed(prefix: str, array: Number) -> str:
    array = array[:, 0] if array.shape[1:] == (1,) else array
    return prefix + np.array2string(array, separator=", ", prefix=prefix, threshold=64)


def _reason(run: RoundedRun, steps: Program, index: Index) -> str:
    last = steps.statements[-1]
    if last.target.integer:
        return last.primitive.failure or "it overflows 64 bits, or divides by 0"
    with run.in_mpmath():  # As precise as the dtype, but without its bounds.
        (result,) = Run(steps, run.sizes, [to_mpmath(run[each]) for each in steps.inputs]).outputs
    if mpmath.isfinite(unbounded := np.asarray(result)[index]):
        return f"it overflows {run.precision.dtype}"
    if reason := _NO_DERIVATIVE.get(last.target.origin.derivative_of or ""):
        return reason
    where = "outside its domain" if mpmath.isnan(unbounded) else "at a pole"
    return last.primitive.failure or f"it is {where}"


def _loop_behind(run: RoundedRun, statement: Statement) -> Statement | None:
    """The loop with a test or a count, if this step is the one that marks its items as bad."""
    if statement.primitive not in (RESTRICT, FLOOR_DIVIDE):
        return None
    producers: dict[Value, Statement] = {each.target: each for each in run.program.statements}
    value = statement.operands[0]
    while (step := producers.get(value)) and step.primitive in (ADD, SUBTRACT):
        value = step.operands[0]
    if not (step and isinstance(step.primitive, Result)):
        return None
    loop = producers[step.operands[0]]
    return (
        loop
        if isinstance(loop.primitive, While) or getattr(loop.primitive, "counted", False)
        else None
    )


def _has_given_up(run: RoundedRun, statement: Statement, at: Index) -> bool:
    """Whether this step finds that a solver has failed. The NaN in its last state is no cause."""
    loop = _loop_behind(run, statement) if statement.primitive is RESTRICT else None
    if not (loop and is_solver(loop.primitive)):
        return False
    return not np.broadcast_to(run[statement.operands[1]], run[statement.target].shape)[at]


def _given_up(run: RoundedRun, loop: Statement) -> list[str]:
    taken = run.steps[loop.target]
    nested, count = taken.nested, len(taken.runs)
    if not isinstance(nested, While):
        return ["It stems from a scan whose length is negative, or beyond that of its xs."]
    name = f"sy.{nested.body.name if is_solver(nested) else 'while_loop'}"
    at_limit = count == resize(nested.steps, run.sizes)
    how = "has reached max_steps" if at_limit else f"cannot go on after {count} steps"
    names = (f"    {each.name} = " for each in nested.body.inputs)
    state = map(_listed, names, map(np.asarray, taken.carries))
    return [f"It stems from {name}, which {how}. Its last state is", *state]


def _trail(run: RoundedRun, entry: Entry) -> list[Entry]:
    """From this entry through those that spoilt it, to one of an input or of the step at fault."""
    producers: dict[Value, Statement] = {each.target: each for each in run.program.statements}
    known: dict[Value, int] = {x: at for at, x in enumerate((*run.program.inputs, *producers))}
    entries = [entry]
    while isinstance(entry.value, Variable) and (statement := producers.get(entry.value)):
        if isinstance(statement.primitive, Result) or _has_given_up(run, statement, entry.at):
            break
        spoilt = run[entry.value][entry.at]
        # An operand that is the same NaN or infinity goes first: -∞ does no harm to Max(-∞, ∞).
        suspects = sorted(
            (each for each in _suspects(run, statement, entry.at) if each.value in known),
            key=lambda each: (
                not np.array_equal(run[each.value][each.at], spoilt, equal_nan=True),
                known[each.value],
            ),
        )
        if not isinstance(statement.primitive, Elementwise):
            suspects = _first_to_reach(run, statement, suspects, entry.at)
        if not suspects:
            break
        entries.append(entry := suspects[0])
    return entries


def _with_conditions(statement: Statement, statements: Sequence[Statement]) -> list[Statement]:
    """A step, after those that compute the conditions which it reads."""
    conditions = [x for x in statements if x.target.boolean and not isinstance(x.primitive, Result)]
    return [*needed_for(statement.operands, conditions), statement]


def _suspects(run: RoundedRun, statement: Statement, index: Index) -> Iterator[Entry]:
    """The operands' non-finite entries, less those that an elementwise step does not read."""
    target, primitive, operands = statement
    if not isinstance(primitive, Elementwise):
        yield from (each for operand in operands for each in non_finite(run, operand))
        return

    def entry(value: Value) -> Entry:
        return Entry(value, index if value.shape else ())

    def number(value: Value) -> Number:
        return run[value][entry(value).at]

    if primitive is SELECT:
        operands = (operands[1 if number(operands[0]) else 2],)
    elif primitive is RESTRICT:
        operands = operands[:1] if number(operands[1]) else ()
    is_own = all(isinstance(each, Literal) for each in operands)
    if (
        primitive in (SELECT, RESTRICT)
        and is_own
        and target.origin.derivative_of not in _NO_DERIVATIVE
    ):
        # It gave a NaN of its own, perhaps because its condition met one.
        tests = _with_conditions(statement, run.program.statements)[:-1]
        compared = (x for test in tests for x in test.operands if x.shape in ((), target.shape))
        operands = tuple(each for each in compared if np.isnan(number(each)))
    yield from (entry(each) for each in operands if not _is_finite(number(each)))


def _first_to_reach(
    run: RoundedRun, statement: Statement, suspects: list[Entry], index: Index
) -> list[Entry]:
    """The first suspect that an entry of the result depends on, if any: by bisection, with NaN at
    the suspects in operands that are otherwise harmless."""
    if integers := [each for each in suspects if each.value.integer]:
        return integers

    def reach(entries: list[Entry]) -> bool:
        probes = {
            each: run[each]
            if each.integer
            else np.eye(*run[each].shape or (1,)).reshape(run[each].shape)
            for each in statement.operands
        }
        for value, at in entries:
            probes[value][at] = np.nan
        result = run.apply(statement, [probes[each] for each in statement.operands])
        return bool(np.isnan(result[index]))

    if not (suspects and reach(suspects)) or (statement.primitive.index_count and reach([])):
        return []
    while half := len(suspects) // 2:
        suspects = suspects[:half] if reach(suspects[:half]) else suspects[half:]
    return suspects
