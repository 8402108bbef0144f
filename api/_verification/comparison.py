"""Compares an op with a user's NumPy function, which shares nothing with its Program."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from symkern._verification.differences import Estimate, derivatives
from symkern._verification.reference import Point
from symkern._verification.sampling import cast
from symkern.core.errors import DTypeError, ShapeError, VerificationError
from symkern.core.interface import Interface, as_numbers
from symkern.core.signature import evaluate
from symkern.runtime.op import Op
from symkern.symbolic.definitions.domains import Array

_MARGIN = 10
"""The multiple of the function's estimated error that is allowed."""
_INCONCLUSIVE = 1e-2
"""Differences that are less certain than this confirm nothing."""
_EPSILON = float(np.finfo(float).eps)


class Outcome(NamedTuple):
    error: float
    tolerance: float


class _Pair(NamedTuple):
    """One of the op's results, flat, with the function's, and the size that errors relate to."""

    found: Array
    expected: Estimate
    scale: float


class Expectation:
    """What the function gives at a point, and its derivatives along the point's tangents."""

    def __init__(
        self, f: Callable[..., Any], interface: Interface, point: Point, symmetric: Iterable[int]
    ) -> None:
        # Off the symmetric matrices, two right functions may differ.
        halves = {at: v / 2 for at in symmetric if (v := point.tangents.get(at)) is not None}
        tangents = point.tangents | {at: v + v.conj().mT for at, v in halves.items()}
        self._f, self._interface, self.point = f, interface, replace(point, tangents=tangents)
        self._shapes = [
            tuple(evaluate(dim, point.sizes) for dim in slot.dims) for slot in interface.outputs
        ]
        self._epsilon = _EPSILON
        self._value = self._flat(self._checked(self._first_result()))
        self._estimates = {0: Estimate(self._value, self._rounding_error())}

    def _call(self, inputs: Sequence[Array]) -> Any:
        """On copies, which the function may write to."""
        return self._f(*(np.array(each)[()] for each in inputs), **self.point.params)

    def _first_result(self) -> Any:
        try:
            return self._call(self.point.inputs)
        except Exception as error:
            slots, point = self._interface.inputs, self.point
            arguments = [
                f"{x.name} of shape {np.shape(a)}" for x, a in zip(slots, point.inputs, strict=True)
            ]
            arguments += [f"{name}={value}" for name, value in point.params.items()]
            raise VerificationError(
                f"{self._interface.name}: the reference raised {error!r}. "
                f"It was called with one item: {', '.join(arguments)}."
            ) from error

    def _checked(self, result: Any) -> list[Array]:
        name, slots = self._interface.name, self._interface.outputs
        results = [result] if len(slots) == 1 else result
        if not isinstance(results, (tuple, list)) or len(results) != len(slots):
            given = len(results) if isinstance(results, (tuple, list)) else type(results).__name__
            raise ShapeError(
                f"{name}: the reference must return a tuple of {len(slots)} outputs, got {given}"
            )
        arrays = []
        for slot, shape, each in zip(slots, self._shapes, results, strict=True):
            wanted = f"{name}: the reference must return {slot.name} with shape {shape}"
            try:
                array = np.asarray(each)
            except ValueError as error:
                raise ShapeError(f"{wanted}, got parts of unlike shapes") from error
            if array.dtype.kind not in "biufc":
                raise DTypeError(f"{wanted} as numbers, got {type(each).__name__}")
            if array.shape != shape:
                raise ShapeError(f"{wanted}, got {array.shape}")
            if array.dtype.kind in "fc":
                self._epsilon = max(self._epsilon, float(np.finfo(array.dtype).eps))
            arrays.append(array)
        return arrays

    @staticmethod
    def _flat(arrays: Sequence[Array]) -> Array:
        flat = np.concatenate([each.ravel() for each in arrays])
        return flat.astype(complex if flat.dtype.kind == "c" else float)

    def _nearby(self, inputs: Sequence[Array]) -> Array:
        try:
            return self._flat(self._checked(self._call(inputs)))
        except Exception:  # The step has left the function's domain.
            return np.full_like(self._value, np.nan)

    def _rounding_error(self) -> Array:
        """What a rounding of the inputs does, on the side where there is no jump."""
        inputs = self.point.inputs
        wobbles = [
            0
            if x.dtype.kind == "i"
            else 4 * _EPSILON * np.cos(np.arange(x.size)).reshape(x.shape) * x
            for x in inputs
        ]
        up, down = (
            np.abs(
                self._nearby([x + side * dx for x, dx in zip(inputs, wobbles, strict=True)])
                - self._value
            )
            for side in (1, -1)
        )
        error = np.fmin(up, down) + self._epsilon * np.abs(self._value)
        return np.where(np.isfinite(error), error, 0)

    def _estimate(self, order: int) -> list[Estimate]:
        """For each output."""
        if order not in self._estimates:
            inputs, tangents = self.point.inputs, self.point.tangents
            sizes = [_largest(inputs[at]) or 1.0 for at in tangents]

            def moved(step: float) -> Array:
                return self._nearby(
                    [
                        x + step * tangents[at] if at in tangents else x
                        for at, x in enumerate(inputs)
                    ]
                )

            self._estimates[1], self._estimates[2] = derivatives(
                moved, min([*sizes, 1.0]), max([*sizes, 1.0]), self._epsilon
            )
        edges = np.cumsum([np.prod(shape, dtype=int) for shape in self._shapes])[:-1]
        return list(map(Estimate, *(np.split(each, edges) for each in self._estimates[order])))

    def pairs(self, op: Op, dtype: str, mode: str) -> list[_Pair]:
        point, interface = self.point, self._interface
        inputs = cast(dict(enumerate(point.inputs)), interface.inputs, dtype)
        tangents = cast(point.tangents, interface.inputs, dtype)
        cotangents = cast(point.cotangents, interface.outputs, dtype)
        several = len(cotangents) > 1
        params: dict[str, Any] = point.params
        if mode == "forward":
            values = op(*inputs, **params)
            return list(map(_pair, values if several else [values], self._estimate(0)))
        if mode == "jvp":
            moved = op.jvp(inputs, tangents, **params)[1]
            moved, slopes = moved if several else [moved], self._estimate(1)
            return [_pair(moved[at], slopes[at]) for at in point.cotangents]
        seeds = cotangents if several else cotangents[0]
        if mode == "vjp":
            return [self._projected(op.vjp(inputs, seeds, **params), self._estimate(1))]
        return [self._projected(op.hvp(inputs, tangents, seeds, **params), self._estimate(2))]

    def _projected(self, gradients: Sequence[Any], along: list[Estimate]) -> _Pair:
        """Re⟨gradient, v⟩ against Re⟨g, derivative along v⟩."""
        ours = [np.ravel(gradients[at] * v.conj()) for at, v in self.point.tangents.items()]
        seeds = {at: g.ravel().conj() for at, g in self.point.cotangents.items()}
        theirs = [along[at].value * g for at, g in seeds.items()]
        error = sum(along[at].error @ np.abs(g) for at, g in seeds.items())
        found, expected = (np.array([sum(x.real.sum() for x in side)]) for side in (ours, theirs))
        scale = _largest(np.array([np.abs(each).sum() for each in ours + theirs]))
        return _Pair(found, Estimate(expected, np.array([error])), scale)


