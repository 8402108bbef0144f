"""Collects the results and the sweeps of one job."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from symkern.core.errors import DTypeError, ParamError, ShapeError
from symkern.core.interface import Mode, Slot
from symkern.runtime import threads
from symkern.runtime._driver import Job, Owner, PreparedSweep, Role
from symkern.runtime.arguments import Checker, Shape
from symkern.runtime.kernels import KernelSet, Launch, Need
from symkern.runtime.layouts import Layout, Layouts
from symkern.runtime.memory import copies_that_fit, require_array, require_countable, require_room

Operand = tuple[Layout, int, Role, str] | None
"""An array, the number of axes of one item, its Role, and the kind of dtype it is taken for."""


class Pass(NamedTuple):
    """One stage of a kernel, with its operands."""

    mode: Mode
    sources: Sequence[Operand]
    results: Sequence[Operand]
    directions: int | None = None
    """The length of an axis of seeds in front of each item, if there is one."""


def operand(layout: Layout | None, slot: Slot, role: Role) -> Operand:
    return layout and (
        layout,
        len(slot.dims),
        role,
        "i" if slot.is_integer else "fc"[not slot.is_real],
    )


def operands(layouts: Sequence[Layout | None], slots: Sequence[Slot], role: Role) -> list[Operand]:
    return [operand(each, slot, role) for each, slot in zip(layouts, slots, strict=True)]


class Scatter(NamedTuple):
    """Adds results that the workers hold to sums: to a taken array's rows, or else block by block
    to a sparse matrix's entries, as `sk_blocks` in scattering.h describes."""

    sums: Layout
    terms: int
    """Where they start among the held numbers, as do the factors."""
    places: Layout | None = None
    heights: Shape = ()
    widths: Shape = ()
    factors: int = 0
    depth: int = -1
    rank: int = 0
    """The axes of one item of a taken array."""


class Scattering:
    """The results that a worker holds for one segment, and where they are then added."""

    def __init__(self, batch: Shape, segment_items: int, sum_count: int) -> None:
        self.segment_items, self.sum_count, self._batch = segment_items, sum_count, batch
        self.scatters: list[Scatter] = []
        self.held_numbers = 0

    def hold(self, item: Shape, dtype: np.dtype[Any]) -> tuple[Layout, int]:
        """A result for the whole batch, and where a segment of it starts among the held numbers."""
        start, items = self.held_numbers, min(self.segment_items, math.prod(self._batch))
        self.held_numbers += items * real_numbers(item, dtype)
        offset = start * np.finfo(dtype).dtype.itemsize
        return Layout.packed(Owner.WORKER, dtype, self._batch + item, offset), start


def real_numbers(shape: Shape, dtype: np.dtype[Any]) -> int:
    return math.prod(shape) * (1 + (dtype.kind == "c"))


