"""One op at given inputs: allocates results and hands the passes to the driver."""

import copy
import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from symkern.core.errors import BuildError
from symkern.core.interface import Slot
from symkern.runtime import threads
from symkern.runtime._driver import Memory, Role, Run
from symkern.runtime.arguments import Array, Checker, Inputs, Shape
from symkern.runtime.kernels import KernelSet, Launch
from symkern.runtime.memory import allocate, require_room
from symkern.runtime.reporting import report_invalid

Operand = tuple[Array, int, int, int] | None
"""An array, the number of axes of one item, its Role, and the real numbers in an entry."""
Pass = tuple[str, Sequence[Operand], Sequence[Operand], int | None]
"""A mode, its sources, its results, and the length of their axis of directions if they have one."""


class PartialSums(NamedTuple):
    """A result that is still to be summed over its first axis."""

    array: Array
    dtype: np.dtype[Any]


class Jacobians(NamedTuple):
    """Further results of a kernel that writes them whole."""

    arrays: list[Operand]
    columns: tuple[tuple[int, ...], int]
    """Where each input's start, or -1, and how many there are."""


Results = Sequence[Array | PartialSums | None]

SOURCE, RESULT, TOTAL = map(int, (Role.SOURCE, Role.RESULT, Role.TOTAL))


def operand(array: Array | None, slot: Slot, role: int) -> Operand:
    return None if array is None else (array, len(slot.dims), role, 2 - slot.is_real)


def operands(arrays: Sequence[Array | None], slots: Sequence[Slot], role: int) -> list[Operand]:
    return [operand(array, slot, role) for array, slot in zip(arrays, slots, strict=True)]


def require_mode(op: str, modes: Sequence[str], mode: str) -> None:
    if mode not in modes:
        raise BuildError(
            f"{op} was built without the mode {mode!r}. Add it to `modes` in its definition, or "
            f"call sk.compile(op, modes={(*modes, mode)!r})."
        )


