"""``sk.compile`` and ``sk.jit``."""

from collections.abc import Sequence
from typing import Any

from symkern.codegen.cache import build_cached
from symkern.core.errors import DefinitionError
from symkern.core.interface import MODES, Sizes
from symkern.runtime.jit import Jit
from symkern.runtime.op import Op, blueprint_behind, built_from, engine_of
from symkern.runtime.recurrence import Scan, roles_of
from symkern.symbolic.definitions.blueprint import Blueprint
from symkern.symbolic.definitions.definition import Definition, blueprint_of
from symkern.symbolic.definitions.failures import defining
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
        return Scan(step, *roles_of(definition_or_op))
    blueprint = _blueprint("compile", definition_or_op)
    if isinstance(definition_or_op, Op):
        current = engine_of(definition_or_op).options
        added = [
            *definition_or_op.sizes[len(current.sizes) :],
            *as_list(() if sizes is None else sizes),
        ]
        # An op that keeps its complex dtypes general goes on doing so, unless dtypes are named.
        alike = current.sizes == current.complex_sizes or dtypes is not None
        fixed: list[Any] = [[*current.sizes, *added], [*current.complex_sizes, *added * alike]]
    else:
        current, fixed = blueprint.options, [sizes, sizes]
    with defining(blueprint.name):
        given = (fixed[0], dtypes, modes, fixed[1])
        chosen = (own if new is None else new for new, own in zip(given, current, strict=True))
        options = blueprint.buildable(build_options(blueprint.interface, *chosen))
    if type(definition_or_op) is Op and options == current:
        engine_of(definition_or_op).kernels.complete(options.dtypes)
        return definition_or_op
    return built_from(blueprint, build_cached(blueprint, options))


def jit(definition: Definition | Op) -> Op:
    """An op with every mode, which builds a kernel when a call first needs it.

    That kernel is for the call's dtype, mode and sizes. Beyond four different sizes, and those that
    the definition lists, calls run on the general kernels. It shares the cache of ``compile``.
    """
    if isinstance(definition, Scan):
        return Scan(jit(definition.step), *roles_of(definition))
    blueprint = _blueprint("jit", definition)
    options = engine_of(definition).options if isinstance(definition, Op) else blueprint.options
    with defining(blueprint.name):
        op = Jit(blueprint.recipe(options._replace(modes=MODES)), blueprint)
    op.__wrapped__ = definition.definition if isinstance(definition, Op) else definition
    return op


def _blueprint(caller: str, given: Definition | Op) -> Blueprint:
    if not isinstance(given, (Definition, Op)):
        raise DefinitionError(
            f"{caller} takes a Definition or an Op, got {type(given).__name__}. "
            "Decorate a function with sk.define, or pass expressions to sk.from_sympy."
        )
    return blueprint_behind(given) if isinstance(given, Op) else blueprint_of(given)
