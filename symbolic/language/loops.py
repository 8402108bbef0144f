"""The language's loops. A body is traced and compiled once, whatever the number of steps."""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral
from typing import Any

import sympy as sp

from symkern.core.errors import DefinitionError
from symkern.symbolic.primitives import scalars
from symkern.symbolic.primitives.integers import FLOOR_DIVIDE
from symkern.symbolic.primitives.nested import Groups, Scan, While
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.nesting import Draft, name_of, results
from symkern.symbolic.programs.shapes import ONE_BY_ONE, Shape, describe_shape, extent
from symkern.symbolic.programs.values import ONE, TRUE, ZERO, Value, Variable
from symkern.symbolic.tracing import Stack, to_sympy
from symkern.symbolic.tracing.bodies import (
    leaf_names,
    leaves,
    lowered,
    model_of,
    parameter_name,
    rebuilt,
    shown_like,
    trace_for,
    traced_body,
)
from symkern.symbolic.tracing.context import Tracer

_MOST_STEPS = 2**50


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    carry: Any,
    xs: Any = None,
    *,
    length: Any = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """The final carry and the stacked ys, where ``step(carry, x)`` gives ``(carry, y)``.

    Each x is an entry of a vector, a row of a matrix or a matrix of a stack. With `xs`, `length`
    may be an integer value: the steps from there on leave the carry alone and give zeros.
    """
    trace = trace_for("scan", step)
    builder, matrices = trace.builder, [lowered(trace, each) for each in leaves(xs)]
    if not isinstance(reverse, bool):
        raise DefinitionError(f"reverse is True or False, got {reverse!r}")
    described = zip(leaves(xs), matrices, leaf_names(xs, parameter_name(step, 1, "x")), strict=True)
    models = [model_of(x, name, _item(leaf, x)) for leaf, x, name in described]
    steps, count = _steps(trace, matrices, length)
    fits = _is_within(builder, count, steps) if count else TRUE

    def on_leaves(carried: Any, *rows: Any) -> tuple[Any, Any]:
        returned = step(carried, rebuilt(xs, iter(rows)))
        if not (isinstance(returned, (tuple, list)) and len(returned) == 2):
            raise DefinitionError(
                "the step of a scan returns a pair (carry, y), where y may be None"
            )
        return returned

    (program, captured), ys = traced_body(
        trace, on_leaves, carry, parameter_name(step, 0, "carry"), models
    )
    draft, firsts = Draft(builder), [lowered(trace, each) for each in leaves(carry)]
    carries = [*_zipped(draft.carry, program.inputs, firsts)]
    rows = _zipped(draft.row, program.inputs[len(firsts) :], matrices)
    outputs = draft.builder.call(program, *carries, *rows, *(draft.whole(x) for x in captured))
    nexts, stacked, inside = outputs[: len(firsts)], outputs[len(firsts) :], draft.whole(fits)
    for leaf, value in zip(leaves(ys), stacked, strict=True):
        if isinstance(leaf, Stack) or value.boolean:
            found = "a condition. Write sy.where(condition, 1, 0)" if value.boolean else leaf
            raise DefinitionError(f"a loop stacks scalars, vectors and matrices, and got {found}")
    loop = draft.record(
        partial(Scan, steps=steps, reverse=reverse, counted=bool(count)),
        Groups(nexts, [_bad_unless(draft.builder, each, inside) for each in stacked], ()),
        *([builder.apply(scalars.SELECT, fits, count, builder.count(steps))] if count else ()),
    )
    whole = results(builder, loop, "rows", ["ys"] * len(stacked))
    pairs = zip((trace.symbol(each) for each in whole), (x.shape for x in stacked), strict=True)
    ys = rebuilt(ys, (x if item[1:] in ((), (1,)) else Stack(x, item) for x, item in pairs))
    return _final(trace, carry, loop, fits), ys


def map(f: Callable[..., Any], *xs: Any) -> Any:
    """f of each entry of a vector, row of a matrix or matrix of a stack, stacked likewise."""
    trace_for("map", f)
    if not leaves(xs):
        raise DefinitionError("sy.map needs something to run over. For indices, pass sy.arange(n).")
    return scan(lambda _, x: (None, f(*x)), None, xs)[1]


