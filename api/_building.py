"""``sk.compile``, and what the runtime asks of the generator."""

import copy
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from symkern.codegen.cache import build_cached
from symkern.codegen.sources import BUILT_IN_SOURCE
from symkern.core.errors import DefinitionError
from symkern.core.interface import Sizes
from symkern.core.manifest import Recipe
from symkern.runtime.op import Op
from symkern.runtime.pickling import BUILT_IN_PACKAGE
from symkern.runtime.recurrence import Scan
from symkern.symbolic.definitions.definition import Definition, defining
from symkern.symbolic.definitions.options import as_list, build_options


def compile(
    definition_or_op: Definition | Op,
    *,
    sizes: Sequence[Sizes] | None = None,
    dtypes: Sequence[Any] | None = None,
    modes: Sequence[str] | None = None,
) -> Op:
    """Build an op for this machine, or take it from the cache (``SYMKERN_CACHE_DIR``).

    The options replace a definition's own. Given an op, `sizes` are added to those that it has.
    """
    if isinstance(definition_or_op, Scan):
        step = compile(definition_or_op.step, sizes=sizes, dtypes=dtypes, modes=modes)
        return Scan(step, definition_or_op._carries, definition_or_op._sequences)
    if isinstance(definition_or_op, Op):
        definition, current = definition_or_op.definition, definition_or_op._options
        added = as_list(() if sizes is None else sizes)
        # An op that keeps its complex dtypes general goes on doing so, unless dtypes are named.
        alike = current.sizes == current.complex_sizes or dtypes is not None
        fixed: list[Any] = [[*current.sizes, *added], [*current.complex_sizes, *added * alike]]
    elif isinstance(definition_or_op, Definition):
        definition, current = definition_or_op, definition_or_op._options
        fixed = [sizes, sizes]
    else:
        raise DefinitionError(
            f"compile takes a Definition or an Op, got {type(definition_or_op).__name__}. "
            "Decorate a function with sk.define, or pass expressions to sk.from_sympy."
        )
    with defining(definition.name):
        given = (fixed[0], dtypes, modes, fixed[1])
        chosen = (own if new is None else new for new, own in zip(given, current, strict=True))
        options = definition._buildable(build_options(definition._interface, *chosen))
    if isinstance(definition_or_op, Op) and options == current:
        return definition_or_op
    op = Op(build_cached(definition, options))
    # Unlike the stored form, it still has its callable domains. A copy, since defjvp changes one.
    op.definition = copy.copy(definition)
    return op


def definition_of(recipe: Recipe, package: str | None = None) -> Definition:
    if package == BUILT_IN_PACKAGE:  # Its source is at hand, and can be traced for other dtypes.
        source: Definition = getattr(import_module(BUILT_IN_SOURCE), recipe.interface.name)
        return copy.copy(source)
    return Definition._from_recipe(recipe)


def rebuild(recipe: Recipe) -> Op:
    return compile(definition_of(recipe))


def differentiable_in(op: Op, positions: Sequence[int]) -> Op:
    """The same op, with derivatives in these nondiff inputs too."""
    interfaces = {
        field: interface._replace(
            inputs=tuple(
                slot._replace(differentiable=slot.differentiable or at in positions)
                for at, slot in enumerate(interface.inputs)
            )
        )
        for field, interface in op._recipe.interfaces.items()
    }
    return rebuild(op._recipe._replace(interfaces=interfaces))
