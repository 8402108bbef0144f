"""Turns statements into the steps that kernels have code for, and adds loads and stores."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import sympy as sp

from symkern.codegen import loop_steps
from symkern.codegen.passes.opening import live_steps
from symkern.codegen.passes.splitting import places
from symkern.codegen.passes.strides import Strides
from symkern.codegen.passes.tables import Tables, Term, outer_factors, outer_terms, terms_of
from symkern.codegen.routines import exponential, hermitian, orthogonal, schur, systems
from symkern.codegen.routines.selector import Selector
from symkern.codegen.steps import (
    AddOuterProduct,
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
from symkern.symbolic.primitives.indexing import Assemble
from symkern.symbolic.primitives.nested import Call
from symkern.symbolic.programs.program import Program, Statement
from symkern.symbolic.programs.shapes import entry_count
from symkern.symbolic.programs.values import FALSE, ONE, TRUE, ZERO, Value, Variable

ROUTINE_RULES = exponential.RULES | hermitian.RULES | orthogonal.RULES | schur.RULES | systems.RULES


def select_steps(
    linearization: Linearization, tables: Tables, target: Target, plan_of: Callable[[Program], Any]
) -> list[Statement]:
    """`plan_of` plans the body of a call."""
    select = Selector(target)
    aliases: dict[Value, Value] = {}
    loads = [
        Statement(source, Load(mode, position), ())
        for mode, stage in linearization.stages.items()
        for position, source in stage.sources.items()
    ]
    producers: dict[Value, Statement] = {each.target: each for each in linearization.statements}
    effects = list(_effects(linearization, tables, producers, target))
    sources: dict[Value, Statement] = {each.target: each for each in loads}
    statements = (
        x for each in producers.values() for x in _of_loops(each, tables, producers, sources)
    )
    for result, primitive, operands in (*statements, *effects):
        operands = tuple(aliases.get(each, each) for each in operands)
        if isinstance(primitive, Call):
            primitive = loop_steps.Invoke(plan_of(primitive.body))
        selected = _selected(select, Statement(result, primitive, operands))
        if isinstance(selected, Statement):
            select.steps[result] = selected
        else:
            aliases[result] = selected
    return _with_padding(live_steps((x.target for x in effects), [*loads, *select.steps.values()]))


def _of_loops(
    statement: Statement,
    tables: Tables,
    producers: Mapping[Value, Statement],
    loads: Mapping[Value, Statement],
) -> Iterator[Statement]:
    """A row that comes from the caller, or a loop's result with the steps that fill it."""
    target, primitive, operands = statement
    if isinstance(primitive, loop_steps.Row) and (strides := tables.rows.get(operands[1])):
        start, load = producers[operands[0]].primitive, loads[strides.buffer].primitive
        assert isinstance(start, loop_steps.Start) and isinstance(load, Load)
        yield (source := _step(loop_steps.Source(load.stage, load.position)))
        row = loop_steps.LoadRow(load.stage, load.position, strides.locate((start.counter, 0)))
        yield Statement(target, row, (operands[0], source.target))
    elif isinstance(primitive, loop_steps.Stacked):
        yield statement._replace(operands=operands[:1])
        yield _step(loop_steps.PutRow(), target, *operands)
    elif isinstance(primitive, loop_steps.Summed):
        yield statement._replace(operands=operands[:1])
        terms = list(terms_of(target, producers, set())) if target.shape else []
        if target.is_complex or not any(len(each.operands) > 1 for each in terms):
            strides = Strides.of(target) if target.shape else Strides(target, 0, 0, 0)
            terms = [Term(strides, target.shape, operands[2:], ((operands[1], True),))]
        for term in terms:
            yield from _added(loop_steps.AddTerm(term.shape, term.strides[1:]), term, target)
    else:
        yield statement


