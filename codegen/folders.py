"""The folders that ops are built into: their names, and whether one is whole."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from symkern.core.errors import BuildError
from symkern.core.manifest import Manifest
from symkern.symbolic.programs.names import to_identifier

_KEY_DIGITS = 16
LOCK_SUFFIX, PARTIAL_SUFFIX, OBJECT_SUFFIX, PRECOMPILED_SUFFIX = ".lock", ".partial", ".o", ".gch"
ENTRY_PATTERN = rf"\w+-[0-9a-f]{{{_KEY_DIGITS}}}(\{LOCK_SUFFIX}|\{PARTIAL_SUFFIX})?"
"""The names of all that a build creates."""


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


@cache
def files_digest(folders: tuple[Path, ...], suffixes: tuple[str, ...]) -> str:
    files = (path for folder in folders for path in sorted(folder.rglob("*")))
    return digest(b"".join(path.read_bytes() for path in files if path.suffix in suffixes))


def entry_name(op: str, *ingredients: object) -> str:
    """A name that changes with any of the ingredients."""
    return f"{to_identifier(op)}-{digest(json.dumps(ingredients).encode())[:_KEY_DIGITS]}"


def is_whole(folder: Path) -> bool:
    try:
        binaries = Manifest.read(folder).binaries
        return all(digest((folder / each.file).read_bytes()) == each.sha256 for each in binaries)
    except (BuildError, OSError):
        return False


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Create a folder, and explain a failure to write in it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise BuildError(
            f"cannot write to {folder}: {error}. Choose a writable folder with space: "
            "-o for a package, SYMKERN_CACHE_DIR for the cache."
        ) from error