def while_loop(
    condition: Callable[[Any], Any], body: Callable[[Any], Any], carry: Any, *, max_steps: Any
) -> Any:
    """The carry after ``carry = body(carry)`` has run for as long as ``condition(carry)`` holds.

    An item for which it still holds after `max_steps` is bad.
    """
    trace = trace_for("while_loop", condition, body)
    loop, _ = _while(
        condition,
        lambda each: (body(each), None),
        carry,
        step_limit(max_steps),
        name=parameter_name(body, 0, "carry"),
    )
    goes_on = _as_condition(trace, condition(_final(trace, carry, loop)))
    return _final(trace, carry, loop, trace.builder.apply(scalars.NOT, goes_on))


def iterate(
    solver: str,
    condition: Callable[[Any], Any],
    body: Callable[[Any], tuple[Any, Any]],
    carry: Any,
    max_steps: sp.Expr,
    tolerance: float,
) -> tuple[Any, Any]:
    """`while_loop` for a solver, which judges the final carry itself. Beside the next carry, the
    body gives a tree of terms, and their sums over the steps come back too."""
    trace = trace_for("while_loop")
    loop, terms = _while(condition, body, carry, max_steps, solver=solver, tolerance=tolerance)
    sums = results(trace.builder, loop, "wholes", leaf_names(terms, "sum"))
    return _final(trace, carry, loop), rebuilt(terms, (trace.symbol(each) for each in sums))


def search(
    solver: str,
    condition: Callable[[Any], Any],
    body: Callable[[Any], Any],
    carry: Any,
    max_steps: sp.Expr,
    tolerance: float,
) -> Any:
    """The final carry of a solver through whose steps no derivative passes."""
    loop, _ = _while(
        condition,
        lambda each: (body(each), None),
        carry,
        max_steps,
        solver=solver,
        tolerance=tolerance,
        detached=True,
    )
    return _final(trace_for("while_loop"), carry, loop)


def _while(
    condition: Callable[[Any], Any],
    body: Callable[[Any], tuple[Any, Any]],
    carry: Any,
    max_steps: sp.Expr,
    *,
    name: str = "carry",
    solver: str = "step",
    tolerance: float | None = None,
    detached: bool = False,
) -> tuple[Value, Any]:
    """The statement's value, and the tree of terms."""
    trace = trace_for("while_loop")
    builder = trace.builder

    def step(carried: Any) -> tuple[Any, Any]:
        test = trace.symbol(_as_condition(trace, condition(carried)))
        following, terms = body(carried)
        return following, (terms, test)

    def entering(value: Value) -> Value:
        stops = detached and not (value.boolean or value.integer)
        with builder.naming(name_of(value, "")):
            return builder.apply(scalars.DETACH, value) if stops else value

    (program, captured), (terms, _) = traced_body(trace, step, carry, name)
    draft, firsts = (
        Draft(builder, solver),
        [entering(lowered(trace, each)) for each in leaves(carry)],
    )
    carries = [*_zipped(draft.carry, program.inputs, firsts)]
    wholes = (draft.whole(entering(each)) for each in captured)
    *outputs, test = draft.builder.call(program, *carries, *wholes)
    kind = partial(While, steps=max_steps, tolerance=tolerance)
    groups = Groups(outputs[: len(firsts)], (), outputs[len(firsts) :])
    return draft.record(kind, groups, test), terms


def total(stack: Stack) -> sp.MatrixExpr:
    """The sum of its matrices, read one at a time."""
    trace = trace_for("sum")
    draft, rows = Draft(trace.builder, "term"), trace.lower(stack.rows)
    matrix = draft.row(model_of(rows, "matrix", stack.item), rows)
    loop = draft.record(partial(Scan, steps=stack.shape[0]), Groups((), (), [matrix]))
    return trace.symbol(*results(trace.builder, loop, "wholes", ["sum"]))


def step_limit(given: Any, name: str = "max_steps") -> sp.Expr:
    """A number of steps, as an extent."""
    is_number = isinstance(given, Integral) and not isinstance(given, bool)
    if is_number and 0 <= given <= _MOST_STEPS:
        return sp.Integer(given)
    if not is_number and isinstance(given, sp.Expr) and trace_for("scan").scope.is_extent(given):
        trace_for("scan").builder.require(steps := extent(given), f"{name} is negative")
        return steps
    found = "a value" if getattr(given, "free_symbols", None) else repr(given)
    raise DefinitionError(
        f"{name} is a size, or an integer from 0 to {_MOST_STEPS:,}, and got {found}."
        + " For a length that differs between items, pass xs too, such as sy.arange(most)."
        * (name == "length")
    )


