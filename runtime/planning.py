"""From a request and the layouts of its arguments to a job. No array is read or allocated."""

import math
from collections.abc import Sequence

import numpy as np

from symkern.core.interface import Mode
from symkern.runtime._driver import Job, Role
from symkern.runtime.arguments import Checker, Shape, broadcast_shapes
from symkern.runtime.kernels import KernelSet
from symkern.runtime.layouts import Layout, Layouts
from symkern.runtime.matrices import plan_hessian, plan_jacobians
from symkern.runtime.planner import (
    Operand,
    Pass,
    Planner,
    Scatter,
    Scattering,
    operand,
    operands,
    real_numbers,
)
from symkern.runtime.requests import Request
from symkern.runtime.sparse import plan_sparse


def plan(checker: Checker, kernels: KernelSet, request: Request, layouts: Layouts) -> Job:
    planner = Planner(
        checker, kernels.compiled if request.sparse else kernels, request.mode, layouts
    )
    outputs = planner.outputs(planner.shapes.batch) if request.with_value else []
    if request.sparse:
        plan_sparse(planner, request, request.sparse)
    elif request.is_jacobian:
        plan_jacobians(planner, request, outputs)
    elif request.is_matrix:
        plan_hessian(planner, request.wanted)
    elif request.mode is Mode.FORWARD:
        retained = _room_to_retain(planner) if request.retains else None
        planner.sweep(planner.shapes.batch, [planner.forward(outputs)], retained=retained)
    else:
        _derivative(planner, request, outputs)
    return planner.job()


def _room_to_retain(planner: Planner) -> Layout | None:
    """None with loops, whose tapes for a whole batch would take far more memory than the inputs."""
    batch = planner.shapes.batch
    if planner.interface.has_loops or not math.prod(batch):
        return None
    planner.need = planner.need._replace(mode=Mode.VJP)
    size = planner.launch(batch).launcher.retained_bytes(math.prod(batch))
    return planner.new_result((size,), np.dtype(np.uint8))


def _usable_retained(planner: Planner, batch: Shape) -> Layout | None:
    """Only the kernel that wrote it can read it, and a jit op has another one for the jvp."""
    if not any(planner.layouts.retained) or batch != planner.shapes.batch:
        return None
    need, sizes = planner.need._replace(mode=Mode.VJP), planner.shapes.sizes
    writer = planner.kernels.launch(need, sizes, math.prod(batch)).kernel
    return planner.layouts.retained[0] if writer == planner.launch(batch).kernel else None


def _derivative(planner: Planner, request: Request, outputs: Sequence[Layout | None]) -> None:
    """A jvp, a vjp or an hvp. Its seeds may have a larger batch than the inputs."""
    mode, layouts, interface, shapes = (
        request.mode,
        planner.layouts,
        planner.interface,
        planner.shapes,
    )
    batch = shapes.batch
    tangents = [
        seed.taken_like(x) if seed and not seed.rows else seed
        for seed, x in zip(layouts.tangents, layouts.inputs, strict=False)
    ]
    for seeds, items in (layouts.cotangents, shapes.outputs), (tangents, shapes.inputs):
        for seed, item in zip(seeds, items, strict=False):
            if seed and (own := seed.shape[: len(seed.shape) - len(item)]) != batch:
                batch = broadcast_shapes(batch, own)
    if mode.takes_cotangents:
        pairs = enumerate(zip(interface.inputs, layouts.inputs, strict=True))
        results = [
            planner.result(slot, x.gradient_shape, at in request.wanted) for at, (slot, x) in pairs
        ]
    else:
        results = planner.outputs(batch, tangents=True)

    is_zero = not (math.prod(batch) and any(results)) or not all(
        any(seeds) for seeds in (layouts.cotangents, layouts.tangents) if seeds
    )
    if outputs and (is_zero or batch != shapes.batch):
        planner.sweep(shapes.batch, [planner.forward(outputs)])
        outputs = ()
    if is_zero:
        planner.zero(results)
        return
    if mode.takes_tangents:
        sources = operands(tangents, interface.inputs, Role.SOURCE)
    else:
        sources = operands(layouts.cotangents, interface.outputs, Role.SOURCE)
    if mode.takes_cotangents:
        written, segment_items, scattering = _gradients(planner, results, batch)
    else:
        written = operands(results, interface.outputs, Role.RESULT)
        segment_items, scattering = 0, None
    passes = [planner.forward(outputs), Pass(mode, sources, written)]
    retained = _usable_retained(planner, batch)
    planner.sweep(batch, passes, segment_items, retained, scattering=scattering)


def _gradients(
    planner: Planner, results: Sequence[Layout | None], batch: Shape
) -> tuple[list[Operand], int, Scattering | None]:
    """Their operands, and the items in a segment. A taken input's is scattered. An input that
    several items share gets a sum. So does the table of a single item, which spares each lane a
    copy."""
    items, slots, shapes = math.prod(batch), planner.interface.inputs, planner.shapes.inputs
    alone = planner.launch(batch).kernel.entry.table_gradients if items == 1 else ()
    inputs, summed, taken = planner.layouts.inputs, {}, {}
    for at, each in enumerate(results):
        if each and inputs[at].rows:
            taken[at] = each
        elif each and (at in alone or math.prod(each.shape) != items * math.prod(shapes[at])):
            summed[at] = each
    entries = sum(math.prod(each.shape) for each in summed.values())
    segment_items = planner.segment_items(batch, 8 * entries, repeats=3)
    written = operands(results, slots, Role.RESULT)
    for at, each in summed.items():
        sums = planner.partial_sums(each, -(-items // segment_items))
        written[at] = operand(sums, slots[at], Role.TOTAL)
    if not taken:
        return written, segment_items, None

    dtypes = {at: slots[at].dtype_in(planner.layouts.dtype) for at in taken}
    numbers = sum(real_numbers(shapes[at], dtype) for at, dtype in dtypes.items())
    scattering = planner.scattering(batch, numbers, segment_items)
    for at, each in taken.items():
        held, start = scattering.hold(shapes[at], dtypes[at])
        sums = planner.running_sum(each).taken_like(inputs[at])
        written[at] = operand(held, slots[at], Role.RESULT)
        scattering.scatters.append(Scatter(sums, start, rank=len(shapes[at])))
    return written, segment_items, scattering
