"""A definition's programs in mpmath: the right values, and the checks that need no kernel."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import mpmath
import numpy as np

from symkern.core.interface import MODES, Sizes
from symkern.symbolic.definitions.blueprint import Blueprint
from symkern.symbolic.definitions.domains import Array
from symkern.symbolic.differentiation.linearization import linearize
from symkern.symbolic.primitives.base import Number
from symkern.symbolic.primitives.custom import WithRule
from symkern.symbolic.primitives.nested import While
from symkern.symbolic.primitives.scalars import STOP_GRADIENT
from symkern.symbolic.programs.interpreter import Run, to_mpmath

DIGITS = 50
_STEP_DIGITS = 30
"""A central difference with a step of 1e-30 is wrong by about 1e-60."""
_SOLVER_ALLOWANCE = 100
"""A solver's tolerance holds for one step. The steps add up, and derivatives are less accurate."""
_KINK = 1e-10
"""One-sided differences that disagree by more than this mark a point with no derivative."""


@dataclass(eq=False)
class Point:
    """One item's inputs, with seeds for the inputs and outputs that have derivatives."""

    sizes: Sizes
    inputs: list[Array]
    params: dict[str, float]
    tangents: dict[int, Array]
    cotangents: dict[int, Array]
    runs: dict[str, Run] = field(default_factory=dict)


