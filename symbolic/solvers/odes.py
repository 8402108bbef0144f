"""Initial value problems, with adaptive steps. The derivatives are those of the steps taken."""

from collections.abc import Callable
from typing import Any, NamedTuple

import sympy as sp

from symkern.core.errors import DefinitionError
from symkern.symbolic.language.arrays import arange
from symkern.symbolic.language.derivatives import jvp
from symkern.symbolic.language.functions import flag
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
    some,
    tolerance,
)
from symkern.symbolic.solvers.sensitivity import nudged
from symkern.symbolic.solvers.steppers import Rates, Step, dormand_prince, rodas
from symkern.symbolic.tracing import Stack, as_array, elementwise, reshape
from symkern.symbolic.tracing.bodies import Subroutine

_FIRST_SHARE = 0.01
_SLACK, _STIFF_SLACK = 10, 300
"""How much looser than `rtol` the probe is held. A changing Jacobian stirs up its fast modes."""
_FORCED_STEPS = 2
"""The shortest steps that may miss the tolerance in a row: enough for a jump in f, not a pole."""


class _Progress(NamedTuple):
    y: Any
    probe: Any
    """A small change of y, carried along. Its error counts too: where y rests or moves smoothly,
    its own would allow steps far too long for its derivatives."""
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
    misses: Any
    """Of steps in a row that could be no shorter."""

    def goal(self) -> tuple[Any, Any]:
        """The fraction after the next step, and whether that step is the shortest there is."""
        length, least = (
            magnitudes(self.end - self.start),
            2 * epsilon() * self.done + epsilon() ** 3,
        )
        share = either(at_most(self.proposal, 0), _FIRST_SHARE, self.proposal / length)
        goal = either(at_most(length, 0), 1, sp.Min(self.done + sp.Max(share, least), 1))
        return detached(goal), some(at_most(length, 0), at_most(share, least))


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
    stiff = flag("stiff", stiff)
    times, rtol = real("times", reshape(times, -1)), tolerance("rtol", rtol)
    rates, count = Subroutine("odeint", f, times[0], as_array(y0)), shape_of(times)[0]
    attempt, shape = _attempts(rates, rtol, tolerance("atol", atol), stiff), shape_of(rates.start)

    def advance(now: _Progress) -> tuple[_Progress, Any]:
        (goal, is_shortest), span = now.goal(), now.end - now.start
        h = (goal - now.done) * span
        y, probe, error = attempt(now.start + now.done * span, now.y, now.probe, h)
        misses = either(at_most(error, 1), 0, either(is_shortest, now.misses + 1, now.misses))
        is_forced = every(is_shortest, at_most(misses, _FORCED_STEPS), below(error, sp.oo))
        accepted = some(at_most(error, 1), is_forced)
        arrived, proposal = every(accepted, at_most(1, goal)), magnitudes(h) * _growth(error)
        following = _Progress(
            either(accepted, y, now.y),
            either(accepted, probe, now.probe),
            either(arrived, now.row + 1, now.row),
            either(arrived, now.end, now.start),
            either(arrived, times[sp.Min(now.row + 1, count - 1)], now.end),
            either(arrived, 0, either(accepted, goal, now.done)),
            # A step that was cut short says nothing against the longer one.
            detached(either(arrived, sp.Max(proposal, now.proposal), proposal)),
            error,
            misses,
        )
        parts = (scalars.REAL_PART, scalars.IMAGINARY_PART)[: 1 + rates.is_complex]
        return following, [
            _in_row(exactly(x, either(arrived, y, 0)), now.row, count) for x in parts
        ]

    def goes_on(now: _Progress) -> Any:
        has_time = is_number(now.goal()[0])
        return every(below(now.row, count), at_most(now.misses, _FORCED_STEPS), has_time)

    first = _Progress(rates.start, generic(shape), 0, times[0], times[0], 0.0, 0.0, 0.0, 0.0)
    last, parts = iterate("odeint", goes_on, advance, first, step_limit(max_steps) + count, rtol)
    met_no_nan = is_number(last.error + last.goal()[0])

    def entry(y: Any, row: Any) -> Any:
        return checked(y, below(row, last.row), every(at_most(last.row, row), met_no_nan))

    rows = parts[0] + sp.I * parts[1] if rates.is_complex else parts[0]
    rows = elementwise(entry, rows, arange(count))
    return rows if shape[1:] in ((), (1,)) else Stack(rows, shape)


def _attempts(f: Subroutine, rtol: float, atol: float, stiff: bool) -> Callable[..., Any]:
    """From t, y, the probe and h to the next y and probe, and the error over the tolerance."""
    method, slack = (rodas, _STIFF_SLACK) if stiff else (dormand_prince, _SLACK)
    relative = sp.Max(rtol, 16 * epsilon())
    absolute = atol * (relative / rtol if rtol else 1) + epsilon() ** 4
    # A change of f's parameters may vary with the time where f itself does not, as in p sin t at
    # p = 0. If f has no t, the steps that follow y follow that change too.
    forcing = nudged(f) if f.reads(0) else None

    def attempt(t: Any, y: Any, probe: Any, h: Any) -> tuple[Any, Any, Any]:
        def probe_rates(time: Any, v: Any) -> Any:
            unforced = jvp(lambda at: f(t, at), y, v)[1]
            return unforced + forcing(time, y) if forcing else unforced

        stepper = method(f, t, y, h)
        own, probed = stepper(f, y), stepper(probe_rates, probe)
        shortening = 1 / sp.Max(1, size(probed.y))
        missed = size(probed.error) * shortening * (1 / (slack * relative))
        is_probed = below(missed, sp.oo)  # f may have no derivative here, which y does not need.
        error = sp.Max(_error(y, own, relative, absolute), either(is_probed, missed, 0))
        return own.y, detached(either(is_probed, probed.y * shortening, probe)), detached(error)

    return attempt


def _error(y: Any, step: Step, relative: Any, absolute: Any) -> Any:
    larger = exactly(scalars.MAX, magnitudes(y), magnitudes(step.y))
    allowed = exactly(scalars.ADD, absolute, relative * larger)
    error = largest(exactly(scalars.DIVIDE, magnitudes(step.error), allowed))
    return either(below(size(step.y), sp.oo), error, sp.nan)


# The usual factor is 0.9 error^(-1/5), kept between 0.1 and 10: Hairer, Nørsett and Wanner, Solving
# Ordinary Differential Equations I (1993), II.4. This is close to it, and takes no slow power.
def _growth(error: Any) -> Any:
    factor = 1 / (1.05 * exactly(scalars.SQRT, exactly(scalars.SQRT, error)) + 0.11)
    return either(below(0.1, factor), factor, 0.1)


def _in_row(y: Any, row: Any, count: sp.Expr) -> Any:
    """A matrix of zeros with y in one row. In a sum, kernels add only that."""
    entries = entry_count(shape_of(y))
    values, columns = (reshape(y, -1), arange(entries)) if y.is_Matrix else (y, 0)
    return exactly(Scatter((count, entries)), values, row, columns)
