"""The points at which a whole scan is compared with a reference."""

from typing import Any

import numpy as np

from symkern._verification.reference import Point
from symkern._verification.sampling import cast, given_points, seeded
from symkern.core.errors import ShapeError
from symkern.core.interface import Interface, as_numbers
from symkern.runtime.op import engine_of
from symkern.runtime.recurrence import Scan, roles_of
from symkern.runtime.requests import VALUE

_STEPS = 3


def steps_in(scan: Scan, point: Point) -> int:
    return len(point.inputs[roles_of(scan).sequences[0]])


def sampled_sequences(
    scan: Scan, interface: Interface, points: list[Point], dtype: str, rng: np.random.Generator
) -> list[Point]:
    """Each of the step's points starts one, and the next points give its later items.

    A sequence is cut short where its carries leave the step's domain.
    """
    sequences = []
    for start, point in enumerate(points):
        for steps in range(_STEPS, 0, -1):
            inputs = list(point.inputs)
            for at in roles_of(scan).sequences:
                items = [points[(start + step) % len(points)].inputs[at] for step in range(steps)]
                inputs[at] = np.array(items)
            arrays = cast(dict(enumerate(inputs)), interface.inputs, dtype)
            outputs = engine_of(scan).call(VALUE, arrays, point.params)
            if all(np.isfinite(as_numbers(each)).all() for each in outputs):
                break
        sizes = engine_of(scan).checker.inputs(inputs, {}).shapes.sizes
        sequences.append(seeded(interface, sizes, inputs, point.params, rng))
    return sequences


def _takes(scan: Scan, values: Any) -> bool:
    try:
        scan.validate_inputs(*values)
    except ShapeError:
        return False
    return True


def for_the_step(scan: Scan, values: Any) -> Any:
    """Inputs of the scan as a batch of the step's, which all start from the first carries."""
    if not _takes(scan, values):
        return values
    return [
        each if at in roles_of(scan).sequences else np.expand_dims(each, -1 - len(slot.dims))
        for at, (each, slot) in enumerate(zip(values, scan.input_schema, strict=True))
    ]


def given_sequences(
    scan: Scan, interface: Interface, values: Any, dtype: str, rng: np.random.Generator
) -> list[Point]:
    """Inputs of the step are sequences of one item."""
    if not _takes(scan, values):
        values = [
            np.expand_dims(each, -1 - len(slot.dims)) if at in roles_of(scan).sequences else each
            for at, (each, slot) in enumerate(zip(values, scan.step.input_schema, strict=True))
        ]
    return given_points(scan, interface, values, dtype, rng)
