"""Loads a compiled module, which a packager may have stripped or patched since it was built."""

import struct
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, ModuleSpec

from symkern.core.errors import BuildError

_ELF_64 = b"\x7fELF\x02"
_HEADER = struct.Struct("=32xQ16xH")
"""Where the table of segments starts, and its length."""
_SEGMENT = struct.Struct("=8xQ16xQ16x")
"""Where a segment starts in the file, and its bytes there."""


@cache
def load_table(op: str, path: str, name: str) -> object:
    """The capsule with a module's kernels. It stays out of sys.modules, where two builds of
    one op would collide."""
    try:
        if not path.endswith(EXTENSION_SUFFIXES[0]):
            raise ImportError("it was built for another Python or platform")
        if _is_truncated(path):
            raise ImportError("it is truncated")
        loader = ExtensionFileLoader(name, path)
        module = loader.create_module(ModuleSpec(name, loader, origin=path))
        loader.exec_module(module)
    except (ImportError, OSError) as error:
        reason = "it has been removed" if isinstance(error, FileNotFoundError) else error
        raise BuildError(f"{op}: cannot load {path}: {reason}. Build the op again.") from error
    return module.kernels


def _is_truncated(path: str) -> bool:
    """Whether a segment ends beyond the file. glibc maps it unchecked, which kills the process."""
    with open(path, "rb") as file:
        data = file.read()
    if not data.startswith(_ELF_64):
        return False
    try:
        table, count = _HEADER.unpack_from(data)
        segments = [_SEGMENT.unpack_from(data, table + at * _SEGMENT.size) for at in range(count)]
    except struct.error:
        return True
    return any(size and start + size > len(data) for start, size in segments)
