"""An op that builds each kernel when a call first needs it."""

import json
from functools import cache, cached_property, lru_cache
from typing import Any

from symkern.core.manifest import Json, Recipe, check_format
from symkern.runtime.hooks import generator
from symkern.runtime.on_demand import KernelsOnDemand
from symkern.runtime.op import Op


class Jit(Op):
    """What ``sk.jit`` returns."""

    __wrapped__: Any
    """What was decorated, by which ``symkern build`` finds the definition."""

    def __init__(self, recipe: Recipe, blueprint: Any = None) -> None:
        """Without the blueprint, it is read from the recipe when a kernel is first needed."""
        self._source = cache(lambda: blueprint or generator().read(recipe))
        self._kernels = KernelsOnDemand(recipe, self._source)
        self._set_up(recipe, self._kernels)

    @property
    def sizes(self) -> tuple[dict[str, int], ...]:
        """Those that the definition lists, and those that have been given fixed kernels so far."""
        return (*super().sizes, *map(dict, self._kernels.met))

    @cached_property
    def _blueprint(self) -> Any:
        return self._source()

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (self._engine.recipe.to_json(),)


def restore(stored: Json) -> Jit:
    """Pickles refer to this function."""
    return _restore(json.dumps(check_format(stored, "the pickled op")))


@lru_cache(maxsize=64)
def _restore(stored: str) -> Jit:
    """Cached, since a worker process may get an op again with every task."""
    return Jit(Recipe.from_json(json.loads(stored)))
