"""The arguments of an exported function."""

import enum
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import sympy as sp

from symkern.codegen.export.identifiers import variable_name
from symkern.core.interface import Interface, Mode, Sizes, Slot
from symkern.symbolic.programs.names import Namespace
from symkern.symbolic.programs.shapes import entry_count, from_dim, from_dims, resize

_VARIABLES = """
    blocks call extents inputs outputs results saved scratch seed seeds sizes spare status tape
    workspace
"""


class Task(NamedTuple):
    """What a function computes."""

    mode: Mode
    with_value: bool
    is_matrix: bool = False
    """A Hessian with the hvp, and otherwise a Jacobian, by either mode."""

    @property
    def is_jacobian(self) -> bool:
        return self.is_matrix and self.mode is not Mode.HVP


TASKS = {
    "forward": Task(Mode.FORWARD, True),
    "jvp": Task(Mode.JVP, True),
    "vjp": Task(Mode.VJP, False),
    "jacobian": Task(Mode.JVP, True, True),
    "value_and_grad": Task(Mode.VJP, True),
    "hvp": Task(Mode.HVP, False),
    "hessian": Task(Mode.HVP, False, True),
}
"""By the name of the method of an Op."""


class Role(enum.IntEnum):
    """In the order of the arguments."""

    SIZE = enum.auto()
    INPUT = enum.auto()
    PARAMETER = enum.auto()
    TANGENT = enum.auto()
    COTANGENT = enum.auto()
    OUTPUT = enum.auto()
    OUTPUT_TANGENT = enum.auto()
    GRADIENT = enum.auto()
    BLOCK = enum.auto()


class Argument(NamedTuple):
    name: str
    role: Role
    slot: Slot
    position: int
    """Among the sizes, the inputs, the parameters or the outputs. For a block, that of its rows."""
    shape: tuple[sp.Expr, ...] = ()
    column: int = -1
    """For a block, the input that it is in."""

    @property
    def is_result(self) -> bool:
        return self.role >= Role.OUTPUT

    @property
    def entries(self) -> sp.Expr:
        return sp.expand(sp.Mul(*self.shape))

    @property
    def parts(self) -> int:
        return 1 if self.slot.is_real else 2

    def declaration(self, dtype: str) -> str:
        real = "float" if np.finfo(dtype).bits == 32 else "double"
        if self.role in (Role.SIZE, Role.PARAMETER):
            return f"{'ptrdiff_t' if self.role is Role.SIZE else real} {self.name}"
        kind = "int64_t" if self.slot.is_integer else real
        return f"{'const ' * (not self.is_result)}{kind} *{self.name}"


def entries_of(slot: Slot, sizes: Sizes) -> sp.Expr:
    return resize(entry_count(from_dims(slot.dims)), sizes)


def arguments_of(interface: Interface, task: Task, sizes: Sizes) -> list[Argument]:
    """The sizes that are left open come first."""
    names = Namespace(_VARIABLES.split())

    def argument(hint: str, *fields: object) -> Argument:
        return Argument(variable_name(names.claim(hint)), *fields)  # type: ignore[arg-type]

    def arrays(role: Role, slots: tuple[Slot, ...], prefix: str = "") -> Iterator[Argument]:
        for at, slot in enumerate(slots):
            if slot.differentiable or not prefix:
                shape = tuple(resize(from_dim(dim), sizes) for dim in slot.dims)
                yield argument(prefix + slot.name, role, slot, at, shape)

    mode, inputs, outputs = task.mode, interface.inputs, interface.outputs
    found = list(arrays(Role.INPUT, inputs))
    found += [argument(x, Role.PARAMETER, Slot(x, ()), at) for at, x in enumerate(interface.params)]
    found += arrays(Role.OUTPUT, outputs * task.with_value)
    for at, name in enumerate(interface.signature.size_names):
        found += [] if name in sizes else [argument(name, Role.SIZE, Slot(name, ()), at)]
    if mode.takes_cotangents:
        found += arrays(Role.COTANGENT, outputs, "g_")
    if task.is_matrix:
        rows = enumerate(outputs if task.is_jacobian else inputs)
        for at, row in (each for each in rows if each[1].differentiable):
            for column, slot in (each for each in enumerate(inputs) if each[1].differentiable):
                shape = entries_of(row, sizes), entries_of(slot, sizes)
                found.append(
                    argument(f"d_{row.name}_by_{slot.name}", Role.BLOCK, row, at, shape, column)
                )
    elif mode is not Mode.FORWARD:
        found += arrays(Role.TANGENT, inputs * mode.takes_tangents, "d_")
        if mode.takes_cotangents:
            found += arrays(Role.GRADIENT, inputs, "g_")
        else:
            found += arrays(Role.OUTPUT_TANGENT, outputs, "d_")
    return sorted(found, key=lambda each: each.role)
