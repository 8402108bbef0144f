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
from symkern.symbolic.solvers.sensitivity import implicitly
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

    def advance(old: _Search) -> _Search:
        x = old.x - old.damping * old.step
        value = residual(x)
        remaining = size(value)
        step = either(at_most(remaining, 0), 0 * value, _divided_by_slope(residual, x, value))
        length, earlier = size(step), size(old.step)
        progress = some(
            below(remaining, old.residual),
            # One equation's noise may hide another's residual, and rounding a steep start's fall.
            every(below(2 * length, earlier), at_most(remaining, 2 * old.residual)),
            every(below(4 * earlier, length), at_most(remaining, old.residual)),
        )
        accepted = some(at_most(sp.oo, old.residual), every(progress, below(length, sp.oo)))
        # The next step would be shorter by at least this ratio again. Near a pole it is above 1.
        ratio = length / (old.damping * earlier)
        is_last = _is_negligible(
            step * ratio if tol is None else step, x, sp.Max(chosen, epsilon())
        )
        has_arrived = some(at_most(remaining, 0), every(below(ratio, 0.9), is_last))
        return _Search(
            either(accepted, x, old.x),
            either(accepted, step, old.step),
            either(accepted, 1, old.damping / 2),
            either(accepted, remaining, old.residual),
            _chosen(accepted, has_arrived, _is_at_noise(old)),
        )

    def goes_on(state: _Search) -> Any:
        return every(unless(state.converged), below(size(state.step), sp.oo))

    start = _Search(residual.start, _zeros_like(residual.start), 1.0, sp.oo, sp.false)
    end = search("root", goes_on, advance, start, step_limit(max_steps) + 1, chosen)
    x = end.x - either(below(end.damping, 1), 0, end.step)
    x = checked(x, end.converged, every(unless(end.converged), is_number(end.residual)))
    return implicitly(x, residual, lambda at, change: -_divided_by_slope(residual, at, change))


def _is_at_noise(state: _Search) -> Any:
    """After a step that was no progress: whether it is short, and no part of it can be either.
    An entry near 0 has no digits of its own, and gets a floor once ten halvings have failed."""
    floor = epsilon() ** 0.75 + 16 * epsilon() * size(state.x)
    is_short = _is_negligible(state.step, state.x, sp.sqrt(epsilon()), floor)
    floor = either(below(state.damping, 1e-3), floor, 0)
    return every(is_short, _is_negligible(state.damping * state.step, state.x, epsilon(), floor))


def _chosen(test: Any, p: Any, q: Any) -> Any:
    return some(every(test, p), every(unless(test), q))


def _zeros_like(x: Any) -> Any:
    return sp.ZeroMatrix(*x.shape) if x.is_Matrix else sp.Float(0)


def _is_negligible(step: Any, x: Any, relative: Any, absolute: Any = 0) -> Any:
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
    anchor: Any
    """x after that."""
    patience: Any
    """The steps that are left for a shorter one."""
    count: Any
    scale: Any
    """The size of the first iterate, by which to know a fixed point at 0."""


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
            either(is_shortest, x, old.anchor),
            either(is_shortest, 8 + old.count / 4, old.patience - 1),
            old.count + 1,
            either(at_most(old.count, 0), size(x), old.scale),
        )

    def has_converged(state: _Iteration) -> Any:
        scale = size(state.x)
        is_short = at_most(state.change, sp.Max(chosen, 16 * epsilon()) * scale)
        # Steps that do not shrink are noise if they are small, and lead nowhere.
        is_noise = every(
            below(state.patience, 0),
            at_most(state.change, sp.sqrt(epsilon()) * scale),
            at_most(size(state.x - state.anchor), 3 * state.change),
        )
        return every(some(is_short, is_noise), below(scale, sp.oo))

    def goes_on(state: _Iteration) -> Any:
        return every(unless(has_converged(state)), is_number(state.change))

    start = _Iteration(mapping.start, sp.oo, sp.oo, mapping.start, 8.0, 0.0, 0.0)
    end = search("fixed_point", goes_on, advance, start, limit, chosen)
    has_vanished = below(size(end.x) + end.change, epsilon() ** 2 * end.scale)
    is_good, entries = some(has_converged(end), has_vanished), entry_count(shape_of(end.x))
    x = checked(end.x, is_good, every(unless(is_good), is_number(end.change)))
    if entries.is_Integer and entries <= _LARGEST_DENSE and not mapping.is_complex:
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
    left, power = search(
        "series", lingers, lambda s: (times_J(s[0]), s[1] + 1), (probe, 0), limit, 0.0
    )
    total, _ = scan(
        lambda s, _: (b + times_J(s), None), b, arange(2 * limit + 1), length=2 * power + 1
    )
    return total * either(at_most(size(left), sp.sqrt(epsilon())), 1, sp.nan)
