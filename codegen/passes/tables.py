"""Finds the tables: the inputs and constants of which an item looks up only a few entries.

A kernel reads a table where it lies, and adds an item's few terms straight to its gradient. So
neither its time nor its workspace grows with the table. For the same reason, a loop takes its rows
from the caller's array, and puts them there.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from symkern.codegen.loop_steps import Row, Stacked, Start, Summed
from symkern.codegen.passes.chains import nominal
from symkern.codegen.passes.opening import live_steps
from symkern.codegen.passes.strides import Strides
from symkern.symbolic.differentiation.linearization import Linearization
from symkern.symbolic.primitives import matrices, scalars
from symkern.symbolic.primitives.custom import WithRule
from symkern.symbolic.primitives.indexing import Assemble, Regroup, Window
from symkern.symbolic.primitives.nested import Scan, While
from symkern.symbolic.primitives.tables import Lookup, Scatter
from symkern.symbolic.programs.program import Program, Statement
from symkern.symbolic.programs.shapes import Shape, entry_count
from symkern.symbolic.programs.values import ZERO, Value

_LARGE_FACTOR = 36
"""Entries. A smaller matrix is quickly copied into every lane."""
_Tests = tuple[tuple[Value, bool], ...]
"""Scalar conditions, and whether each must hold for a term to count."""


class Term(NamedTuple):
    """A part of a table's gradient."""

    strides: Strides
    shape: Shape
    """Of the view of the gradient that it is added to."""
    operands: tuple[Value, ...]
    """The values, with their rows and columns unless they fill the view."""
    tests: _Tests


@dataclass
class Tables:
    strides: dict[Value, Strides] = field(default_factory=dict)
    """Of each table, and of those of its views that need no copy."""
    gradients: dict[tuple[str, int], list[Term]] = field(default_factory=dict)
    """By stage and position, those that are stored term by term."""
    unneeded: set[Value] = field(default_factory=set)
    """The matrices that would have held those terms."""
    rows: dict[Value, Strides] = field(default_factory=dict)
    """The sources, and their views, whose rows a loop can load one at a time."""
    stacked: set[tuple[str, int]] = field(default_factory=set)
    """By stage and position, the results that a loop stores row by row."""

    def takes_memory(self, value: Value) -> bool:
        return value not in self.strides and value not in self.unneeded


def looked_up_inputs(program: Program) -> list[int]:
    """The positions of those that some lookup reads, perhaps through views."""
    looked_up: set[Value] = set()
    for statement in reversed(program.statements):
        shows = statement.target in looked_up and _is_view(statement)
        if shows or isinstance(statement.primitive, Lookup):
            looked_up.add(statement.operands[0])
        elif isinstance(loop := statement.primitive, (Scan, While)):
            inner = (at for at in looked_up_inputs(loop.body) if at >= loop.carries + loop.rows_in)
            looked_up.update(statement.operands[at] for at in inner)
    return [at for at, x in enumerate(program.inputs) if x in looked_up and not x.is_complex]


def find_tables(linearization: Linearization, looked_up: Collection[int]) -> Tables:
    tables = Tables(_read_in_place(linearization, looked_up))
    producers: dict[Value, Statement] = {each.target: each for each in linearization.statements}
    for mode, stage in linearization.stages.items():
        for at in (at for at in looked_up if stage.has_gradients and at in stage.results):
            gradient, opened = stage.results[at], set[Value]()
            terms = list(terms_of(gradient, producers, opened))
            if all(len(term.operands) > 1 or term.shape != gradient.shape for term in terms):
                tables.gradients[mode, at] = terms
                tables.unneeded |= opened
    return tables


def with_rows(tables: Tables, linearization: Linearization) -> Tables:
    """For a kernel, whose sources and results are the caller's arrays."""
    producers: dict[Value, Statement] = {each.target: each for each in linearization.statements}
    sources = (x for stage in linearization.stages.values() for x in stage.sources.values())
    strides: dict[Value, Strides] = {each: Strides.of(each) for each in sources if each.shape}
    for view in (each for each in producers.values() if each.target.shape and _is_view(each)):
        if view.operands[0] in strides and (own := _viewed(strides[view.operands[0]], view)):
            strides[view.target] = own
    matrices = (each.operands[1] for each in producers.values() if isinstance(each.primitive, Row))
    rows = {x: strides[x] for x in matrices if x in strides and 1 in (x.shape[1], strides[x].right)}

    def is_whole_stack(value: Value) -> bool:
        """Whether a loop that is inside no other gives every row of it."""
        step = producers.get(value)
        if value.integer or not (step and isinstance(step.primitive, Stacked)):
            return False
        _, start, counts = producers[step.operands[0]]
        return isinstance(start, Start) and not (counts or start.has_test or start.parent)

    results = (
        (mode, *x) for mode, stage in linearization.stages.items() for x in stage.results.items()
    )
    stacked = {(mode, at) for mode, at, value in results if is_whole_stack(value)}
    return replace(tables, rows=rows, stacked=stacked)


def is_large_factor(matrix: Value) -> bool:
    """Whether its products with vectors are worth code of their own for a shared one."""
    is_real = not (matrix.is_complex or matrix.integer or matrix.boolean)
    is_large = nominal(entry_count(matrix.shape)) >= _LARGE_FACTOR
    return bool(is_real and is_large and 1 not in matrix.shape)


