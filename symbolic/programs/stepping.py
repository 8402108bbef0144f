"""Takes the steps of a loop or a call on one item, for the interpreter."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Generic, Protocol, TypeVar

import numpy as np

from symkern.core.interface import Sizes
from symkern.symbolic.primitives.base import Number
from symkern.symbolic.primitives.matrices import filled
from symkern.symbolic.primitives.nested import COUNT, Nested, Result, Scan, While, is_solver
from symkern.symbolic.programs.program import Program, needed_for
from symkern.symbolic.programs.shapes import Shape, resize


class TooManyStepsError(Exception):
    """A solver has taken more than a run has the patience for. The argument is its name."""


class _Run(Protocol):
    outputs: list[Number]


R = TypeVar("R", bound=_Run)


class Steps(Generic[R]):
    def __init__(
        self,
        nested: Nested,
        sizes: Sizes,
        operands: Sequence[Number],
        run: Callable[[Program, list[Number], int | None], R],
        patience: int | None = None,
    ) -> None:
        """`run` takes a program, its arguments, and the step if that program is the body."""
        self.nested, self._sizes = nested, sizes
        self.runs: dict[int, R] = {}
        """By step, in the order that they were taken."""
        self.carries, matrices, wholes = nested.inputs(operands)
        shapes = [self._extents(each.shape) for each in nested.inputs(nested.body.inputs).rows]
        for step in self._order(operands):
            rows = (x[step].reshape(shape)[()] for x, shape in zip(matrices, shapes, strict=True))
            arguments = [*self.carries, *rows, *wholes]
            if isinstance(nested, While) and not run(_test(nested), arguments, None).outputs[0]:
                break
            if step == patience and is_solver(nested):
                raise TooManyStepsError(nested.body.name)
            self.runs[step] = run(nested.body, arguments, step)
            self.carries = self.runs[step].outputs[: nested.carries]

    def _extents(self, shape: Shape) -> tuple[int, ...]:
        return tuple(int(resize(size, self._sizes)) for size in shape)

    def _order(self, operands: Sequence[Number]) -> range:
        nested, (count,) = self.nested, self._extents((self.nested.steps,))
        if isinstance(nested, Scan) and nested.counted:
            count = min(count, int(operands[-1])) if operands[-1] >= 0 else 0
        return range(count)[:: -1 if isinstance(nested, Scan) and nested.reverse else 1]

    def result(self, result: Result) -> Number:
        if result.place == COUNT:
            return filled((), len(self.runs))[()]
        if result.group == "carries":
            return self.carries[result.at]
        position = self.nested.by_place(range(len(self.nested.body.outputs)))[result.place]
        own = {step: run.outputs[position] for step, run in self.runs.items()}
        zeros = filled(self._extents(result.shape))
        if result.group == "wholes":
            return reduce(np.add, own.values()) if own else zeros[()]
        for step, row in own.items():
            zeros[step] = np.ravel(row)
        return zeros


def _test(loop: While) -> Program:
    body, test = loop.body, loop.body.outputs[-1:]
    return body.derived(
        "test", lambda: Program("test", body.inputs, tuple(needed_for(test, body.statements)), test)
    )
