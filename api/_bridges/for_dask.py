"""Dask. Each block of the batch is one call, and a shared input's gradients are then added up."""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from symkern._bridges.requests import Request, request_for
from symkern.core.errors import DTypeError, ShapeError
from symkern.runtime import tasks, threads
from symkern.runtime.arguments import Array
from symkern.runtime.op import Op
from symkern.runtime.shortcuts import Task

_MODES: dict[Task, tuple[str, ...]] = {
    tasks.value: ("forward",),
    tasks.value_and_jvp: ("forward", "jvp"),
    tasks.vjp: ("vjp",),
    tasks.value_and_vjp: ("forward", "vjp"),
    tasks.hvp: ("hvp",),
}


def lazy_results(
    op: Op, task: Task, inputs: Any, seeds: Any, wrt: Any, params: dict[str, Any]
) -> list[Any]:
    """The same checks as an eager call makes, on stand-ins, and then a graph."""
    if task not in _MODES:
        raise DTypeError(
            f"{op.name}: a Jacobian takes no Dask array. Compute it, or use map_blocks."
        )
    checker = op._checker
    checker.count("inputs", inputs, op.input_schema)
    checked = checker.inputs([_stand_in(op, each) for each in inputs], params)
    interface, shapes = checked.interface, checked.shapes
    arrays = [
        _lazy(given, array).astype(checked.dtype_of(slot))
        for given, array, slot in zip(inputs, checked.arrays, interface.inputs, strict=True)
    ]

    def whole(what: str, given: Any, slots: Sequence[Any], items: Any) -> dict[int, Any]:
        checker.count(f"{what}s", given, slots)
        stand_ins = [_stand_in(op, each) for each in given]
        converted, _ = checker.seeds(what, stand_ins, slots, items, shapes.batch)
        return {at: _lazy(given[at], seed) for at, seed in enumerate(converted) if seed is not None}

    results: list[Any] = []
    for mode in _MODES[task]:
        op._require(mode)
        cotangents, tangents, wanted = {}, {}, []
        if mode in ("vjp", "hvp"):
            given = seeds[: op.num_outputs] if mode == "hvp" else seeds
            cotangents = whole("cotangent", given, interface.outputs, shapes.outputs)
            wanted = list(set(checker.wrt(wrt)))
        if mode in ("jvp", "hvp"):
            given = seeds[op.num_outputs :] if mode == "hvp" else seeds
            tangents = whole("tangent", given, interface.inputs, shapes.inputs)
        request, arguments = request_for(mode, arrays, cotangents, tangents, wanted)
        found = _graph(op, request, arguments, params, checked)
        results += map(
            found.get, range(op.num_inputs if request.gives_gradients else op.num_outputs)
        )
    return results


def _stand_in(op: Op, value: Any) -> Any:
    if not isinstance(value, da.Array):
        return value
    if any(map(math.isnan, value.shape)):
        raise ShapeError(
            f"{op.name}: a Dask array has unknown chunk sizes. Call compute_chunk_sizes()."
        )
    return np.broadcast_to(np.zeros((), value.dtype), value.shape)


def _lazy(given: Any, checked: Array) -> Any:
    if isinstance(given, da.Array):
        return da.broadcast_to(given, checked.shape)
    return da.from_array(checked, chunks=-1)


def _block(op: Op, request: Request, params: dict[str, Any], *blocks: Array) -> list[Array]:
    with threads.on_this_thread_alone():
        return request.run(op, blocks, params)


def _graph(
    op: Op, request: Request, arguments: list[Any], params: dict[str, Any], checked: Any
) -> dict[int, Any]:
    interface = checked.interface
    slots = request.argument_slots(interface)
    rank = max(x.ndim - len(slot.dims) for x, slot in zip(arguments, slots, strict=True))
    batch = tuple(range(rank))
    indexed: list[Any] = []
    own_axes = itertools.count(rank)
    for array, slot in zip(arguments, slots, strict=True):
        split = array.ndim - len(slot.dims)
        whole = {
            axis: -1 for axis, length in enumerate(array.shape) if axis >= split or length == 1
        }
        array = array.rechunk(whole) if whole else array
        indexed += [
            array,
            (*batch[rank - split :], *(next(own_axes) for _ in slot.dims)),
        ]
    calls = da.blockwise(
        partial(_block, op, request, params),
        batch,
        *indexed,
        concatenate=True,
        meta=np.empty((0,) * rank, object),
        token=op.name,
    )

    results = {}
    shapes = request.result_shapes(interface, [x.shape for x in arguments], np.broadcast_shapes)
    for position, (at, slot) in enumerate(request.result_slots(interface).items()):
        shape, dtype = shapes[position], checked.dtype_of(slot)
        missing = rank + len(slot.dims) - len(shape)
        padded = (1,) * missing + shape
        summed = tuple(axis for axis in batch if padded[axis] != calls.shape[axis])
        parts = da.blockwise(
            partial(_pick, position, missing),
            tuple(range(len(padded))),
            calls,
            batch,
            new_axes=dict(enumerate(padded[rank:], rank)),
            adjust_chunks=dict.fromkeys(summed, 1),
            meta=np.empty((0,) * len(padded), dtype),
        )
        if summed:
            parts = parts.sum(summed, np.promote_types(dtype, float), keepdims=True).astype(dtype)
        results[at] = parts[(0,) * missing] if missing else parts
    return results


def _pick(position: int, missing_axes: int, results: list[Array]) -> Array:
    return results[position].reshape((1,) * missing_axes + results[position].shape)
