"""Plans dense Jacobians and Hessians: on a kernel that writes them whole, or else as one forward
pass and a linear pass for each column or row."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np

from symkern.core.errors import DTypeError, ParamError
from symkern.core.interface import Mode
from symkern.runtime._driver import Role
from symkern.runtime.arguments import Shape
from symkern.runtime.layouts import Layout, row_major
from symkern.runtime.planner import Operand, Pass, Planner, operand
from symkern.runtime.requests import Request

Columns = dict[int, range]
"""Those of each input in `wrt`."""
_Passes = tuple[list[Pass], tuple[tuple[int, ...], int] | None]
"""With the `columns` that their sweep takes, if one pass writes the matrices whole."""


def plan_jacobians(planner: Planner, request: Request, outputs: Sequence[Layout | None]) -> None:
    columns, width = choose_jacobian(planner, request)
    batch = planner.shapes.batch
    matrices = [
        planner.result(slot, (*batch, math.prod(item), width), slot.differentiable)
        for slot, item in zip(planner.interface.outputs, planner.shapes.outputs, strict=True)
    ]
    if not math.prod(batch):
        return
    passes, whole = jacobian_passes(planner, columns, outputs, matrices)
    if planner.kernels.is_stepwise:
        _sweep_each(planner, *passes)
    else:
        planner.sweep(batch, passes, columns=whole)


def choose_jacobian(planner: Planner, request: Request) -> tuple[Columns, int]:
    """Tell the planner which kernel it needs. Returns the columns, and their number."""
    columns, width = columns_of(planner, request.wanted)
    mode = _direction(planner, request, width)
    planner.kernels.require(mode)
    planner.need = planner.need._replace(mode=mode, for_jacobians=not planner.interface.has_loops)
    return columns, width


def jacobian_passes(
    planner: Planner,
    columns: Columns,
    outputs: Sequence[Layout | None],
    matrices: Sequence[Layout | None],
) -> _Passes:
    mode, forward = planner.need.mode, planner.forward(outputs)
    if whole := _columns_if_whole(planner, columns):
        results = [*forward.results, *(each and (each, 2, Role.RESULT, "f") for each in matrices)]
        return [forward._replace(results=results)], whole
    blocks = {
        (output, source): matrix.block(range(matrix.shape[-2]), own)
        for output, matrix in enumerate(matrices)
        if matrix
        for source, own in columns.items()
    }
    if mode is Mode.JVP:
        blocks = {(source, output): x.transposed() for (output, source), x in blocks.items()}
    # The vjp gives the rows of the conjugate.
    conjugated = mode is Mode.VJP and planner.layouts.dtype.kind == "c"
    role = Role.CONJUGATED if conjugated else Role.RESULT
    return [forward, *_passes(planner, blocks, role)], None


def _sweep_each(planner: Planner, forward: Pass, *linear: Pass) -> None:
    """Where the driver takes a scan's steps, the time axis has the place of the directions. So
    those become a last batch axis."""
    planner.sweep(planner.shapes.batch, [forward])
    pairs = zip(planner.layouts.inputs, planner.shapes.inputs, strict=True)
    inputs = [each.with_axis_before(item) for each, item in pairs]
    planner.layouts = planner.layouts._replace(inputs=inputs)
    for each in linear:
        passes = [planner.forward(), each._replace(directions=None)]
        planner.sweep(planner.shapes.batch, passes, inner=(each.directions or 0,))


def _direction(planner: Planner, request: Request, width: int) -> Mode:
    interface, modes = planner.interface, planner.kernels.modes
    sources = [interface.inputs[at] for at in request.wanted]
    for name in (slot.name for slot in sources if slot.name in interface.not_holomorphic_in):
        raise DTypeError(
            f"{interface.name} is not holomorphic in the complex {name}, so it has no "
            "Jacobian. Use jvp and vjp, or define it on the real and imaginary parts."
        )
    outputs = zip(interface.outputs, planner.shapes.outputs, strict=True)
    rows = {slot: math.prod(item) for slot, item in outputs if slot.differentiable}
    if planner.layouts.dtype.kind == "c" and any(slot.is_real for slot in (*sources, *rows)):
        return Mode.JVP  # A gradient has its input's type, and a row must have its output's.
    if not request.either_way:
        return request.mode
    reverse = Mode.VJP in modes and (sum(rows.values()) <= width or Mode.JVP not in modes)
    return Mode.VJP if reverse else Mode.JVP


def plan_hessian(planner: Planner, wanted: Sequence[int]) -> None:
    interface, shapes, batch = planner.interface, planner.shapes, planner.shapes.batch
    columns, width = choose_hessian(planner, wanted)
    for slot in (interface.inputs[at] for at in wanted):
        if not slot.is_real:
            raise DTypeError(f"{interface.name}: the complex {slot.name} has no Hessian. Use hvp.")
    inputs, items, segment_items = planner.layouts.inputs, math.prod(batch), 0
    summed = batch != () and all(inputs[at].shape == shapes.inputs[at] for at in wanted)
    shape = (width, width) if summed else (*batch, width, width)
    matrix = planner.new_result(shape, np.finfo(planner.layouts.dtype).dtype)
    if not items:
        planner.zero([matrix])
        return
    if summed:
        segment_items = planner.segment_items(batch, 8 * width**2, 2 * width)
        matrix = planner.partial_sums(matrix, -(-items // segment_items))
    passes, whole = hessian_passes(planner, columns, matrix, Role.TOTAL if summed else Role.RESULT)
    planner.sweep(batch, passes, segment_items, columns=whole)


def choose_hessian(planner: Planner, wanted: Sequence[int]) -> tuple[Columns, int]:
    planner.need = planner.need._replace(for_jacobians=not planner.interface.has_loops)
    return columns_of(planner, wanted)


def hessian_passes(planner: Planner, columns: Columns, matrix: Layout, role: Role) -> _Passes:
    if whole := _columns_if_whole(planner, columns):
        inputs, every = range(len(planner.shapes.inputs)), range(matrix.shape[-1])
        rows: list[Operand] = [
            (matrix.block(columns[at], every), 2, role, "f") if at in columns else None
            for at in inputs
        ]
        return [planner.forward()._replace(results=rows)], whole
    blocks = {(i, j): matrix.block(columns[i], columns[j]) for i in columns for j in columns}
    return [planner.forward(), *_passes(planner, blocks, role)], None


def _columns_if_whole(planner: Planner, columns: Columns) -> tuple[tuple[int, ...], int] | None:
    if not planner.launch(planner.shapes.batch).kernel.entry.has_jacobians:
        return None
    inputs = range(len(planner.shapes.inputs))
    starts = tuple(columns[at].start if at in columns else -1 for at in inputs)
    return starts, sum(map(len, columns.values()))


def columns_of(planner: Planner, wanted: Sequence[int]) -> tuple[Columns, int]:
    """And their number."""
    if len(set(wanted)) < len(wanted):
        names = [planner.interface.inputs[at].name for at in wanted]
        raise ParamError(f"{planner.interface.name}: wrt names an input twice: {names}")
    edges = list(accumulate((math.prod(planner.shapes.inputs[at]) for at in wanted), initial=0))
    return dict(zip(wanted, map(range, edges, edges[1:]), strict=True)), edges[-1]


def _passes(planner: Planner, blocks: dict[tuple[int, int], Layout], role: Role) -> Iterator[Pass]:
    """A pass for each seed. ``blocks[seed, result]`` has a row for each of the seed's entries."""
    mode, interface, shapes = planner.need.mode, planner.interface, planner.shapes
    inputs = list(zip(interface.inputs, shapes.inputs, strict=True))
    outputs = list(zip(interface.outputs, shapes.outputs, strict=True))
    seeds = inputs if mode.takes_tangents else outputs
    for seed in dict.fromkeys(seed for seed, _ in blocks):
        sources: list[Operand] = [None] * len(seeds)
        sources[seed] = operand(_unit_items(planner, seeds[seed][1]), seeds[seed][0], Role.SOURCE)
        results = [
            operand(blocks[seed, at].unflattened(item), slot, role)
            if (seed, at) in blocks
            else None
            for at, (slot, item) in enumerate(inputs if mode.takes_cotangents else outputs)
        ]
        yield Pass(mode, sources, results, math.prod(seeds[seed][1]))


def _unit_items(planner: Planner, item: Shape) -> Layout:
    """The rows of an identity matrix as items: windows that slide over a single 1."""
    size = math.prod(item)
    line = np.zeros(2 * size + 1, np.finfo(planner.layouts.dtype).dtype)
    line[size], step = 1, line.itemsize
    return Layout(line, line.dtype, (size, *item), (-step, *row_major(item, step)), size * step)
