"""``sk.verify``."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby, product
from typing import Any

import numpy as np

from symkern._building import compile, jit
from symkern._verification.comparison import Expectation, compare, worst
from symkern._verification.reference import Point, Reference
from symkern._verification.report import Report, Row
from symkern._verification.sampling import given_points, sampled_points
from symkern._verification.scoring import scored
from symkern.core.errors import ParamError, ShapeError, VerificationError
from symkern.core.interface import Sizes, Slot, field_of
from symkern.runtime.engine import Engine
from symkern.runtime.jit import Jit
from symkern.runtime.kernels import Kernel
from symkern.runtime.op import Op, blueprint_behind, engine_of, pinned
from symkern.runtime.recurrence import Scan, roles_of
from symkern.runtime.requests import HESSIAN, HVP, JACOBIANS, VALUE, VALUE_AND_JVP, VJP
from symkern.symbolic.definitions.domains import Array, general_sizes, with_lengths
from symkern.symbolic.definitions.options import as_list, dtype_name, requested_sizes

_ADJOINT_TOLERANCE = 1e-25
_REQUESTS = {each.mode.value: each for each in (VALUE, VALUE_AND_JVP, VJP, HVP)}
"""Their results are those of each mode's program."""


def verify(
    op: Op,
    *,
    reference: Callable[..., Any] | None = None,
    sizes: Sequence[Sizes] | None = None,
    dtypes: Sequence[Any] | None = None,
    at: Sequence[Sequence[Any]] = (),
    seed: int = 0,
) -> Report:
    """Compare every kernel that this CPU can run with the op's SymPy programs at 50 digits,
    the symbolic jvp and hvp with differences, and the symbolic vjp with the jvp.

    Those checks start from the traced program. To check the formula too, give as `reference` a
    NumPy function of one item, with the parameters as keywords. Every kernel is then compared
    with its values, and with their differences.

    `sizes` default to the fixed ones and one for the general kernels. `at` adds input tuples.
    """
    if not isinstance(op, Op):
        raise ParamError(f"verify takes an Op, as sk.compile returns, got {type(op).__name__}")
    if reference is not None and not callable(reference):
        raise ParamError(
            f"{op.name}: reference must be a function of one item, got {type(reference).__name__}"
        )
    if isinstance(op, Scan):
        at, op = [_as_sequences(op, each) for each in at], jit(op.definition)
    checks, engine = _Checks(op, reference, seed), engine_of(op)
    built = engine.options.dtypes
    names = built if dtypes is None else list(map(dtype_name, as_list(dtypes)))
    for name in names:
        engine.checker.option("dtype", name, built)
    engine.kernels.complete(names)
    every_kernel = engine.kernels.available
    if isinstance(op, Jit):  # One build has all modes, and far sooner than one for each would.
        added = None if sizes is None else requested_sizes(engine.interface, sizes)
        checks.op = compile(op, sizes=added, dtypes=names)
        every_kernel = [*engine_of(checks.op).kernels.available, *engine.kernels.kernels]
    with np.errstate(all="ignore"):
        for field in dict.fromkeys(map(field_of, names)):
            programs = Reference(blueprint_behind(op), field, op.modes)
            own = [name for name in names if field_of(name) == field]
            kernels = [each for each in every_kernel if each.binary.dtype in own and each.can_run]
            for size, fitting in (
                _default_cases(op, kernels) if sizes is None else _chosen_cases(op, kernels, sizes)
            ):
                try:
                    points = sampled_points(programs, size, checks.rng)
                except VerificationError:
                    if len(at):
                        continue
                    raise
                checks.at_samples(programs, fitting, points)
            for values in at:
                checks.at_inputs(programs, kernels, values)
    if not checks.rows:
        raise VerificationError(
            f"{op.name}: these sizes, dtypes and inputs leave no kernel to verify"
        )
    return Report(op.name, tuple(checks.rows), tuple(checks.symbolic), tuple(checks.compared))


def _as_sequences(scan: Scan, values: Any) -> Any:
    """Inputs of the step are a sequence of one step."""
    try:
        scan.validate_inputs(*values)
    except ShapeError:
        scan.step.validate_inputs(*values)
        return [
            np.expand_dims(each, -1 - len(slot.dims)) if at in roles_of(scan).sequences else each
            for at, (each, slot) in enumerate(zip(values, scan.step.input_schema, strict=True))
        ]
    return values


