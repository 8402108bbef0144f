"""Times an op through its public calls."""

import timeit
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from symkern.core.interface import Mode, Sizes, field_of
from symkern.runtime.kernels import Need
from symkern.runtime.op import Op, blueprint_behind, engine_of
from symkern.symbolic.definitions import domains

_DISTINCT_ITEMS = 256
_ROUND_SECONDS = 0.02
_ROUNDS = 5


def time_op(op: Op, sizes: Sizes, dtype: str, batch: int) -> Iterator[dict[str, Any]]:
    """The best time of each mode, on inputs sampled from the op's domain."""
    rng, declared = np.random.default_rng(0), blueprint_behind(op).domain
    interface = engine_of(op).recipe.interfaces[field_of(dtype)]
    picks = np.arange(batch) % _DISTINCT_ITEMS
    inputs = tuple(
        np.array(
            [
                domains.sample(slot, declared.get(slot.name), sizes, rng)
                for _ in range(picks.max() + 1)
            ],
            slot.dtype_in(dtype),
        )[picks]
        for slot in interface.inputs
    )
    tangents = tuple(rng.standard_normal(each.shape).astype(each.dtype) for each in inputs)
    outputs = zip(interface.outputs, op.output_shapes(*(x.shape for x in inputs)), strict=True)
    seeds = [rng.standard_normal(shape).astype(slot.dtype_in(dtype)) for slot, shape in outputs]
    cotangents = seeds[0] if len(seeds) == 1 else seeds
    calls: dict[str, Callable[[], object]] = {
        "forward": lambda: op(*inputs),
        "jvp": lambda: op.jvp(inputs, tangents),
        "vjp": lambda: op.vjp(inputs, cotangents),
        "hvp": lambda: op.hvp(inputs, tangents, cotangents),
    }
    for mode in op.modes:
        with np.errstate(invalid="ignore"):
            seconds = _best(calls[mode])
        need = Need(np.dtype(dtype).char, Mode(mode))
        kernel = engine_of(op).kernels.choose(need, sizes, batch).info
        facts = {"name": op.name, "size": sizes, "dtype": dtype, "mode": mode, "batch": batch}
        yield facts | kernel._asdict() | {"ns_per_item": 1e9 * seconds / batch}


def _best(call: Callable[[], object]) -> float:
    call()
    repeats = max(1, int(_ROUND_SECONDS / timeit.timeit(call, number=1)))
    return min(timeit.repeat(call, number=repeats, repeat=_ROUNDS)) / repeats
