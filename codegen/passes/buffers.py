"""Gives each value a home: a C local, a slot that outlives the stage, or reusable scratch."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import sympy as sp

from symkern.codegen.loop_steps import Invoke, Loop, Outcome, Stacked
from symkern.codegen.passes.fusion import Fusion
from symkern.codegen.passes.guards import Guards
from symkern.codegen.passes.schedule import Part, Unit
from symkern.codegen.routines.base import RoutineCall, room_for_each
from symkern.codegen.steps import Guard, StoreJacobian, vector_count
from symkern.symbolic.programs.program import Statement
from symkern.symbolic.programs.values import Value


class Slot(NamedTuple):
    saved: bool
    """In the block that the forward stage leaves behind, or else in scratch."""
    offset: sp.Expr


MEMO_VECTORS = 2048
"""The room of a Memo. The steps that do not fit are computed for every block."""


@dataclass
class Memo:
    """What each step of a loop keeps of one guard's work. All lanes are alike, so one is kept."""

    start: sp.Expr
    """In the shared block."""
    offsets: dict[Value, sp.Expr] = field(default_factory=dict)
    size: sp.Expr = sp.S.Zero
    """Of one step. This and the offsets count real numbers."""


@dataclass
class Memory:
    """Sizes and offsets count vectors."""

    slots: dict[Value, Slot] = field(default_factory=dict)
    """A value without one is a C local: a scalar, or a matrix's entry within one loop."""
    remembered: dict[Value, sp.Expr] = field(default_factory=dict)
    """The C locals that are also saved, at these offsets, if the batch shares their inputs."""
    memos: dict[Guard, Memo] = field(default_factory=dict)
    escaping: set[Value] = field(default_factory=set)
    """The values that are read under another guard than their own."""
    taped: set[Value] = field(default_factory=set)
    """The stacks that only the vjp reads, whose slots are on the tape."""
    tape_size: sp.Expr = sp.S.Zero
    saved_size: sp.Expr = sp.S.Zero
    scratch_size: sp.Expr = sp.S.Zero


def assign_buffers(stages: Mapping[str, Sequence[Part]], fusion: Fusion, guards: Guards) -> Memory:
    parts = [part for stage in stages.values() for part in stage]
    allocator = _Allocator(fusion, guards, _read_in_other_functions(parts, fusion))
    allocator.memory.scratch_size = allocator.place([unit for part in parts for unit in part])
    return allocator.memory


def _read_in_other_functions(parts: Sequence[Part], fusion: Fusion) -> set[Value]:
    def steps_in(part: Part, function: Part) -> Iterator[tuple[Statement, Part]]:
        for step in (step for unit in part for step in unit):
            if not isinstance(loop := step.primitive, Loop):
                yield step, function
                continue
            yield from ((each, function) for each in (loop.start, *loop.carries))
            for is_function, inner in loop.parts:
                yield from steps_in(inner, inner if is_function else function)

    steps = [each for part in parts for each in steps_in(part, part)]
    homes: dict[Value, Part] = {step.target: function for step, function in steps}
    return {x for step, function in steps for x in fusion.reads(step) if homes[x] is not function}


class _Allocator:
    def __init__(self, fusion: Fusion, guards: Guards, travelling: set[Value]) -> None:
        self.memory = Memory()
        self._fusion, self._guards, self._travelling = fusion, guards, travelling

    def _reads(self, unit: Unit) -> list[Value]:
        steps = (each for each in unit if not isinstance(each.primitive, Outcome))
        return list(dict.fromkeys(value for step in steps for value in self._fusion.reads(step)))

    def place(self, units: Sequence[Unit], lasting: Sequence[Value] = ()) -> sp.Expr:
        """The scratch that one scope takes, with room for some values throughout."""
        memory, guards = self.memory, self._guards
        unit_of: dict[Value, int] = {
            step.target: at for at, unit in enumerate(units) for step in unit
        }
        last_read: dict[Value, int] = {}
        stages: defaultdict[Value, set[str]] = defaultdict(set)
        reused: set[Value] = set()
        for at, unit in enumerate(units):
            reader = guards[unit[0].target]
            for value in filter(unit_of.__contains__, self._reads(unit)):
                last_read[value], guard = at, guards[value]
                stages[value].add(reader.stage)
                if guard != reader:
                    memory.escaping.add(value)
                if guard.hoisted and guard.needs != reader.needs:
                    reused.add(value)
        in_memory = {
            x
            for x, at in last_read.items()
            if (at != unit_of[x] if x.shape else x in self._travelling)
        }
        saved = {x for x, own in stages.items() if own != {guards[x].stage}} | reused & in_memory

        size = room_for_each(self._at_the_start(unit[0]) for unit in units)
        for value in (each for each in lasting if each.shape or each in self._travelling):
            memory.slots[value] = Slot(False, size)
            size += vector_count(value)
        free: defaultdict[sp.Expr, list[Slot]] = defaultdict(list)
        for at, unit in enumerate(units):
            for value, primitive, _ in unit:
                own = vector_count(value)
                if guards[value].rows and value in memory.escaping:
                    self._add_to_memo(value)
                if isinstance(primitive, Stacked) and stages[value] == {"vjp"}:
                    memory.taped.add(value)
                    memory.slots[value] = Slot(True, memory.tape_size)
                    memory.tape_size += own
                elif value in saved:
                    memory.slots[value] = Slot(True, memory.saved_size)
                    memory.saved_size += own
                elif value in reused:
                    memory.remembered[value] = memory.saved_size
                    memory.saved_size += own
                elif value in in_memory and free[own]:
                    memory.slots[value] = free[own].pop()
                elif value in in_memory:
                    memory.slots[value] = Slot(False, size)
                    size += own
            # Freed only now, so that no unit writes over what it reads.
            for value in self._reads(unit):
                if (
                    last_read.get(value) == at
                    and value in in_memory
                    and not memory.slots[value].saved
                ):
                    free[vector_count(value)].append(memory.slots[value])
        return size

    def _add_to_memo(self, value: Value) -> None:
        memory, guard = self.memory, self._guards[value]
        if guard not in memory.memos:
            memory.memos[guard] = Memo(memory.saved_size)
            memory.saved_size += MEMO_VECTORS
        memo = memory.memos[guard]
        memo.offsets[value], memo.size = memo.size, memo.size + vector_count(value)

    def _at_the_start(self, step: Statement) -> sp.Expr:
        """Routines, loops and calls work at the start of scratch, and Jacobians lie there."""
        match step.primitive:
            case RoutineCall(routine):
                return routine.scratch_size()
            case StoreJacobian() as store:
                return store.scratch
            case Invoke(plan):
                return plan.frame_end
            case Loop(carries=carries, parts=parts, runs=runs):
                lasting = [*(each.target for each in carries), *(place for _, place in runs)]
                return self.place([unit for _, part in parts for unit in part], lasting)
        return sp.S.Zero
