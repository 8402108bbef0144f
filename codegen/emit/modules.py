"""Spells a whole module: the kernels of one layout, and their routines."""

from collections.abc import Sequence
from typing import NamedTuple

from symkern.codegen.emit.routines import Routines
from symkern.codegen.emit.stages import StageWriter
from symkern.codegen.emit.templating import render
from symkern.codegen.plan import Plan, matrix_shapes
from symkern.codegen.steps import Target
from symkern.core.interface import MODES, Interface, Sizes
from symkern.core.manifest import KernelEntry
from symkern.symbolic.names import to_identifier
from symkern.symbolic.shapes import to_dim


class Module(NamedTuple):
    name: str
    target: Target
    source: str
    kernels: tuple[KernelEntry, ...]


class _Kernel(NamedTuple):
    title: str
    functions: list[str]
    stages: list[str]
    optional: bool


def emit_module(
    interface: Interface, target: Target, plans: Sequence[tuple[Sizes | None, Plan]]
) -> Module:
    """`plans` pairs each plan with its fixed sizes, or with None if it is general."""
    op = to_identifier(interface.name)
    name = f"{op}_{target.field}_{'lanes' if target.in_lanes else 'blas'}"
    routines = Routines(target)
    kernels = [_kernel(interface, routines, sizes, plan) for sizes, plan in plans]
    source = render(
        "module.pyx",
        op=op,
        layout="with one item in each SIMD lane" if target.in_lanes else "one item at a time",
        kernels=kernels,
        routines=routines.sources.values(),
    )
    entries = (
        KernelEntry(
            sizes=sizes,
            in_lanes=target.in_lanes,
            module=name,
            position=position,
            saved=to_dim(plan.memory.saved_size),
            scratch=to_dim(plan.memory.scratch_size),
            work=to_dim(plan.work("forward")),
            matrices=[list(map(to_dim, shape)) for shape in matrix_shapes(plan.linearization)],
            blas=routines.blas,
        )
        for position, (sizes, plan) in enumerate(plans)
    )
    return Module(name, target, source, tuple(entries))


def _kernel(interface: Interface, routines: Routines, sizes: Sizes | None, plan: Plan) -> _Kernel:
    writer = StageWriter(plan, routines, interface.signature.size_names)
    suffix = "_" + "x".join(map(str, sizes.values())) if sizes else ""
    named = ", ".join(f"{to_identifier(name)} = {size}" for name, size in (sizes or {}).items())
    return _Kernel(
        title="Any size" if sizes is None else f"Fixed size{': ' + named if named else ''}",
        functions=[writer.write(stage, stage + suffix) for stage in plan.stages],
        stages=[mode + suffix if mode in plan.stages else "NULL" for mode in MODES],
        optional=bool(sizes),
    )
