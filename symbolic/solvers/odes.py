"""Initial value problems, with adaptive steps. The derivatives are those of the steps taken."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import sympy as sp
from sympy import Rational as Q

from symkern.core.errors import DefinitionError
from symkern.symbolic.language.arrays import arange
from symkern.symbolic.language.derivatives import jacobian, jvp
from symkern.symbolic.language.functions import solve
from symkern.symbolic.language.loops import iterate, step_limit
from symkern.symbolic.primitives import scalars
from symkern.symbolic.primitives.tables import Scatter
from symkern.symbolic.programs.shapes import describe_shape, entry_count, shape_of
from symkern.symbolic.solvers.common import (
    at_most,
    below,
    checked,
    detached,
    either,
    epsilon,
    every,
    exactly,
    generic,
    is_number,
    largest,
    magnitudes,
    real,
    size,
    tolerance,
)
from symkern.symbolic.tracing import Stack, as_array, elementwise, reshape
from symkern.symbolic.tracing.bodies import Subroutine

Rates = Callable[[Any, Any], Any]

_FIRST_SHARE = 0.01
_SLACK, _STIFF_SLACK = 10, 300
"""How much looser than `rtol` the probe is held. A changing Jacobian stirs up its fast modes."""


class _Step(NamedTuple):
    y: Any
    error: Any


class _Progress(NamedTuple):
    y: Any
    probe: Any
    """A small change of y, carried along. Its error counts too: where y rests or moves slowly, its
    own would allow steps far too long for its derivatives."""
    row: Any
    """That of the next time."""
    start: Any
    end: Any
    done: Any
    """The fraction of the interval between those two times. Steps are fixed fractions, so they
    stretch with its ends, and an empty interval has its derivative too."""
    proposal: Any
    """The length of the next step, or 0 before the first."""
    error: Any
    """That of the last step, as a multiple of the tolerance."""

    def goal(self) -> Any:
        """The fraction after the next step."""
        length = magnitudes(self.end - self.start)
        share = either(at_most(self.proposal, 0), _FIRST_SHARE, self.proposal / length)
        whole = either(is_number(self.error), 1, sp.nan)  # An empty step cannot be shortened.
        return detached(either(at_most(length, 0), whole, sp.Min(self.done + share, 1)))


def odeint(
    f: Rates,
    y0: Any,
    times: Any,
    *,
    rtol: float = 1e-8,
    atol: float = 1e-10,
    max_steps: Any = 10_000,
    stiff: bool = False,
) -> Any:
    """The solution of y′ = f(t, y) from y0 at ``times[0]``, with a row for each time.

    An item is bad if it needs more than `max_steps`, beside one for each time.
    """
    times = as_array(times)
    if 1 not in shape_of(times):
        raise DefinitionError(f"times is a vector, and got {describe_shape(shape_of(times))}")
    if not isinstance(stiff, bool):
        raise DefinitionError(f"stiff is True or False, got {stiff!r}")
    times = real("times", reshape(times, -1))
    rates, count = Subroutine("odeint", f, times[0], as_array(y0)), shape_of(times)[0]
    method, slack = (_rodas, _STIFF_SLACK) if stiff else (_dormand_prince, _SLACK)
    shape = shape_of(rates.start)
    rtol, atol = tolerance("rtol", rtol), tolerance("atol", atol)
    relative = sp.Max(rtol, 16 * epsilon())
    absolute = atol * (relative / rtol if rtol else 1) + epsilon() ** 4

    def advance(now: _Progress) -> tuple[_Progress, Any]:
        goal, span = now.goal(), now.end - now.start
        t, h = now.start + now.done * span, (goal - now.done) * span
        step, probe = method(rates, t, now.y, now.probe, h)
        larger = exactly(scalars.MAX, magnitudes(now.y), magnitudes(step.y))
        scale = exactly(scalars.ADD, absolute, relative * larger)
        own = largest(exactly(scalars.DIVIDE, magnitudes(step.error), scale))
        # f may have no derivative here, and the value must not suffer from that.
        missed = size(probe.error) * (1 / (slack * relative))
        is_probed = below(missed, sp.oo)
        own = either(below(size(step.y), sp.oo), own, sp.nan)
        error = detached(sp.Max(own, either(is_probed, missed, 0)))
        accepted = at_most(error, 1)
        arrived, proposal = every(accepted, at_most(1, goal)), magnitudes(h) * _growth(error)
        shortened = probe.y * (1 / sp.Max(1, size(probe.y)))
        following = _Progress(
            either(accepted, step.y, now.y),
            detached(either(every(accepted, is_probed), shortened, now.probe)),
            either(arrived, now.row + 1, now.row),
            either(arrived, now.end, now.start),
            either(arrived, times[sp.Min(now.row + 1, count - 1)], now.end),
            either(arrived, 0, either(accepted, goal, now.done)),
            # A step that was cut short says nothing against the longer one.
            detached(either(arrived, sp.Max(proposal, now.proposal), proposal)),
            error,
        )
        reached = either(arrived, step.y, 0)
        parts = (scalars.REAL_PART, scalars.IMAGINARY_PART)[: 1 + rates.is_complex]
        return following, [_in_row(exactly(x, reached), now.row, count) for x in parts]

    def goes_on(now: _Progress) -> Any:
        return every(below(now.row, count), below(now.done + epsilon() ** 3, now.goal()))

    first = _Progress(rates.start, generic(shape), 0, times[0], times[0], 0.0, 0.0, 0.0)
    last, parts = iterate(goes_on, advance, first, step_limit(max_steps) + count, rtol)
    met_no_nan = is_number(last.error + last.goal())

    def entry(y: Any, row: Any) -> Any:
        return checked(y, below(row, last.row), every(at_most(last.row, row), met_no_nan))

    rows = elementwise(entry, _combined((1, sp.I)[: len(parts)], parts), arange(count))
    return rows if shape[1:] in ((), (1,)) else Stack(rows, shape)


def _in_row(y: Any, row: Any, count: sp.Expr) -> Any:
    """A matrix of zeros with y in one row. In a sum, kernels add only that."""
    entries = entry_count(shape_of(y))
    values, columns = (reshape(y, -1), arange(entries)) if y.is_Matrix else (y, 0)
    return exactly(Scatter((count, entries)), values, row, columns)


# The usual factor is 0.9 error^(-1/5), kept between 0.1 and 10: Hairer, Nørsett and Wanner, Solving
# Ordinary Differential Equations I (1993), II.4. This is close to it, and takes no slow power.
def _growth(error: Any) -> Any:
    factor = 1 / (1.05 * exactly(scalars.SQRT, exactly(scalars.SQRT, error)) + 0.11)
    return either(below(0.1, factor), factor, 0.1)


def _combined(weights: Sequence[Any], slopes: Sequence[Any]) -> Any:
    return reduce(add, (w * k for w, k in zip(weights, slopes, strict=True) if w))


# Dormand and Prince, "A family of embedded Runge-Kutta formulae" (1980): orders 5 and 4.
_NODES = (Q(1, 5), Q(3, 10), Q(4, 5), Q(8, 9), 1, 1)
_WEIGHTS = (
    (Q(1, 5),),
    (Q(3, 40), Q(9, 40)),
    (Q(44, 45), Q(-56, 15), Q(32, 9)),
    (Q(19372, 6561), Q(-25360, 2187), Q(64448, 6561), Q(-212, 729)),
    (Q(9017, 3168), Q(-355, 33), Q(46732, 5247), Q(49, 176), Q(-5103, 18656)),
    (Q(35, 384), 0, Q(500, 1113), Q(125, 192), Q(-2187, 6784), Q(11, 84)),
)
_ERROR_WEIGHTS = (
    *(Q(71, 57600), 0, Q(-71, 16695), Q(71, 1920)),
    *(Q(-17253, 339200), Q(22, 525), Q(-1, 40)),
)


def _dormand_prince(f: Rates, t: Any, y: Any, probe: Any, h: Any) -> tuple[_Step, _Step]:
    def step(rates: Rates, start: Any) -> _Step:
        slopes = [rates(t, start)]
        for node, weights in zip(_NODES, _WEIGHTS, strict=True):
            stage = start + h * _combined([sp.Float(w, 30) for w in weights], slopes)
            slopes.append(rates(t + float(node) * h, stage))
        return _Step(stage, h * _combined(list(map(float, _ERROR_WEIGHTS)), slopes))

    return step(f, y), step(lambda _, v: jvp(lambda at: f(t, at), y, v)[1], probe)


# RODAS, of orders 4 and 3 and L-stable: Hairer and Wanner, Solving Ordinary Differential
# Equations II (1996), IV.7 and VI.4. Stage i solves
# (I - γhJ) kᵢ = γ (h f(t + cᵢh, y + Σ aᵢⱼ kⱼ) + Σ Cᵢⱼ kⱼ + dᵢ h² ∂f/∂t).
_GAMMA = 0.25
_LAST = (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.6878860361058950)
_STAGES = (  # c, d, a and C
    (0.386, -0.1043, (1.544,), (-5.6688,)),
    (
        0.21,
        0.1035,
        (0.9466785280815826, 0.2557011698983284),
        (-2.430093356833875, -0.2063599157091915),
    ),
    (
        *(0.63, -0.0362),
        (3.314825187068521, 2.896124015972201, 0.9986419139977817),
        (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
    ),
    (1, 0, _LAST, (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.70890893206160)),
    (
        *(1, 0, (*_LAST, 1)),
        (
            8.083246795921522,
            -7.981132988064893,
            -31.52159432874371,
            16.31930543123136,
            -6.058818238834054,
        ),
    ),
)


def _rodas(f: Rates, t: Any, y: Any, probe: Any, h: Any) -> tuple[_Step, _Step]:
    J, drift = jacobian(lambda at: f(t, at), y), jvp(lambda at: f(at, y), t, 1)[1]
    W = sp.Identity(J.rows) - _GAMMA * h * J

    def shaped(column: Any) -> Any:
        return reshape(column, *y.shape) if y.is_Matrix else column[0, 0]

    def step(rates: Rates, start: Any, drifts: bool) -> _Step:
        def stage(c: float, d: float, at: Any, *coupling: Any) -> Any:
            terms = [h * rates(t + c * h, at), *coupling, *[d * h * h * drift] * bool(d and drifts)]
            return shaped(solve(W, reshape(_GAMMA * reduce(add, terms), -1)))

        ks = [stage(0, _GAMMA, start)]
        for c, d, a, C in _STAGES:
            at = start + _combined(a, ks)
            ks.append(stage(c, d, at, _combined(C, ks)))
        return _Step(at + ks[-1], ks[-1])

    return step(f, y, True), step(lambda _, v: shaped(J * reshape(v, -1)), probe, False)
