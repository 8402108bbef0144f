"""Builds a kernel's stages: functions of steps under their guards, and the loops that run them."""

import textwrap
from collections.abc import Sequence
from itertools import groupby

from symkern.codegen.emit.entries import Entries, reported
from symkern.codegen.emit.frames import call_statements
from symkern.codegen.emit.loops import loop_statements, remembered
from symkern.codegen.emit.prefetching import prefetches
from symkern.codegen.emit.routines import Routines
from symkern.codegen.emit.statements import unit_statements
from symkern.codegen.emit.templating import render
from symkern.codegen.emit.variables import BLOCK, CALL, SHARED, STATUS, Variables, operand_set
from symkern.codegen.loop_steps import Invoke, Loop
from symkern.codegen.passes.nans import can_make_nan
from symkern.codegen.passes.schedule import Part, Unit
from symkern.codegen.plan import Plan
from symkern.codegen.steps import EVERYTHING, VALUE, Guard, Store, operand_bit
from symkern.codegen.tree.nodes import (
    Assign,
    Block,
    Cast,
    Entry,
    Expression,
    Function,
    If,
    Member,
    Prefix,
    Return,
    Symbol,
    call,
    infix,
    sum_of,
)
from symkern.codegen.tree.passes import finished
from symkern.codegen.tree.printer import print_expression, print_function
from symkern.symbolic.programs.names import to_identifier
from symkern.symbolic.programs.values import Value

_SHORT, _FEW_OPERANDS = 32, 16


