"""Derivatives of a function in floating point, each with an estimate of its error."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from symkern.symbolic.definitions.domains import Array

_FINEST, _MOST_STEPS = 2.0**-24, 100
_NOISY_STEPS = 5
"""At so many of the finest steps, differences of a smooth function disagree by rounding alone."""
_AGREEMENT = 4


class Estimate(NamedTuple):
    value: Array
    error: Array


def derivatives(
    f: Callable[[float], Array], smallest: float, largest: float, epsilon: float
) -> tuple[Estimate, Estimate]:
    """The first two of a vector at 0, from central differences with Richardson's extrapolation.

    The steps double, up to about `largest` from far below `smallest`, and each entry takes the
    one that suits it. At a kink, the error is as large as the kink.
    """
    finest = np.floor(np.log2(smallest * _FINEST))
    h = np.exp2(np.arange(finest, np.log2(largest))[:_MOST_STEPS])[:, None]
    middle = f(0.0)
    ahead, behind = (np.array([f(side * step) for step in h[:, 0]]) for side in (1, -1))
    slopes, bends = (ahead - behind) / (2 * h), (ahead - middle) + (behind - middle)
    first, second = ((4 * each[:-1] - each[1:]) / 3 for each in (slopes, bends / h**2))
    # What is left of the gap between the two one-sided slopes, as the step goes to 0.
    kinks = np.abs(2 * (bends / h)[:-1] - (bends / h)[1:])[:-1]

    h = h[:-2]
    first_change, second_change = (np.abs(np.diff(each, axis=0)) for each in (first, second))
    noise = np.fmax(
        epsilon * (np.abs(middle) + np.abs(ahead[:-2]) + np.abs(behind[:-2])),
        np.fmax.reduce((first_change * h)[:_NOISY_STEPS]),
    )
    first_error = first_change + kinks + noise / h
    # A jump in the second derivative shows as an error of first order in the slope.
    second_error = second_change + 4 * first_error / h
    return _best(first[:-1], first_error), _best(second[:-1], second_error)


def _best(values: Array, errors: Array) -> Estimate:
    """Long steps can agree with each other and still be wrong, such as on both sides of a peak.
    So a step counts only while those up to it agree with the shorter ones."""
    best = Estimate(np.zeros_like(values[0]), np.full(errors[0].shape, np.inf))
    trusted = np.ones(errors[0].shape, bool)
    for value, error in zip(values, errors, strict=True):
        trusted &= ~(np.abs(value - best.value) > _AGREEMENT * (error + best.error))
        better = trusted & (error < best.error)
        best = Estimate(np.where(better, value, best.value), np.where(better, error, best.error))
    return best