class _Checks:
    """Collects the rows."""

    def __init__(self, op: Op, f: Callable[..., Any] | None, seed: int) -> None:
        self.op, self._f, self.rng = op, f, np.random.default_rng(seed)
        self.rows: list[Row] = []
        self.symbolic: list[Row] = []
        self.compared: list[Row] = []

    def at_samples(self, programs: Reference, kernels: list[Kernel], points: list[Point]) -> None:
        self.symbolic += _check_rules(programs, points)
        expected = self._expectations(programs, points) if kernels else []
        for kernel in kernels:
            rows = list(_check_kernel(self.op, kernel, programs, points, together=True))
            self.rows += rows
            if expected:
                self._compare(kernel, rows, [expected], programs)

    def at_inputs(self, programs: Reference, kernels: list[Kernel], values: Any) -> None:
        given = partial(given_points, self.op, programs.interface, values, rng=self.rng)
        self.symbolic += _check_rules(programs, given("float64"))
        for dtype in dict.fromkeys(kernel.binary.dtype for kernel in kernels):
            if not (points := given(dtype)):
                continue
            groups = [[each] for each in self._expectations(programs, points)]
            for kernel in _fitting(kernels, points[0].sizes):
                if kernel.binary.dtype == dtype:
                    rows = list(_check_kernel(self.op, kernel, programs, points, together=False))
                    self.rows += rows
                    if groups:
                        self._compare(kernel, rows, groups, programs)

    def _expectations(self, programs: Reference, points: list[Point]) -> list[Expectation]:
        if self._f is None:
            return []
        interface = programs.interface
        symmetric = [
            at
            for at, slot in enumerate(interface.inputs)
            if programs.domain.get(slot.name) in ("symmetric", "spd")
        ]
        return [Expectation(self._f, interface, point, symmetric) for point in points]

    def _compare(
        self, kernel: Kernel, rows: list[Row], groups: list[list[Expectation]], programs: Reference
    ) -> None:
        """For each of the kernel's own rows. The points of a group share the scale of errors."""
        if kernel.entry.has_jacobians:  # One of a jit op, which serves no other call.
            return
        op, points = pinned(self.op, kernel), [each.point for group in groups for each in group]
        # Derivatives are no slopes where the definition asks to leave out a part of them.
        are_slopes = op.supports_autograd and not any(map(programs.stops_gradient, points))
        for row in (row for row in rows if row.mode in (op.modes if are_slopes else ["forward"])):
            found = (compare(op, row.dtype, row.mode, each, row.tolerance) for each in groups)
            if outcome := worst(found):
                label = f"{row.kernel}, against the reference"
                self.compared.append(Row(points[0].sizes, row.dtype, row.mode, label, *outcome))


def _fitting(kernels: list[Kernel], sizes: Sizes) -> list[Kernel]:
    return [kernel for kernel in kernels if kernel.entry.serves(sizes)]


def _default_cases(op: Op, kernels: list[Kernel]) -> Iterator[tuple[Sizes, list[Kernel]]]:
    """Each kernel once."""
    fixed = (kernel.entry.sizes for kernel in kernels)
    for sizes in {repr(each): each for each in fixed}.values():
        fitting = [kernel for kernel in kernels if kernel.entry.sizes == sizes]
        interface = engine_of(op).interface
        yield general_sizes(interface) if sizes is None else with_lengths(interface, sizes), fitting


def _chosen_cases(
    op: Op, kernels: list[Kernel], sizes: Any
) -> Iterator[tuple[Sizes, list[Kernel]]]:
    return (
        (each, _fitting(kernels, each)) for each in requested_sizes(engine_of(op).interface, sizes)
    )


def _check_rules(reference: Reference, points: list[Point]) -> Iterator[Row]:
    for mode in reference.derived[1:]:
        if mode == "vjp":
            against, tolerance = "against the jvp", _ADJOINT_TOLERANCE
            measured = map(reference.adjoint_error, points)
        else:
            against, tolerance = (
                "against differences",
                reference.rule_tolerance + reference.solver_tolerance(0),
            )
            measured = map(partial(reference.difference_error, mode=mode), points)
        if errors := [error for error in measured if error is not None]:
            yield Row(points[0].sizes, "mpmath", mode, against, float(max(errors)), tolerance)


