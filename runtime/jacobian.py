"""Dense Jacobians and Hessians: from a kernel that writes them whole, or else from one forward
pass and a linear pass for each column or row."""

import builtins
import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from symkern.core.errors import DTypeError, ParamError
from symkern.core.interface import Slot
from symkern.runtime.arguments import Array, Shape
from symkern.runtime.evaluation import (
    RESULT,
    SOURCE,
    TOTAL,
    Evaluation,
    Jacobians,
    Operand,
    Pass,
    Results,
    operand,
    total,
)
from symkern.runtime.memory import allocate


class Jacobian:
    """The derivative of one output: a row-major block for each item of the batch."""

    __slots__ = ("array", "value")

    def __init__(self, array: Array, value: Array) -> None:
        self.array = array
        """Of shape ``batch + (output_size, wrt_size)``, in C order."""
        self.value = value
        """The output itself."""

    @property
    def output_size(self) -> int:
        return int(self.array.shape[-2])

    @property
    def wrt_size(self) -> int:
        return int(self.array.shape[-1])

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype

    @property
    def bytes(self) -> builtins.bytes:
        """A copy of the entries' bytes, in row-major order."""
        return self.array.tobytes()

    def as_f64(self) -> Array:
        """A flat view of a float64 Jacobian."""
        return self._flat("float64")

    def as_f32(self) -> Array:
        """A flat view of a float32 Jacobian."""
        return self._flat("float32")

    def _flat(self, dtype: str) -> Array:
        if self.dtype != dtype:
            raise DTypeError(
                f"the Jacobian is {self.dtype}, not {dtype}. Convert it with .array.astype()."
            )
        return self.array.reshape(-1)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.array, dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        return f"<Jacobian {self.array.shape} {self.dtype}>"


def columns_of(evaluation: Evaluation, wrt: Any, mode: str) -> tuple[list[int], list[int], str]:
    """For a Jacobian: the inputs, the edges of their columns, and the stage to use."""
    inputs, interface = evaluation.inputs, evaluation.interface
    evaluation.checker.option("mode", mode, ("auto", "forward", "reverse"))
    positions, edges = _columns(evaluation, wrt)
    for name in (interface.inputs[at].name for at in positions):
        if name in interface.not_holomorphic_in:
            raise DTypeError(
                f"{interface.name} is not holomorphic in the complex {name}, so it has no "
                "Jacobian. Use jvp and vjp, or define it on the real and imaginary parts."
            )
    if mode == "auto":
        outputs = zip(interface.outputs, inputs.shapes.outputs, strict=True)
        fewer_rows = (
            sum(math.prod(item) for slot, item in outputs if slot.differentiable) <= edges[-1]
        )
        usable = "vjp" in evaluation.modes and (fewer_rows or "jvp" not in evaluation.modes)
        mode = "reverse" if usable else "forward"
    if inputs.dtype.kind == "c" and any(interface.inputs[at].is_real for at in positions):
        mode = "forward"  # A real input's gradient has lost the imaginary part.
    stage = "jvp" if mode == "forward" else "vjp"
    evaluation.require(stage)
    return positions, edges, stage


def new_jacobians(evaluation: Evaluation, columns: int) -> list[Array | None]:
    inputs, interface = evaluation.inputs, evaluation.interface
    return [
        allocate(
            interface.name, (*inputs.shapes.batch, math.prod(item), columns), inputs.dtype_of(slot)
        )
        if slot.differentiable
        else None
        for slot, item in zip(interface.outputs, inputs.shapes.outputs, strict=True)
    ]


