"""Puts steps with equal guards together, merges their loops, and cuts long stages into parts."""

from collections.abc import Iterable
from itertools import groupby

from symkern.codegen.passes.fusion import Fusion
from symkern.codegen.passes.guards import Guards
from symkern.codegen.steps import Store
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.programs.program import Statement
from symkern.symbolic.programs.shapes import Shape
from symkern.symbolic.programs.values import Value

Unit = list[Statement]
"""One step, or elementwise steps of one shape and guard that share a loop."""
Part = list[Unit]

_LOOP_STEPS = 24
_PART_SIZE = 500
"""Operations in one function. Compilers take more than linear time in a function's length."""
_VECTORISED_SIZE = 10
"""What one on a matrix counts for outside lanes, where the compiler makes several loops of it."""


def schedule(fusion: Fusion, guards: Guards, stage: str, in_lanes: bool) -> list[Part]:
    def order(step: Statement) -> tuple[int, ...]:
        # An operand needs no more and feeds no less than its reader, so it still comes first.
        # Outputs are written after every input has been read, since `out` may be an input.
        _, needs, feeds = guards[step.target]
        is_output = stage == "forward" and isinstance(step.primitive, Store)
        return (is_output, needs.bit_count(), needs, -feeds.bit_count(), feeds)

    steps = sorted((step for step in fusion.steps if guards[step.target].stage == stage), key=order)
    parts: list[Part] = [[]]
    size = 0
    for _, section in groupby(steps, key=order):
        for unit in _merge_loops(section, fusion):
            if size >= _PART_SIZE:
                parts.append([])
                size = 0
            parts[-1].append(unit)
            weight = _VECTORISED_SIZE if unit[0].target.shape and not in_lanes else 1
            size += weight * sum(map(fusion.size, unit))
    return parts


def _merge_loops(steps: Iterable[Statement], fusion: Fusion) -> list[Unit]:
    """An elementwise step joins the last loop of its shape, if all it reads is ready there."""
    units: list[Unit] = []
    unit_of: dict[Value, int] = {}
    last_loop: dict[tuple[Shape, bool], int] = {}
    for step in steps:
        shape = step.target.shape if isinstance(step.primitive, Elementwise) else ()
        loop = shape, step.target in fusion.triangular
        at = last_loop.get(loop)
        if (
            at is None
            or len(units[at]) >= _LOOP_STEPS
            or any(unit_of.get(value, -1) > at for value in fusion.reads(step))
            or any(unit_of.get(value) == at for value in fusion.reads_elsewhere(step))
        ):
            at = len(units)
            units.append([])
        units[at].append(step)
        unit_of[step.target] = at
        if shape:
            last_loop[loop] = at
    return units
