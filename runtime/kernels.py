"""Chooses the kernel for a call, and loads its module on first need."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from symkern.core import isa
from symkern.core.errors import BuildError, ShapeError
from symkern.core.interface import Mode, Sizes, format_sizes
from symkern.core.manifest import Binary, KernelEntry, Manifest
from symkern.core.signature import evaluate
from symkern.runtime import scipy_routines
from symkern.runtime._driver import Launcher
from symkern.runtime.loading import load_table
from symkern.runtime.memory import require_room

_ALWAYS_IN_LANES = 8 * 8
"""Entries in the largest matrix. Up to it, even one item is not worth importing SciPy for."""
_LARGEST_BLOCK_BYTES = 2_600_000
"""Of one block's workspace. Beyond it, even the busy part leaves the second-level cache."""
_LANES_HANDICAP = 1.05
_MOST_LANES = 16
_LONGEST_TAPE = 2**55
"""Vectors. One that is cut to this is still refused, and its bytes fit the driver's counts."""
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
    path: str
    modes: tuple[str, ...]
    """Those that its folder was built for."""

    @property
    def can_run(self) -> bool:
        """This imports SciPy if the kernel uses it."""
        return not self.entry.uses_blas or scipy_routines.takes_32_bit_integers()


class Need(NamedTuple):
    """What a kernel is wanted for."""

    code: str
    """The dtype's character code, which is much quicker to get than its name."""
    mode: Mode
    for_jacobians: bool = False
    """Whether a kernel that writes them whole is preferred."""
    shared: tuple[int, ...] = ()
    """The positions of the inputs that several items share."""


class Launch(NamedTuple):
    """A loaded kernel, ready for given sizes."""

    kernel: Kernel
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

    is_stepwise = False

    def __init__(
        self, name: str, modes: tuple[str, ...], kernels: Sequence[Kernel], folder: str = ""
    ) -> None:
        self.name, self.modes, self.kernels, self.folder = name, modes, kernels, folder
        self._launches: dict[tuple[Any, ...], Launch] = {}

    @classmethod
    def read(cls, folder: str, manifest: Manifest) -> "KernelSet":
        """Widest instruction set first."""
        modes = manifest.recipe.options.modes
        kernels = [
            Kernel(entry, x, _info(entry, x.dtype, level), os.path.join(folder, x.file), modes)
            for level in reversed(isa.usable())
            for x in manifest.binaries
            for entry in manifest.kernels
            if (x.isa, x.module) == (level.name, entry.module)
            and (x.has_fixed or not (entry.sizes or entry.has_jacobians))
        ]
        return cls(manifest.recipe.interface.name, modes, kernels, folder)

    @property
    def compiled(self) -> "KernelSet":
        """The same op, with kernels that run all of an item themselves."""
        return self

    @property
    def available(self) -> list[Kernel]:
        """Those of the value, the jvp and the vjp."""
        return [x for x in self.kernels if x.entry.order == 1 and not x.entry.has_jacobians]

    @property
    def with_jacobians(self) -> list[Kernel]:
        """Those that write whole Jacobians or Hessians, which only some fixed sizes have."""
        return [each for each in self.kernels if each.entry.has_jacobians]

    @property
    def second_order(self) -> list[Kernel]:
        return [
            each for each in self.kernels if each.entry.order == 2 and not each.entry.has_jacobians
        ]

    def only(self, kernel: Kernel) -> "KernelSet":
        """A set that runs this kernel whatever the batch, and its module's for the other modes."""
        place = kernel.path, kernel.entry.sizes
        whole = [each for each in self.with_jacobians if (each.path, each.entry.sizes) == place]
        second = self.second_order if kernel.entry.order == 1 else []
        beside = [each for each in second if (each.path, each.entry.sizes) == place]
        return KernelSet(self.name, self.modes, [kernel, *whole, *(beside or second)])

    def complete(self, dtypes: Iterable[str]) -> None:
        """Build those of these dtypes that were left for their first use."""

    def require(self, mode: Mode) -> None:
        if mode not in self.modes:
            raise BuildError(
                f"{self.name} was built without the mode {mode.value!r}. Add it to `modes` in its "
                f"definition, or call sk.compile(op, modes={(*self.modes, mode.value)!r})."
            )

    def is_loadable(self) -> bool:
        try:
            return bool([load_table(self.name, x.path, x.binary.module) for x in self.available])
        except BuildError:
            return False

    def choose(self, need: Need, sizes: Sizes, items: int) -> Kernel:
        dtype, order = np.dtype(need.code).name, 2 if need.mode is Mode.HVP else 1
        whole = [x for x in self.with_jacobians if need.for_jacobians and x.entry.order == order]
        fitting = [
            each
            for each in whole + (self.second_order if order == 2 else self.available)
            if each.binary.dtype == dtype and each.entry.serves(sizes)
        ]
        if not fitting:
            raise BuildError(
                f"{self.name} was not built for an instruction set that this CPU and "
                "SYMKERN_ISA allow. Build it again here."
            )
        fixed = next((x for x in fitting if x.entry.sizes is not None and x.can_run), None)
        if fixed and fixed.entry.has_jacobians:
            return fixed
        alike = [x for x in fitting if x.entry.sizes == (fixed and fixed.entry.sizes)] or fitting
        in_lanes, by_item = (
            next((each for each in alike if each.entry.in_lanes == layout), alike[0])
            for layout in (True, False)
        )
        if (
            not _lanes_win(in_lanes, by_item, sizes, min(items, _MOST_LANES), need.shared)
            and by_item.can_run
        ):
            return by_item
        if not in_lanes.can_run:
            raise BuildError(
                f"{self.name} needs BLAS with 32-bit integers, and this SciPy was built for 64-bit "
                "ones. Install a SciPy wheel, or name the sizes in the op's signature, as in "
                '"(n,n)", which gives it a kernel that needs no BLAS.'
            )
        return in_lanes

    def launch(self, need: Need, sizes: Sizes, items: int) -> Launch:
        # Beyond the widest vector, the number of items no longer affects the choice.
        key = (need, min(items, _MOST_LANES), *sizes.values())
        launch = self._launches.get(key)
        if launch is None:
            if len(self._launches) > 1024:
                self._launches.clear()
            launch = self._launches[key] = self._prepare(self.choose(need, sizes, items), sizes)
        return launch

    def _prepare(self, kernel: Kernel, sizes: Sizes) -> Launch:
        entry, dtype, lanes = kernel.entry, kernel.binary.dtype, kernel.info.lanes
        saved, scratch = evaluate(entry.saved, sizes), evaluate(entry.scratch, sizes)
        work = _block_work(kernel, sizes)
        if entry.uses_blas and _largest_matrix(entry, sizes) > _LARGEST_ON_BLAS:
            raise ShapeError(
                f"{self.name}: the matrices are too large for BLAS's integers "
                f"({format_sizes(sizes)}). The limit is {_LARGEST_ON_BLAS:,} entries in each."
            )
        real_bytes = np.finfo(dtype).dtype.itemsize
        what = f"the workspace for {format_sizes(sizes)}"
        require_room(self.name, what, (), (saved + scratch) * lanes * real_bytes)
        tape = min(evaluate(entry.tape, sizes), _LONGEST_TAPE)
        launcher = Launcher(
            load_table(self.name, kernel.path, kernel.binary.module),
            entry.position,
            entry.joined,
            tuple(sizes.values()),
            [scipy_routines.routine(name, dtype) for name in entry.blas],
            lanes,
            real_bytes,
            saved,
            scratch,
            tape,
            work,
            tuple(entry.tables),
            tuple(entry.table_gradients),
        )
        threaded = not entry.uses_blas or _largest_matrix(entry, sizes) <= _BLAS_STARTS_THREADS
        return Launch(kernel, launcher, lanes, work, threaded)


