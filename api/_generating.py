"""What the runtime asks of the generator. It deals in recipes and folders, and knows no Op."""

import copy
from importlib import import_module

from symkern.codegen.cache import build_cached
from symkern.codegen.sources import BUILT_IN_SOURCE
from symkern.core.interface import BuildOptions, KernelRequest
from symkern.core.manifest import Recipe
from symkern.symbolic.definitions.definition import Definition


def definition_of(recipe: Recipe, is_built_in: bool = False) -> Definition:
    if is_built_in:  # Its source is at hand, and can be traced for other dtypes.
        source: Definition = getattr(import_module(BUILT_IN_SOURCE), recipe.interface.name)
        return copy.copy(source)
    return Definition._from_recipe(recipe)


def build(definition: Definition, wanted: BuildOptions | KernelRequest) -> str:
    return str(build_cached(definition, wanted))


def rebuild(recipe: Recipe) -> str:
    definition = definition_of(recipe)
    return build(definition, definition._options)
