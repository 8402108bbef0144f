"""From a Definition to Cython sources: which kernels there are, and in which modules."""

from collections import defaultdict

from symkern.codegen.emit.modules import Module, emit_module
from symkern.codegen.plan import Plan, make_plan, matrix_shapes, specialise
from symkern.codegen.steps import Target
from symkern.core.interface import BuildOptions, Sizes
from symkern.symbolic.definition import Definition, defining
from symkern.symbolic.linearization import Linearization
from symkern.symbolic.shapes import entry_count

_LARGEST_FIXED_IN_LANES = 32 * 32
"""Entries in one matrix. A block of larger ones leaves the cache, and BLAS is faster."""


def generate(definition: Definition, options: BuildOptions) -> list[Module]:
    with defining(definition.name):
        return [
            module for field in options.fields for module in _modules(definition, options, field)
        ]


def _modules(definition: Definition, options: BuildOptions, field: str) -> list[Module]:
    interface, forward = definition._variant(field)
    choices: list[Sizes | None] = (
        [*options.sizes_in(field), None] if interface.signature.size_names else [{}]
    )
    plans: defaultdict[Target, list[tuple[Sizes | None, Plan]]] = defaultdict(list)
    for sizes in choices:
        linearization = specialise(forward, interface, options.modes, sizes or {})
        for in_lanes in (True, False) if sizes is None else (_fits_lanes(linearization),):
            target = Target(in_lanes, field)
            plans[target].append((sizes, make_plan(linearization, interface, target)))
    return [emit_module(interface, target, each) for target, each in plans.items()]


def _fits_lanes(linearization: Linearization) -> bool:
    return all(
        entry_count(shape) <= _LARGEST_FIXED_IN_LANES for shape in matrix_shapes(linearization)
    )
