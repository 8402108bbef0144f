"""Writes a whole Jacobian out as straight-line code. That of a gradient is a Hessian.

A linear stage is run on each unit seed, here and entry by entry. An entry that is known to be
zero is the literal ZERO, and whatever is linear in such entries alone is never recorded.
"""

import math
from collections.abc import Sequence
from functools import partial, singledispatchmethod
from typing import Any

import numpy as np
import sympy as sp

from symkern.codegen.passes.selection import ROUTINE_RULES
from symkern.symbolic.differentiation.linearization import Jacobian, Linearization, Stage
from symkern.symbolic.primitives import matrices, scalars
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.primitives.indexing import Assemble, Placement, Regroup, Triangle, Window
from symkern.symbolic.primitives.systems import CofactorsTangent
from symkern.symbolic.programs.builder import Builder, lookup
from symkern.symbolic.programs.program import Program, Statement, needed_for
from symkern.symbolic.programs.shapes import Shape, entry_count
from symkern.symbolic.programs.values import MINUS_ONE, ONE, ZERO, Literal, Value

_MOST_OPERATIONS = 6000
"""Compiling takes about a second for each thousand."""
_MOST_ENTRIES = 1024
_MOST_EFFORT, _RECORDING = 400_000, 25
"""In visits to an entry. Zeros and constants make no code, but take time all the same."""
_SCALARS_PER_ROUTINE = 10
"""With fewer scalar statements for each factorization or exponential, there is little to save."""

_MOVES = (
    *(Window, Regroup, Assemble, Triangle),
    *(matrices.Transpose, matrices.Fill, matrices.Identity, matrices.Constant),
)

Entries = Any
"""A NumPy array of scalar Values: a matrix's entries, or without axes a scalar."""


class _TooLongError(Exception):
    pass


def unroll_jacobian(linearization: Linearization, patience: int = 1) -> Linearization | None:
    """One stage for the outputs and their Jacobians, unless that is too long or gains little.
    `patience` multiplies the length that is allowed."""
    statements, best, limit = linearization.statements, None, patience * _MOST_OPERATIONS
    counted = statements
    if not linearization.stages["forward"].results:  # A Hessian outweighs one factorization.
        tangents = sum(each.sources for each in linearization.stages["jvp"].sources.values())
        counted = [each for each in statements if each.target.sources & tangents]
    routines = sum(map(_is_routine, counted))
    if sum(not each.target.shape for each in statements) < _SCALARS_PER_ROUTINE * routines:
        return None
    for mode in (mode for mode in ("vjp", "jvp") if mode in linearization.stages):
        stage = linearization.stages[mode]
        sides = (stage.sources.values(), stage.results.values())
        if not 0 < math.prod(sum(map(_size, side)) for side in sides) <= _MOST_ENTRIES:
            return None
        seeds = sum(each.sources for each in stage.sources.values())
        if mode == "vjp" and any(x.target.boolean and x.target.sources & seeds for x in statements):
            continue  # It tests which eigenvectors or singular vectors are used.
        try:
            best = _unrolled(linearization, mode, limit, patience * _MOST_EFFORT)
        except _TooLongError:
            continue
        limit = len(best.statements)
    return best


def _is_routine(statement: Statement) -> bool:
    target, primitive, _ = statement
    is_spelt = isinstance(primitive, CofactorsTangent) and target.shape[0] in (2, 3)
    return type(primitive) in ROUTINE_RULES and not is_spelt


def _size(value: Value) -> int:
    return int(entry_count(value.shape))


def _extents(shape: Shape) -> tuple[int, ...]:
    return tuple(map(int, shape))


def _zeros(shape: Shape) -> Entries:
    return np.full(_extents(shape), ZERO, dtype=object)


