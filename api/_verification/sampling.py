"""The points at which an op is verified."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from symkern._verification.reference import Point, Reference
from symkern.core.errors import VerificationError
from symkern.core.interface import Interface, Sizes, Slot, format_sizes
from symkern.runtime.op import Op, engine_of
from symkern.symbolic.definitions import domains
from symkern.symbolic.definitions.domains import Array
from symkern.symbolic.programs.shapes import entry_count, resize

_ATTEMPTS = 24
_FEWEST_POINTS, _MOST_POINTS = 2, 12
_BUDGET = 600
"""Entries to compute in mpmath for one size. Cheap programs get more points, for more branches."""


def sampled_points(reference: Reference, sizes: Sizes, rng: np.random.Generator) -> list[Point]:
    """Points inside the domain that float32 holds exactly, so that every dtype can share them."""
    entries = sum(
        int(resize(entry_count(target.shape), sizes)) * primitive.cost
        for target, primitive, _ in reference.forward.statements
    )
    count = min(max(_BUDGET // max(entries, 1), _FEWEST_POINTS), _MOST_POINTS)
    defaults = reference.interface.params
    # A default such as 1 would hide a parameter that is ignored.
    others = {name: 1.125 * value or 0.125 for name, value in defaults.items()}
    points = [_valid_point(reference, sizes, [defaults], rng) for _ in range(count - 1)]
    return [*points, _valid_point(reference, sizes, [others, defaults], rng)]


def _valid_point(
    reference: Reference,
    sizes: Sizes,
    settings: Sequence[Any],
    rng: np.random.Generator,
) -> Point:
    slots, declared = reference.interface.inputs, reference.domain
    # Where nothing is declared, try the ranges that logarithms and roots usually need.
    fallbacks: list[domains.Domain | None] = [
        None,
        None,
        "positive",
        (0.05, 0.95),
        (1.05, 3.0),
        "spd",
    ]
    for params in settings:
        for attempt in range(_ATTEMPTS):
            fallback = fallbacks[attempt % len(fallbacks)]
            inputs = [
                domains.sample(slot, declared.get(slot.name, _fitting(fallback, slot)), sizes, rng)
                for slot in slots
            ]
            rounded = {name: float(_single(np.array(value))) for name, value in params.items()}
            point = seeded(reference.interface, sizes, list(map(_single, inputs)), rounded, rng)
            if all(np.isfinite(each).all() for each in reference.exact(point, "forward")):
                return point
    raise VerificationError(
        f"{reference.interface.name}: no sampled input gave a finite value "
        f"({format_sizes(sizes) or 'fixed size'}). "
        "Declare a `domain` in the definition, or pass inputs through `at`."
    )


def _fitting(domain: domains.Domain | None, slot: Slot) -> domains.Domain | None:
    return "positive" if domain == "spd" and not domains.is_square(slot) else domain


def given_points(
    op: Op, interface: Interface, values: Any, dtype: str, rng: np.random.Generator
) -> list[Point]:
    """Each item of a user's inputs, rounded to the dtype, unless that overflows."""
    checked = engine_of(op).checker.inputs(values, {})
    arrays, shapes, slots = checked.gathered(), checked.shapes, interface.inputs
    if any(slot.is_real and x.dtype.kind == "c" for slot, x in zip(slots, arrays, strict=True)):
        return []
    whole = [
        np.broadcast_to(array, shapes.batch + item)
        for array, item in zip(arrays, shapes.inputs, strict=True)
    ]
    points = []
    for at in np.ndindex(shapes.batch):
        inputs = [
            _rounded(array[at], slot, dtype) for array, slot in zip(whole, slots, strict=True)
        ]
        if all(
            np.array_equal(np.isinf(each), np.isinf(array[at]))
            for each, array in zip(inputs, whole, strict=True)
        ):
            params = {
                name: float(np.finfo(dtype).dtype.type(value)) for name, value in op.params.items()
            }
            points.append(seeded(interface, shapes.sizes, inputs, params, rng))
    return points


def seeded(
    interface: Interface,
    sizes: Sizes,
    inputs: list[Array],
    params: dict[str, float],
    rng: np.random.Generator,
) -> Point:
    tangents, cotangents = (
        {
            at: _single(domains.sample(slot, None, sizes, rng))
            for at, slot in enumerate(slots)
            if slot.differentiable
        }
        for slots in (interface.inputs, interface.outputs)
    )
    return Point(sizes, inputs, params, tangents, cotangents)


def cast(items: Mapping[int, Array], slots: Sequence[Slot], dtype: str) -> list[Any]:
    return [
        np.asarray(items[at], slot.dtype_in(dtype)) if at in items else None
        for at, slot in enumerate(slots)
    ]


def _rounded(item: Any, slot: Slot, dtype: str) -> Array:
    return np.asarray(item, slot.dtype_in(dtype)).astype(slot.dtype_in("float64"))


def _single(array: Array) -> Array:
    """Rounded to float32, unless it is outside that range."""
    if array.dtype.kind == "i":
        return array
    rounded = array.astype("F" if array.dtype.kind == "c" else "f").astype(array.dtype)
    return np.where(np.isclose(rounded, array, rtol=1e-6, atol=0), rounded, array)
