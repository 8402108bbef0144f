"""Plans a whole batch's sparse matrices: the passes for dense blocks, which are then scattered."""

import math

import numpy as np

from symkern.runtime._driver import Role
from symkern.runtime.layouts import Layout
from symkern.runtime.matrices import (
    choose_hessian,
    choose_jacobian,
    hessian_passes,
    jacobian_passes,
)
from symkern.runtime.planner import Planner, Scatter
from symkern.runtime.requests import Request, Sparse


def plan_sparse(planner: Planner, request: Request, sparse: Sparse) -> None:
    dtype = np.finfo(planner.layouts.dtype).dtype
    results = [planner.new_result((entries,), dtype) for entries in sparse.entries]
    if not math.prod(planner.shapes.batch):
        planner.zero(results)
        return
    # Where items differ in their places, those mark the first block of each part of the matrix.
    places = planner.layouts.retained[-1]
    is_marked = bool(places and places.shape[0] > 1)
    sums = [planner.running_sum(x, clears=not (is_marked and x is results[-1])) for x in results]
    (_jacobian if request.is_jacobian else _hessian)(planner, request, sparse, sums)


def _jacobian(planner: Planner, request: Request, sparse: Sparse, sums: list[Layout]) -> None:
    columns, width = choose_jacobian(planner, request)
    batch, item = planner.shapes.batch, planner.shapes.outputs[sparse.output]
    height, dtype = math.prod(item), np.finfo(planner.layouts.dtype).dtype
    places, widths = planner.layouts.retained, sparse.widths
    segment_items = planner.segment_items(batch, 0, 1 + 2 * min(height, width))
    scattering = planner.scattering(batch, height * (width + 1), segment_items)

    outputs: list[Layout | None] = [None] * len(planner.shapes.outputs)
    matrices = outputs.copy()
    matrices[sparse.output], J = scattering.hold((height, width), dtype)
    if sparse.squared:
        outputs[sparse.output], r = scattering.hold(item, dtype)
        scattering.scatters += [
            Scatter(sums[0], r, places[0], (1,), (1,), factors=r, depth=height),
            Scatter(sums[1], J, places[1], (1,), widths, factors=r, depth=height),
            Scatter(sums[2], J, places[2], widths, widths, factors=J, depth=height),
        ]
    else:
        scattering.scatters.append(Scatter(sums[0], J, places[0], (height,), widths))
    passes, whole = jacobian_passes(planner, columns, outputs, matrices)
    planner.sweep(batch, passes, segment_items, columns=whole, scattering=scattering)


def _hessian(planner: Planner, request: Request, sparse: Sparse, sums: list[Layout]) -> None:
    columns, width = choose_hessian(planner, request.wanted)
    batch, widths = planner.shapes.batch, sparse.widths
    segment_items = planner.segment_items(batch, 0, 1 + 2 * width)
    scattering = planner.scattering(batch, width**2, segment_items)
    matrix, H = scattering.hold((width, width), np.finfo(planner.layouts.dtype).dtype)
    scattering.scatters.append(Scatter(sums[0], H, planner.layouts.retained[0], widths, widths))
    passes, whole = hessian_passes(planner, columns, matrix, Role.RESULT)
    planner.sweep(batch, passes, segment_items, columns=whole, scattering=scattering)
