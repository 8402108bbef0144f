"""How a solver's function, and its solution, change with the values that the function captures."""

from collections.abc import Callable, Sequence
from typing import Any

from symkern.core.errors import DefinitionError
from symkern.symbolic.differentiation.dependence import on_paths_to
from symkern.symbolic.differentiation.tangents import Tangents, push_forward
from symkern.symbolic.lowering.closures import Closure
from symkern.symbolic.primitives.custom import Implicit
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.nesting import called
from symkern.symbolic.programs.program import Program
from symkern.symbolic.programs.values import ZERO, Variable
from symkern.symbolic.solvers.common import generic
from symkern.symbolic.tracing.bodies import Subroutine, trace_for


# With r(x, θ) = 0, dx = -(∂r/∂x)⁻¹ (∂r/∂θ) dθ: the implicit function theorem.
def implicitly(x: Any, f: Subroutine, solve: Callable[[Any, Any], Any]) -> Any:
    """x, with the derivative ``solve(x, (∂f/∂θ) dθ)``, where θ is all that f captures."""
    trace, inverse = trace_for("root"), Subroutine("root", solve, x, x).closure
    captured = dict.fromkeys((*f.closure.captured, *inverse.captured))
    moving = _inexact(list(captured))
    parameters = [*moving, *(each for each in captured if each not in moving)]

    rule = Builder()
    solution = rule.copy_input(f.closure.program.inputs[0])
    own = {each: rule.copy_input(each) for each in parameters}
    tangents = [rule.add_input(f"d_{x.name}", x.shape, x.is_complex) for x in moving]
    given = (own[each] for each in f.closure.captured)
    (change,) = rule.call(_along_captured(f.closure, moving), solution, *given, *tangents)
    given = (own[each] for each in inverse.captured)
    moved = rule.call(inverse.program, solution, rule.converted(change, solution), *given)
    implicit = Implicit(rule.finish("implicit", moved), 0, (), exact=True)
    return trace.symbol(trace.builder.apply(implicit, trace.lower(x), *parameters))


def nudged(f: Subroutine) -> Callable[..., Any] | None:
    """f's derivative along a generic change of what it captures and the op has derivatives in."""
    trace, captured = trace_for("odeint"), f.closure.captured
    moving = [each for each in _inexact(captured) if each.sources & ~trace.fixed_inputs]
    try:
        program = _along_captured(f.closure, moving)
    except DefinitionError:  # One is data after all, such as the order of a Bessel function.
        return None
    # Unlike factors, so that the terms of p g(t) - q g(t) do not cancel.
    changes = [trace.lower(generic(x.shape) / (1 + at / 2**0.5 % 1)) for at, x in enumerate(moving)]

    def derivative(*arguments: Any) -> Any:
        operands = (*map(trace.lower, arguments), *captured, *changes)
        return trace.symbol(*called(trace.builder, program, *operands))

    return derivative if moving else None


def _inexact(values: Sequence[Variable]) -> list[Variable]:
    return [each for each in values if not (each.boolean or each.integer)]


def _along_captured(f: Closure, moving: Sequence[Variable]) -> Program:
    """From f's inputs, and then a tangent for each of `moving`, to the tangent of its result."""
    builder = Builder()
    inputs = list(map(builder.copy_input, f.program.inputs))
    own = dict(zip(f.captured, inputs[len(inputs) - len(f.captured) :], strict=True))
    seeds = {x: builder.add_input(f"d_{x.name}", x.shape, x.is_complex) for x in moving}
    tangents: Tangents = {own[each]: seed for each, seed in seeds.items() if each in own}
    (value,) = builder.call(f.program, *inputs)
    push_forward(builder, on_paths_to([value], builder.statements), tangents)
    return builder.finish("change", [tangents.get(value) or builder.broadcast(ZERO, value.shape)])
