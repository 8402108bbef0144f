"""Measures compiled results against mpmath's, and sets their tolerance."""

from collections.abc import Sequence

import numpy as np

from symkern._verification.reference import Point, Reference
from symkern._verification.report import Row
from symkern.core.interface import as_numbers, is_single
from symkern.symbolic.definitions.domains import Array

_SINGLE_TOLERANCE, _DOUBLE_TOLERANCE = 2e-5, 1e-12
_ROUNDING_ALLOWANCE = 8
"""A formula that cancels may be off by this multiple of what rounding alone does to it."""


def scored(
    reference: Reference,
    mode: str,
    dtype: str,
    label: str,
    found: Sequence[tuple[Point, list[Array]]],
    together: bool = True,
) -> Row:
    """With `together`, errors are relative to a result's largest entry at any of the points."""
    points = list(dict.fromkeys(point for point, _ in found))
    exact = {point: reference.exact(point, mode) for point in points}
    scales = {
        point: _scales([exact[each] for each in (points if together else [point])])
        for point in points
    }
    error = max(_error(results, exact[point], scales[point], dtype) for point, results in found)
    tolerance = _SINGLE_TOLERANCE if is_single(dtype) else _DOUBLE_TOLERANCE
    tolerance += reference.solver_tolerance(float(np.finfo(dtype).eps))
    if error > tolerance:
        bits = np.finfo(dtype).nmant + 1
        unavoidable = max(
            _error(reference.rounded(point, mode, precision), exact[point], scales[point], dtype)
            for point in points
            for precision in (bits, bits - 1)
        )
        tolerance += _ROUNDING_ALLOWANCE * unavoidable if np.isfinite(unavoidable) else 0
    return Row(points[0].sizes, dtype, mode, label, error, tolerance)


def _scales(results: list[list[Array]]) -> list[float]:
    entries = (np.abs(np.concatenate(each)) for each in zip(*results, strict=True))
    return [float(each[np.isfinite(each)].max(initial=0)) or 1.0 for each in entries]


def _error(results: list[Array], exact: list[Array], scales: list[float], dtype: str) -> float:
    """An entry that the dtype cannot hold must not be finite. Underflow is no error."""
    worst = 0.0
    for result, expected, scale in zip(results, exact, scales, strict=True):
        found = np.ravel(as_numbers(result))
        finite = np.isfinite(expected.astype(np.result_type(dtype, "F")))
        if (np.isfinite(found) != finite).any():
            return float("inf")
        excess = np.abs(found - expected)[finite] - float(np.finfo(dtype).tiny)
        worst = max(worst, float(excess.max(initial=0)) / scale)
    return worst
