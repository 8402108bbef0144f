"""The on-disk cache behind ``sk.compile``."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import sympy
from platformdirs import user_cache_path

from symkern import symbolic
from symkern.codegen.folders import (
    ENTRY_PATTERN,
    LOCK_SUFFIX,
    OBJECT_SUFFIX,
    PRECOMPILED_SUFFIX,
    entry_name,
    files_digest,
    is_whole,
    writing_to,
)
from symkern.codegen.toolchain import INCLUDE_FOLDERS, Toolchain
from symkern.core import isa
from symkern.core.interface import BuildOptions, KernelRequest
from symkern.core.progress import progress_bar
from symkern.symbolic.definitions.blueprint import Blueprint

_SHORTCUT_SUFFIX = ".shortcut"
_PATIENCE = 2.0
"""The seconds of a build before it shows its progress."""
_GENERATOR = (*INCLUDE_FOLDERS, Path(__file__).parent, Path(symbolic.__file__).parent)


class Entry(NamedTuple):
    name: str
    path: Path
    bytes: int


def cache_folder() -> Path:
    chosen = os.environ.get("SYMKERN_CACHE_DIR")
    return Path(chosen).expanduser().absolute() if chosen else user_cache_path("symkern")


def build_cached(blueprint: Blueprint, wanted: BuildOptions | KernelRequest) -> Path:
    """The folder of an op, or of one of its kernels, built for this CPU.

    That is named after the generated code. A shortcut to it, named after the request and the
    generator, saves generating the code again, and importing what does so.
    """
    parent, level = cache_folder(), isa.usable()[-1]
    options = wanted.options if isinstance(wanted, KernelRequest) else wanted
    shortcut = parent / entry_name(
        blueprint.name,
        blueprint.recipe(options).to_json(),
        wanted,
        level,
        Toolchain.from_environment().identity(),
        (files_digest(_GENERATOR, (".py", ".j2")), sympy.__version__),
    )
    shortcut = shortcut.with_suffix(_SHORTCUT_SUFFIX)
    with suppress(OSError, ValueError):
        if is_whole(folder := parent / shortcut.read_text(encoding="utf-8")):
            return folder

    from symkern.codegen.compiler import Levels, build

    with progress_bar(f"Compiling {blueprint.name}", _PATIENCE) as progress:
        folder = build([(blueprint, wanted)], parent, Levels((level,)), progress, parent)[0].folder
    with suppress(OSError):  # A read-only cache still serves.
        shortcut.write_text(folder.name, encoding="utf-8")
    return folder


def entries() -> list[Entry]:
    """The built ops, and what killed builds left. Other files in the folder are not ours."""
    folders = (
        path for path in sorted(cache_folder().glob("*")) if re.fullmatch(ENTRY_PATTERN, path.name)
    )
    return [
        Entry(path.name.rpartition("-")[0], path, _size(path)) for path in folders if path.is_dir()
    ]


def clear() -> list[Entry]:
    """Remove the entries that are not being built right now, and return them."""
    from filelock import FileLock, Timeout

    removed = []
    for entry in entries():
        lock = FileLock(entry.path.with_suffix(LOCK_SUFFIX), timeout=0)
        with writing_to(entry.path.parent), suppress(Timeout), lock:
            shutil.rmtree(entry.path)
            removed.append(entry)
    for suffix in (_SHORTCUT_SUFFIX, OBJECT_SUFFIX, PRECOMPILED_SUFFIX):
        for file in cache_folder().glob(f"*{suffix}"):
            if re.fullmatch(ENTRY_PATTERN, file.stem):
                file.unlink(missing_ok=True)
    return removed


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
