"""Spells a whole module: the kernels of one layout, and their routines."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from symkern.codegen.emit.routines import Routines, Text, listing
from symkern.codegen.emit.spelling import with_long_integers
from symkern.codegen.emit.stages import StageWriter
from symkern.codegen.emit.templating import render
from symkern.codegen.loop_steps import StoreRow
from symkern.codegen.plan import Plan, matrix_shapes
from symkern.codegen.steps import StartTable, Target
from symkern.core.interface import DEFAULT_MODES, Interface, Sizes
from symkern.core.manifest import KernelEntry
from symkern.symbolic.programs.names import to_identifier
from symkern.symbolic.programs.shapes import to_dim


class Module(NamedTuple):
    name: str
    field: str
    """That of the dtypes which it serves."""
    target: Target
    source: str
    kernels: tuple[KernelEntry, ...]
    routines: Mapping[str, Text]
    """All that it needs. Its source only declares the shared ones."""
    is_light: bool
    """Whether it is as fast with less optimisation: it leans on routines, or is short and has no
    matrices."""

    @property
    def targets(self) -> list[Target]:
        """Its own, and that of any routine which computes in another field."""
        others = (text.routine.target for text in self.routines.values())
        return list(dict.fromkeys((self.target, *others)))


class Library(NamedTuple):
    """A family's shared routines, which are compiled once for all modules."""

    name: str
    target: Target
    source: str


class Planned(NamedTuple):
    sizes: Sizes | None
    """None for a general kernel."""
    order: int
    plan: Plan

    @property
    def has_jacobians(self) -> bool:
        return bool(self.plan.linearization.stages["forward"].jacobians)


class _Kernel(NamedTuple):
    title: str
    functions: list[str]
    stages: list[str]


def emit_module(
    interface: Interface, field: str, target: Target, plans: Sequence[Planned]
) -> Module:
    op = to_identifier(interface.name)
    name = f"{op}_{field}_{target.layout}"
    routines = Routines(target)
    callees: dict[Plan, tuple[str, str]] = {}
    writers = [
        StageWriter(each.plan, routines, interface.signature.size_names, callees) for each in plans
    ]
    kernels = list(map(_kernel, writers, plans))
    # Only an op on scalars can be joined, and that has one kernel with these stages.
    if joins := plans[0].order == 1 and writers[0].can_join():
        kernels.append(_joined(writers[0], plans[0].plan))
    source = render(
        "module.pyx",
        name=name,
        op=op,
        target=target,
        kernels=kernels,
        callees=[text for _, text in callees.values()],
        has_one_size=all(each.sizes is not None for each in plans),
        routines=routines.listing(),
    )
    entries = (
        KernelEntry(
            sizes=sizes,
            in_lanes=target.in_lanes,
            order=order,
            module=name,
            position=position,
            saved=to_dim(plan.memory.saved_size),
            scratch=to_dim(plan.memory.scratch_size),
            work=to_dim(plan.work("forward")),
            overhead=0 if target.in_lanes else to_dim(plan.overhead()),
            matrices=[
                list(map(to_dim, shape)) for shape in matrix_shapes(plan.linearization, plan.tables)
            ],
            blas=routines.blas,
            has_jacobians=plans[position].has_jacobians,
            joined=len(plans) if joins and not position else None,
            tables=[
                at
                for at, x in plan.linearization.stages["forward"].sources.items()
                if x in plan.tables.strides
            ],
            table_gradients=_added_to(plan),
            savings=[(at, to_dim(work)) for at, work in plan.savings.items()],
            tape=to_dim(plan.memory.tape_size),
        )
        for position, (sizes, order, plan) in enumerate(plans)
    )
    light = joins or any(each.plan.leans_on_routines for each in plans)
    return Module(
        name, field, target, with_long_integers(source), tuple(entries), routines.texts, light
    )


def _added_to(plan: Plan) -> list[int]:
    """The positions of the gradients that are not stored whole."""
    stores = (step.primitive for step in plan.every_step())
    in_parts = (each for each in stores if isinstance(each, (StartTable, StoreRow)))
    return sorted(
        {x.position for x in in_parts if plan.linearization.stages[x.stage].has_gradients}
    )


def emit_libraries(modules: Iterable[Module]) -> list[Library]:
    texts: defaultdict[Target, dict[str, Text]] = defaultdict(dict)
    for module in modules:
        for name, text in module.routines.items():
            texts[text.routine.target][name] = text
    libraries = []
    for target, known in texts.items():
        families = defaultdict(list)
        for name in sorted(name for name in known if known[name].routine.is_shared):
            families[known[name].routine.family].append(name)
        for family, names in families.items():
            source = render("library.pyx", target=target, routines=listing(names, known, names))
            name = f"{family}_routines_{target.field}_{target.layout}"
            libraries.append(Library(name, target, with_long_integers(source)))
    return libraries


def _kernel(writer: StageWriter, planned: Planned) -> _Kernel:
    sizes, order, plan = planned
    suffix = "_" + "x".join(map(str, sizes.values())) if sizes else ""
    named = ", ".join(f"{to_identifier(name)} = {size}" for name, size in (sizes or {}).items())
    title = "Any size" if sizes is None else f"Fixed size{': ' + named if named else ''}"
    if order == 2:
        own = "The Hessian" if planned.has_jacobians else "The hvp: the jvp of the gradient"
        title, suffix = (
            f"{title}. {own}",
            f"{suffix}_of_{'hessian' if planned.has_jacobians else 'gradient'}",
        )
    elif planned.has_jacobians:
        title, suffix = f"{title}. The outputs and their Jacobians", f"{suffix}_with_jacobians"
    entry = f"optional({{}}{suffix})" if sizes or planned.has_jacobians else f"{{}}{suffix}"
    return _Kernel(
        title=title,
        functions=[writer.write(stage, stage + suffix) for stage in plan.stages],
        stages=[entry.format(mode) if mode in plan.stages else "NULL" for mode in DEFAULT_MODES],
    )


def _joined(writer: StageWriter, plan: Plan) -> _Kernel:
    linear = [mode for mode in plan.stages if mode != "forward"]
    return _Kernel(
        title="The forward stage joined to each linear one",
        functions=list(map(writer.write_joined, linear)),
        stages=[f"forward_and_{mode}" if mode in linear else "NULL" for mode in DEFAULT_MODES],
    )
