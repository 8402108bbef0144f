"""Binds the sizes of a fixed kernel."""

from symkern.core.interface import Sizes
from symkern.symbolic.builder import Builder, lookup
from symkern.symbolic.program import Program
from symkern.symbolic.shapes import resize


def bind_sizes(program: Program, sizes: Sizes) -> Program:
    if not sizes:
        return program
    builder = Builder()
    inputs = [
        builder.add_input(each.name, tuple(resize(size, sizes) for size in each.shape))
        for each in program.inputs
    ]
    return builder.finish(
        program.name, lookup(builder.inline(program, inputs, sizes), program.outputs)
    )
