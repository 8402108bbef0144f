"""Gives each value a home: a C local, a slot that outlives the stage, or reusable scratch."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import sympy as sp

from symkern.codegen.passes.fusion import Fusion
from symkern.codegen.passes.guards import Guards
from symkern.codegen.passes.schedule import Part
from symkern.codegen.routines.base import RoutineCall, room_for_each
from symkern.codegen.steps import StoreJacobian, vector_count
from symkern.symbolic.programs.values import Value


class Slot(NamedTuple):
    saved: bool
    """In the block that the forward stage leaves behind, or else in scratch."""
    offset: sp.Expr


@dataclass
class Memory:
    """Sizes and offsets count vectors."""

    slots: dict[Value, Slot] = field(default_factory=dict)
    """A value without one is a C local: a scalar, or a matrix's entry within one loop."""
    remembered: dict[Value, sp.Expr] = field(default_factory=dict)
    """The C locals that are also saved, at these offsets, if the batch shares their inputs."""
    escaping: set[Value] = field(default_factory=set)
    """The values that are read under another guard than their own."""
    saved_size: sp.Expr = sp.S.Zero
    scratch_size: sp.Expr = sp.S.Zero


def assign_buffers(stages: Mapping[str, Sequence[Part]], fusion: Fusion, guards: Guards) -> Memory:
    memory = Memory()
    parts = [part for stage in stages.values() for part in stage]
    units = [(part_number, unit) for part_number, part in enumerate(parts) for unit in part]
    unit_of = {step.target: at for at, (_, unit) in enumerate(units) for step in unit}
    last_read: dict[Value, int] = {}
    saved: set[Value] = set()
    reused: set[Value] = set()
    in_memory: set[Value] = set()
    for at, (part_number, unit) in enumerate(units):
        reader = guards[unit[0].target]
        for value in (value for step in unit for value in fusion.reads(step)):
            last_read[value] = at
            guard, home = guards[value], unit_of[value]
            if guard != reader:
                memory.escaping.add(value)
            if guard.stage != reader.stage:
                saved.add(value)
            if guard.hoisted and guard.needs != reader.needs:
                reused.add(value)
            if home != at if value.shape else units[home][0] != part_number:
                in_memory.add(value)

    saved |= reused & in_memory

    # Routines work at the start of scratch, and Jacobians are laid out there.
    steps = [unit[0].primitive for _, unit in units]
    needs = [each.routine.scratch_size() for each in steps if isinstance(each, RoutineCall)]
    needs += [each.scratch for each in steps if isinstance(each, StoreJacobian)]
    memory.scratch_size = room_for_each(needs)
    free: defaultdict[sp.Expr, list[Slot]] = defaultdict(list)
    for at, (_, unit) in enumerate(units):
        for value in (step.target for step in unit):
            size = vector_count(value)
            if value in saved:
                memory.slots[value] = Slot(True, memory.saved_size)
                memory.saved_size += size
            elif value in reused:
                memory.remembered[value] = memory.saved_size
                memory.saved_size += size
            elif value in in_memory and free[size]:
                memory.slots[value] = free[size].pop()
            elif value in in_memory:
                memory.slots[value] = Slot(False, memory.scratch_size)
                memory.scratch_size += size
        # Freed only now, so that no unit writes over what it reads.
        for value in dict.fromkeys(value for step in unit for value in fusion.reads(step)):
            if last_read[value] == at and value in in_memory and value not in saved:
                free[vector_count(value)].append(memory.slots[value])
    return memory
