"""Collects the steps that a family's rules ask for.

All that is asked of one matrix reads one state: its factorization, or its exponential's tape.
"""

from collections.abc import Callable

import sympy as sp

from symkern.codegen.routines.base import Routine, RoutineCall
from symkern.codegen.steps import Target
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.primitives.indexing import Placement, Window
from symkern.symbolic.primitives.matrices import TRANSPOSE
from symkern.symbolic.primitives.scalars import TO_COMPLEX
from symkern.symbolic.programs.program import Statement
from symkern.symbolic.programs.shapes import Shape
from symkern.symbolic.programs.values import Value, Variable

Rules = dict[type[Primitive], Callable[..., Variable]]
"""From a Selector, a primitive and its operands to its value, in the dtype's entries."""

_0, _1 = sp.S.Zero, sp.S.One


class Selector:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.steps: dict[Value, Statement] = {}
        self._states: set[Value] = set()
        self._known: dict[tuple[Primitive, tuple[Value, ...]], Variable] = {}

    def step(self, name: str, shape: Shape, primitive: Primitive, *operands: Value) -> Variable:
        """A value with the dtype's entries, computed once."""
        if (primitive, operands) not in self._known:
            value = Variable(name, shape, 0, is_complex=self.target.parts == 2)
            self.steps[value] = Statement(value, primitive, operands)
            self._known[primitive, operands] = value
        return self._known[primitive, operands]

    def widened(self, value: Value) -> Value:
        """With the dtype's entries."""
        if value.is_complex or self.target.parts == 1:
            return value
        return self.step("complex", value.shape, TO_COMPLEX, value)

    def matrix(self, shape: Shape, routine: Routine, *operands: Value) -> Variable:
        """The result of a routine."""
        widened = (x if x in self._states else self.widened(x) for x in operands)
        return self.step(f"{routine.stem}_state", shape, RoutineCall(routine), *widened)

    def state(self, routine: Routine, *operands: Value) -> Variable:
        """The same for one that has a state."""
        state = self.matrix((routine.state().size, _1), routine, *operands)
        state.is_complex &= routine.entries == "num"
        self._states.add(state)
        return state

    def field(self, state: Value, name: str, transposed: bool = False) -> Variable:
        """A view of a part of a state."""
        call = self.steps[state].primitive
        assert isinstance(call, RoutineCall)
        layout = call.routine.state()
        shape = layout.fields[name].shape
        strides = [(shape[1] if shape else _1, _0), (_1, _0)]
        placement = Placement((layout.offsets[name], _0), *strides[:: -1 if transposed else 1])
        shape = shape[::-1] if transposed else shape
        return self.step(name, shape, Window(placement, shape), state)

    def untransposed(self, matrix: Value) -> tuple[Value, bool]:
        """The matrix that is stored, and whether this is its transpose."""
        step = self.steps.get(matrix)
        return (step.operands[0], True) if step and step.primitive is TRANSPOSE else (matrix, False)
