"""The derivative of the solution of an equation, by the implicit function theorem."""

from collections.abc import Callable
from typing import Any

from symkern.symbolic.differentiation.dependence import on_paths_to
from symkern.symbolic.differentiation.tangents import Tangents, push_forward
from symkern.symbolic.primitives.custom import Implicit
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.values import ZERO
from symkern.symbolic.tracing.bodies import Subroutine, trace_for


# With r(x, θ) = 0, dx = -(∂r/∂x)⁻¹ (∂r/∂θ) dθ.
def implicitly(x: Any, f: Subroutine, solve: Callable[[Any, Any], Any]) -> Any:
    """x, with the derivative ``solve(x, (∂f/∂θ) dθ)``, where θ is all that f captures."""
    trace, inverse = trace_for("root"), Subroutine("root", solve, x, x).closure
    captured = dict.fromkeys((*f.closure.captured, *inverse.captured))
    moving = [each for each in captured if not (each.boolean or each.integer)]
    parameters = [*moving, *(each for each in captured if each not in moving)]

    rule = Builder()
    solution = rule.copy_input(f.closure.program.inputs[0])
    own = {each: rule.copy_input(each) for each in parameters}
    tangents: Tangents = {
        own[x]: rule.add_input(f"d_{x.name}", x.shape, x.is_complex) for x in moving
    }
    (value,) = rule.call(f.closure.program, solution, *(own[x] for x in f.closure.captured))
    push_forward(rule, on_paths_to([value], rule.statements), tangents)
    change = tangents.get(value) or rule.broadcast(ZERO, value.shape)
    change = rule.converted(change, solution)
    moved = rule.call(inverse.program, solution, change, *(own[x] for x in inverse.captured))
    implicit = Implicit(rule.finish("implicit", moved), 0, (), exact=True)
    return trace.symbol(trace.builder.apply(implicit, trace.lower(x), *parameters))