def jacobians(evaluation: Evaluation, _: object, option: tuple[Any, str]) -> Results:
    """The outputs, and then their Jacobians."""
    inputs, interface, shapes = evaluation.inputs, evaluation.interface, evaluation.inputs.shapes
    positions, edges, stage = columns_of(evaluation, *option)
    values, arrays = evaluation.new_outputs(), new_jacobians(evaluation, edges[-1])
    if unrolled := evaluation.with_jacobians():
        starts = dict(zip(positions, edges, strict=False))
        columns = tuple(starts.get(at, -1) for at in range(len(interface.inputs))), edges[-1]
        results: list[Operand] = [None if x is None else (x, 2, RESULT, 1) for x in arrays]
        unrolled.run(shapes.batch, values, [], jacobians=Jacobians(results, columns))
        return [*values, *arrays]
    blocks = {
        (output, source): array[..., start:stop]
        for output, array in enumerate(arrays)
        if array is not None
        for source, start, stop in zip(positions, edges, edges[1:], strict=False)
    }
    sides = [
        list(zip(interface.inputs, shapes.inputs, strict=True)),
        list(zip(interface.outputs, shapes.outputs, strict=True)),
    ]
    if stage == "jvp":
        blocks = {(source, output): each.mT for (output, source), each in blocks.items()}
    passes = _passes(stage, blocks, sides if stage == "jvp" else sides[::-1], inputs.dtype)
    evaluation.run(shapes.batch, values, passes)
    if stage == "vjp" and inputs.dtype.kind == "c":
        evaluation.runs = []  # The driver alone cannot repeat this.
        for block in blocks.values():
            np.conjugate(block, out=block)
    return [*values, *arrays]


def hessian(evaluation: Evaluation, cotangents: Sequence[float | None], wrt: Any) -> Array:
    inputs, interface, shapes = evaluation.inputs, evaluation.interface, evaluation.inputs.shapes
    gradient, batch = evaluation.of_gradient(cotangents)
    positions, edges = _columns(evaluation, wrt)
    for slot in (interface.inputs[at] for at in positions):
        if not slot.is_real:
            raise DTypeError(f"{interface.name}: the complex {slot.name} has no Hessian. Use hvp.")
    dtype, square = np.finfo(inputs.dtype).dtype, (edges[-1],) * 2
    items, segment_items = math.prod(batch), 0
    summed = batch != () and all(inputs.arrays[at].shape == shapes.inputs[at] for at in positions)
    if summed:
        segment_items = gradient.segment_items(batch, 8 * math.prod(square), 2 * edges[-1])
        result = allocate(interface.name, (-(-items // segment_items), *square), np.dtype(float))
        result.fill(0)
    else:
        result = allocate(interface.name, batch + square, dtype)
    ranges = dict(zip(positions, map(slice, edges, edges[1:]), strict=True))
    blocks = {(i, j): result[..., ranges[i], ranges[j]] for i in positions for j in positions}
    side = list(zip(interface.inputs, shapes.inputs, strict=True))
    passes = _passes("jvp", blocks, [side, side], dtype, TOTAL if summed else RESULT)
    gradient.run(batch, None, passes, segment_items)
    return total(result, dtype) if summed else result


def _columns(evaluation: Evaluation, wrt: Any) -> tuple[list[int], list[int]]:
    """The inputs that `wrt` names, and where the columns of each start and end."""
    positions, items = evaluation.checker.wrt(wrt), evaluation.inputs.shapes.inputs
    if len(set(positions)) < len(positions):
        raise ParamError(f"{evaluation.interface.name}: wrt names an input twice: {wrt!r}")
    return positions, list(accumulate((math.prod(items[at]) for at in positions), initial=0))


def _passes(
    mode: str,
    blocks: dict[tuple[int, int], Array],
    sides: list[list[tuple[Slot, Shape]]],
    dtype: np.dtype[Any],
    role: int = RESULT,
) -> list[Pass]:
    """A pass for each seed. ``blocks[seed, result]`` has a row for each of the seed's entries."""
    passes: list[Pass] = []
    for seed in dict.fromkeys(seed for seed, _ in blocks):
        sources: list[Operand] = [None] * len(sides[0])
        seed_slot, seed_item = sides[0][seed]
        sources[seed] = operand(unit_items(seed_item, np.finfo(dtype).dtype), seed_slot, SOURCE)
        # Splitting an axis never copies, so the results land in the Jacobian.
        results: list[Operand] = [
            operand(block.reshape(block.shape[:-1] + item), slot, role)
            if (block := blocks.get((seed, at))) is not None
            else None
            for at, (slot, item) in enumerate(sides[1])
        ]
        passes.append((mode, sources, results, math.prod(seed_item)))
    return passes


def unit_items(item: Shape, dtype: np.dtype[Any]) -> Array:
    """The rows of an identity matrix as items: windows that slide over a single 1."""
    size = math.prod(item)
    line = np.zeros(2 * size + 1, dtype)
    line[size] = 1
    rows: Array = np.ndarray(
        (size, size), dtype, line, size * dtype.itemsize, (-dtype.itemsize, dtype.itemsize)
    )
    return rows.reshape((size, *item))
