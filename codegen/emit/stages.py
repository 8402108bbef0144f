"""Spells a kernel's stages: declarations, and steps under their guards."""

import re
import textwrap
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from symkern.codegen.emit.routines import Routines
from symkern.codegen.emit.spelling import entry_type, reserved_names
from symkern.codegen.emit.statements import COUNTERS, RUN_TOTALS, StatementWriter, indented
from symkern.codegen.emit.templating import render
from symkern.codegen.passes.nans import can_make_nan
from symkern.codegen.passes.schedule import Part
from symkern.codegen.plan import Plan
from symkern.codegen.steps import EVERYTHING, VALUE, Guard, Load, Report, Store, operand_bit
from symkern.symbolic.programs.names import Namespace, to_identifier
from symkern.symbolic.programs.values import Value

_SHORT, _FEW_OPERANDS = 32, 16


class _Function(NamedTuple):
    name: str
    lines: list[str]


class StageWriter:
    def __init__(self, plan: Plan, routines: Routines, size_names: Sequence[str]) -> None:
        self._plan, self._routines = plan, routines
        namespace = Namespace(reserved_names())
        self._sizes = {name: namespace.claim(name) for name in size_names}
        steps = (step for stage in plan.stages for step in plan.steps(stage))
        sources = (
            each for stage in plan.linearization.stages.values() for each in stage.sources.values()
        )
        # Sources first, so that they keep their own names.
        variables = dict.fromkeys(
            (
                *sources,
                *(step.target for step in steps if not isinstance(step.primitive, (Store, Report))),
            )
        )
        self._names: dict[Value, str] = {each: namespace.claim(each.name) for each in variables}
        self._writer = StatementWriter(plan, routines, self._names, self._sizes)
        self._borrowed = {} if plan.target.in_lanes else _borrowed_matrices(plan)

    def write(self, stage: str, name: str) -> str:
        parts = self._plan.stages[stage]
        if len(parts) == 1:
            functions = [_Function(f"{name}_block", self._part(parts[0]))]
            calls = [f"{name}_block(call, block)"]
        else:
            functions = [
                _Function(f"{name}_part_{at}", self._part(each)) for at, each in enumerate(parts)
            ]
            calls = [f"run_part({function.name}, call, block)" for function in functions]
        packed = self._scalars(stage) if self._is_short(stage) else ()
        if packed:
            lines = self._part(parts[0], packed[0].bit_length())
            functions.append(_Function(f"{name}_packed", lines))
        return render(
            "stage.pyx",
            name=name,
            summary=f"About {self._writer.index(self._plan.work(stage))} operations for each item.",
            externals=self._routines.blas,
            calls=calls,
            parts=functions,
            inline="inline " * (len(parts) == 1),
            packed=list(map(_mask, packed)),
            is_forward=stage == "forward",
            # The packed loop judges a NaN afterwards, by inputs that must then still be there.
            needs_inputs=bool(packed) and stage == "forward" and self._outputs_can_be_nan(),
        )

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
        if operands.jacobians or any(x.shape or x.is_complex for x in values):
            return False
        last = max((0, *operands.sources, *operands.results))
        return bool(work.is_Integer and work <= _SHORT and last < _FEW_OPERANDS)

    def _scalars(self, stage: str) -> tuple[int, int]:
        """The sets of its sources, but for the parameters, and of its results."""
        operands = self._plan.linearization.stages[stage]
        sources = (at for at in operands.sources if stage != "forward" or at < self._plan.batched)
        return sum(map(operand_bit, sources)), sum(map(operand_bit, operands.results))

    def _part(self, part: Part, packed: int | None = None) -> list[str]:
        self._writer.packed = packed
        body = []
        for guard, units in groupby(part, key=lambda unit: self._plan.guards[unit[0].target]):
            body += self._section(guard, list(units))
        words = set(re.findall(r"\w+", "\n".join(body)))
        declarations = self._declarations(part, words)
        words.update(re.findall(r"\w+", "\n".join(declarations)))
        header = [
            f"cdef Py_ssize_t {name} = call.sizes[{at}]"
            for at, name in enumerate(self._sizes.values())
            if name in words
        ]
        header += _declare("Py_ssize_t", [counter for counter in COUNTERS if counter in words])
        header += [f"cdef vec* {x} = <vec*> call.{x}" for x in ("scratch", "shared") if x in words]
        status = "status" in words
        return [
            *header,
            *declarations,
            *["cdef int status = 0"] * status,
            "",
            *body,
            f"return {'status' if status else 0}",
        ]

    def _declarations(self, part: Part, words: set[str]) -> list[str]:
        used = dict.fromkeys(
            value
            for unit in part
            for step in unit
            for value in (*self._plan.fusion.reads(step), step.target)
            if value in self._names
        )
        slots = self._plan.memory.slots
        lines = []
        for kind, total in RUN_TOTALS.items():
            names = [self._names[x] for x in used if x not in slots and entry_type(x) == kind]
            lines += _declare(kind, names + [total] * (total in words))
        lines += ["cdef LongSum long_sum"] * ("long_sum" in words)
        for value in filter(slots.__contains__, used):
            guard, (saved, offset) = self._plan.guards[value], slots[value]
            inputs = _mask(guard.needs) if guard.hoisted else "EVERY_BLOCK"
            start = f"saved(call, block, {inputs})" if saved else "scratch"
            shift = f" + {self._writer.index(offset)}" if offset != 0 else ""
            start = self._borrowed.get(value, "{}").format(start + shift)
            start = f"<num*> ({start})" if value.is_complex else start
            lines.append(f"cdef {entry_type(value)}* {self._names[value]} = {start}")
        return lines

    def _section(self, guard: Guard, units: Part) -> list[str]:
        lines = [line for unit in units for line in self._writer.write(unit)]
        if guard.needs != EVERYTHING:
            sources = self._listed(guard.stage, guard.needs)
            if guard.hoisted:
                test = f"if changed(call, block, {_mask(guard.needs)}):  # {sources or 'once'}"
                lines = [test, *indented(lines), *self._remembering(guard, units)]
            else:
                # What other sections read of a skipped one is a true zero.
                zeros = [
                    self._writer.clear(step.target)
                    for unit in units
                    for step in unit
                    if step.target in self._plan.memory.escaping
                ]
                lines = [f"if call.present & {_mask(guard.needs)}:  # {sources}", *indented(lines)]
                lines += ["else:", *indented(zeros)] if zeros else []
        if guard.feeds != EVERYTHING:
            derivatives = self._listed("forward", guard.feeds)
            comment = f"  # derivatives in {derivatives}" if derivatives else ""
            lines = [f"if call.wanted & {_mask(guard.feeds)}:{comment}", *indented(lines)]
        return lines

    def _remembering(self, guard: Guard, units: Part) -> list[str]:
        """The end of a section that is skipped while its inputs stay the same."""
        offsets, pairs = self._plan.memory.remembered, []
        for value in (step.target for unit in units for step in unit if step.target in offsets):
            offset = self._writer.index(offsets[value])
            home = f"(<num*> (shared + {offset}))[0]" if value.is_complex else f"shared[{offset}]"
            pairs.append((self._names[value], home))
        if not pairs:
            return []
        keeping = indented([f"{home} = {name}" for name, home in pairs])
        return [
            *indented([f"if not call.varying & {_mask(guard.needs)}:", *keeping]),
            "else:",
            *indented([f"{name} = {home}" for name, home in pairs]),
        ]

    def _listed(self, stage: str, operands: int) -> str:
        sources = self._plan.linearization.stages[stage].sources
        names = (
            to_identifier(each.name) for at, each in sources.items() if operand_bit(at) & operands
        )
        return textwrap.shorten(", ".join(names), 60, placeholder=" ...")