def _block_work(kernel: Kernel, sizes: Sizes) -> int:
    """The time for one block of lanes, or for one item on BLAS, in multiplications of vectors."""
    entry, level = kernel.entry, next(x for x in isa.LEVELS if x.name == kernel.info.isa)
    spread = 1 if entry.in_lanes else level.lanes(kernel.binary.dtype)
    return max(1, int(evaluate(entry.work, sizes) // spread + evaluate(entry.overhead, sizes)))


def _lanes_win(
    in_lanes: Kernel, by_item: Kernel, sizes: Sizes, items: int, shared: tuple[int, ...]
) -> bool:
    entry, lanes = in_lanes.entry, in_lanes.info.lanes
    if _largest_matrix(entry, sizes) <= _ALWAYS_IN_LANES:
        return True
    vectors = evaluate(entry.saved, sizes) + evaluate(entry.scratch, sizes)
    if vectors * lanes * np.finfo(in_lanes.binary.dtype).bits // 8 > _LARGEST_BLOCK_BYTES:
        return False
    blocks = -(-items // lanes)
    saved = sum(evaluate(work, sizes) for at, work in entry.savings if at in shared)
    in_blocks = blocks * (_block_work(in_lanes, sizes) - saved)
    return _LANES_HANDICAP * in_blocks < items * _block_work(by_item, sizes)


def _info(entry: KernelEntry, dtype: str, level: isa.Level) -> KernelInfo:
    lanes = level.lanes(dtype) if entry.in_lanes else 1
    return KernelInfo("general" if entry.sizes is None else "fixed", level.name, lanes)


def _largest_matrix(entry: KernelEntry, sizes: Sizes) -> int:
    entries = (evaluate(rows, sizes) * evaluate(columns, sizes) for rows, columns in entry.matrices)
    return max(entries, default=1)
