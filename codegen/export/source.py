"""One file of C: public functions of one op, in one dtype, with all that they need."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import sympy as sp

from symkern.codegen.emit.routines import Routines
from symkern.codegen.emit.templating import render
from symkern.codegen.export.arguments import Role, Task, arguments_of, entries_of
from symkern.codegen.export.entry_points import EntryPoint, definition_of
from symkern.codegen.export.linking import Linker, c_name
from symkern.codegen.export.stages import ItemWriter, plan_for_one, plan_whole_jacobian
from symkern.codegen.passes.chains import nominal
from symkern.codegen.plan import Plan
from symkern.codegen.steps import Target
from symkern.codegen.tree.nodes import Function
from symkern.core.interface import Mode, Sizes, field_of
from symkern.symbolic.definitions.blueprint import Blueprint
from symkern.symbolic.definitions.failures import defining

STACK_LIMIT = 64 * 1024
_ENTRY_BYTES, _ARGUMENT_BYTES = 768, 64
"""The frames of a public function and of its helpers, and what each argument adds to those."""


class Wanted(NamedTuple):
    """A public function."""

    name: str
    task: Task
    sizes: Sizes


class Source:
    def __init__(
        self,
        blueprint: Blueprint,
        dtype: str,
        wanted: Sequence[Wanted],
        modes: tuple[str, ...],
        *,
        wrt: Collection[int] | None = None,
        stack_limit: int = STACK_LIMIT,
    ) -> None:
        """Functions of the same sizes share the stages of these `modes`. With `wrt`, only those
        inputs have derivatives, and the blocks of a matrix lie side by side."""
        self.dtype, self._modes, self._side_by_side = dtype, modes, wrt is not None
        self._functions: list[Function] = []
        self._plans: dict[str, Plan] = {}
        self._callees: dict[Plan, tuple[str, str]] = {}
        self._has_one_size = len({repr(each.sizes) for each in wanted}) == 1
        with defining(blueprint.name):
            interface, self._forward = blueprint.variant(field_of(dtype))
            inputs = (
                slot._replace(differentiable=slot.differentiable and (wrt is None or at in wrt))
                for at, slot in enumerate(interface.inputs)
            )
            self.interface = interface._replace(inputs=tuple(inputs))
            field = "complex" if self._forward.has_complex_values else field_of(dtype)
            self._target = Target(True, field, is_exported=True)
            self._routines = Routines(self._target)
            entries = [self._entry_point(*each) for each in wanted]
        self._linker = Linker(dtype, field, self._functions, self._routines.texts)
        self.entry_points = [self._with_memory(each, stack_limit) for each in entries]

    @property
    def special_functions(self) -> list[str]:
        """Those of SciPy's that it calls, each through a pointer ``sk_<name>`` that must be set."""
        return self._routines.blas

    def text(self, preamble: str = "") -> str:
        public = [definition_of(each, self.dtype) for each in self.entry_points]
        public, linked = self._linker.link(public)
        real = "float" if np.finfo(self.dtype).bits == 32 else "double"
        return render(
            "export.c",
            preamble=preamble,
            public=public,
            real=real,
            **linked._asdict(),
        )

    def _entry_point(self, name: str, task: Task, sizes: Sizes) -> EntryPoint:
        interface, suffix = self.interface, "" if self._has_one_size else f"_of_{name}"
        if repr(sizes) not in self._plans:
            self._plans[repr(sizes)] = plan_for_one(
                interface, self._forward, self._target, sizes, self._modes
            )
        plan, arguments = self._plans[repr(sizes)], arguments_of(interface, task, sizes)
        linear = {Mode.FORWARD: [], Mode.VJP: ["vjp"]}.get(task.mode, ["jvp"])
        row_length = None
        if task.is_jacobian:
            width, height = (
                sp.Add(*(entries_of(x, sizes) for x in slots if x.differentiable))
                for slots in (interface.inputs, interface.outputs)
            )
            is_real = all(each.slot.is_real for each in arguments)
            is_shorter = "jvp" not in plan.stages or (is_real and nominal(height) <= nominal(width))
            linear = ["vjp" if "vjp" in plan.stages and is_shorter else "jvp"]
            is_fixed = all(each.role is not Role.SIZE for each in arguments)
            if is_fixed and (whole := plan_whole_jacobian(interface, self._forward, plan)):
                plan, linear, suffix = whole, [], f"_with_jacobians{suffix}"
                row_length = int(width) if self._side_by_side else None
        size_names = interface.signature.size_names
        writer = ItemWriter(
            plan, self._routines, size_names, self._callees, self._functions, row_length
        )
        stages = {stage: f"_{stage}{suffix}" for stage in ("forward", *linear)}
        for stage, function in stages.items():
            if all(each.name != function for each in self._functions):
                writer.write(stage, function)
        stages = {stage: c_name(function) for stage, function in stages.items()}
        return EntryPoint(name, task, interface, sizes, arguments, plan, stages, self._side_by_side)

    def _with_memory(self, entry: EntryPoint, stack_limit: int) -> EntryPoint:
        frames = _ENTRY_BYTES + _ARGUMENT_BYTES * len(entry.arguments)
        frames += max(map(self._linker.stack_bytes, entry.stages.values()))
        arrays = entry.workspace * np.finfo(self.dtype).dtype.itemsize
        if arrays.is_Integer and (arrays == 0 or frames + arrays <= stack_limit):
            return entry._replace(stack_bytes=frames + int(arrays))
        return entry._replace(stack_bytes=frames, takes_workspace=True)