class Planner:
    def __init__(self, checker: Checker, kernels: KernelSet, mode: Mode, layouts: Layouts) -> None:
        self.kernels, self.layouts = kernels, layouts
        self.interface = checker.interface_for(layouts.dtype)
        self.shapes = checker.bind(*[each.shape for each in layouts.inputs])
        self.need = Need(layouts.dtype.char, mode, shared=self.shapes.shared(layouts.inputs))
        """One kernel serves all sweeps, so a jit op builds only that."""
        self._results: list[tuple[Shape, np.dtype[Any]] | None] = []
        self._next_owner = layouts.argument_count + len(layouts.taken)
        self._sweeps: list[tuple[PreparedSweep, Shape, int]] = []
        self._totals: list[tuple[Layout, int, int]] = []
        self._partial_bytes = self._result_bytes = 0

    def job(self) -> Job:
        require_room(self.interface.name, "the set of results", (), self._result_bytes)
        return Job(
            self._sweeps, self._totals, self._partial_bytes, self._results, self.layouts.taken
        )

    def result(self, slot: Slot, shape: Shape, exists: bool = True) -> Layout | None:
        """The next result, of this slot's type. The caller may have given an array for it."""
        name, out, dtype = self.interface.name, self.layouts.out, slot.dtype_in(self.layouts.dtype)
        given = out[len(self._results)] if out else None
        if given:
            where = f"{name}: out" + f" for {slot.name}" * (len(out) > 1)
            if not exists:
                raise ParamError(f"{where} must be None, since this call has no such derivative")
            if given.dtype.newbyteorder("=") != dtype:
                raise DTypeError(f"{where} must be {dtype}, got {given.dtype}")
            if given.shape != shape:
                raise ShapeError(f"{where} must have shape {shape}, got {given.shape}")
        if not exists:
            self._results.append(None)
            return None
        return self.new_result(shape, dtype, given)

    def new_result(self, shape: Shape, dtype: np.dtype[Any], given: Layout | None = None) -> Layout:
        owner, self._next_owner = self._next_owner, self._next_owner + 1
        self._results.append((shape, dtype))
        if given:
            return given._replace(owner=owner)
        require_array(self.interface.name, shape, dtype.itemsize)
        self._result_bytes += math.prod(shape) * dtype.itemsize
        return Layout.packed(owner, dtype, shape)

    def outputs(self, batch: Shape, tangents: bool = False) -> list[Layout | None]:
        """The next results: the outputs, or their tangents."""
        pairs = zip(self.interface.outputs, self.shapes.outputs, strict=True)
        return [self.result(x, batch + item, x.differentiable or not tangents) for x, item in pairs]

    def partial_sums(self, result: Layout, segments: int) -> Layout:
        """One for each segment, which the job adds up into the result. With none, that is zero."""
        shape, dtype = (segments, *result.shape), np.promote_types(result.dtype, "d")
        require_room(self.interface.name, "a sum", shape, dtype.itemsize)
        sums = Layout.packed(Owner.PARTIAL_SUMS, dtype, shape, self._partial_bytes)
        self._totals.append((result, segments, self._partial_bytes))
        self._partial_bytes += math.prod(shape) * dtype.itemsize
        return sums

    def running_sum(self, result: Layout, clears: bool = True) -> Layout:
        """Zeros in double precision to scatter into: the result itself, if it is laid out so."""
        if result != Layout.packed(result.owner, np.promote_types(result.dtype, "d"), result.shape):
            sums = self.partial_sums(result, 1)
            return sums._replace(shape=sums.shape[1:], strides=sums.strides[1:])
        self.zero([result] * clears)
        return result

    def scattering(self, batch: Shape, held_numbers: int, segment_items: int) -> Scattering:
        """Cuts segments down until their results, of so many numbers an item, fit the cache."""
        shorter = threads.held_items(segment_items, self.launch(batch).lanes, held_numbers)
        return Scattering(batch, shorter, -(-math.prod(batch) // segment_items))

    def zero(self, results: Sequence[Layout | None]) -> None:
        self._totals += [(each, 0, 0) for each in results if each]

    def launch(self, batch: Shape) -> Launch:
        return self.kernels.launch(self.need, self.shapes.sizes, math.prod(batch))

    def segment_items(self, batch: Shape, summed_bytes: int, repeats: int) -> int:
        launch = self.launch(batch)
        return threads.segment_items(
            math.prod(batch), launch.lanes, launch.block_work * repeats, summed_bytes
        )

    def forward(self, outputs: Sequence[Layout | None] = ()) -> Pass:
        """A kernel of second order is that of the vjp, so it takes the cotangents too."""
        layouts, slots = self.layouts, self.interface.outputs
        sources = operands(layouts.inputs, self.interface.inputs, Role.SOURCE)
        if self.need.mode is Mode.HVP:
            sources += operands(layouts.cotangents, slots, Role.SOURCE)
        sources += [(each, 0, Role.SOURCE, "f") for each in layouts.params]
        results = operands(outputs or [None] * len(slots), slots, Role.RESULT)
        return Pass(Mode.FORWARD, sources, results)

    def sweep(
        self,
        batch: Shape,
        passes: list[Pass],
        segment_items: int = 0,
        retained: Layout | None = None,
        columns: tuple[tuple[int, ...], int] | None = None,
        inner: Shape = (),
        scattering: Scattering | None = None,
    ) -> None:
        """The forward pass and then the linear ones, tile by tile, as ``Launcher.prepare`` takes
        them. `inner` has further batch axes, which the caller does not know of."""
        whole = batch + inner
        if not (items := math.prod(whole)):
            return
        launch, repeats = self.launch(whole), 1 + sum(2 * (x.directions or 1) for x in passes[1:])
        require_countable(self.interface.name, "the batch", whole)
        for item in self.shapes.inputs:
            require_countable(self.interface.name, "an item", item)
        if launch.recurrence:
            steps, _, carries, _ = launch.recurrence
            require_countable(self.interface.name, "a scan", (steps, sum(x for _, x in carries)))
        segment_items = segment_items or self.segment_items(whole, 0, repeats)
        work = items * launch.block_work * repeats // launch.lanes
        useful = threads.useful_threads(-(-items // segment_items), work) if launch.threaded else 1
        # Its segments are shorter, but no more may run at once, or two would share a partial sum.
        segment_items = scattering.segment_items if scattering else segment_items
        if scattering:
            require_room(self.interface.name, "the workspace", (), 8 * scattering.held_numbers)
        prepared = launch.launcher.prepare(
            whole, passes, segment_items, useful, retained, launch.recurrence, columns, scattering
        )
        require_room(self.interface.name, "the tape of its loops", (), prepared.tape_bytes)
        require_room(self.interface.name, "the workspace", (), prepared.workspace_bytes)
        prepared.limit_threads(copies_that_fit(prepared.workspace_bytes))
        self._sweeps.append((prepared, batch, math.prod(inner)))
