"""Dask. Each block of the batch is one call, and a shared input's gradients are then added up."""

import itertools
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from symkern._bridges.flat import FlatRequest, request_for
from symkern.core.errors import DTypeError, ShapeError
from symkern.core.interface import Mode
from symkern.runtime import threads
from symkern.runtime.arguments import Argument, Array, Inputs, Shape, broadcast_shapes
from symkern.runtime.engine import Engine
from symkern.runtime.requests import Request
from symkern.runtime.taken import Taken, parts_of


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
        _lazy(given, array, array.dtype if slot.is_integer else slot.dtype_in(checked.dtype))
        for given, array, slot in zip(inputs, checked.arrays, interface.inputs, strict=True)
    ]
    whole = checker.seeds(request, checked, _stand_in(name, cotangents), _stand_in(name, tangents))
    pulled, pushed = (
        {at: _lazy(given[at], seed) for at, seed in enumerate(seeds) if seed is not None}
        for given, seeds in zip((cotangents, tangents), whole, strict=True)
    )
    pushed = {at: _taken_like(name, seed, arrays[at]) for at, seed in pushed.items()}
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
        if isinstance(value, Taken):
            return Taken(*map(of, parts_of(value)))
        if not isinstance(value, da.Array):
            return value
        if any(map(math.isnan, value.shape)):
            raise ShapeError(
                f"{op}: a Dask array has unknown chunk sizes. Call compute_chunk_sizes()."
            )
        return np.broadcast_to(np.zeros((), value.dtype), value.shape)

    if not isinstance(group, (tuple, list)):
        return group  # The checker refuses it.
    return list(map(of, group))


def _lazy(given: Any, checked: Argument, dtype: Any = None) -> Any:
    if isinstance(checked, Taken):
        return Taken(_lazy(given.table, checked.table, dtype), _lazy(given.index, checked.index))
    if isinstance(given, da.Array):
        return da.broadcast_to(given, checked.shape).astype(dtype or given.dtype)
    return da.from_array(checked, chunks=-1).astype(dtype or checked.dtype)


def _taken_like(op: str, tangent: Any, primal: Any) -> Any:
    if isinstance(tangent, Taken) or not isinstance(primal, Taken):
        return tangent
    if tangent.shape != primal.table.shape:
        raise ShapeError(f"{op}: with Dask, a table's tangent must have no further axes")
    return Taken(tangent, primal.index)


def _block(
    engine: Engine, request: FlatRequest, params: dict[str, Any], taken: list[bool], *blocks: Array
) -> list[Array]:
    parts = iter(blocks)
    arguments = [Taken(next(parts), next(parts)) if each else next(parts) for each in taken]
    with threads.on_this_thread_alone():
        return request.run(engine, arguments, params)


def _in_blocks(array: Any, batch: Shape, own_axes: Iterator[int]) -> tuple[Any, Shape]:
    """An array that starts with these batch axes and is whole along the rest, and all its axes."""
    lengths = enumerate(array.shape)
    whole = {axis: -1 for axis, length in lengths if axis >= len(batch) or length == 1}
    axes = (*batch, *itertools.islice(own_axes, array.ndim - len(batch)))
    return array.rechunk(whole) if whole else array, axes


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
    rank = max(len(x.shape) - len(slot.dims) for x, slot in zip(arguments, slots, strict=True))
    batch = tuple(range(rank))
    indexed: list[Any] = []
    own_axes = itertools.count(rank)
    for array, slot in zip(arguments, slots, strict=True):
        own = batch[rank - (len(array.shape) - len(slot.dims)) :]
        if not isinstance(array, Taken):
            indexed += _in_blocks(array, own, own_axes)
        elif array.index.ndim >= len(own):
            indexed += _in_blocks(array.table, (), own_axes) + _in_blocks(
                array.index, own, own_axes
            )
        else:
            raise ShapeError(
                f"{interface.name}: with Dask, a row of {slot.name}'s table must fit in one item"
            )
    calls = da.blockwise(
        partial(_block, engine, request, params, [isinstance(x, Taken) for x in arguments]),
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
        if request.mode.takes_cotangents and isinstance(arguments[at], Taken):
            shape, missing = arguments[at].table.shape, rank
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
