"""Serves the ops of a generated package. Every such package calls ``attach``, so it stays."""

import os
from collections.abc import Callable

from symkern.core.errors import choices
from symkern.core.manifest import INDEX_FILE, read_versioned
from symkern.runtime.op import Op


def attach(
    package: str, file: str
) -> tuple[list[str], Callable[[str], Op], Callable[[], list[str]]]:
    """A package's ``__all__``, ``__getattr__`` and ``__dir__``. Each op is read on first use."""
    root = os.path.dirname(os.path.abspath(file))
    ops: dict[str, Op] = {}

    def folders() -> dict[str, str]:
        # Read each time, since the package may have been rebuilt after it was imported.
        index: dict[str, str] = read_versioned(os.path.join(root, INDEX_FILE))["ops"]
        return index

    def get(name: str) -> Op:
        if name not in ops:
            index = folders()
            if name not in index:
                raise AttributeError(f"{package} has no op {name!r}. {choices(name, index)}")
            ops.setdefault(name, Op(os.path.join(root, index[name]), package))
        return ops[name]

    return list(folders()), get, lambda: list(folders())
