"""The statements that call routines."""

from dataclasses import replace

from symkern.codegen import steps
from symkern.codegen.emit.entries import Entries, step_statements
from symkern.codegen.emit.variables import SCRATCH
from symkern.codegen.routines.base import Routine, RoutineCall
from symkern.codegen.routines.products import Norm, Product
from symkern.codegen.tree.nodes import Block, Expression, Prefix, call
from symkern.symbolic.primitives import matrices
from symkern.symbolic.programs.program import Statement
from symkern.symbolic.programs.values import ONE, ZERO


def _call(code: Entries, routine: Routine, *arguments: Expression) -> Block:
    could_be_shared = code.plan.leans_on_routines and not routine.is_shared
    if could_be_shared and any(size > 2 for size in routine.sizes.values()):
        routine = replace(routine, shared_anyway=True)
    sizes = map(code.index, routine.passed.values())
    return [call(code.routines.function(routine), *sizes, *arguments)]


@step_statements.register
def _norm(_: matrices.Norm, step: Statement, code: Entries) -> Block:
    (matrix,) = step.operands
    routine = Norm(code.plan.target, steps.vector_count(matrix))
    return _call(code, routine, Prefix("&", code.place(step.target)), code.vectors(matrix))


@step_statements.register
def product_call(_: steps.Product, step: Statement, code: Entries) -> Block:
    left, right, scale, addend = step.operands
    routine = Product(
        code.plan.target,
        rows=left.shape[0],
        inner=left.shape[1],
        columns=right.shape[1],
        is_complex=step.target.is_complex,
        left_transposed=not code.strides(left).is_row_major(left.shape),
        right_transposed=not code.strides(right).is_row_major(right.shape),
        scaled=scale != ONE,
        added=addend != ZERO,
        streamed=right in code.streamed,
    ).accurate()
    extras = [code.entry(scale)] * routine.scaled
    if routine.added:
        extras.append(code.vectors(addend))
    return _call(code, routine, *map(code.vectors, (step.target, left, right)), *extras)


@step_statements.register
def _routine(wanted: RoutineCall, step: Statement, code: Entries) -> Block:
    address = code.vectors if wanted.routine.entries == "vec" else code.pointer
    return _call(code, wanted.routine, *map(address, (step.target, *step.operands)), SCRATCH)
