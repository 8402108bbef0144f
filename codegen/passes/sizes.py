"""Binds the sizes of a fixed kernel."""

from symkern.core.interface import Sizes
from symkern.symbolic.programs.builder import Builder, lookup
from symkern.symbolic.programs.program import Program


def bind_sizes(program: Program, sizes: Sizes) -> Program:
    if not sizes:
        return program
    builder = Builder()
    inputs = [builder.copy_input(each, sizes) for each in program.inputs]
    return builder.finish(
        program.name, lookup(builder.inline(program, inputs, sizes), program.outputs)
    )
