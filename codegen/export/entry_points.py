"""The public functions of an export, each of which sets a call up and runs its stages."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import sympy as sp

from symkern.codegen.emit.spelling import polynomial
from symkern.codegen.emit.templating import render
from symkern.codegen.export.arguments import Argument, Role, Task, entries_of
from symkern.codegen.plan import Plan
from symkern.codegen.routines.base import room_for_each
from symkern.codegen.tree.c_printer import print_expression, print_signature
from symkern.codegen.tree.nodes import Symbol
from symkern.core.interface import Interface, Mode, Sizes, Slot


class EntryPoint(NamedTuple):
    name: str
    task: Task
    interface: Interface
    sizes: Sizes
    arguments: list[Argument]
    plan: Plan
    stages: dict[str, str]
    """The function of each that it runs: the forward one, and perhaps a linear one."""
    side_by_side: bool
    """Whether the blocks of a matrix are parts of whole rows."""
    takes_workspace: bool = False
    stack_bytes: int = 0

    @property
    def is_reverse(self) -> bool:
        return "vjp" in self.stages

    @property
    def result_slots(self) -> tuple[Slot, ...]:
        """Those of its linear stage."""
        has_gradients = self.is_reverse or self.task.mode is Mode.HVP
        return self.interface.inputs if has_gradients else self.interface.outputs

    @property
    def seed_slots(self) -> tuple[Slot, ...]:
        return self.interface.outputs if self.is_reverse else self.interface.inputs

    @property
    def areas(self) -> dict[str, sp.Expr]:
        """The real numbers in each part of its working memory."""
        memory, areas = self.plan.memory, dict[str, sp.Expr]()
        areas |= {"saved": memory.saved_size, "scratch": memory.scratch_size}
        areas["tape"] = memory.tape_size * int(self.is_reverse)
        if self.task.is_matrix and len(self.stages) > 1:
            seeds, results = (
                [entries_of(x, self.sizes) * (2 - x.is_real) for x in slots if x.differentiable]
                for slots in (self.seed_slots, self.result_slots)
            )
            areas["spare"] = room_for_each(seeds) + sp.Add(*results)
        return {name: size for name, size in areas.items() if size != 0}

    @property
    def workspace(self) -> sp.Expr:
        return sp.Add(*self.areas.values())

    def of_role(self, *roles: Role) -> list[Argument]:
        return [each for each in self.arguments if each.role in roles]

    def signature(self, dtype: str, after: str) -> str:
        listed = [each.declaration(dtype) for each in self.arguments]
        return print_signature(
            f"int {self.name}", listed + ["void *workspace"] * self.takes_workspace, after
        )


def definition_of(entry: EntryPoint, dtype: str) -> str:
    interface, task = entry.interface, entry.task
    given = {each.slot.name: each.name for each in entry.of_role(Role.SIZE)}

    def number(size: sp.Expr) -> str:
        text = print_expression(polynomial(size, lambda name: Symbol(given[name])))
        return text.replace("min(", "sk_min_index(")

    def pointers(slots: Sequence[Slot], *roles: Role) -> list[str]:
        named = {each.position: each.name for each in entry.of_role(*roles)}
        return [named.get(at, "NULL") for at in range(len(slots))]

    def extent(slot: Slot) -> str:
        entries = entries_of(slot, entry.sizes) * int(slot.differentiable)
        return f"{{{number(entries)}, {2 - slot.is_real}}}"

    def with_sizes(*roles: Role) -> list[tuple[str, str]]:
        arrays = (each for each in entry.of_role(*roles) if not each.slot.is_integer)
        return [
            ("&" * (x.role is Role.PARAMETER) + x.name, number(x.entries * x.parts)) for x in arrays
        ]

    blocks, is_whole = entry.of_role(Role.BLOCK), len(entry.stages) == 1
    inputs = pointers(interface.inputs, Role.INPUT)
    inputs += pointers(interface.outputs, Role.COTANGENT) * (task.mode is Mode.HVP)
    by_input = [[x.name for x in blocks if x.column == at] for at in range(len(interface.inputs))]
    passes = _passes(entry, number) if blocks and not is_whole else {}
    return render(
        "entry_point.c",
        signature=entry.signature(dtype, " {"),
        entry=entry,
        linear=list(entry.stages.values())[1:],
        forward=entry.stages["forward"],
        areas={name: number(size) for name, size in entry.areas.items()},
        sizes=[str(entry.sizes.get(x) or given[x]) for x in interface.signature.size_names]
        * bool(given),
        inputs=inputs + [f"&{each.name}" for each in entry.of_role(Role.PARAMETER)],
        outputs=pointers(interface.outputs, Role.OUTPUT) + [x.name for x in blocks] * is_whole,
        seeds=pointers(entry.seed_slots, Role.COTANGENT if entry.is_reverse else Role.TANGENT),
        results=pointers(entry.result_slots, Role.GRADIENT, Role.OUTPUT_TANGENT),
        blocks_by_input={at: names for at, names in enumerate(by_input) if names},
        passes={at: (extent(entry.seed_slots[at]), each) for at, each in passes.items()},
        extents=list(map(extent, entry.result_slots)),
        cleared=with_sizes(Role.GRADIENT, Role.OUTPUT_TANGENT),
        sources=with_sizes(Role.INPUT, Role.PARAMETER, Role.TANGENT, Role.COTANGENT),
        cotangents=[x.name for x in entry.of_role(Role.COTANGENT)] * (task.mode is Mode.HVP),
    )


def _passes(entry: EntryPoint, number: Any) -> dict[int, list[str]]:
    """For each seed: the `sk_block` that each result of the linear stage goes to."""
    passes: dict[int, list[str]] = {}
    blocks = entry.of_role(Role.BLOCK)
    for block in blocks:
        beside = (each.shape[1] for each in blocks if each.position == block.position)
        down = number(sp.Add(*beside) if entry.side_by_side else block.shape[1])
        seed, result, steps = block.column, block.position, f"1, {down}"
        if entry.is_reverse or not entry.task.is_jacobian:
            seed, result, steps = result, seed, f"{down}, 1"
        own = passes.setdefault(seed, ["{NULL, 0, 0}"] * len(entry.result_slots))
        own[result] = f"{{{block.name}, {steps}}}"
    return passes
