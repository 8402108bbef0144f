"""From a Definition to Cython sources: which kernels there are, and in which modules."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache

import sympy as sp

from symkern.codegen.emit.modules import Module, Planned, emit_module
from symkern.codegen.passes.chains import nominal
from symkern.codegen.passes.tables import find_tables, is_large_factor, looked_up_inputs, with_rows
from symkern.codegen.passes.unrolling import unroll_jacobian
from symkern.codegen.plan import make_plan, matrix_shapes, specialise
from symkern.codegen.steps import Target
from symkern.core.errors import DefinitionError
from symkern.core.interface import (
    BuildOptions,
    Deferred,
    Interface,
    KernelRequest,
    Sizes,
    format_sizes,
)
from symkern.symbolic.definitions.blueprint import Blueprint
from symkern.symbolic.definitions.failures import defining
from symkern.symbolic.differentiation.linearization import Linearization
from symkern.symbolic.programs.program import Program
from symkern.symbolic.programs.shapes import Shape, entry_count

_LARGEST_FIXED_IN_LANES = 32 * 32
"""Entries in one matrix. A block of larger ones leaves the cache, and BLAS is faster."""
_LONG_VECTOR = 128
"""From so many entries on, a few items are quicker in vectors along each than in idle lanes."""
_LARGEST_FIXED = 2**31 - 1
"""Entries in one matrix. The routines' constant sizes are C's ints."""


def generate(blueprint: Blueprint, wanted: BuildOptions | KernelRequest) -> list[Module]:
    """The modules of a whole op, or those of one kernel."""
    wanted = wanted.at_once() if isinstance(wanted, Deferred) else wanted
    options = wanted.options if isinstance(wanted, KernelRequest) else wanted
    modules = []
    with defining(blueprint.name):
        for field in options.fields:
            interface, forward = blueprint.variant(field)
            plans: defaultdict[Target, list[Planned]] = defaultdict(list)
            for planned in _kernels(interface, forward, field, wanted):
                plans[planned.plan.target].append(planned)
            modules += [
                emit_module(interface, field, target, each) for target, each in plans.items()
            ]
    return modules


def _kernels(
    interface: Interface, forward: Program, field: str, wanted: BuildOptions | KernelRequest
) -> Iterator[Planned]:
    first_order = tuple(mode for mode in wanted.modes if mode != "hvp")
    arithmetic = "complex" if forward.has_complex_values else field
    looked_up = looked_up_inputs(forward)
    is_scalar = [slot.dims for slot in interface.outputs if slot.differentiable] == [()]

    def planned(sizes: Sizes | None, order: int, unrolled: bool = False) -> list[Planned]:
        modes = ("hvp",) if order == 2 else first_order
        linearization = linearized(modes, tuple((sizes or {}).items()))
        tables = with_rows(find_tables(linearization, looked_up), linearization)
        shapes = matrix_shapes(linearization, tables)
        require_addressable(shapes, sizes)
        layouts = (True, False) if sizes is None else _fixed_layouts(shapes)
        if unrolled:
            suits = layouts == (True,) and arithmetic == "real" and not interface.has_loops
            whole = suits and (order == 1 or is_scalar) and unroll_jacobian(linearization)
            if not whole:
                return []
            linearization, tables = whole, find_tables(whole, looked_up)
        batched = len(interface.inputs) + len(interface.outputs) * (order == 2)
        plans = [make_plan(linearization, tables, batched, Target(x, arithmetic)) for x in layouts]
        if layouts == (False,) and any(map(is_large_factor, forward.inputs)):
            in_lanes = make_plan(linearization, tables, batched, Target(True, arithmetic))
            plans = [in_lanes] * bool(in_lanes.savings) + plans
        return [Planned(sizes, order, plan) for plan in plans]

    @cache
    def linearized(modes: tuple[str, ...], sizes: tuple[tuple[str, int], ...]) -> Linearization:
        return specialise(forward, interface, modes, dict(sizes))

    general: Sizes | None = None if interface.fixable else {}
    if isinstance(wanted, KernelRequest):
        sizes, order = wanted.sizes or general, 2 if "hvp" in wanted.modes else 1
        whole = planned(sizes, order, unrolled=True) if wanted.for_jacobians else []
        yield from whole or planned(sizes, order)
        return
    for order in (1, 2) if "hvp" in wanted.modes else (1,):
        for sizes in (*wanted.sizes_in(field), general):
            yield from planned(sizes, order)
            yield from planned(sizes, order, unrolled=True)


def require_addressable(shapes: list[Shape], sizes: Sizes | None) -> None:
    for shape in shapes:
        terms = sp.expand(entry_count(shape)).as_coefficients_dict()
        if max(terms.values()) > _LARGEST_FIXED:
            where = f"at {format_sizes(sizes)}, " if sizes else ""
            raise DefinitionError(
                f"{where}it needs a matrix of {shape[0]} by {shape[1]}, which is too large. "
                f"Fixed sizes may give one matrix, also an intermediate one, {_LARGEST_FIXED:,} "
                "entries. Use smaller sizes, or a formula without that matrix."
            )


def _fixed_layouts(shapes: list[Shape]) -> tuple[bool, ...]:
    """Whether each kernel is in lanes. With two, a call chooses by the number of its items."""
    if any(nominal(entry_count(shape)) > _LARGEST_FIXED_IN_LANES for shape in shapes):
        return (False,)
    vectors = (entry_count(shape) for shape in shapes if 1 in shape)
    return (True, False) if any(x.is_Integer and x >= _LONG_VECTOR for x in vectors) else (True,)