def _unrolled(linearization: Linearization, mode: str, limit: int, effort: int) -> Linearization:
    forward, stage = linearization.stages["forward"], linearization.stages[mode]
    seeds = sum(each.sources for each in stage.sources.values())
    kept = [linearization.invalid, *forward.results.values()]
    statements = needed_for([*kept, *stage.results.values()], linearization.statements)
    linear = [each for each in statements if each.target.sources & seeds]
    primal = tuple(each for each in statements if not each.target.sources & seeds)

    builder, inputs = Builder(), tuple(forward.sources.values())
    program = Program(linearization.name, inputs, primal, ())
    values = builder.inline(program, list(map(builder.copy_input, inputs)), {})
    unroller = _Unroller(builder, values, seeds, limit, effort)
    blocks: dict[tuple[int, int], Entries] = {}
    for at, seed in stage.sources.items():
        blocks |= {
            (at, result): np.empty((_size(seed), _size(value)), dtype=object)
            for result, value in stage.results.items()
        }
        for entry in range(_size(seed)):
            tangents = {each: _zeros(each.shape) for each in stage.sources.values()}
            tangents[seed].flat[entry] = ONE
            unroller.run(linear, tangents)
            for result, value in stage.results.items():
                blocks[at, result][entry] = np.ravel(unroller.entries(value, tangents))

    jacobians: dict[int, Jacobian] = {}
    for (seed_at, result), block in blocks.items():
        output, source = (seed_at, result) if mode == "vjp" else (result, seed_at)
        jacobians.setdefault(output, {})[source] = block if mode == "vjp" else block.T
    invalid, *outputs = lookup(values, kept)
    entries = (x for blocks in jacobians.values() for each in blocks.values() for x in each.flat)
    unrolled = Stage(
        dict(zip(forward.sources, builder.inputs, strict=True)), dict(enumerate(outputs)), jacobians
    )
    needed = needed_for([invalid, *outputs, *entries], builder.statements)
    return Linearization(linearization.name, needed, {"forward": unrolled}, invalid)


