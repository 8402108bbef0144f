"""Single steps for y′ = f(t, y), each with an estimate of its error.

A method takes f, the time, the state and the step's length. It gives a function that takes that
step for any rates from any start, and is stable for those whose Jacobian is f's.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import sympy as sp
from sympy import Rational as Q

from symkern.symbolic.language.derivatives import jacobian, jvp
from symkern.symbolic.language.functions import solve
from symkern.symbolic.solvers.common import below, either, magnitudes, size
from symkern.symbolic.tracing import reshape

Rates = Callable[[Any, Any], Any]


class Step(NamedTuple):
    y: Any
    error: Any


Stepper = Callable[[Rates, Any], Step]


def _combined(weights: Sequence[Any], slopes: Sequence[Any]) -> Any:
    return reduce(add, (sp.Float(w, 30) * k for w, k in zip(weights, slopes, strict=True) if w))


# Dormand and Prince, "A family of embedded Runge-Kutta formulae" (1980).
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


def dormand_prince(f: Rates, t: Any, y: Any, h: Any) -> Stepper:
    def step(rates: Rates, start: Any) -> Step:
        slopes = [rates(t, start)]
        for node, weights in zip(_NODES, _WEIGHTS, strict=True):
            stage = start + h * _combined(weights, slopes)
            slopes.append(rates(t + sp.Float(node, 30) * h, stage))
        return Step(stage, h * _combined(_ERROR_WEIGHTS, slopes))

    return step


# RODAS, of order 4 and L-stable: Hairer and Wanner, Solving Ordinary Differential Equations II
# (1996), IV.7 and VI.4. Its kin of order 5 takes fewer steps, but estimates no error for y′ = g(t).
# With J = ∂f/∂y, stage i solves
# (I - γhJ) kᵢ = γ (h f(t + cᵢh, y + Σ aᵢⱼ kⱼ) + Σ Cᵢⱼ kⱼ + dᵢ h² ∂f/∂t).
_GAMMA = 0.25
_C_NODES, _D = (0.386, 0.21, 0.63, 1, 1), (-0.1043, 0.1035, -0.0362, 0, 0)
_A = (
    (1.544,),
    (0.9466785280815826, 0.2557011698983284),
    (3.314825187068521, 2.896124015972201, 0.9986419139977817),
    (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895),
    (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895, 1),
)
_C = (
    (-5.6688,),
    (-2.430093356833875, -0.2063599157091915),
    (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
    (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.7089089320616),
    (
        8.083246795921522,
        -7.981132988064893,
        -31.52159432874371,
        16.31930543123136,
        -6.058818238834054,
    ),
)


def rodas(f: Rates, t: Any, y: Any, h: Any) -> Stepper:
    # An infinite slope, as of √t at 0, counts as 0. Short steps of a lower order then get past it.
    J = jacobian(lambda at: f(t, at), y)
    W = sp.Identity(J.rows) - _GAMMA * h * either(below(magnitudes(J), sp.oo), J, 0)

    def step(rates: Rates, start: Any) -> Step:
        trend = jvp(lambda at: rates(at, start), t, 1)[1]
        drift = h * h * either(below(size(trend), sp.oo), trend, 0)

        def stage(c: float, d: float, at: Any, *coupling: Any) -> Any:
            terms = [h * rates(t + c * h, at), *coupling, *[d * drift] * bool(d)]
            k = solve(W, reshape(_GAMMA * reduce(add, terms), -1))
            return reshape(k, *y.shape) if y.is_Matrix else k[0, 0]

        ks = [stage(0, _GAMMA, start)]
        for c, d, a, C in zip(_C_NODES, _D, _A, _C, strict=True):
            at = start + _combined(a, ks)
            ks.append(stage(c, d, at, _combined(C, ks)))
        return Step(at + ks[-1], ks[-1])

    return step
