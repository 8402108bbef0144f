"""Runs Cython and the C compiler."""

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from Cython import Shadow

from symkern import core, templates
from symkern.codegen import translation
from symkern.codegen.folders import files_digest
from symkern.core.errors import BuildError
from symkern.core.interface import field_of, is_single
from symkern.core.isa import Level

INCLUDE_FOLDERS = tuple(Path(package.__file__ or "").parent for package in (core, templates))
PRELUDE = INCLUDE_FOLDERS[1] / "module.h"
MODULE_SET_UP = PRELUDE.with_suffix(".c")
_PYTHON_HEADER = Path(sysconfig.get_path("include"), "Python.h")
MODULE_SUFFIX: str = sysconfig.get_config_var("EXT_SUFFIX")

# Python's own -O3 -g takes four times as long, for no gain. Nothing here changes IEEE results
# but the fusing of a multiplication with an addition.
_FLAGS = (
    *("-O2", "-g0", "-pipe", "-fPIC", "-fvisibility=hidden", "-w", "-DNDEBUG", "-ftree-vectorize"),
    *("-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math"),
    # The linker then takes from a library only what a module calls.
    *("-ffunction-sections", "-fdata-sections"),
)
# For a light module, at two thirds of GCC's time: -O1 with the passes of -O2 that show in a
# kernel's speed, and without its own that do not. The first -f fuses products.
_LIGHT_FLAGS = (
    *("-O1", "-fexpensive-optimizations", "-fstrict-aliasing", "-fcaller-saves", "-fgcse"),
    *("-fno-tree-bit-ccp", "-fno-thread-jumps", "-fno-dse", "-fira-region=one"),
    "--param=vect-epilogues-nomask=0",
)
_LINK_FLAGS = (
    ("-bundle", "-undefined", "dynamic_lookup", "-Wl,-dead_strip")
    if sys.platform == "darwin"
    else ("-shared", "-Wl,--gc-sections")
)
# These would lose NaNs and the order of sums. Linked with the first two, a module would also make
# its whole process flush subnormal numbers to zero.
_UNSAFE = re.compile(
    r"-f(fast-math|unsafe-math-optimizations|finite-math-only|associative-math|reciprocal-math"
    r"|no-signed-zeros|no-honor-\w+|approx-func|fp-model=(fast|aggressive))|-mdaz-ftz"
)
_SHOWN_OUTPUT = 2000

_cython_lock = threading.Lock()


def _words(variable: str, default: str = "") -> tuple[str, ...]:
    try:
        words = shlex.split(os.environ.get(variable) or default)
    except ValueError as error:
        raise BuildError(f"cannot read the environment variable {variable}: {error}") from None
    return tuple("-O3" if x == "-Ofast" else x for x in words if not _UNSAFE.fullmatch(x))


def _macos_flags() -> tuple[str, ...]:
    """What setuptools passes there, and promises in a wheel's name."""
    architectures, variable = _words("ARCHFLAGS"), "MACOSX_DEPLOYMENT_TARGET"
    if {*architectures} - {"-arch", platform.machine()}:
        raise BuildError(
            f"ARCHFLAGS is {shlex.join(architectures)!r}, but symkern builds only for the "
            f"architecture that Python runs on, {platform.machine()}. Build a wheel on each."
        )
    oldest = os.environ.get(variable) or sysconfig.get_config_var(variable)
    return (*architectures, *[f"-mmacosx-version-min={oldest}"] * bool(oldest))


