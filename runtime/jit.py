"""An op that builds each kernel when a call first needs it."""

import json
import os
import threading
from collections.abc import Callable
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np

from symkern.core.interface import KernelRequest, Mode, Sizes
from symkern.core.manifest import Json, Manifest, Recipe, check_format
from symkern.runtime.hooks import generator
from symkern.runtime.kernels import Kernel, KernelSet, Need
from symkern.runtime.op import Op

MOST_FIXED_SIZES = 4
"""Beside those that the definition lists. Any further size runs on the general kernels."""


class Jit(Op):
    """What ``sk.jit`` returns."""

    __wrapped__: Any
    """What was decorated, by which ``symkern build`` finds the definition."""

    def __init__(self, recipe: Recipe, blueprint: Any = None) -> None:
        """Without the blueprint, it is read from the recipe when a kernel is first needed."""
        self._source = cache(lambda: blueprint or generator().read(recipe))
        self._kernels = KernelsOnDemand(recipe, self._source)
        self._set_up(recipe, self._kernels)

    @property
    def sizes(self) -> tuple[dict[str, int], ...]:
        """Those that the definition lists, and those that have been given fixed kernels so far."""
        return (*super().sizes, *map(dict, self._kernels.met))

    @cached_property
    def _blueprint(self) -> Any:
        return self._source()

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (self._engine.recipe.to_json(),)


def restore(stored: Json) -> Jit:
    """Pickles refer to this function."""
    return _restore(json.dumps(check_format(stored, "the pickled op")))


@lru_cache(maxsize=64)
def _restore(stored: str) -> Jit:
    """Cached, since a worker process may get an op again with every task."""
    return Jit(Recipe.from_json(json.loads(stored)))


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
        need = need._replace(for_jacobians=need.for_jacobians and fixed is not None)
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
        request = KernelRequest(dtype, sizes, names, need.for_jacobians)
        folder = generator().build(self._source(), request)
        built = KernelSet.read(folder, Manifest.read(folder))
        self.kernels = [*self.kernels, *(x for x in built.kernels if x not in self.kernels)]
        return built
