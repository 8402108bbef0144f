"""Sets of kernels that build one when a call first needs it."""

import os
import threading
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from symkern.core.interface import DEFAULT_MODES, KernelRequest, Mode, Sizes
from symkern.core.manifest import Manifest, Recipe
from symkern.runtime.hooks import generator
from symkern.runtime.kernels import Kernel, KernelSet, Need

MOST_FIXED_SIZES = 4
"""Beside those that the definition lists. Any further size runs on the general kernels."""


def _built(blueprint: Any, request: KernelRequest) -> KernelSet:
    folder = generator().build(blueprint, request)
    return KernelSet.read(folder, Manifest.read(folder))


class DeferredKernels(KernelSet):
    """Those of a built-in op that was installed without its complex and its hvp kernels."""

    def __init__(self, installed: KernelSet, source: Callable[[], Any]) -> None:
        self._source, self._known = source, list(installed.kernels)
        super().__init__(installed.name, installed.modes, self._known, installed.folder)

    def choose(self, need: Need, sizes: Sizes, items: int) -> Kernel:
        self._provide(np.dtype(need.code).name, 2 if need.mode is Mode.HVP else 1)
        return super().choose(need, sizes, items)

    def complete(self, dtypes: Iterable[str]) -> None:
        for dtype in dtypes:
            self._provide(dtype, 1)
            self._provide(dtype, 2)

    def _provide(self, dtype: str, order: int) -> None:
        if not any((x.binary.dtype, x.entry.order) == (dtype, order) for x in self.kernels):
            request = KernelRequest(dtype, None, DEFAULT_MODES if order == 1 else ("hvp",))
            built = (x._replace(modes=self.modes) for x in _built(self._source(), request).kernels)
            # In place, so that no thread loses what another has built meanwhile.
            self._known.extend([each for each in built if each not in self._known])


class KernelsOnDemand(KernelSet):
    """A need keeps the kernel that it first got, so repeating a call repeats its bits."""

    def __init__(self, recipe: Recipe, source: Callable[[], Any]) -> None:
        super().__init__(recipe.interface.name, recipe.options.modes, [])
        self.met: list[Sizes] = []
        self._listed, self._source = recipe.options.sizes, source
        self._fixable = recipe.interface.fixable
        self._built: dict[tuple[Need, str], KernelSet] = {}
        self._locks: dict[int, threading.Lock] = {}

    def choose(self, need: Need, sizes: Sizes, items: int) -> Kernel:
        # By process, since a fork may copy a lock that another thread holds.
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            fixed = self._fixed(sizes)
            built = self._find_or_build(need, fixed)
            if fixed and not any(each.can_run for each in built.kernels):
                built = self._find_or_build(need, None)
        return built.choose(need, sizes, items)

    def _find_or_build(self, need: Need, fixed: Sizes | None) -> KernelSet:
        need = need._replace(for_jacobians=need.for_jacobians and fixed is not None, shared=())
        key = need, repr(fixed)
        if key not in self._built:
            self._built[key] = self._with_value(*key) or self._build(need, fixed)
        return self._built[key]

    def _fixed(self, sizes: Sizes) -> Sizes | None:
        if sizes not in self._listed:
            sizes = {name: sizes[name] for name in self._fixable}
        if sizes and sizes not in (*self._listed, *self.met):
            if len(self.met) == MOST_FIXED_SIZES or not all(sizes.values()):
                return None
            self.met.append(sizes)
        return sizes

    def _with_value(self, need: Need, fixed: str) -> KernelSet | None:
        """The kernel of a first derivative gives values too."""
        modes = (Mode.VJP, Mode.JVP) if need.mode is Mode.FORWARD else ()
        keys = ((need._replace(mode=mode), fixed) for mode in modes)
        return next(filter(None, map(self._built.get, keys)), None)

    def _build(self, need: Need, sizes: Sizes | None) -> KernelSet:
        modes = (need.mode,) if need.mode in (Mode.FORWARD, Mode.HVP) else (Mode.FORWARD, need.mode)
        dtype, names = np.dtype(need.code).name, tuple(map(str, modes))
        built = _built(self._source(), KernelRequest(dtype, sizes, names, need.for_jacobians))
        self.kernels = [*self.kernels, *(x for x in built.kernels if x not in self.kernels)]
        return built