class Evaluation:
    def __init__(
        self, checker: Checker, kernels: KernelSet, modes: Sequence[str], inputs: Inputs
    ) -> None:
        self.checker, self.interface, self.inputs = checker, inputs.interface, inputs
        self.modes = modes
        self.runs: list[tuple[Run, int, list[Pass]]] | None = None
        """If it is a list: what has run, each with the threads that it can use."""
        self.only_planning = False
        self._kernels = kernels
        self._retained: Memory | None = None
        self._cotangents: list[Operand] = []
        self._origin: Evaluation | None = None
        """The one that this is a part of, which reports for both."""
        self._reported = False

    def with_inputs(self, inputs: Inputs) -> "Evaluation":
        """The same call over another batch. What has been reported is not reported again."""
        other = Evaluation(self.checker, self._kernels, self.modes, inputs)
        other._origin = self
        return other

    def anew(self) -> "Evaluation":
        """For a later call at the same inputs, which reports for itself."""
        other = copy.copy(self)
        other._reported = False
        return other

    def require(self, mode: str) -> None:
        require_mode(self.interface.name, self.modes, mode)

    def new_outputs(self) -> list[Array]:
        shapes = self.inputs.shapes
        return [
            allocate(self.interface.name, shapes.batch + item, self.inputs.dtype_of(slot))
            for slot, item in zip(self.interface.outputs, shapes.outputs, strict=True)
        ]

    def value(self, out: Any = None) -> list[Array]:
        if out is None:
            outputs = self.new_outputs()
        else:
            shapes, given = self.inputs.shapes, self.checker.out(out, self.inputs)
            outputs = [
                np.empty(shapes.batch + item, self.inputs.dtype_of(slot))
                if array is None
                else array
                for array, slot, item in zip(
                    given, self.interface.outputs, shapes.outputs, strict=True
                )
            ]
            self._protect_inputs(outputs)
        self.run(self.inputs.shapes.batch, outputs, [])
        return outputs

    def retain(self) -> list[Array]:
        """The value. Later derivatives over the same batch skip the forward stage."""
        outputs, batch = self.new_outputs(), self.inputs.shapes.batch
        self._retained = self._launch(batch).launcher.reserve(math.prod(batch))
        self.run(batch, outputs, [])
        return outputs

    def jvp(self, tangents: Any, outputs: list[Array] | None = None) -> list[Array | None]:
        """The output tangents. The value goes into `outputs`, if given."""
        self.require("jvp")
        interface, shapes = self.interface, self.inputs.shapes
        seeds, batch = self.checker.seeds(
            "tangent", tangents, interface.inputs, shapes.inputs, shapes.batch
        )
        moving = any(seed is not None for seed in seeds)
        results = [
            (np.empty if moving else np.zeros)(batch + item, self.inputs.dtype_of(slot))
            if slot.differentiable
            else None
            for slot, item in zip(interface.outputs, shapes.outputs, strict=True)
        ]
        if outputs and (batch != shapes.batch or not moving):
            self.run(shapes.batch, outputs, [])
            outputs = None
        if moving:
            sources = operands(seeds, interface.inputs, SOURCE)
            self.run(
                batch,
                outputs,
                [("jvp", sources, operands(results, interface.outputs, RESULT), None)],
            )
        return results

    def vjp(self, cotangents: Any, wrt: Any, outputs: list[Array] | None = None) -> Results:
        """The gradients. The value goes into `outputs`, if given."""
        self.require("vjp")
        interface, shapes = self.interface, self.inputs.shapes
        wanted = self.checker.wrt(wrt)
        seeds, batch = self.checker.seeds(
            "cotangent", cotangents, interface.outputs, shapes.outputs, shapes.batch
        )
        return self._gradients(
            "vjp", operands(seeds, interface.outputs, SOURCE), batch, wanted, outputs
        )

    def hvp(self, tangents: Any, cotangents: Any, wrt: Any = None) -> Results:
        gradient, batch = self.of_gradient(cotangents)
        slots, items = self.interface.inputs, self.inputs.shapes.inputs
        seeds, batch = self.checker.seeds("tangent", tangents, slots, items, batch)
        wanted = self.checker.wrt(wrt)
        sources = operands(seeds, slots, SOURCE) if any(gradient._cotangents) else []
        return gradient._gradients("jvp", sources, batch, wanted)

    def of_gradient(self, cotangents: Any) -> tuple["Evaluation", Shape]:
        """The vjp with these cotangents as a function of the inputs, and its batch."""
        self.require("hvp")
        slots, shapes = self.interface.outputs, self.inputs.shapes
        seeds, batch = self.checker.seeds(
            "cotangent", cotangents, slots, shapes.outputs, shapes.batch
        )
        gradient = self._on(self._kernels.second_order)
        gradient._cotangents = operands(seeds, slots, SOURCE)
        return gradient, batch

    def with_jacobians(self) -> "Evaluation | None":
        """The same call on a kernel that writes whole Jacobians, if these sizes have one."""
        dtype, shapes = self.inputs.dtype, self.inputs.shapes
        kernels = self._kernels.for_jacobians(dtype.name, shapes.sizes, math.prod(shapes.batch))
        return self._on(kernels) if kernels else None

    def _on(self, kernels: KernelSet) -> "Evaluation":
        other = Evaluation(self.checker, kernels, self.modes, self.inputs)
        other.runs, other.only_planning = self.runs, self.only_planning
        return other

    def _gradients(
        self,
        stage: str,
        seeds: list[Operand],
        batch: Shape,
        wanted: list[int],
        outputs: list[Array] | None = None,
    ) -> Results:
        """The results of a stage that has one for each input, each in that input's shape."""
        arrays, _, _, shapes, interface = self.inputs
        dtypes, items = list(map(self.inputs.dtype_of, interface.inputs)), math.prod(batch)
        if not (items and wanted and any(seeds)):
            if outputs:
                self.run(shapes.batch, outputs, [])
            return [
                np.zeros(array.shape, dtypes[at]) if at in wanted else None
                for at, array in enumerate(arrays)
            ]
        # An input that several items share gets the sum of their gradients.
        summed = {at for at in wanted if arrays[at].size != items * math.prod(shapes.inputs[at])}
        segment_items = self.segment_items(batch, 8 * sum(arrays[at].size for at in summed))
        results: list[Operand] = [None] * len(arrays)
        for at in wanted:
            shape, slot = arrays[at].shape, interface.inputs[at]
            if at in summed:
                sums = np.zeros((-(-items // segment_items), *shape), "d" if slot.is_real else "D")
                results[at] = operand(sums, slot, TOTAL)
            else:
                results[at] = operand(np.empty(shape, dtypes[at]), slot, RESULT)
        self.run(batch, outputs, [(stage, seeds, results, None)], segment_items)
        return [
            result and (PartialSums(result[0], dtype) if result[2] == TOTAL else result[0])
            for result, dtype in zip(results, dtypes, strict=True)
        ]

    def run(
        self,
        batch: Shape,
        outputs: Sequence[Array] | None,
        linear: list[Pass],
        segment_items: int = 0,
        jacobians: Jacobians | None = None,
    ) -> None:
        """The forward pass and then the linear ones, tile by tile."""
        interface, inputs, launch = self.interface, self.inputs, self._launch(batch)
        sources = operands(inputs.arrays, interface.inputs, SOURCE) + self._cotangents
        sources += [(param, 0, SOURCE, 1) for param in inputs.params]
        results = operands(outputs or [None] * len(interface.outputs), interface.outputs, RESULT)
        results += jacobians.arrays if jacobians else ()
        if not (items := math.prod(batch)):
            return
        repeats = 1 + sum(2 * (each[3] or 1) for each in linear)
        segment_items = segment_items or self.segment_items(batch, 0, repeats)
        work = items * launch.block_work * repeats // launch.lanes
        useful = threads.useful_threads(-(-items // segment_items), work) if launch.threaded else 1
        retained = self._retained if batch == inputs.shapes.batch else None
        replay = retained is None or not linear
        passes = [("forward", sources, results, None), *linear]
        columns = jacobians.columns if jacobians else None
        run = launch.launcher.prepare(
            batch, passes, segment_items, retained, replay, launch.recurrence, columns
        )
        require_room(interface.name, "the workspace", run.workspace_bytes)
        if self.runs is not None:
            self.runs.append((run, useful, passes))
        if self.only_planning:
            return
        if run.start(useful if useful == 1 else min(useful, threads.get_num_threads())):
            (self._origin or self)._report()

    def _report(self) -> None:
        if not self._reported:
            self._reported = True
            report_invalid(self.interface.name)

    def _launch(self, batch: Shape) -> Launch:
        return self._kernels.launch(
            self.inputs.dtype.char, self.inputs.shapes.sizes, math.prod(batch)
        )

    def segment_items(self, batch: Shape, summed_bytes: int, repeats: int = 3) -> int:
        launch = self._launch(batch)
        return threads.segment_items(
            math.prod(batch), launch.lanes, launch.block_work * repeats, summed_bytes
        )

    def _protect_inputs(self, outputs: Sequence[Array]) -> None:
        """Copy an input that an output overlaps, unless each item overwrites only itself.

        A kernel may read an input in place until its last store, so that takes a single output.
        """
        arrays, shapes = self.inputs.arrays, self.inputs.shapes
        for at, array in enumerate(arrays):
            for output, item in zip(outputs, shapes.outputs, strict=True):
                if np.may_share_memory(array, output) and not (
                    len(outputs) == 1
                    and item == shapes.inputs[at]
                    and array.__array_interface__ == output.__array_interface__
                ):
                    arrays[at] = array.copy()


def finished(results: Results) -> list[Array | None]:
    return [total(*each) if isinstance(each, PartialSums) else each for each in results]


def total(partial_sums: Array, dtype: np.dtype[Any]) -> Array:
    """Added in order, as the driver does when it repeats a call."""
    with np.errstate(all="ignore"):
        return np.asarray(
            reduce(np.add, partial_sums) if len(partial_sums) else partial_sums.sum(axis=0), dtype
        )