def _borrowed_matrices(plan: Plan) -> dict[Value, str]:
    """Those that can stay in the caller's arrays, and their addresses from that of their slots."""
    addresses: dict[Value, str] = {}
    for mode, stage in plan.linearization.stages.items():
        for target, primitive, operands in plan.steps(mode):
            if isinstance(primitive, Load) and target.shape:
                sources = "call.inputs" if mode == "forward" else "call.sources"
                addresses[target] = f"borrowed({sources}, {primitive.position}, block, {{}})"
            elif isinstance(primitive, Store) and operands[0].shape:
                (value,), slot = operands, plan.memory.slots.get(operands[0])
                if slot and not slot.saved and value not in addresses:
                    place = f"{primitive.position}, block"
                    addresses[value] = (
                        f"borrowed_output(call, {place}, {len(stage.sources)}, {{}})"
                        if mode == "forward"
                        else f"borrowed(call.results, {place}, {{}})"
                    )
    return addresses


def _mask(operands: int) -> str:
    rest = operands & ~VALUE
    digits = f"{rest:#04b}" if rest < 2**16 else f"{rest:#x}ULL"
    if not operands & VALUE:
        return digits
    return f"(VALUE | {digits})" if rest else "VALUE"


def _declare(kind: str, names: Sequence[str]) -> list[str]:
    return [f"cdef {kind} {line.rstrip(',')}" for line in textwrap.wrap(", ".join(names), 84)]
