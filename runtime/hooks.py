"""The runtime's only ways to the layers above it, each imported on first use.

None of those modules imports a module that uses these hooks, so no circle arises.
"""

import sys
from importlib import import_module
from typing import Any

from symkern.runtime.taken import parts_of


def generator() -> Any:
    """SymPy and the compiler, for ``definition``, ``sk.jit`` and unpickling."""
    return import_module("symkern._generating")


def explainer() -> Any:
    return import_module("symkern._explaining")


def on_dask(
    engine: Any, request: Any, inputs: Any, params: Any, cotangents: Any, tangents: Any, wrt: Any
) -> Any:
    """A call's results as Dask arrays, or None unless one of its arguments is one."""
    dask, groups = sys.modules.get("dask.array"), (inputs, cotangents, tangents)
    values = (each for group in groups if isinstance(group, (tuple, list)) for each in group)
    arrays = (x for each in values for x in parts_of(each))
    if dask is None or not any(isinstance(each, dask.Array) for each in arrays):
        return None
    bridge = import_module("symkern._bridges.for_dask")
    return bridge.lazy_results(engine, request, inputs, params, cotangents, tangents, wrt)
