"""Roots and fixed points. Their derivatives come from the equation, not from the steps."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import sympy as sp

from symkern.symbolic.language.arrays import arange
from symkern.symbolic.language.derivatives import jacobian, jvp
from symkern.symbolic.language.functions import solve
from symkern.symbolic.language.loops import scan, search, step_limit
from symkern.symbolic.programs.shapes import entry_count, shape_of
from symkern.symbolic.solvers.common import (
    at_most,
    below,
    checked,
    either,
    epsilon,
    every,
    generic,
    is_number,
    largest,
    magnitudes,
    size,
    some,
    tolerance,
    unless,
)
from symkern.symbolic.solvers.implicit import implicitly
from symkern.symbolic.tracing import as_array, reshape
from symkern.symbolic.tracing.bodies import Subroutine

Function = Callable[[Any], Any]

_LARGEST_DENSE = 36
"""Entries of a fixed point. Up to it, its derivative takes the whole Jacobian."""


class _Search(NamedTuple):
    x: Any
    step: Any
    """Newton's, from x."""
    damping: Any
    residual: Any
    """Its size at x."""
    converged: Any


def root(f: Function, guess: Any, *, tol: float | None = None, max_steps: Any = 100) -> Any:
    """The x with f(x) = 0, by Newton's method with damping. An item that finds none is bad.

    It ends on a step that changes no entry by more than `tol` times itself, or at rounding noise.
    """
    residual = Subroutine("root", f, as_array(guess))
    chosen = 0.0 if tol is None else tolerance("tol", tol)
    precise = epsilon() ** (2 / 3) if tol is None else sp.Max(chosen, epsilon())

    def advance(old: _Search) -> _Search:
        x = old.x - old.damping * old.step
        value = residual(x)
        remaining = size(value)
        step = either(at_most(remaining, 0), 0 * value, _divided_by_slope(residual, x, value))
        length, earlier, is_first = size(step), size(old.step), at_most(sp.oo, old.residual)
        # A shorter step is progress too, where one equation's noise hides another's residual.
        progress = some(below(remaining, old.residual), below(2 * length, earlier))
        accepted = some(is_first, every(progress, below(length, sp.oo)))
        # Near a pole the steps are short as well, but they grow.
        shrinks = some(at_most(remaining, 0), below(length, 0.9 * earlier))
        floor = epsilon() ** 0.75 + 16 * epsilon() * size(old.x)
        is_noise = _is_negligible(old.step, old.x, sp.sqrt(epsilon()), floor)
        return _Search(
            either(accepted, x, old.x),
            either(accepted, step, old.step),
            either(accepted, 1, old.damping / 2),
            either(accepted, remaining, old.residual),
            _chosen(accepted, every(shrinks, _is_negligible(step, x, precise, 0)), is_noise),
        )

    def goes_on(state: _Search) -> Any:
        return every(unless(state.converged), below(size(state.step), sp.oo))

    start = _Search(residual.start, _zeros_like(residual.start), 1.0, sp.oo, sp.false)
    end = search(goes_on, advance, start, step_limit(max_steps) + 1, chosen)
    x = checked(
        end.x - end.step, end.converged, every(unless(end.converged), is_number(end.residual))
    )
    return implicitly(x, residual, lambda at, change: -_divided_by_slope(residual, at, change))


def _chosen(test: Any, p: Any, q: Any) -> Any:
    return some(every(test, p), every(unless(test), q))


def _zeros_like(x: Any) -> Any:
    return sp.ZeroMatrix(*x.shape) if x.is_Matrix else sp.Float(0)


def _is_negligible(step: Any, x: Any, relative: Any, absolute: Any) -> Any:
    return at_most(largest(magnitudes(step) - relative * magnitudes(x)), absolute)


def _divided_by_slope(f: Function, x: Any, value: Any) -> Any:
    """(∂f/∂x)⁻¹ value. It is NaN for an infinite slope, at which any x would seem to be a root."""
    J = jacobian(f, x)
    if x.is_Matrix:
        return reshape(solve(J, reshape(value, -1)), *x.shape)
    return value / either(below(magnitudes(J[0, 0]), sp.oo), J[0, 0], sp.nan)


class _Iteration(NamedTuple):
    x: Any
    change: Any
    """The size of the last step."""
    least: Any
    """That of the shortest so far."""
    patience: Any
    """The steps that are left for a shorter one."""
    count: Any
    scale: Any
    """The size of the first iterate, for a fixed point at 0."""


def fixed_point(f: Function, guess: Any, *, tol: float | None = None, max_steps: Any = 1000) -> Any:
    """The x with f(x) = x, by iterating f. An item that finds none is bad.

    It ends on a step of at most `tol` times x's largest entry, or at rounding noise.
    """
    mapping, limit = Subroutine("fixed_point", f, as_array(guess)), step_limit(max_steps)
    chosen = 0.0 if tol is None else tolerance("tol", tol)

    def advance(old: _Iteration) -> _Iteration:
        x = mapping(old.x)
        change = size(x - old.x)
        is_shortest = below(change, old.least)
        return _Iteration(
            x,
            change,
            either(is_shortest, change, old.least),
            either(is_shortest, 8 + old.count / 4, old.patience - 1),
            old.count + 1,
            either(at_most(old.count, 0), size(x), old.scale),
        )

    def has_converged(state: _Iteration) -> Any:
        scale, noise = size(state.x), sp.sqrt(epsilon())
        is_short = at_most(
            state.change, sp.Max(chosen, 16 * epsilon()) * (scale + noise * state.scale)
        )
        is_noise = every(below(state.patience, 0), at_most(state.change, noise * scale))
        return every(some(is_short, is_noise), below(scale, sp.oo))

    def goes_on(state: _Iteration) -> Any:
        return every(unless(has_converged(state)), is_number(state.change))

    start = _Iteration(mapping.start, sp.oo, sp.oo, 8.0, 0.0, 0.0)
    end = search(goes_on, advance, start, limit, chosen)
    x, entries = checked(end.x, has_converged(end), goes_on(end)), entry_count(shape_of(end.x))
    if entries.is_Integer and entries <= _LARGEST_DENSE:
        return implicitly(x, mapping, partial(_divided_by_slope, lambda at: at - mapping(at)))
    return implicitly(x, mapping, partial(_neumann_series, mapping, limit))


# (I - J)⁻¹ b = Σ Jᵏ b. The count of terms must not depend on b, or the sum would not be linear in
# it. So it is twice the power at which J takes a generic direction to √ε. Doubling also keeps the
# terms Jᵃ dJ Jᵇ that the second derivative needs where J is nilpotent.
def _neumann_series(f: Function, limit: sp.Expr, x: Any, b: Any) -> Any:
    def times_J(v: Any) -> Any:
        return jvp(f, x, v)[1]

    def lingers(state: tuple[Any, Any]) -> Any:
        return below(sp.sqrt(epsilon()) / 16, size(state[0]))

    probe = 0 * x + generic(shape_of(x))
    left, power = search(lingers, lambda s: (times_J(s[0]), s[1] + 1), (probe, 0), limit, 0.0)
    total, _ = scan(
        lambda s, _: (b + times_J(s), None), b, arange(2 * limit + 1), length=2 * power + 1
    )
    return total * either(at_most(size(left), sp.sqrt(epsilon())), 1, sp.nan)