class Reference:
    def __init__(self, blueprint: Blueprint, field: str, modes: Sequence[str]) -> None:
        self.interface, self.forward = blueprint.variant(field)
        self.domain = blueprint.domain
        # Each mode is checked against those before it, whether or not they have kernels.
        self.derived = derived = MODES[: 1 + max(map(MODES.index, modes))]
        linearization = linearize(self.forward, self.interface, derived)
        self._programs = {mode: linearization.program(mode) for mode in derived}
        primitives = [statement.primitive for statement in self.forward.every_statement()]
        self._stops = STOP_GRADIENT in primitives
        self._solvers = [
            x.tolerance for x in primitives if isinstance(x, While) and x.tolerance is not None
        ]
        self.rule_tolerance = (
            1e-13
            if any(isinstance(each, WithRule) and not each.exact for each in primitives)
            else 1e-20
        )

    def solver_tolerance(self, epsilon: float) -> float:
        """What iterative methods may add to an error, in a precision with this spacing at 1."""
        return max(
            (_SOLVER_ALLOWANCE * max(each, 16 * epsilon) for each in self._solvers), default=0
        )

    def exact(self, point: Point, mode: str) -> list[Array]:
        """The results of a mode, rounded to complex128."""
        return _to_floats(self._run(point, mode).outputs)

    def rounded(self, point: Point, mode: str, bits: int) -> list[Array]:
        """The same, with every operation rounded to this precision."""
        arguments = self._arguments(point, mode)
        with mpmath.workprec(bits):
            return _to_floats(Run(self._programs[mode], point.sizes, arguments).outputs)

    def difference_error(self, point: Point, mode: str) -> float | None:
        """How far the jvp is from differences of the value, or the hvp from those of the vjp.
        None at a kink."""
        run = self._run(point, mode)
        base = "forward" if mode == "jvp" else "vjp"
        magnitudes = [float(np.abs(each).max(initial=0)) or 1.0 for each in point.inputs]
        if not np.isfinite(magnitudes).all():
            return None
        smallest, largest = np.log10(min(*magnitudes, 1.0)), np.log10(max(*magnitudes, 1.0))
        with mpmath.workdps(3 * _STEP_DIGITS + int(largest - smallest)):
            step = mpmath.mpf(10) ** int(smallest - _STEP_DIGITS)
            held = self._moved(point, base, mpmath.mpf(0), None)
            ahead, behind = (self._moved(point, base, x, held).outputs for x in (step, -step))
            middle, results = held.outputs, run.outputs
            # Where the derivative is 0, only rounding noise is left to compare.
            largest_value = _largest(run.values.values())
            noise = 1e-20 * largest_value
            errors = [0.0]
            moving = list(point.cotangents if mode == "jvp" else range(len(middle)))
            for at, tangent in zip(moving, results[len(results) - len(moving) :], strict=True):
                right, left = (ahead[at] - middle[at]) / step, (middle[at] - behind[at]) / step
                scale = _largest([right, left, tangent]) + noise or 1
                jumps = _largest([right]) * step > _KINK * largest_value > 0
                if jumps or not _largest([right - left], keep_nan=True) <= _KINK * scale:
                    return None
                errors.append(
                    float(_largest([(right + left) / 2 - tangent], keep_nan=True) / scale)
                )
        return max(np.nan_to_num(errors, nan=np.inf, posinf=np.inf))  # type: ignore[no-any-return]

    def adjoint_error(self, point: Point) -> float | None:
        """How far Re⟨g, J v⟩ is from Re⟨Jᴴ g, v⟩. None where the jvp is not finite."""
        with mpmath.workdps(DIGITS):
            run = self._run(point, "jvp")
            pushed = _products(point.cotangents, run.outputs[len(self.interface.outputs) :])
            pulled = _products(point.tangents, self._run(point, "vjp").outputs)
            if not all(map(mpmath.isfinite, pushed)):
                return None
            scale = _largest([*pushed, *pulled]) + 1e-20 * _largest(run.values.values()) or 1
            error = abs((mpmath.fsum(pushed) - mpmath.fsum(pulled)).real) / scale
        return float(error) if mpmath.isfinite(error) else float("inf")

    def stops_gradient(self, point: Point) -> bool:
        """Whether a ``stop_gradient`` makes the derivative differ from the value's slope."""
        if not self._stops:
            return False
        held = self._run(point, "forward")
        with mpmath.workdps(DIGITS):
            step = mpmath.mpf(_KINK)
            free, stopped = (self._moved(point, "forward", step, each) for each in (None, held))
            pairs = zip(free.outputs, stopped.outputs, strict=True)
            return any(_largest([a - b]) > step**3 * _largest([a, b]) for a, b in pairs)

    def _run(self, point: Point, mode: str) -> Run:
        if mode not in point.runs:
            arguments = self._arguments(point, mode)
            with mpmath.workdps(DIGITS):
                point.runs[mode] = Run(self._programs[mode], point.sizes, arguments)
        return point.runs[mode]

    def _arguments(self, point: Point, mode: str) -> list[Number]:
        seeds = list(point.tangents.values()) if mode in ("jvp", "hvp") else []
        seeds += point.cotangents.values() if mode in ("vjp", "hvp") else ()
        with mpmath.workdps(DIGITS):
            return list(map(to_mpmath, (*point.inputs, *point.params.values(), *seeds)))

    def _moved(self, point: Point, mode: str, step: Number, held: Run | None) -> Run:
        arguments = self._arguments(point, mode)
        for at, tangent in point.tangents.items():
            arguments[at] = arguments[at] + to_mpmath(tangent) * step
        return Run(self._programs[mode], point.sizes, arguments, held)


def _to_floats(values: Sequence[Number]) -> list[Array]:
    return [np.array(value, dtype=complex).ravel() for value in values]


def _largest(values: Iterable[Number], keep_nan: bool = False) -> Number:
    """The largest finite magnitude; or, if asked and there is anything else, NaN."""
    magnitudes = [abs(entry) for value in values for entry in np.ravel(value).tolist()]
    finite = list(filter(mpmath.isfinite, magnitudes))
    return mpmath.nan if keep_nan and len(finite) < len(magnitudes) else max(finite, default=0)


def _products(seeds: dict[int, Array], results: Sequence[Number]) -> list[Number]:
    pairs = zip(seeds.values(), results, strict=True)
    return [entry for seed, result in pairs for entry in np.ravel(result * to_mpmath(seed.conj()))]