def _zipped(
    add: Callable[..., Variable], models: Sequence[Variable], values: Sequence[Value]
) -> list[Variable]:
    return [add(model, value) for model, value in zip(models, values, strict=False)]


def _item(leaf: Any, matrix: Value) -> Shape:
    """The shape of one step's part of it."""
    if isinstance(leaf, Stack):
        return leaf.item
    if not matrix.shape:
        raise DefinitionError(
            "a loop runs over vectors, matrices and stacks, and got a scalar. Its function can use "
            "that directly. For a vector of scalars, write sp.Matrix([a, b])."
        )
    return () if matrix.shape[1] == 1 else (matrix.shape[1], sp.S.One)


def _steps(trace: Tracer, matrices: Sequence[Value], length: Any) -> tuple[sp.Expr, Value | None]:
    """How many there are, and how many of them an item takes unless that is all."""
    lengths = list(dict.fromkeys(each.shape[0] for each in matrices))
    if len(lengths) > 1:
        found = " and ".join(describe_shape(each.shape) for each in matrices)
        raise DefinitionError(
            f"a loop runs down the first axis, and got the unequal lengths {lengths}: {found}"
        )
    if not lengths:
        if length is None:
            raise DefinitionError("a scan needs xs or a length")
        return step_limit(length, "length"), None
    if length is None:
        return lengths[0], None
    builder = trace.builder
    if trace.scope.is_extent(to_sympy(length)):
        taken = step_limit(length, "length")
        builder.require(lengths[0] - taken, f"length is {taken}, and xs has only {lengths[0]}")
        return lengths[0], None if taken == lengths[0] else builder.count(taken)
    count = builder.as_index(builder.fitted(trace.lower(length), ()), "the length")
    if count.shape:
        raise DefinitionError(f"length is one integer, and got {describe_shape(count.shape)}")
    return lengths[0], count


def _is_within(builder: Builder, count: Value, steps: sp.Expr) -> Value:
    bounds = (builder.count(0), count), (count, builder.count(steps))
    return builder.fold(scalars.AND, (builder.apply(scalars.LESS_EQUAL, *each) for each in bounds))


def _as_condition(trace: Tracer, returned: Any) -> Value:
    if isinstance(returned, bool):
        raise DefinitionError(
            f"the condition of a loop is Python's {returned}. == and != compare the forms of "
            "symbols. For their values, write sp.Eq(a, b) or sp.Ne(a, b)."
        )
    value = trace.lower(returned)
    if not value.boolean or value.shape not in ((), ONE_BY_ONE):
        raise DefinitionError(
            f"the condition of a loop is one comparison, such as error > 1e-9, or several joined "
            f"by & and |. It gave {describe_shape(value.shape)}."
        )
    return trace.builder.fitted(value, ())


def _final(trace: Tracer, carry: Any, loop: Value, is_good: Value = TRUE) -> Any:
    builder, firsts = trace.builder, leaves(carry)
    values = results(builder, loop, "carries", leaf_names(carry, "final"))
    checked = (_bad_unless(builder, each, is_good) for each in values)
    return rebuilt(carry, (shown_like(trace, *each) for each in zip(firsts, checked, strict=True)))


def _bad_unless(builder: Builder, value: Value, is_good: Value) -> Value:
    if is_good == TRUE:
        return value
    if value.integer:  # A division by 0 gives the integers' NaN.
        divisor = builder.apply(scalars.SELECT, is_good, builder.count(1), builder.count(0))
        return builder.apply(FLOOR_DIVIDE, value, divisor)
    if value.boolean:  # It has no NaN, but passes on the fault of a number that it tests.
        number = _bad_unless(builder, builder.apply(scalars.SELECT, value, ONE, ZERO), is_good)
        return builder.apply(scalars.EQUAL, number, ONE)
    return builder.apply(scalars.RESTRICT, value, is_good, builder.apply(scalars.NOT, is_good))
