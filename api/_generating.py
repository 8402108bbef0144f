"""What the runtime asks of the generator. It deals in recipes and folders, and knows no Op."""

from importlib import import_module

from symkern.codegen.cache import build_cached
from symkern.codegen.sources import BUILT_IN_SOURCE
from symkern.core.interface import BuildOptions, KernelRequest
from symkern.core.manifest import Recipe
from symkern.symbolic.definitions.blueprint import Blueprint
from symkern.symbolic.definitions.definition import Definition, blueprint_of
from symkern.symbolic.definitions.scanning import scanned

__all__ = ["Definition", "build", "read", "rebuild", "scanned"]


def read(recipe: Recipe, is_built_in: bool = False) -> Blueprint:
    if is_built_in:  # Its source is at hand, and can be traced for other dtypes.
        return blueprint_of(getattr(import_module(BUILT_IN_SOURCE), recipe.interface.name))
    return Blueprint.from_recipe(recipe)


def build(blueprint: Blueprint, wanted: BuildOptions | KernelRequest) -> str:
    return str(build_cached(blueprint, wanted))


def rebuild(recipe: Recipe) -> str:
    blueprint = read(recipe)
    return build(blueprint, blueprint.options)