class StageWriter:
    def __init__(
        self,
        plan: Plan,
        routines: Routines,
        size_names: Sequence[str],
        callees: dict[Plan, tuple[str, str]],
    ) -> None:
        """`callees` gets the name and the text of each function that the module's kernels call."""
        self._plan, self._routines = plan, routines
        self._size_names, self._callees = size_names, callees
        self._name = ""
        self._of_loops: dict[str, Block] = {}
        self._variables = Variables(plan, size_names)
        self._entries = Entries(plan, routines, self._variables)

    def write(self, stage: str, name: str) -> str:
        parts, bodies = self._plan.stages[stage], self._bodies(stage, name, f"{name}_block")
        calls = [f"run_part({function}, call, block)" for function in bodies]
        calls = calls[: len(parts)] if len(parts) > 1 else [f"{name}_block(call, block)"]
        packed = self._scalars(stage) if self._is_short(stage) else ()
        if packed:
            bodies[f"{name}_packed"] = self._part(parts[0], packed[0].bit_length())
        if ahead := prefetches(stage, self._entries):
            bodies[f"{name}_prefetch"] = [*ahead, Return(0)]
        functions = (
            Function(function, (CALL, BLOCK), body, inline=bool(packed))
            for function, body in bodies.items()
        )
        return render(
            "stage.pyx",
            name=name,
            work=print_expression(self._variables.index(self._plan.work(stage))),
            externals=self._routines.blas,
            calls=calls,
            prefetches=bool(ahead),
            functions=[print_function(finished(function)) for function in functions],
            packed=list(map(_mask, packed)),
            is_forward=stage == "forward",
            # The packed loop judges a NaN afterwards, by inputs that must then still be there.
            needs_inputs=bool(packed) and stage == "forward" and self._outputs_can_be_nan(),
        )

    def _bodies(self, stage: str, name: str, only: str) -> dict[str, Block]:
        """Those of its parts, and then those that its loops call. A sole part is called `only`."""
        parts, self._name, self._of_loops = self._plan.stages[stage], name, {}
        names = [f"{name}_part_{at}" for at in range(len(parts))] if len(parts) > 1 else [only]
        return dict(zip(names, map(self._part, parts), strict=True)) | self._of_loops

    def _outputs_can_be_nan(self) -> bool:
        linearization = self._plan.linearization
        outputs = linearization.stages["forward"].results
        return any(can_make_nan(linearization, Store("forward", at)) for at in outputs)

    def can_join(self) -> bool:
        """Whether the stages are so short that the trip through memory between them counts."""
        stages = self._plan.stages
        return len(stages) > 1 and all(map(self._is_short, stages))

    def write_joined(self, stage: str) -> str:
        """The forward stage and a linear one, whose operands follow the outputs."""
        inputs, outputs = self._scalars("forward")
        seeds, results = self._scalars(stage)
        first_seed = outputs.bit_length()
        first_result = first_seed + (self._plan.batched if stage == "jvp" else first_seed)
        return render(
            "joined.pyx",
            stage=stage,
            saved=max(self._plan.memory.saved_size, 1),
            inputs=_mask(inputs),
            seeds=_mask(seeds << first_seed),
            results=_mask(outputs | results << first_result),
            usual=_mask(VALUE | seeds if stage == "jvp" else results),
            first_seed=first_seed,
            first_result=first_result,
        )

    def _is_short(self, stage: str) -> bool:
        """Whether it is on real scalars, and telling their layouts apart would take most of the
        time. A second version of it then takes them to be contiguous."""
        operands, work = self._plan.linearization.stages[stage], self._plan.work(stage)
        values = (*operands.sources.values(), *operands.results.values())
        if self._plan.is_callee or self._variables.counters:
            return False
        if operands.jacobians or any(x.shape or x.is_complex or x.integer for x in values):
            return False
        last = max((0, *operands.sources, *operands.results))
        return bool(work.is_Integer and work <= _SHORT and last < _FEW_OPERANDS)

    def _scalars(self, stage: str) -> tuple[int, int]:
        """The sets of its sources, but for the parameters, and of its results."""
        operands = self._plan.linearization.stages[stage]
        sources = (at for at in operands.sources if stage != "forward" or at < self._plan.batched)
        return sum(map(operand_bit, sources)), sum(map(operand_bit, operands.results))

    def _part(self, part: Part, packed: int | None = None) -> Block:
        self._entries.packed = packed
        return [*self._sections(part), Return(STATUS)]

    def _sections(self, part: Part) -> Block:
        sections = groupby(part, key=lambda unit: self._plan.guards[unit[0].target])
        return [node for guard, units in sections for node in self._section(guard, list(units))]

    def _unit(self, unit: Unit) -> Block:
        if isinstance(unit[0].primitive, Loop):
            return loop_statements(unit, self._entries, self._in_loop)
        if isinstance(invoke := unit[0].primitive, Invoke):
            return call_statements(unit, self._entries, invoke.plan, self._callee(invoke.plan))
        return unit_statements(unit, self._entries)

    def _in_loop(self, is_function: bool, part: Part) -> Block:
        if not is_function:
            return self._sections(part)
        body = self._part(part)
        self._of_loops[name := f"{self._name}_step_{len(self._of_loops)}"] = body
        return [reported(call("run_part", Symbol(name), CALL, BLOCK))]

    def _callee(self, plan: Plan) -> str:
        if plan not in self._callees:
            name = f"_called_{len(self._callees)}_{to_identifier(plan.linearization.name)}"
            self._callees[plan] = name, ""
            self._callees[plan] = name, self._writer_of(plan).write("forward", name)
        return self._callees[plan][0]

    def _writer_of(self, callee: Plan) -> "StageWriter":
        return StageWriter(callee, self._routines, self._size_names, self._callees)

    def _section(self, guard: Guard, units: Part) -> Block:
        body = [node for unit in units for node in self._unit(unit)]
        values = [step.target for unit in units for step in unit]
        if guard.rows:
            body = remembered(self._entries, guard, body, values)
        elif guard.hoisted:
            body = [self._while_changing(guard, body, values)]
        elif guard.needs not in (0, EVERYTHING):
            # What other sections read of a skipped one is a true zero.
            zeros = [self._entries.clear(x) for x in values if x in self._plan.memory.escaping]
            sources = self._listed(guard.stage, guard.needs)
            body = [If(_any_of("present", guard.needs), body, zeros, sources)]
        if guard.feeds != EVERYTHING:
            derivatives = self._listed("forward", guard.feeds)
            comment = derivatives and f"derivatives in {derivatives}"
            body = [If(_any_of("wanted", guard.feeds), body, comment=comment)]
        return body

    def _while_changing(self, guard: Guard, body: Block, values: Sequence[Value]) -> If:
        """Skips a section while its inputs stay the same, and then recalls its C locals."""
        offsets = self._plan.memory.remembered
        keeping: Block = []
        recalling: Block = []
        for value in filter(offsets.__contains__, values):
            local, offset = self._variables.locals[value], self._variables.index(offsets[value])
            home = Entry(SHARED, offset)
            if local.type != "vec":
                home = Entry(Cast(f"{local.type}*", sum_of(SHARED, offset)), 0)
            keeping.append(Assign(home, local))
            recalling.append(Assign(local, home))
        if keeping:
            body = [*body, If(Prefix("!", _any_of("varying", guard.needs)), keeping)]
        changed = call("changed", CALL, BLOCK, operand_set(guard.needs))
        return If(changed, body, recalling, self._listed(guard.stage, guard.needs) or "once")

    def _listed(self, stage: str, operands: int) -> str:
        sources = self._plan.linearization.stages[stage].sources
        names = (
            to_identifier(each.name) for at, each in sources.items() if operand_bit(at) & operands
        )
        return textwrap.shorten(", ".join(names), 60, placeholder=" ...")


def _any_of(field: str, operands: int) -> Expression:
    """Whether one of the call's sets has any of these operands."""
    return infix(Member(CALL, field), "&", operand_set(operands))


def _mask(operands: int) -> str:
    return print_expression(operand_set(operands))
