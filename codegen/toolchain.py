"""Runs Cython and the C compiler."""

import os
import platform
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
from symkern.codegen import flags, translation
from symkern.codegen.flags import Flags
from symkern.codegen.folders import files_digest
from symkern.core.errors import BuildError

INCLUDE_FOLDERS = tuple(Path(package.__file__ or "").parent for package in (core, templates))
PRELUDE = INCLUDE_FOLDERS[1] / "module.h"
MODULE_SET_UP = PRELUDE.with_suffix(".c")
_PYTHON_HEADER = Path(sysconfig.get_path("include"), "Python.h")
MODULE_SUFFIX: str = sysconfig.get_config_var("EXT_SUFFIX")

_SHOWN_OUTPUT = 2000

_cython_lock = threading.Lock()


@dataclass(frozen=True)
class Toolchain:
    """The compiler and the user's flags, from ``CC``, ``CFLAGS`` and ``LDFLAGS``."""

    compiler: tuple[str, ...]
    user_flags: Flags

    @classmethod
    def from_environment(cls) -> "Toolchain":
        pythons = sysconfig.get_config_var("CC") or "cc"
        default = pythons if shutil.which(pythons.split()[0]) else "cc"
        return cls(flags.words_of("CC") or flags.words_of("", default), flags.from_environment())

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

    def with_own(self, first: Flags) -> Flags:
        """The user's come last, so that they win."""
        return (*first, *self.user_flags)

    def lightened(self, usual: Flags) -> Flags:
        """In place of the leading -O2. Clang's code would take twice as long."""
        return usual if "__clang__" in _macros(self) else (*flags.LIGHT, *usual[1:])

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
        self, source: Path, output: Path, options: Sequence[str], precompiled: Path | None = None
    ) -> None:
        includes = [f"-I{folder}" for folder in (*INCLUDE_FOLDERS, _PYTHON_HEADER.parent)]
        if precompiled:
            # The compiler takes it in place of the header beside it, unless it does not fit.
            includes += ["-include", str(header := precompiled.with_suffix(""))]
            header.touch()
        self._run([*options, *includes, "-c", str(source)], output)

    def link(self, objects: Sequence[Path], output: Path) -> None:
        self._run([*flags.LINK, *map(str, objects), *self.user_flags, "-lm", "-ldl"], output)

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