def outer_terms(gradient: Value, producers: Mapping[Value, Statement]) -> list[Term]:
    """Its terms, if each is a small part or else a product u vᵀ, and one is that."""
    if not is_large_factor(gradient):
        return []
    in_scope = {x: y for x, y in producers.items() if not isinstance(y.primitive, Summed)}
    terms = list(terms_of(gradient, in_scope, set()))
    whole = [x for x in terms if len(x.operands) == 1 and is_large_factor(x.operands[0])]
    return terms * bool(whole and all(outer_factors(each, producers) for each in whole))


def outer_factors(term: Term, producers: Mapping[Value, Statement]) -> tuple[Value, ...]:
    """The column and the row whose product a large term is, if it is one."""
    step = producers.get(term.operands[0]) if len(term.operands) == 1 else None
    is_product = step and step.primitive is matrices.MATMUL and is_large_factor(step.target)
    return step.operands if step and is_product and step.operands[0].shape[1] == 1 else ()


def _is_alias(statement: Statement) -> bool:
    return statement.primitive in scalars.STOPS or isinstance(statement.primitive, WithRule)


def _is_view(statement: Statement) -> bool:
    primitive = statement.primitive
    is_reshape = isinstance(primitive, Regroup) and primitive.is_reshape
    return is_reshape or _is_alias(statement) or isinstance(primitive, (Window, matrices.Transpose))


def _viewed(whole: Strides, view: Statement) -> Strides | None:
    target, primitive, operands = view
    if isinstance(primitive, Window):
        return whole.window(primitive.placement)
    if isinstance(primitive, Regroup):
        return whole.reshaped(operands[0].shape, target.shape)
    return whole if _is_alias(view) else whole.transposed()


def _read_in_place(
    linearization: Linearization, looked_up: Collection[int]
) -> dict[Value, Strides]:
    """A window can be copied out of a table. Any other use needs the whole of it in lanes."""
    statements, stages = linearization.statements, linearization.stages
    inputs = [
        source
        for mode, stage in stages.items()
        for at, source in stage.sources.items()
        if at in looked_up and mode != "vjp"
    ]
    constants = [x.target for x in statements if isinstance(x.primitive, matrices.Constant)]
    strides: dict[Value, Strides] = {each: Strides.of(each) for each in (*inputs, *constants)}
    views = [each for each in statements if each.target.shape and _is_view(each)]
    for view in views:
        if view.operands[0] in strides and (own := _viewed(strides[view.operands[0]], view)):
            strides[view.target] = own

    copied = {value for stage in stages.values() for value in stage.results.values()}
    indexed: set[Value] = {*inputs}
    for statement in reversed(statements):
        target, primitive, operands = statement
        stays = target in strides and target not in copied
        if not (stays or isinstance(primitive, (Lookup, Window))):
            copied.update(operands[:1])
        elif isinstance(primitive, Lookup) or target in indexed:
            indexed.update(operands[:1])
        copied.update(() if isinstance(primitive, WithRule) else operands[1:])

    kept = {each for each in (*inputs, *constants) if each in indexed and each not in copied}
    for view in views:
        if view.operands[0] in kept and view.target in strides and view.target not in copied:
            kept.add(view.target)
    return {value: own for value, own in strides.items() if value in kept}


def terms_of(
    gradient: Value, producers: Mapping[Value, Statement], opened: set[Value]
) -> Iterator[Term]:
    """Takes a sum apart, and notes the matrices that it has `opened`."""
    pending: list[tuple[Value, Strides, _Tests]] = [(gradient, Strides.of(gradient), ())]
    while pending:  # Without recursion: a chain of sums may be long.
        value, strides, tests = pending.pop()
        if value == ZERO:
            continue
        statement = producers.get(value) if value.shape else None
        if statement and isinstance(statement.primitive, Scatter):
            yield Term(strides, value.shape, statement.operands, tests)
        elif statement and (parts := _parts(statement, strides, tests, producers)):
            pending += parts[::-1]
        else:
            yield Term(strides, value.shape, (value,), tests)
            continue
        opened.add(value)


def _parts(
    statement: Statement, strides: Strides, tests: _Tests, producers: Mapping[Value, Statement]
) -> list[tuple[Value, Strides, _Tests]]:
    """The operands whose sum a matrix is, each where it lies and with its tests."""
    target, primitive, operands = statement
    if isinstance(primitive, Assemble):
        placed = zip(operands, primitive.placements, strict=True)
        return [(piece, strides.window(placement), tests) for piece, placement in placed]
    if isinstance(primitive, Summed):
        behind = live_steps((x for x, _ in tests), list(producers.values())) if tests else ()
        if any(each.target is operands[0] for each in behind):
            return []  # A step cannot test what its own loop has yet to give.
        return [(operands[2], strides, (*tests, (operands[1], True)))]
    if primitive is matrices.TRANSPOSE:
        return [(operands[0], strides.transposed(), tests)]
    if isinstance(primitive, Regroup) and primitive.is_reshape:
        reshaped = strides.reshaped(target.shape, operands[0].shape)
        return [(operands[0], reshaped, tests)] if reshaped else []
    if not all(each.shape or each == ZERO or each.boolean for each in operands):
        return []
    if primitive is scalars.SELECT and not operands[0].shape:
        sides = zip(operands[1:], (True, False), strict=True)
        return [(side, strides, (*tests, (operands[0], holds))) for side, holds in sides]
    is_sum = primitive is scalars.ADD or isinstance(primitive, matrices.Fill)
    return [(each, strides, tests) for each in operands] if is_sum else []
