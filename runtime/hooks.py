"""The runtime's only ways to the layers above it, each imported on first use.

None of those modules imports ``op.py``, so no circle arises.
"""

import sys
from importlib import import_module
from typing import Any


def generator() -> Any:
    """SymPy and the compiler, for ``definition``, ``sk.jit`` and unpickling."""
    return import_module("symkern._generating")


def explainer() -> Any:
    return import_module("symkern._explaining")


def dask_bridge(*groups: Any) -> Any:
    """None unless one of these groups of arguments has a Dask array."""
    dask = sys.modules.get("dask.array")
    values = (each for group in groups if isinstance(group, (tuple, list)) for each in group)
    if dask is None or not any(isinstance(each, dask.Array) for each in values):
        return None
    return import_module("symkern._bridges.for_dask")
