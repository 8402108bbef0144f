"""Chooses the kernel for a call, and loads its module on first need."""

import copy
import importlib
import os
from collections.abc import Sequence
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, ModuleSpec
from typing import Any, NamedTuple

import numpy as np

from symkern.core import isa
from symkern.core.errors import BuildError, ShapeError
from symkern.core.interface import Sizes, format_sizes, is_single
from symkern.core.manifest import Binary, KernelEntry, Manifest
from symkern.core.signature import evaluate
from symkern.runtime._driver import Launcher
from symkern.runtime.memory import require_room

_ALWAYS_IN_LANES = 8 * 8
"""Entries in the largest matrix. Up to it, even one item is not worth importing SciPy for."""
_LARGEST_BLOCK_BYTES = 2_600_000
"""Of one block's workspace. Beyond it, even the busy part leaves the second-level cache."""
_LANES_HANDICAP = 1.05
_MOST_LANES = 16
_BLAS_STARTS_THREADS = 64 * 64
_LARGEST_ON_BLAS = 2**29
"""Entries in one matrix. LAPACK counts its workspace, of a few times that, in 32 bits."""


class KernelInfo(NamedTuple):
    """Which kernel a call runs."""

    kind: str
    """``"fixed"`` or ``"general"``."""
    isa: str
    lanes: int
    """Items computed at once. With 1, the kernel is the one on BLAS and LAPACK."""


class Kernel(NamedTuple):
    """A kernel of the manifest, as compiled for one dtype and instruction set."""

    entry: KernelEntry
    binary: Binary
    info: KernelInfo


class Launch(NamedTuple):
    """A loaded kernel, ready for given sizes."""

    launcher: Launcher
    lanes: int
    block_work: int
    threaded: bool
    """False where BLAS has threads of its own."""
    recurrence: tuple[int, tuple[int, ...], tuple[tuple[int, int], ...], bool] | None = None
    """The steps, the sequence inputs, each carry's input and count of real numbers, and whether
    any carry has no derivative."""


class KernelSet:
    """The kernels of one op that this CPU may run."""

    with_jacobians: Sequence[Kernel] = ()
    """Those that write whole Jacobians, which only some fixed sizes have."""

    def __init__(self, folder: str, manifest: Manifest, order: int = 1) -> None:
        self._folder = folder
        self._name = manifest.recipe.interface.name
        self._launches: dict[tuple[Any, ...], Launch] = {}
        kernels = [
            Kernel(entry, binary, _info(entry, binary.dtype, level))
            for level in reversed(isa.usable())
            for binary in manifest.binaries
            for entry in manifest.kernels
            if (binary.isa, binary.module, order) == (level.name, entry.module, entry.order)
            and (binary.has_fixed or not (entry.sizes or entry.has_jacobians))
        ]
        self.available = [each for each in kernels if not each.entry.has_jacobians]
        """Widest instruction set first."""
        self.with_jacobians = [each for each in kernels if each.entry.has_jacobians]
        self.second_order: KernelSet = KernelSet(folder, manifest, 2) if order == 1 else self
        """The kernels for the hvp."""

    def only(self, kernel: Kernel) -> "KernelSet":
        """A set that runs this kernel whatever the batch, and its module's for the hvp."""
        pinned = self._with([kernel])
        beside = [each for each in self.second_order.available if each.binary == kernel.binary]
        pinned.second_order = self._with(beside or self.second_order.available)
        return pinned

    def for_jacobians(self, dtype: str, sizes: Sizes, items: int) -> "KernelSet | None":
        """The kernel that writes whole Jacobians in place of the chosen one, if there is one."""
        chosen = self.choose(dtype, sizes, items)
        for kernel in self.with_jacobians:
            if (kernel.binary, kernel.entry.sizes) == (chosen.binary, chosen.entry.sizes):
                return self._with([kernel])
        return None

    def _with(self, kernels: list[Kernel]) -> "KernelSet":
        pinned = copy.copy(self)
        pinned.available, pinned._launches = kernels, {}
        return pinned

    def is_loadable(self) -> bool:
        faults = (
            _fault(os.path.join(self._folder, each.binary.file), each.binary)
            for each in self.available
        )
        return bool(self.available) and not any(faults)

    def choose(self, dtype: str, sizes: Sizes, items: int) -> Kernel:
        fitting = [
            each
            for each in self.available
            if each.binary.dtype == dtype and each.entry.sizes in (None, sizes)
        ]
        if not fitting:
            raise BuildError(
                f"{self._name} was not built for an instruction set that this CPU and "
                "SYMKERN_ISA allow. Build it again here."
            )
        for kernel in fitting:
            if kernel.entry.sizes is not None:
                return kernel
        in_lanes, by_item = (
            next((each for each in fitting if each.entry.in_lanes == layout), fitting[0])
            for layout in (True, False)
        )
        return (
            in_lanes if _lanes_win(in_lanes, by_item, sizes, min(items, _MOST_LANES)) else by_item
        )

    def launch(self, code: str, sizes: Sizes, items: int) -> Launch:
        """`code` is the dtype's character code, which is much quicker to get than its name."""
        # Beyond the widest vector, the number of items no longer affects the choice.
        key = (code, min(items, _MOST_LANES), *sizes.values())
        launch = self._launches.get(key)
        if launch is None:
            if len(self._launches) > 1024:
                self._launches.clear()
            launch = self._launches[key] = self._prepare(
                self.choose(np.dtype(code).name, sizes, items), sizes
            )
        return launch

    def _prepare(self, kernel: Kernel, sizes: Sizes) -> Launch:
        entry, dtype, lanes = kernel.entry, kernel.binary.dtype, kernel.info.lanes
        saved, scratch = evaluate(entry.saved, sizes), evaluate(entry.scratch, sizes)
        work = _block_work(kernel, sizes)
        if entry.blas and _largest_matrix(entry, sizes) > _LARGEST_ON_BLAS:
            raise ShapeError(
                f"{self._name}: the matrices are too large for BLAS's integers "
                f"({format_sizes(sizes)}). The limit is {_LARGEST_ON_BLAS:,} entries in each."
            )
        real_bytes = np.finfo(dtype).dtype.itemsize
        what = f"the workspace for {format_sizes(sizes)}"
        require_room(self._name, what, (saved + scratch) * lanes * real_bytes)
        launcher = Launcher(
            _load_table(self._name, os.path.join(self._folder, kernel.binary.file), kernel.binary),
            entry.position,
            entry.joined,
            tuple(sizes.values()),
            [_blas_routine(name, dtype) for name in entry.blas],
            lanes,
            real_bytes,
            saved,
            scratch,
            work,
        )
        threaded = not entry.blas or _largest_matrix(entry, sizes) <= _BLAS_STARTS_THREADS
        return Launch(launcher, lanes, work, threaded)


