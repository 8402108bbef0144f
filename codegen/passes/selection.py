"""Turns statements into the steps that kernels have code for, and adds loads and stores."""

from collections.abc import Iterator

from symkern.codegen.routines import exponential, hermitian, systems
from symkern.codegen.routines.selector import Selector
from symkern.codegen.steps import Load, Product, Report, Store, StoreJacobian, Target
from symkern.symbolic.differentiation.linearization import Linearization
from symkern.symbolic.primitives import matrices, scalars
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.primitives.custom import WithRule
from symkern.symbolic.programs.program import Statement, needed_for
from symkern.symbolic.programs.values import FALSE, ONE, ZERO, Value, Variable

ROUTINE_RULES = exponential.RULES | hermitian.RULES | systems.RULES


def select_steps(linearization: Linearization, target: Target) -> list[Statement]:
    select = Selector(target)
    aliases: dict[Value, Value] = {}
    loads = [
        Statement(source, Load(mode, position), ())
        for mode, stage in linearization.stages.items()
        for position, source in stage.sources.items()
    ]
    effects = [
        Statement(Variable(effect.name, (), 0), effect, tuple(values))
        for effect, values in _effects(linearization)
    ]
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


def _effects(linearization: Linearization) -> Iterator[tuple[Primitive, list[Value]]]:
    for mode, stage in linearization.stages.items():
        for position, value in stage.results.items():
            yield Store(mode, position), [value]
        for output, blocks in stage.jacobians.items():
            widths = tuple((source, block.shape[1]) for source, block in blocks.items())
            rows = len(next(iter(blocks.values())))
            entries = [entry for block in blocks.values() for entry in block.flat]
            yield StoreJacobian(mode, len(stage.results) + output, rows, widths), entries
    if linearization.invalid != FALSE:
        yield Report(), [linearization.invalid]
