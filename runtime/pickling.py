"""Finds or rebuilds a pickled op. Pickles refer to ``restore``, so its name and arguments stay."""

import importlib
import json
from contextlib import suppress
from functools import lru_cache

from symkern.core.errors import BuildError
from symkern.core.manifest import Json, Recipe, check_format
from symkern.runtime.op import Op, generator

BUILT_IN_PACKAGE = "symkern.generated"


def restore(stored: Json, package: str | None, folder: str) -> Op:
    """The op from its package, from the folder that it was built in, or else compiled anew."""
    recipe = Recipe.from_json(check_format(stored, "the pickled op"))
    if package:
        with suppress(ImportError, AttributeError, BuildError):
            op = getattr(importlib.import_module(package), recipe.interface.name)
            # A built-in op stays itself across releases, even if its program is improved.
            if isinstance(op, Op) and (package == BUILT_IN_PACKAGE or op._recipe == recipe):
                return op
    return _find_or_build(json.dumps(stored), folder)


@lru_cache(maxsize=64)
def _find_or_build(stored: str, folder: str) -> Op:
    """Cached, since a worker process may get an op again with every task."""
    recipe = Recipe.from_json(json.loads(stored))
    with suppress(BuildError):
        op = Op(folder)
        if op._recipe == recipe and op._kernels.is_loadable():
            return op
    rebuilt: Op = generator().rebuild(recipe)
    return rebuilt
