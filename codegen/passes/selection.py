"""Turns statements into the steps that kernels have code for, and adds loads and stores."""

from collections.abc import Iterator

from symkern.codegen.passes.tables import Tables, Term
from symkern.codegen.routines import exponential, hermitian, systems
from symkern.codegen.routines.selector import Selector
from symkern.codegen.steps import (
    AddToTable,
    Load,
    Product,
    Report,
    StartTable,
    Store,
    StoreJacobian,
    Target,
)
from symkern.symbolic.differentiation.linearization import Linearization
from symkern.symbolic.primitives import matrices, scalars
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.primitives.custom import WithRule
from symkern.symbolic.programs.program import Statement, needed_for
from symkern.symbolic.programs.values import FALSE, ONE, TRUE, ZERO, Value, Variable

ROUTINE_RULES = exponential.RULES | hermitian.RULES | systems.RULES


def select_steps(linearization: Linearization, tables: Tables, target: Target) -> list[Statement]:
    select = Selector(target)
    aliases: dict[Value, Value] = {}
    loads = [
        Statement(source, Load(mode, position), ())
        for mode, stage in linearization.stages.items()
        for position, source in stage.sources.items()
    ]
    effects = list(_effects(linearization, tables))
    for result, primitive, operands in (*linearization.statements, *effects):
        operands = tuple(aliases.get(each, each) for each in operands)
        selected = _selected(select, Statement(result, primitive, operands))
        if isinstance(selected, Statement):
            select.steps[result] = selected
        else:
            aliases[result] = selected
    return needed_for((step.target for step in effects), [*loads, *select.steps.values()])


def _selected(select: Selector, statement: Statement) -> Statement | Value:
    """The step that gives its result, or a value that is the same."""
    result, primitive, operands = statement
    if primitive is scalars.STOP_GRADIENT or isinstance(primitive, WithRule):
        return operands[0]
    if primitive is matrices.MATMUL:
        factors = map(select.widened, operands) if result.is_complex else operands
        return Statement(result, Product(), (*factors, ONE, ZERO))
    if type(primitive) not in ROUTINE_RULES:
        return statement
    # A routine computes in the dtype's entries, even if the operands are real.
    value = ROUTINE_RULES[type(primitive)](select, primitive, *operands)
    value.name = result.name
    if result.boolean:
        return Statement(result, scalars.NOT_EQUAL, (value, ZERO))
    if value.is_complex and not result.is_complex:
        return Statement(result, scalars.REAL_PART, (value,))
    return value


def _effects(linearization: Linearization, tables: Tables) -> Iterator[Statement]:
    for mode, stage in linearization.stages.items():
        for position, value in stage.results.items():
            if (mode, position) in tables.gradients:
                yield _step(StartTable(mode, position, value.shape))
                for term in tables.gradients[mode, position]:
                    yield from _added(mode, position, term)
            else:
                yield _step(Store(mode, position), value)
        for output, blocks in stage.jacobians.items():
            widths = tuple((source, block.shape[1]) for source, block in blocks.items())
            rows = len(next(iter(blocks.values())))
            entries = [entry for block in blocks.values() for entry in block.flat]
            yield _step(StoreJacobian(mode, len(stage.results) + output, rows, widths), *entries)
    if linearization.invalid != FALSE:
        yield _step(Report(), linearization.invalid)


def _added(mode: str, position: int, term: Term) -> Iterator[Statement]:
    counts: Value = TRUE
    for condition, holds in term.tests:
        if not holds:
            yield (step := _step(scalars.NOT, condition))
            condition = step.target
        if counts != TRUE:
            yield (step := _step(scalars.AND, counts, condition))
            condition = step.target
        counts = condition
    yield _step(AddToTable(mode, position, term.shape, term.strides[1:]), counts, *term.operands)


def _step(primitive: Primitive, *operands: Value) -> Statement:
    return Statement(Variable(primitive.name, (), 0, primitive.boolean), primitive, operands)