class _Unroller:
    def __init__(
        self, builder: Builder, primal: dict[Value, Value], seeds: int, limit: int, effort: int
    ) -> None:
        self._builder, self._primal, self._seeds, self._limit = builder, primal, seeds, limit
        self._entries: dict[Value, Entries] = {}
        self._effort_left = effort

    def run(self, statements: Sequence[Statement], tangents: dict[Any, Entries]) -> None:
        """Add the entries of each statement's target to `tangents`."""
        for statement in statements:
            target, primitive, operands = statement
            if target.boolean:  # It tests a seed for 0, and here the zeros are known.
                continue
            if operands[0].boolean and operands[0].sources & self._seeds:
                tangents[target] = self.entries(operands[1], tangents)
                continue
            self._spend(_size(target))
            if all((tangents[each] == ZERO).all() for each in operands if each in tangents):
                tangents[target] = _zeros(target.shape)
                continue
            with self._builder.naming(target.name):
                entries = self._apply(primitive, statement, tangents)
            tangents[target] = np.asarray(entries, dtype=object)

    def _spend(self, effort: int) -> None:
        self._effort_left -= effort
        if self._effort_left < 0 or len(self._builder.statements) > self._limit:
            raise _TooLongError

    def entries(self, value: Value, tangents: dict[Any, Entries]) -> Entries:
        if value in tangents:
            return tangents[value]
        return self._taken_apart(*lookup(self._primal, [value]))

    def _taken_apart(self, value: Value) -> Entries:
        """Through what only moves entries, so that a matrix's explicit zeros are known too."""
        if not value.shape:
            return np.array(value, dtype=object)
        if value not in self._entries:
            producer = self._builder.producer(value)
            if producer and isinstance(producer.primitive, _MOVES):
                operands = {each: self._taken_apart(each) for each in producer.operands}
                entries = self._apply(producer.primitive, producer, operands)
            else:
                self._spend(_RECORDING * _size(value))
                entries = _zeros(value.shape)
                for at in np.ndindex(entries.shape):
                    with self._builder.naming(""):
                        entries[at] = self._builder.apply(Window(_placed(at), ()), value)
            self._entries[value] = entries
        return self._entries[value]

    def _scalar(self, primitive: Primitive, *operands: Value) -> Value:
        """A primitive that is linear in the operands that may be ZERO."""
        if primitive in (scalars.ADD, scalars.SUBTRACT) and ZERO in operands:
            first, second = operands
            if second == ZERO or primitive is scalars.ADD:
                return first if second == ZERO else second
            return self._builder.apply(scalars.NEGATE, second)
        groups = primitive.linear_groups(len(operands))
        if any(all(operands[at] == ZERO for at in group) for group in groups):
            self._spend(1)
            return ZERO
        self._spend(_RECORDING)
        return self._builder.apply(primitive, *operands)

    def _total(self, terms: Any) -> Value:
        nonzero = [each for each in terms if each != ZERO]
        return self._builder.total(nonzero) if nonzero else ZERO

    def _operands(self, statement: Statement, tangents: dict[Any, Entries]) -> list[Entries]:
        return [self.entries(each, tangents) for each in statement.operands]

    @singledispatchmethod
    def _apply(self, primitive: Primitive, step: Statement, tangents: dict[Any, Entries]) -> Any:
        """A routine, which takes whole matrices."""
        operands = [
            self._put_together(tangents[each], each.shape)
            if each in tangents
            else lookup(self._primal, [each])[0]
            for each in step.operands
        ]
        return self._taken_apart(self._builder.apply(step.primitive, *operands))

    def _put_together(self, entries: Entries, shape: Shape) -> Any:
        if not shape:
            return entries.item()
        placements = tuple(map(_placed, np.ndindex(entries.shape)))
        return self._builder.apply(Assemble(placements, shape), *entries.flat)

    @_apply.register
    def _elementwise(self, primitive: Elementwise, step: Statement, tangents: Any) -> Any:
        entry = np.frompyfunc(lambda *each: self._scalar(primitive, *each), len(step.operands), 1)
        return entry(*self._operands(step, tangents))

    # A cofactor of a 3×3 matrix is a₁₁a₂₂ - a₁₂a₂₁, with indices counted on from its own.
    @_apply.register
    def _cofactors_tangent(
        self, primitive: CofactorsTangent, step: Statement, tangents: Any
    ) -> Any:
        if _is_routine(step):
            return self._apply(Primitive(), step, tangents)
        (A, E), times = self._operands(step, tangents), partial(self._scalar, scalars.MULTIPLY)
        result = _zeros(step.target.shape)
        for i, j in np.ndindex(result.shape):
            if len(A) == 2:
                result[i, j] = times(ONE if i == j else MINUS_ONE, E[i - 1, j - 1])
                continue
            plus, minus = (
                self._total(
                    times(X[i - 2, j - first], Y[i - 1, j - second]) for X, Y in ((A, E), (E, A))
                )
                for first, second in ((2, 1), (1, 2))
            )
            result[i, j] = self._scalar(scalars.SUBTRACT, plus, minus)
        return result

    @_apply.register(Window)
    @_apply.register(Regroup)
    @_apply.register(matrices.Transpose)
    def _moved(self, primitive: Primitive, step: Statement, tangents: Any) -> Any:
        return primitive.evaluate(*self._operands(step, tangents))

    @_apply.register
    def _fill(self, primitive: matrices.Fill, step: Statement, tangents: Any) -> Any:
        (entry,) = self._operands(step, tangents)
        return np.broadcast_to(entry, _extents(primitive.shape))

    @_apply.register
    def _constant(self, primitive: matrices.Constant, step: Statement, tangents: Any) -> Any:
        entries = [Literal(sp.Float(each)) if each else ZERO for each in primitive.entries]
        return np.array(entries, dtype=object).reshape(_extents(primitive.shape))

    @_apply.register
    def _identity(self, primitive: matrices.Identity, step: Statement, tangents: Any) -> Any:
        (scale,) = self._operands(step, tangents)
        return np.where(np.eye(int(primitive.size), dtype=bool), scale, _zeros(()))

    @_apply.register
    def _triangle(self, primitive: Triangle, step: Statement, tangents: Any) -> Any:
        (whole,), kept = self._operands(step, tangents), _zeros(step.target.shape)
        scale = Literal(sp.Rational(primitive.diagonal))
        for row, column in np.ndindex(kept.shape):
            if row == column:
                kept[row, row] = self._scalar(scalars.MULTIPLY, scale, whole[row, row])
            elif (row > column) == primitive.lower:
                kept[row, column] = whole[row, column]
        return kept

    @_apply.register
    def _assemble(self, primitive: Assemble, step: Statement, tangents: Any) -> Any:
        whole = _zeros(primitive.shape)
        pieces = self._operands(step, tangents)
        for placement, piece in zip(primitive.placements, pieces, strict=True):
            rows, columns = map(np.ravel, placement.indices(piece.shape))
            for row, column, entry in zip(rows, columns, piece.flat, strict=True):
                whole[row, column] = self._scalar(scalars.ADD, whole[row, column], entry)
        return whole

    @_apply.register(matrices.Sum)
    @_apply.register(matrices.Trace)
    def _sum(self, primitive: Primitive, step: Statement, tangents: Any) -> Any:
        (matrix,) = self._operands(step, tangents)
        return self._total(matrix.diagonal() if primitive is matrices.TRACE else matrix.flat)

    @_apply.register
    def _product(self, _: matrices.MatMul, step: Statement, tangents: Any) -> Any:
        (left, right), product = self._operands(step, tangents), _zeros(step.target.shape)
        for row, column in np.ndindex(product.shape):
            pairs = zip(left[row], right[:, column], strict=True)
            product[row, column] = self._total(self._scalar(scalars.MULTIPLY, *x) for x in pairs)
        return product


def _placed(at: tuple[int, ...]) -> Placement:
    row, column = map(sp.Integer, at)
    return Placement((row, column))