@dataclass(frozen=True)
class Toolchain:
    """The compiler and the user's flags, from ``CC``, ``CFLAGS`` and ``LDFLAGS``."""

    compiler: tuple[str, ...]
    user_flags: tuple[str, ...]

    @classmethod
    def from_environment(cls) -> "Toolchain":
        pythons = sysconfig.get_config_var("CC") or "cc"
        default = pythons if shutil.which(pythons.split()[0]) else "cc"
        system = _macos_flags() if sys.platform == "darwin" else ()
        flags = (*system, *_words("CFLAGS"), *_words("LDFLAGS"))
        return cls(_words("CC") or _words("", default), flags)

    def identity(self) -> list[object]:
        """All that shapes a binary, beside its source and the flags for its target."""
        headers = files_digest(INCLUDE_FOLDERS, (".c", ".h", ".pxd"))
        versions = core.VERSION, Shadow.__version__, MODULE_SUFFIX
        is_native = any(word.endswith("=native") for word in self.compiler + self.user_flags)
        system = platform.libc_ver(), _macros(self) if is_native else ""
        return [*versions, *system, self.compiler, self.user_flags, headers]

    def installation(self) -> list[object]:
        """Clang refuses a precompiled header once the compiler or a header has been replaced."""
        files = (shutil.which(self.compiler[0]) or "", PRELUDE)
        return [(os.path.realpath(file), os.stat(file).st_mtime_ns) for file in files]

    @property
    def plain_flags(self) -> tuple[str, ...]:
        """For code that serves every dtype and level."""
        return (*_FLAGS, *self.user_flags)

    def flags(self, dtype: str, in_lanes: bool, level: Level, is_fallback: bool) -> tuple[str, ...]:
        lanes = level.lanes(dtype) if in_lanes else 1
        is_complex = field_of(dtype) == "complex"
        return (
            *_FLAGS,
            # For a CPU that it was not built for: a third of the compile time, at 2/3 the speed.
            *["-Og"] * is_fallback,
            # GCC 12 miscompiles a loop of complex products if it vectorises across the pairs.
            *["-fno-tree-vectorize"] * (is_complex and not in_lanes),
            *level.flags,
            f"-DSK_SINGLE={int(is_single(dtype))}",
            f"-DSK_COMPLEX={int(is_complex)}",
            f"-DSK_WIDTH={level.lanes(dtype)}",
            f"-DSK_LANES={lanes}",
            f"-DSK_WITH_FIXED_SIZES={int(not is_fallback)}",
            *self.user_flags,
        )

    def lightened(self, flags: tuple[str, ...]) -> tuple[str, ...]:
        """In place of the leading -O2, so that the user's flags still win. Clang's code would take
        twice as long."""
        return flags if "__clang__" in _macros(self) else (*_LIGHT_FLAGS, *flags[1:])

    def check(self) -> None:
        if not shutil.which(self.compiler[0]):
            raise BuildError(
                f"no C compiler: {self.compiler[0]!r} was not found. Install GCC or Clang "
                "(Debian: apt install gcc; macOS: xcode-select --install), or set CC to one."
            )
        if not _PYTHON_HEADER.is_file():
            raise BuildError(
                "Python's C headers are missing. Install them (Debian: apt install python3-dev)."
            )

    def compile(
        self, source: Path, output: Path, flags: Sequence[str], precompiled: Path | None = None
    ) -> None:
        includes = [f"-I{folder}" for folder in (*INCLUDE_FOLDERS, _PYTHON_HEADER.parent)]
        if precompiled:
            # The compiler takes it in place of the header beside it, unless it does not fit.
            includes += ["-include", str(header := precompiled.with_suffix(""))]
            header.touch()
        self._run([*flags, *includes, "-c", str(source)], output)

    def link(self, objects: Sequence[Path], output: Path) -> None:
        self._run([*_LINK_FLAGS, *map(str, objects), *self.user_flags, "-lm", "-ldl"], output)

    def _run(self, arguments: list[str], output: Path) -> None:
        command = [*self.compiler, *arguments, "-o", str(output)]
        finished = subprocess.run(
            command, capture_output=True, text=True, errors="replace", check=False
        )
        if finished.returncode or not output.is_file():
            raise BuildError(
                f"the C compiler {shlex.join(self.compiler)} failed on {output.name} with status "
                f"{finished.returncode}. symkern needs a working GCC or Clang: "
                f"check CC and CFLAGS.\n{finished.stderr[-_SHOWN_OUTPUT:]}"
            )


@cache
def _macros(toolchain: Toolchain) -> str:
    """Those that the compiler defines, which tell its make and what "native" stands for here."""
    toolchain.check()
    with tempfile.TemporaryDirectory(prefix="symkern-") as folder:
        macros = Path(folder, "macros")
        toolchain._run([*toolchain.user_flags, "-dM", "-E", "-xc", os.devnull], macros)
        return macros.read_text(encoding="utf-8")


def translate(sources: Sequence[Path]) -> None:
    """In this process, where every module after the first takes a tenth as long."""
    with _cython_lock:
        _accept(translation.translate(map(str, sources), list(map(str, INCLUDE_FOLDERS))))


def translate_apart(sources: Sequence[Path]) -> None:
    """In a process of its own, since Cython holds the GIL."""
    finished = subprocess.run(
        [sys.executable, "-P", translation.__file__, *INCLUDE_FOLDERS],
        input="\n".join(map(str, sources)),
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
        check=False,
    )
    if finished.returncode:
        _accept(finished.stderr or f"It ended with status {finished.returncode}.")


def _accept(complaint: str) -> None:
    if complaint:
        raise BuildError(
            "Cython failed on the generated code, which is a bug in symkern.\n"
            + complaint[-_SHOWN_OUTPUT:]
        )
