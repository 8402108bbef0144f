"""Puts steps with equal guards together, and cuts long stages into parts."""

from symkern.codegen.passes.fusion import Fusion
from symkern.codegen.passes.guards import Guards
from symkern.codegen.steps import Store
from symkern.symbolic.program import Statement

Part = list[Statement]

_PART_SIZE = 400
"""Operations in one function. Compilers take more than linear time in a function's length."""


def schedule(fusion: Fusion, guards: Guards, stage: str) -> list[Part]:
    def order(step: Statement) -> tuple[int, ...]:
        # An operand needs no more and feeds no less than its reader, so it still comes first.
        _, needs, feeds = guards[step.target]
        return (needs.bit_count(), needs, -feeds.bit_count(), feeds)

    steps = sorted((step for step in fusion.steps if guards[step.target].stage == stage), key=order)
    if stage == "forward":
        # Outputs are written after every input has been read, since `out` may be an input.
        steps.sort(key=lambda step: isinstance(step.primitive, Store))

    parts: list[Part] = [[]]
    size = 0
    for step in steps:
        if size >= _PART_SIZE:
            parts.append([])
            size = 0
        parts[-1].append(step)
        size += fusion.size(step)
    return parts
