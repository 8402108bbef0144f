"""Runs the kernels of a package's op as the steps of a scan, by a loop in the driver.

A package must work where there is no compiler, also under ``sk.scan``. Every other scan, and the
second derivatives of this one, are compiled from a definition.
"""

import math
from collections.abc import Sequence

import numpy as np

from symkern.core.interface import Mode, Sizes, Slot, field_of
from symkern.core.manifest import Recipe
from symkern.core.signature import evaluate
from symkern.runtime.kernels import Kernel, KernelSet, Launch, Need


class StepwiseKernels(KernelSet):
    is_stepwise = True

    def __init__(
        self,
        recipe: Recipe,
        carries: Sequence[int],
        sequences: tuple[int, ...],
        step: KernelSet,
        compiled: KernelSet,
    ) -> None:
        super().__init__(recipe.interface.name, recipe.options.modes, step.kernels, step.folder)
        self._interfaces, self._carries, self._sequences = recipe.interfaces, carries, sequences
        self._step, self._compiled, (self._time,) = step, compiled, recipe.interface.lengths

    @property
    def compiled(self) -> KernelSet:
        return self._compiled

    def _without_time(self, sizes: Sizes) -> Sizes:
        return {name: size for name, size in sizes.items() if name != self._time}

    def choose(self, need: Need, sizes: Sizes, items: int) -> Kernel:
        return self._step.choose(need, self._without_time(sizes), items)

    def launch(self, need: Need, sizes: Sizes, items: int) -> Launch:
        if need.mode is Mode.HVP:
            return self._compiled.launch(need, sizes, items)
        launch = self._step.launch(need, self._without_time(sizes), items)
        outputs = self._interfaces[field_of(launch.kernel.binary.dtype)].outputs
        sparse = not all(slot.differentiable for slot in outputs[: len(self._carries)])
        dtype, steps = np.dtype(need.code), sizes[self._time]

        def real_numbers(slot: Slot) -> int:
            parts = slot.dtype_in(dtype).itemsize // np.finfo(dtype).dtype.itemsize
            return parts * math.prod(evaluate(dim, sizes) for dim in slot.dims)

        reals = tuple(zip(self._carries, map(real_numbers, outputs), strict=False))
        return launch._replace(
            block_work=launch.block_work * max(steps, 1),
            recurrence=(steps, self._sequences, reals, sparse),
        )
