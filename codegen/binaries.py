"""From sources to extension modules, on every core.

The shared routines are linked into each module that calls them, so a module needs no other file.
"""

import tempfile
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from symkern.codegen import toolchain as tools
from symkern.codegen.emit.modules import Library, Module, emit_libraries
from symkern.codegen.emit.templating import declarations_for
from symkern.codegen.folders import OBJECT_SUFFIX, PRECOMPILED_SUFFIX, digest, entry_name
from symkern.core.cpu import core_count
from symkern.core.isa import Level
from symkern.core.progress import Progress

_Flags = tuple[str, ...]

_WORTH_A_PROCESS = 400_000
"""So many characters take a few times as long to translate as Cython takes to start."""


class Unit(NamedTuple):
    """One extension module."""

    module: Module
    dtype: str
    level: Level
    has_fixed: bool
    flags: _Flags
    """Those of its libraries."""

    def own_flags(self, toolchain: tools.Toolchain) -> _Flags:
        is_light = self.module.is_light and self.has_fixed  # The fallback is lighter.
        return toolchain.lightened(self.flags) if is_light else self.flags

    @property
    def file(self) -> str:
        return f"{self.dtype}-{self.level.name}/{self.module.name}{tools.MODULE_SUFFIX}"


def make_binaries(
    wanted: Sequence[tuple[Unit, Path]],
    toolchain: tools.Toolchain,
    store: Path | None,
    progress: Progress | None,
) -> None:
    """Writes each unit into its folder. What later builds can share stays in the `store`."""
    modules = [unit.module for unit, _ in wanted]
    libraries = emit_libraries(modules)
    needs = {
        unit.flags: [each for each in libraries if each.target == unit.module.target]
        for unit, _ in wanted
    }
    with tempfile.TemporaryDirectory(prefix="symkern-") as temporary:
        work = _Work(Path(temporary), toolchain, store)
        try:
            own = (unit.own_flags(toolchain) for unit, _ in wanted)
            for flags in dict.fromkeys([*needs, *own]):
                work.start_shared(tools.PRELUDE, work.prelude(flags), flags)
            work.start_shared(tools.MODULE_SET_UP, work.set_up, toolchain.plain_flags)
            pairs = ((library, flags) for flags in needs for library in needs[flags])
            missing = [pair for pair in pairs if not work.fetch(work.object(*pair))]
            work.translate([*(library for library, _ in missing), *modules])
            for library, flags in missing:
                work.start_shared(work.source(library), work.object(library, flags), flags)
            running = {
                work.pool.submit(work.make_module, unit, folder, needs[unit.flags]): unit
                for unit, folder in wanted
            }
            for count, finished in enumerate(as_completed(running), 1):
                finished.result()
                if progress:
                    module, dtype, level, *_ = running[finished]
                    progress(f"{module.name}, {dtype}, {level.name}", count, len(running))
        finally:
            work.pool.shutdown(cancel_futures=True)


class _Work:
    """The files in between. A task waits only for earlier ones, so the pool cannot deadlock."""

    def __init__(self, folder: Path, toolchain: tools.Toolchain, store: Path | None) -> None:
        self._folder, self._toolchain, self._store = folder, toolchain, store
        self._installation = toolchain.installation()
        self.set_up = folder / f"{entry_name('module', toolchain.identity())}{OBJECT_SUFFIX}"
        self._started: dict[Path, Future[None]] = {}
        self.pool = ThreadPoolExecutor(core_count())

    def source(self, code: Module | Library) -> Path:
        return self._folder / digest(code.source.encode()) / f"{code.name}.c"

    def object(self, code: Module | Library, flags: _Flags) -> Path:
        name = entry_name(code.name, code.source, flags, self._toolchain.identity())
        return self._folder / f"{name}{OBJECT_SUFFIX}"

    def prelude(self, flags: _Flags) -> Path:
        name = entry_name("prelude", flags, self._toolchain.identity(), self._installation)
        return self._folder / f"{name}{PRECOMPILED_SUFFIX}"

    def fetch(self, file: Path) -> bool:
        """Takes it from the store, where it is followed by its digest."""
        with suppress(OSError):
            if self._store:
                data, _, check = (self._store / file.name).read_bytes().rpartition(b"\n")
                return digest(data).encode() == check and bool(file.write_bytes(data))
        return False

    def translate(self, codes: Iterable[Module | Library]) -> None:
        sources = {}
        for code in codes:
            is_c = isinstance(code, Library) and code.is_c
            source = self.source(code).with_suffix(".c" if is_c else ".pyx")
            source.parent.mkdir(exist_ok=True)
            source.write_text(code.source, encoding="utf-8")
            if not is_c:
                source.with_name("lanes.pxd").write_text(declarations_for(code.source), "utf-8")
                sources[source] = len(code.source)
        ordered = sorted(sources, key=sources.__getitem__)
        count = min(core_count(), sum(sources.values()) // _WORTH_A_PROCESS)
        if count < 2:
            tools.translate(ordered)
        else:
            list(self.pool.map(tools.translate_apart, (ordered[at::count] for at in range(count))))

    def start_shared(self, source: Path, file: Path, flags: _Flags) -> None:
        def run() -> None:
            if self.fetch(file):
                return
            self._compile(source, file, flags)
            if self._store:
                data = file.read_bytes()
                (self._store / file.name).write_bytes(data + b"\n" + digest(data).encode())

        self._started[file] = self.pool.submit(run)

    def make_module(self, unit: Unit, folder: Path, libraries: Sequence[Library]) -> None:
        own, output = folder / f"{unit.file}{OBJECT_SUFFIX}", folder / unit.file
        output.parent.mkdir(exist_ok=True)
        self._compile(self.source(unit.module), own, unit.own_flags(self._toolchain))
        shared = [self._finished(self.object(library, unit.flags)) for library in libraries]
        self._toolchain.link([own, self._finished(self.set_up), *shared], output)
        own.unlink()

    def _compile(self, source: Path, output: Path, flags: _Flags) -> None:
        # Clang refuses a header that was precompiled with other flags.
        alone = source in (tools.PRELUDE, tools.MODULE_SET_UP)
        prelude = None if alone else self._finished(self.prelude(flags))
        self._toolchain.compile(source, output, flags, prelude)

    def _finished(self, file: Path) -> Path:
        if file in self._started:
            self._started[file].result()
        return file
