"""From a Definition to Cython sources: which kernels there are, and in which modules."""

from collections import defaultdict

import sympy as sp

from symkern.codegen.emit.modules import Module, Planned, emit_module
from symkern.codegen.passes.unrolling import unroll_jacobian
from symkern.codegen.plan import make_plan, matrix_shapes, specialise
from symkern.codegen.steps import Target
from symkern.core.errors import DefinitionError
from symkern.core.interface import BuildOptions, Sizes, format_sizes
from symkern.symbolic.definition import Definition, defining
from symkern.symbolic.linearization import Linearization
from symkern.symbolic.shapes import entry_count

_LARGEST_FIXED_IN_LANES = 32 * 32
"""Entries in one matrix. A block of larger ones leaves the cache, and BLAS is faster."""
_LARGEST_FIXED = 2**31 - 1
"""Entries in one matrix. The routines' constant sizes are C's ints."""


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
    kernels = [(sizes, 1) for sizes in choices] + [(choices[-1], 2)] * ("hvp" in options.modes)
    plans: defaultdict[Target, list[Planned]] = defaultdict(list)
    for sizes, order in kernels:
        modes = ("hvp",) if order == 2 else tuple(mode for mode in options.modes if mode != "hvp")
        linearization = specialise(forward, interface, modes, sizes or {})
        _require_addressable(linearization, sizes)
        batched = len(interface.inputs) + len(interface.outputs) * (order == 2)
        for in_lanes in (True, False) if sizes is None else (_fits_lanes(linearization),):
            target = Target(in_lanes, field)
            plans[target].append(Planned(sizes, order, make_plan(linearization, batched, target)))
        unrollable = sizes is not None and order == 1 and target == Target(True, "real")
        if unrolled := unrollable and unroll_jacobian(linearization):
            plans[target].append(Planned(sizes, order, make_plan(unrolled, batched, target)))
    return [emit_module(interface, target, each) for target, each in plans.items()]


def _require_addressable(linearization: Linearization, sizes: Sizes | None) -> None:
    for shape in matrix_shapes(linearization):
        terms = sp.expand(entry_count(shape)).as_coefficients_dict()
        if max(terms.values()) > _LARGEST_FIXED:
            where = f"at {format_sizes(sizes)}, " if sizes else ""
            raise DefinitionError(
                f"{where}it needs a matrix of {shape[0]} by {shape[1]}, which is too large. "
                f"Fixed sizes may give one matrix, also an intermediate one, {_LARGEST_FIXED:,} "
                "entries. Use smaller sizes, or a formula without that matrix."
            )


def _fits_lanes(linearization: Linearization) -> bool:
    return all(
        entry_count(shape) <= _LARGEST_FIXED_IN_LANES for shape in matrix_shapes(linearization)
    )
