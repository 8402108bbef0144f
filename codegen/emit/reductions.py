"""The statements of sums, extremes and running totals."""

import math
from collections.abc import Callable
from functools import partial

import sympy as sp

from symkern.codegen.emit.entries import Entries, added, step_statements
from symkern.codegen.emit.scalars import as_complex, scalar, splat, zero
from symkern.codegen.emit.variables import COUNTERS
from symkern.codegen.routines.products import SUM_RUN
from symkern.codegen.tree.nodes import Assign, Block, Expression, For, Local, Prefix, call, sum_of
from symkern.core.interface import NOT_AN_INTEGER
from symkern.symbolic.primitives import columns, matrices
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.primitives.indexing import Position
from symkern.symbolic.primitives.scalars import ADD, MULTIPLY
from symkern.symbolic.programs.program import Statement
from symkern.symbolic.programs.shapes import Shape
from symkern.symbolic.programs.values import Value

_0, _1 = sp.S.Zero, sp.S.One
_RUN_TOTAL, _COMPLEX_RUN_TOTAL = Local("run_total", "vec"), Local("complex_run_total", "num")
_LONG_SUM = Prefix("&", Local("long_sum", "LongSum"))

_Locate = Callable[[sp.Expr, sp.Expr], Position]


@step_statements.register(matrices.Sum)
@step_statements.register(matrices.LargestEntry)
@step_statements.register(matrices.AnyEntry)
def _of_all(primitive: Primitive, step: Statement, code: Entries) -> Block:
    (matrix,), reduce = step.operands, _REDUCTIONS[primitive]
    if matrix.shape[1] == 1:
        return reduce(
            code, code.place(step.target), matrix, matrix.shape[::-1], lambda _, j: (j, _0)
        )
    return reduce(code, code.place(step.target), matrix, matrix.shape, lambda i, j: (i, j))


@step_statements.register
def _trace(_: matrices.Trace, step: Statement, code: Entries) -> Block:
    (matrix,) = step.operands
    return _add_up(
        code, code.place(step.target), matrix, (_1, matrix.shape[0]), lambda _, j: (j, j)
    )


@step_statements.register
def _of_columns(primitive: columns.ColumnReduction, step: Statement, code: Entries) -> Block:
    (matrix,), reduce = step.operands, _REDUCTIONS[primitive.of_one]

    def of_column(at: sp.Expr) -> Block:
        total = code.place(step.target, (at, _0))
        return reduce(code, total, matrix, (_1, matrix.shape[0]), lambda _, j: (j, at))

    return code.loops(matrix.shape[1:], of_column)


def _add_up(
    code: Entries, total: Expression, matrix: Value, shape: Shape, locate: _Locate
) -> Block:
    """The sum of a matrix's entries at ``locate(i, j)`` over a shape, in runs along j."""
    if matrix.integer:
        return _fold("integer_add", zero(matrix), code, total, matrix, shape, locate)
    rows, length = shape
    run = _COMPLEX_RUN_TOTAL if matrix.is_complex else _RUN_TOTAL
    start = Assign(run, zero(matrix))

    def term(to: Expression, i: sp.Expr, j: sp.Expr) -> Block:
        return [added(to, code.entry(matrix, locate(i, j)), matrix)]

    def short_row(i: sp.Expr) -> Block:
        terms = code.loops([length], partial(term, total if rows == 1 else run, i), 1)
        return terms if rows == 1 else [start, *terms, added(total, run, matrix)]

    def long_row(i: sp.Expr) -> Block:
        j, k, end = map(code.index, (*COUNTERS[1:3], length))
        stop = call("min", sum_of(k, SUM_RUN), end)
        terms = For(j, stop, term(run, i, COUNTERS[1]), start=k)
        finish = call("add_run", _LONG_SUM, as_complex(run, matrix))
        return [For(k, end, [start, terms, finish], step=SUM_RUN)]

    if all(side.is_Integer and side <= SUM_RUN for side in shape):
        return [Assign(total, zero(matrix)), *code.loops([rows], short_row)]
    rounded = call("rounded_sum", _LONG_SUM)
    result = Assign(total, rounded if matrix.is_complex else call("re", rounded))
    return [call("start_sum", _LONG_SUM), *code.loops([rows], long_row), result]


def _fold(
    function: str,
    initial: Expression,
    code: Entries,
    total: Expression,
    matrix: Value,
    shape: Shape,
    locate: _Locate,
) -> Block:
    def step(i: sp.Expr, j: sp.Expr) -> Block:
        return [Assign(total, call(function, total, code.entry(matrix, locate(i, j))))]

    return [Assign(total, initial), *code.loops(shape, step)]


def _largest(
    code: Entries, total: Expression, matrix: Value, shape: Shape, locate: _Locate
) -> Block:
    if matrix.integer:
        least = call("whole", NOT_AN_INTEGER + 1)
        return _fold("integer_max", least, code, total, matrix, shape, locate)
    return _fold("larger", splat(-math.inf), code, total, matrix, shape, locate)


_REDUCTIONS: dict[Primitive, Callable[..., Block]] = {
    matrices.SUM: _add_up,
    matrices.LARGEST_ENTRY: _largest,
    matrices.ANY: partial(_fold, "either", splat(0)),
}


@step_statements.register
def _recurrence(_: columns.Recurrence, step: Statement, code: Entries) -> Block:
    target, (factors, terms) = step.target, step.operands

    def first(at: Position) -> Assign:
        entry = code.entry(terms, at)
        return Assign(
            code.place(target, at), as_complex(entry, terms) if target.is_complex else entry
        )

    def following(at: Position) -> Assign:
        below, earlier = (at[0] + 1, at[1]), code.place(target, at)
        product = scalar(MULTIPLY, (factors, target), (code.entry(factors, at), earlier))
        total = scalar(ADD, (target, terms), (product, code.entry(terms, below)))
        return Assign(code.place(target, below), total)

    return code.each_entry((_1, terms.shape[1]), first) + code.each_entry(factors.shape, following)