def _with_padding(steps: list[Statement]) -> list[Statement]:
    """A tape needs none, since its readers stop where its loop did. It may have far more rows."""
    counts: dict[Value, tuple[Value, ...]] = {
        x.target: x.operands for x in steps if isinstance(x.primitive, loop_steps.Start)
    }
    stacks: dict[Value, tuple[Value, ...]] = {
        x.target: counts[x.operands[0]]
        for x in steps
        if isinstance(x.primitive, loop_steps.Stacked)
    }
    padded = {
        each
        for _, primitive, operands in steps
        for each in operands[isinstance(primitive, loop_steps.PutRow) :]
        if stacks.get(each)
        and not (isinstance(primitive, loop_steps.Row) and counts[operands[0]] == stacks[each])
    }
    return [
        x._replace(primitive=loop_steps.Stacked(True)) if x.target in padded else x for x in steps
    ]


def _selected(select: Selector, statement: Statement) -> Statement | Value:
    """The step that gives its result, or a value that is the same."""
    result, primitive, operands = statement
    if primitive in scalars.STOPS or isinstance(primitive, WithRule):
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


def _effects(
    linearization: Linearization,
    tables: Tables,
    producers: Mapping[Value, Statement],
    target: Target,
) -> Iterator[Statement]:
    for mode, stage in linearization.stages.items():
        by_terms = stage.has_gradients and target.is_batched and target.field == "real"
        for position, value in stage.results.items():
            if (mode, position) in tables.gradients:
                yield _step(StartTable(mode, position, value.shape))
                for term in tables.gradients[mode, position]:
                    yield from _added(
                        AddToTable(mode, position, term.shape, term.strides[1:]), term
                    )
            elif by_terms and (
                added := list(_outer_products(Store(mode, position), value, tables, producers))
            ):
                yield from (_step(StartTable(mode, position, value.shape)), *added)
            elif (mode, position) in tables.stacked:
                loop, *pieces = producers[value].operands
                copy = Variable("row", pieces[0].shape, 0, is_complex=value.is_complex)
                primitive: Primitive = loop_steps.Copy()
                if len(pieces) > 1:
                    copy.shape = value.shape[1], sp.S.One
                    primitive = Assemble(places(copy.shape), copy.shape)
                yield Statement(copy, primitive, tuple(pieces))
                yield _step(loop_steps.StoreRow(mode, position), loop, copy)
            else:
                yield _step(Store(mode, position), value)
        for output, blocks in stage.jacobians.items():
            widths = tuple((source, block.shape[1]) for source, block in blocks.items())
            rows = len(next(iter(blocks.values())))
            entries = [entry for block in blocks.values() for entry in block.flat]
            yield _step(StoreJacobian(mode, len(stage.results) + output, rows, widths), *entries)
    if linearization.invalid != FALSE:
        yield _step(Report(), linearization.invalid)


def _outer_products(
    result: Store, gradient: Value, tables: Tables, producers: Mapping[Value, Statement]
) -> Iterator[Statement]:
    """The steps that add a gradient or its rows term by term, if its large terms are u vᵀ."""
    row_number: sp.Expr = sp.S.Zero
    running: list[Statement] = []
    if (result.stage, result.position) in tables.stacked:
        loop, gradient, *_ = producers[gradient].operands
        start = producers[loop].primitive
        assert isinstance(start, loop_steps.Start)
        row_number, running = start.counter, [_step(loop_steps.Running(), loop)]
    terms = outer_terms(gradient, producers)
    yield from running * bool(terms)
    for term in terms:
        _, offset, *steps = term.strides
        strides = offset + row_number * entry_count(gradient.shape), *steps
        factors = outer_factors(term, producers)
        kind = AddOuterProduct if factors else AddToTable
        tests = *((each.target, True) for each in running), *term.tests
        own = term._replace(operands=factors or term.operands, tests=tests)
        yield from _added(kind(result.stage, result.position, term.shape, strides), own)


def _added(addition: Primitive, term: Term, *total: Value) -> Iterator[Statement]:
    counts: Value = TRUE
    for condition, holds in term.tests:
        if not holds:
            yield (step := _step(scalars.NOT, condition))
            condition = step.target
        if counts != TRUE:
            yield (step := _step(scalars.AND, counts, condition))
            condition = step.target
        counts = condition
    yield _step(addition, *total, counts, *term.operands)


def _step(primitive: Primitive, *operands: Value) -> Statement:
    return Statement(Variable(primitive.name, (), 0, primitive.boolean), primitive, operands)
