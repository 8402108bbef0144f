"""From sources to extension modules, on every core.

The shared routines are linked into each module that calls them, so a module needs no other file.
"""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from symkern.codegen import toolchain as tools
from symkern.codegen.emit.modules import Library, Module, emit_libraries
from symkern.codegen.emit.templating import TEMPLATES, declarations_for
from symkern.codegen.flags import COMMON, Flags
from symkern.codegen.folders import OBJECT_SUFFIX, PRECOMPILED_SUFFIX, digest, entry_name
from symkern.codegen.steps import Target
from symkern.core.cpu import core_count
from symkern.core.isa import Level
from symkern.core.progress import Progress

_WORTH_A_PROCESS = 400_000
"""So many characters take a few times as long to translate as Cython takes to start."""


class Unit(NamedTuple):
    """One extension module."""

    module: Module
    dtype: str
    level: Level
    has_fixed: bool
    by_target: Mapping[Target, Flags]
    """Those of its libraries."""

    @property
    def flags(self) -> Flags:
        return self.by_target[self.module.target]

    def own_flags(self, toolchain: tools.Toolchain) -> Flags:
        is_light = self.module.is_light and self.has_fixed  # The fallback is lighter.
        return toolchain.lightened(self.flags) if is_light else self.flags

    @property
    def file(self) -> str:
        return f"{self.dtype}-{self.level.name}/{self.module.name}{tools.MODULE_SUFFIX}"


class Workshop:
    """Holds the files in between. What later builds can share stays in the `store`.

    A task waits only for earlier ones, so the pool cannot deadlock.
    """

    def __init__(self, toolchain: tools.Toolchain, store: Path | None) -> None:
        self._toolchain, self._store = toolchain, store
        self._started: dict[Path, Future[None]] = {}
        self._pool = ThreadPoolExecutor(core_count())
        self._temporary = tempfile.TemporaryDirectory(prefix="symkern-")
        self._folder = Path(self._temporary.name)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._temporary.cleanup()

    def expect(self, units: Iterable[Unit]) -> None:
        """Starts on the C that they share, which can go on while other ops are generated."""
        self._start(tools.MODULE_SET_UP, self._toolchain.with_own(COMMON))
        for unit in units:
            for flags in (*unit.by_target.values(), unit.own_flags(self._toolchain)):
                self._start(tools.PRELUDE, flags)
            for source in _c_libraries(unit.module.target):
                self._start(source, unit.flags)

    def make(self, wanted: Sequence[tuple[Unit, Path]], progress: Progress | None) -> None:
        """Writes each unit, which has been expected, into its folder."""
        modules = [unit.module for unit, _ in wanted]
        libraries = emit_libraries(modules)

        def needs(unit: Unit) -> list[tuple[Library, Flags]]:
            return [(x, unit.by_target[x.target]) for x in libraries if x.target in unit.by_target]

        pairs = dict.fromkeys(pair for unit, _ in wanted for pair in needs(unit))
        missing = [
            (library, flags)
            for library, flags in pairs
            if not self._fetch(self._output(self._source(library), flags))
        ]
        self._translate([*(library for library, _ in missing), *modules])
        for library, flags in missing:
            self._start(self._source(library), flags)
        running = {
            self._pool.submit(self._make_module, unit, folder, needs(unit)): unit
            for unit, folder in wanted
        }
        for count, finished in enumerate(as_completed(running), 1):
            finished.result()
            if progress:
                module, dtype, level, *_ = running[finished]
                progress(f"{module.name}, {dtype}, {level.name}", count, len(running))

    def _source(self, code: Module | Library) -> Path:
        return self._folder / digest(code.source.encode()) / f"{code.name}.c"

    def _output(self, source: Path, flags: Flags) -> Path:
        """A generated source's folder is named after its text, and the identity covers the rest."""
        key = [source.parent.name, flags, self._toolchain.identity()]
        if source != tools.PRELUDE:
            return self._folder / f"{entry_name(source.stem, key)}{OBJECT_SUFFIX}"
        name = entry_name("prelude", key, self._toolchain.installation())
        return self._folder / f"{name}{PRECOMPILED_SUFFIX}"

    def _fetch(self, file: Path) -> bool:
        """Takes it from the store, where it is followed by its digest."""
        with suppress(OSError):
            if self._store:
                data, _, check = (self._store / file.name).read_bytes().rpartition(b"\n")
                return digest(data).encode() == check and bool(file.write_bytes(data))
        return False

    def _translate(self, codes: Iterable[Module | Library]) -> None:
        sources = {}
        for code in codes:
            source = self._source(code).with_suffix(".pyx")
            source.parent.mkdir(exist_ok=True)
            source.write_text(code.source, encoding="utf-8")
            source.with_name("lanes.pxd").write_text(declarations_for(code.source), "utf-8")
            sources[source] = len(code.source)
        ordered = sorted(sources, key=sources.__getitem__)
        count = min(core_count(), sum(sources.values()) // _WORTH_A_PROCESS)
        if count < 2:
            tools.translate(ordered)
        else:
            list(self._pool.map(tools.translate_apart, (ordered[at::count] for at in range(count))))

    def _start(self, source: Path, flags: Flags) -> None:
        def run() -> None:
            if self._fetch(file):
                return
            self._compile(source, file, flags)
            if self._store:
                data = file.read_bytes()
                (self._store / file.name).write_bytes(data + b"\n" + digest(data).encode())

        if (file := self._output(source, flags)) not in self._started:
            self._started[file] = self._pool.submit(run)

    def _make_module(
        self, unit: Unit, folder: Path, libraries: Sequence[tuple[Library, Flags]]
    ) -> None:
        own, output = folder / f"{unit.file}{OBJECT_SUFFIX}", folder / unit.file
        output.parent.mkdir(exist_ok=True)
        self._compile(self._source(unit.module), own, unit.own_flags(self._toolchain))
        shared = [self._finished(source, unit.flags) for source in _c_libraries(unit.module.target)]
        shared += [self._finished(self._source(library), flags) for library, flags in libraries]
        set_up = self._finished(tools.MODULE_SET_UP, self._toolchain.with_own(COMMON))
        self._toolchain.link([own, set_up, *shared], output)
        own.unlink()

    def _compile(self, source: Path, output: Path, flags: Flags) -> None:
        # Clang refuses a header that was precompiled with other flags.
        alone = source in (tools.PRELUDE, tools.MODULE_SET_UP)
        prelude = None if alone else self._finished(tools.PRELUDE, flags)
        self._toolchain.compile(source, output, flags, prelude)

    def _finished(self, source: Path, flags: Flags) -> Path:
        if (file := self._output(source, flags)) in self._started:
            self._started[file].result()
        return file


def _c_libraries(target: Target) -> list[Path]:
    names = ("blocks", "variants", "factors" if target.in_lanes else "rows")
    return [TEMPLATES / f"{name}.c" for name in names]