def _check_kernel(
    op: Op, kernel: Kernel, reference: Reference, points: list[Point], together: bool
) -> Iterator[Row]:
    info, dtype = kernel.info, kernel.binary.dtype
    label = f"{info.kind} {info.isa} {f'{info.lanes} lanes' if kernel.entry.in_lanes else 'BLAS'}"
    # A jit op's kernel for Jacobians runs only for a derivative.
    for mode in (x for x in kernel.modes if x != "forward" or not kernel.entry.has_jacobians):
        found = list(_run(engine_of(pinned(op, kernel)), kernel, mode, points))
        yield scored(reference, mode, dtype, label, found, together)


def _run(
    engine: Engine, kernel: Kernel, mode: str, points: list[Point]
) -> Iterator[tuple[Point, list[Array]]]:
    """Each point's results: in every lane, in a partial block, and shared by a whole batch."""
    request, dtype = _REQUESTS[mode], kernel.binary.dtype
    interface = engine.recipe.interfaces[field_of(dtype)]
    for params, group in groupby(points, key=lambda point: point.params):
        chosen = list(group)
        batch = [
            chosen[at % len(chosen)] for at in range(max(2 * kernel.info.lanes + 1, len(chosen)))
        ]
        inputs = _stacked([dict(enumerate(each.inputs)) for each in batch], interface.inputs, dtype)
        tangents = _stacked([each.tangents for each in batch], interface.inputs, dtype)
        cotangents = _stacked([each.cotangents for each in batch], interface.outputs, dtype)
        pulled = cotangents * request.mode.takes_cotangents
        pushed, found = tangents * request.mode.takes_tangents, []
        if not kernel.entry.has_jacobians:
            found.append(_given(engine.call(request, inputs, params, pulled, pushed)))
        orders = {each.entry.order for each in engine.kernels.with_jacobians}
        if mode in ("jvp", "vjp") and 1 in orders:
            found.append(_by_jacobians(engine, inputs, params, pulled, pushed))
        if mode == "hvp" and 2 in orders:
            (hessians,) = engine.call(HESSIAN, inputs, params, pulled, (), None)
            found.append(
                _by_input(engine, inputs, np.einsum("bij,bj->bi", hessians, _flat(pushed)))
            )
        for results, (at, point) in product(found, enumerate(batch)):
            yield point, [result[at] for result in results]
        if mode == "vjp" and not kernel.entry.has_jacobians:
            repeated = [None if each is None else each[[0] * len(batch)] for each in cotangents]
            sums = engine.call(request, [each[0] for each in inputs], params, repeated)
            yield batch[0], [total / len(batch) for total in _given(sums)]


def _stacked(items: list[dict[int, Array]], slots: Sequence[Slot], dtype: str) -> list[Any]:
    return [
        np.array([each[at] for each in items], slot.dtype_in(dtype)) if at in items[0] else None
        for at, slot in enumerate(slots)
    ]


def _given(arrays: Sequence[Array | None]) -> list[Array]:
    return [each for each in arrays if each is not None]


def _by_jacobians(
    engine: Engine, inputs: list[Array], params: dict[str, float], cotangents: Any, tangents: Any
) -> list[Array]:
    """A jvp or a vjp from a kernel that writes whole Jacobians, multiplied in double precision."""
    results, count = engine.call(JACOBIANS["auto"], inputs, params), len(engine.interface.outputs)
    outputs, arrays = results[:count], _given(results[count:])
    seeds = _flat(tangents or cotangents)
    if tangents:
        return outputs + [np.einsum("bij,bj->bi", each, seeds) for each in arrays]
    return _by_input(engine, inputs, np.einsum("bi,bij->bj", seeds, np.hstack(arrays)))


def _flat(seeds: Sequence[Array | None]) -> Array:
    return np.hstack([each.reshape(len(each), -1).astype(float) for each in _given(seeds)])


def _by_input(engine: Engine, inputs: list[Array], gradients: Array) -> list[Array]:
    widths = [
        x[0].size for x, s in zip(inputs, engine.interface.inputs, strict=True) if s.differentiable
    ]
    return np.hsplit(gradients, np.cumsum(widths[:-1], dtype=int))
