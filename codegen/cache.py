"""The on-disk cache behind ``sk.compile``."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from symkern.codegen.compiler import ENTRY_PATTERN, LOCK_SUFFIX, Levels, build, writing_to
from symkern.core import isa
from symkern.core.interface import BuildOptions
from symkern.symbolic.definition import Definition


class Entry(NamedTuple):
    name: str
    path: Path
    bytes: int


def cache_folder() -> Path:
    chosen = os.environ.get("SYMKERN_CACHE_DIR")
    return Path(chosen).expanduser().absolute() if chosen else user_cache_path("symkern")


def build_cached(definition: Definition, options: BuildOptions) -> Path:
    """The folder of an op built for this CPU."""
    levels = Levels(full=isa.usable()[-1:])
    return build([(definition, options)], cache_folder(), levels)[0].folder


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
    removed = []
    for entry in entries():
        lock = FileLock(entry.path.with_suffix(LOCK_SUFFIX), timeout=0)
        with writing_to(entry.path.parent), suppress(Timeout), lock:
            shutil.rmtree(entry.path)
            removed.append(entry)
    return removed


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