def _largest(array: Array) -> float:
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))


def _pair(found: Any, expected: Estimate) -> _Pair:
    found = np.ravel(as_numbers(found))
    return _Pair(found, expected, max(_largest(found), _largest(expected.value)))


def compare(
    op: Op, dtype: str, mode: str, expectations: Sequence[Expectation], tolerance: float
) -> Outcome | None:
    """The comparison that is nearest to failing, or None if differences settle none.

    `tolerance` is the kernel's own. Errors are relative to a result's largest entry at any point.
    """
    outcomes = []
    for pairs in zip(*(each.pairs(op, dtype, mode) for each in expectations), strict=True):
        scale = max(pair.scale for pair in pairs) or 1.0
        for found, (expected, uncertainty), _ in pairs:
            allowed = tolerance + _MARGIN * uncertainty / scale
            errors = _errors(found, expected, dtype) / scale
            if mode != "forward":
                # A finite result can be refuted even by differences that could not confirm it.
                is_refuted = np.where(
                    np.isfinite(errors),
                    errors > allowed,
                    _MARGIN * uncertainty < _INCONCLUSIVE * max(scale, 1.0),
                )
                settled = is_refuted | (allowed < tolerance + _INCONCLUSIVE)
                errors, allowed = errors[settled], allowed[settled]
            if errors.size:
                at = np.argmax(errors / allowed)
                outcomes.append(Outcome(float(errors[at]), float(allowed[at])))
    return worst(outcomes)


def worst(outcomes: Iterable[Outcome | None]) -> Outcome | None:
    return max(filter(None, outcomes), key=lambda each: each.error / each.tolerance, default=None)


def _errors(found: Array, expected: Array, dtype: str) -> Array:
    """NaN agrees with nothing. What the dtype cannot hold is infinite, or may be lost if tiny."""
    excess = np.maximum(np.abs(found - expected) - float(np.finfo(dtype).tiny), 0)
    excess = np.where(np.isnan(excess), np.inf, excess)
    return np.where(found == expected.astype(np.result_type(dtype, "F")), 0.0, excess)