def _block_work(kernel: Kernel, sizes: Sizes) -> int:
    """The time for one block of lanes, or for one item on BLAS, in multiplications of vectors."""
    entry, level = kernel.entry, next(x for x in isa.LEVELS if x.name == kernel.info.isa)
    spread = 1 if entry.in_lanes else level.lanes(kernel.binary.dtype)
    return max(1, int(evaluate(entry.work, sizes) // spread + evaluate(entry.overhead, sizes)))


def _lanes_win(in_lanes: Kernel, by_item: Kernel, sizes: Sizes, items: int) -> bool:
    entry, lanes = in_lanes.entry, in_lanes.info.lanes
    if _largest_matrix(entry, sizes) <= _ALWAYS_IN_LANES:
        return True
    vectors = evaluate(entry.saved, sizes) + evaluate(entry.scratch, sizes)
    if vectors * lanes * np.finfo(in_lanes.binary.dtype).bits // 8 > _LARGEST_BLOCK_BYTES:
        return False
    blocks = -(-items // lanes)
    return _LANES_HANDICAP * blocks * _block_work(in_lanes, sizes) < items * _block_work(
        by_item, sizes
    )


def _info(entry: KernelEntry, dtype: str, level: isa.Level) -> KernelInfo:
    lanes = level.lanes(dtype) if entry.in_lanes else 1
    return KernelInfo("general" if entry.sizes is None else "fixed", level.name, lanes)


def _largest_matrix(entry: KernelEntry, sizes: Sizes) -> int:
    entries = (evaluate(rows, sizes) * evaluate(columns, sizes) for rows, columns in entry.matrices)
    return max(entries, default=1)


def _blas_routine(name: str, dtype: str) -> object:
    # Slow to import, and small matrices do not need it.
    blas, lapack = (
        importlib.import_module(f"scipy.linalg.cython_{library}").__pyx_capi__
        for library in ("blas", "lapack")
    )
    name = {"d": "s", "z": "c"}[name[0]] + name[1:] if is_single(dtype) else name
    return blas.get(name) or lapack[name]


def _fault(path: str, binary: Binary) -> str:
    """Why a module must not be loaded. Mapping a truncated one would kill the process."""
    if not path.endswith(EXTENSION_SUFFIXES[0]):
        return "it was built for another Python or platform"
    if not os.path.isfile(path):
        return "it has been removed"
    return "it is truncated" if os.path.getsize(path) < binary.size else ""


@cache
def _load_table(op: str, path: str, binary: Binary) -> object:
    """The capsule with a module's kernels. It stays out of sys.modules, where two builds of
    one op would collide."""
    try:
        if fault := _fault(path, binary):
            raise ImportError(fault)
        loader = ExtensionFileLoader(binary.module, path)
        module = loader.create_module(ModuleSpec(binary.module, loader, origin=path))
        loader.exec_module(module)
    except (ImportError, OSError) as error:
        raise BuildError(f"{op}: cannot load {path}: {error}. Build the op again.") from error
    return module.kernels
