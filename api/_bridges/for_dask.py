"""Dask. Each block of the batch is one call, and a shared input's gradients are then added up."""

import itertools
import math
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from symkern._bridges.flat import FlatRequest, request_for
from symkern.core.errors import DTypeError, ShapeError
from symkern.core.interface import Mode
from symkern.runtime import threads
from symkern.runtime.arguments import Array, Inputs, broadcast_shapes
from symkern.runtime.engine import Engine
from symkern.runtime.requests import Request


def lazy_results(
    engine: Engine,
    request: Request,
    inputs: Any,
    params: dict[str, Any],
    cotangents: Any,
    tangents: Any,
    wrt: Any,
) -> list[Any]:
    """The same checks as an eager call makes, on stand-ins, and then a graph."""
    checker, name = engine.checker, engine.interface.name
    if request.is_jacobian:
        raise DTypeError(f"{name}: a Jacobian takes no Dask array. Compute it, or use map_blocks.")
    checked = checker.inputs(_stand_in(name, inputs), params)
    engine.kernels.require(request.mode)
    interface = checked.interface
    arrays = [
        _lazy(given, array).astype(array.dtype if slot.is_integer else slot.dtype_in(checked.dtype))
        for given, array, slot in zip(inputs, checked.arrays, interface.inputs, strict=True)
    ]
    whole = checker.seeds(request, checked, _stand_in(name, cotangents), _stand_in(name, tangents))
    pulled, pushed = (
        {at: _lazy(given[at], seed) for at, seed in enumerate(seeds) if seed is not None}
        for given, seeds in zip((cotangents, tangents), whole, strict=True)
    )
    lazy: list[Any] = []
    if request.with_value:
        lazy += _graph(engine, FlatRequest(Mode.FORWARD), arrays, params, checked)
    if request.mode is not Mode.FORWARD:
        wanted = list(set(checker.wrt(wrt))) if request.mode.takes_cotangents else []
        flat, arguments = request_for(request.mode, arrays, pulled, pushed, wanted)
        lazy += _graph(engine, flat, arguments, params, checked)
    return lazy


def _stand_in(op: str, group: Any) -> Any:
    def of(value: Any) -> Any:
        if any(map(math.isnan, value.shape)):
            raise ShapeError(
                f"{op}: a Dask array has unknown chunk sizes. Call compute_chunk_sizes()."
            )
        return np.broadcast_to(np.zeros((), value.dtype), value.shape)

    if not isinstance(group, (tuple, list)):
        return group  # The checker refuses it.
    return [of(each) if isinstance(each, da.Array) else each for each in group]


def _lazy(given: Any, checked: Array) -> Any:
    if isinstance(given, da.Array):
        return da.broadcast_to(given, checked.shape)
    return da.from_array(checked, chunks=-1)


def _block(
    engine: Engine, request: FlatRequest, params: dict[str, Any], *blocks: Array
) -> list[Array]:
    with threads.on_this_thread_alone():
        return request.run(engine, blocks, params)


def _graph(
    engine: Engine,
    request: FlatRequest,
    arguments: list[Any],
    params: dict[str, Any],
    checked: Inputs,
) -> list[Any]:
    """A result or None for each output, or for each input."""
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
        partial(_block, engine, request, params),
        batch,
        *indexed,
        concatenate=True,
        meta=np.empty((0,) * rank, object),
        token=interface.name,
    )

    lazy = [None] * len(interface.inputs if request.mode.takes_cotangents else interface.outputs)
    shapes = request.result_shapes(interface, [x.shape for x in arguments], broadcast_shapes)
    for position, (at, slot) in enumerate(request.result_slots(interface).items()):
        shape, dtype = shapes[position], slot.dtype_in(checked.dtype)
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
        lazy[at] = parts[(0,) * missing] if missing else parts
    return lazy


def _pick(position: int, missing_axes: int, results: list[Array]) -> Array:
    return results[position].reshape((1,) * missing_axes + results[position].shape)
