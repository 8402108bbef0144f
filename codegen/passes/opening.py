"""Opens the loops: puts the steps of their bodies among the others. See loop_steps.py.

All lanes take every step. One that has finished keeps its carries, and gives zeros.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import sympy as sp

from symkern.codegen import loop_steps as steps
from symkern.codegen.passes.chains import nominal
from symkern.codegen.passes.splitting import Splitter, is_split
from symkern.symbolic.differentiation.linearization import Linearization
from symkern.symbolic.primitives import scalars
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.primitives.custom import WithRule
from symkern.symbolic.primitives.matrices import MATMUL, TRANSPOSE
from symkern.symbolic.primitives.nested import COUNT, Call, Nested, Result, Scan
from symkern.symbolic.programs.builder import Builder, lookup
from symkern.symbolic.programs.program import Statement, needed_for
from symkern.symbolic.programs.shapes import entry_count
from symkern.symbolic.programs.values import FALSE, TRUE, ZERO, Value, Variable

_STEPS_TAKEN = Variable("steps", (), 0, integer=True)
_RUNNING = Variable("running", (), 0, boolean=True)
_LARGE_OUTER_PRODUCT = 36


def open_loops(linearization: Linearization) -> Linearization:
    if not any(isinstance(each.primitive, Nested) for each in linearization.statements):
        return linearization
    opener, stages = _Opener(), linearization.stages
    values: dict[Value, Value] = {x: x for stage in stages.values() for x in stage.sources.values()}
    opener.follow(linearization.statements, values, _Inside(None, TRUE))
    stages = {
        mode: replace(
            x, results=dict(zip(x.results, lookup(values, [*x.results.values()]), strict=True))
        )
        for mode, x in stages.items()
    }
    (invalid,) = lookup(values, [linearization.invalid])
    results = (value for stage in stages.values() for value in stage.results.values())
    statements = live_steps([invalid, *results], opener.builder.statements)
    return Linearization(linearization.name, statements, stages, invalid)


def live_steps(results: Iterable[Value], statements: Sequence[Statement]) -> list[Statement]:
    """Those that the results depend on, also through the effects of later ones."""
    behind: dict[Value, list[Value]] = {each.target: [*each.variables] for each in statements}
    for target, primitive, operands in statements:
        if isinstance(primitive, steps.Effect) and operands[0] in behind:
            behind[operands[0]].append(target)
    live, pending = set[Value](), list(results)
    while pending:
        if (value := pending.pop()) not in live:
            live.add(value)
            pending += behind.get(value, ())
    return [each for each in statements if each.target in live]


class _Inside(NamedTuple):
    loop: Value | None
    live: Value
    """The condition that a lane takes this step."""


_Results = Callable[[Result, Variable], Value]
"""From a projection and a model of its value to that value."""


class _Opener:
    def __init__(self) -> None:
        self.builder = Builder()
        self.splitter = Splitter(self.builder)

    def follow(
        self, statements: Sequence[Statement], values: dict[Value, Value], inside: _Inside
    ) -> None:
        """Record the statements, and add what their targets become to `values`."""
        results: dict[Value, _Results] = {}
        for target, primitive, arguments in statements:
            with self.builder.naming(target.name):
                if isinstance(primitive, Result):
                    values[target] = results[arguments[0]](primitive, target)
                elif isinstance(primitive, Call):
                    call = self.builder.apply(primitive, *lookup(values, arguments))
                    results[target] = partial(self._answer, call)
                elif isinstance(primitive, Nested):
                    loop = _OpenLoop(self, primitive, lookup(values, arguments), inside)
                    results[target] = loop.result
                elif primitive in scalars.STOPS or isinstance(primitive, WithRule):
                    (values[target],) = lookup(values, arguments[:1])
                else:
                    apply = self.splitter.apply if inside.loop else self.builder.apply
                    values[target] = apply(primitive, *lookup(values, arguments))

    def _answer(self, call: Value, result: Result, model: Variable) -> Value:
        return self.step(model, steps.Answer(result.at), call)

    def step(self, model: Variable, primitive: Primitive, *operands: Value) -> Variable:
        return self.builder.record(replace(model, sources=_sources(operands)), primitive, operands)


class _OpenLoop:
    """One loop, whose body is recorded as it is made. Its results are recorded on demand."""

    def __init__(
        self, opener: _Opener, nested: Nested, operands: Sequence[Value], outer: _Inside
    ) -> None:
        self._opener, self._nested = opener, nested
        self._builder, self._splitter, self._step = opener.builder, opener.splitter, opener.step
        body, models = nested.body, nested.inputs(nested.body.inputs)
        operands = list(map(self._builder.converted, operands, nested.operand_models()))
        self._live: Value = TRUE
        self._start(operands, outer)
        firsts, matrices, wholes = nested.inputs(operands)
        self._carries = list(map(self._carried, models.carries, firsts))
        self._tapes: dict[Value, Value] = {}
        """The matrix that a row comes from, if a loop has stacked it."""
        carries = list(map(self._joined, self._carries, models.carries))
        inputs = [*carries, *map(self._row, models.rows, matrices), *wholes]
        values: dict[Value, Value] = dict(zip(body.inputs, inputs, strict=True))
        if nested.has_test:  # What the rest shares with it is recorded only once.
            test = body.outputs[-1:]
            opener.follow(
                needed_for(test, body.statements), values, _Inside(self._loop, outer.live)
            )
            with self._builder.naming("live"):
                conditions = [self._running, outer.live, *lookup(values, test)]
                self._live = self._builder.fold(scalars.AND, conditions)
            self._effect(steps.Leave(), self._loop, self._live)
        rest = [each for each in body.statements if each.target not in values]
        opener.follow(rest, values, _Inside(self._loop, self._live))
        self._outputs = nested.outputs(lookup(values, body.outputs))
        for each in zip(models.carries, self._carries, carries, self._outputs.carries, strict=True):
            self._advance(*each)

    def result(self, projection: Result, model: Variable) -> Value:
        builder, (group, at) = self._builder, projection.place
        if projection.place == COUNT:
            (taken,) = self._carried(_STEPS_TAKEN, builder.count(0))
            more = builder.apply(scalars.ADD, taken, builder.count(1))
            self._advance(_STEPS_TAKEN, [taken], taken, more)
            return self._step(model, steps.Final(), self._loop, taken)
        if group == "carries":
            finals = [
                self._step(replace(model, shape=each.shape), steps.Final(), self._loop, each)
                for each in self._carries[at]
            ]
            return self._joined(finals, model)
        if group == "rows":
            return self._stacked(model, self._outputs.rows[at])
        term = builder.converted(self._outputs.wholes[at], model)
        counts = builder.apply(scalars.AND, self._running, self._live)
        return self._as_product(term) or self._step(model, steps.Summed(), self._loop, counts, term)

    def _start(self, operands: Sequence[Value], outer: _Inside) -> None:
        builder, nested = self._builder, self._nested
        with builder.naming("count"):
            given = operands[len(nested.body.inputs) :]
            counts = [builder.apply(scalars.SELECT, outer.live, x, builder.count(0)) for x in given]
        counter = sp.Dummy(f"#step_{len(builder.statements)}", integer=True)
        reverse = isinstance(nested, Scan) and nested.reverse
        start = steps.Start(counter, nested.steps, reverse, nested.has_test, outer.loop)
        self._loop = builder.record(Variable("step", (), _sources(operands)), start, tuple(counts))
        self._running = self._step(_RUNNING, steps.Running(), self._loop)
        if counts:
            index = self._step(replace(_STEPS_TAKEN, name="index"), steps.Index(), self._loop)
            with builder.naming("live"):
                self._live = builder.apply(scalars.LESS, index, *counts)

    def _effect(self, primitive: Primitive, *operands: Value) -> None:
        self._step(Variable(primitive.name, (), 0), primitive, *operands)

    def _joined(self, pieces: Sequence[Value], model: Variable) -> Value:
        with self._builder.naming(model.name):
            return self._splitter.joined(pieces, model.shape)

    def _carried(self, model: Variable, first: Value) -> list[Variable]:
        """The pieces that hold a carry."""
        return [
            self._step(replace(model, shape=each.shape), steps.Carry(), self._loop, each)
            for each in self._splitter.pieces(first)
        ]

    def _advance(self, model: Variable, pieces: Sequence[Variable], old: Value, new: Value) -> None:
        with self._builder.naming(name := f"next_{model.name}"):
            chosen = self._chosen(self._builder.converted(new, model), old)
            for own, piece in zip(pieces, self._splitter.pieces(chosen), strict=True):
                copy = self._step(replace(own, name=name), steps.Copy(), piece)
                self._effect(steps.Advance(), own, copy)

    def _row(self, model: Variable, matrix: Value) -> Value:
        """The caller's rows are best moved whole."""
        producer = self._builder.producer(matrix)
        if not (producer and isinstance(producer.primitive, steps.Stacked)):
            return self._step(model, steps.Row(), self._loop, matrix)
        piece = replace(model, shape=()) if is_split(model) else model
        count = entry_count(model.shape) if is_split(model) else 1
        pieces = [self._step(piece, steps.Row(at), self._loop, matrix) for at in range(count)]
        self._tapes[row := self._joined(pieces, model)] = matrix
        return row

    def _stacked(self, model: Variable, row: Value) -> Value:
        if not self._nested.has_test:
            row = self._chosen(row, FALSE if row.boolean else ZERO)
        pieces = self._splitter.pieces(self._builder.converted(row, model))
        return self._step(model, steps.Stacked(), self._loop, *pieces)

    # Σ aₜ bₜᵀ = Aᵀ B. One product keeps its sums in registers, where each step would store them.
    def _as_product(self, term: Value) -> Value | None:
        builder, factors = self._builder, self._builder.operands_of(term, MATMUL)
        if self._live != TRUE or not factors or factors[0].shape[1] != 1 or term.integer:
            return None
        if 1 in term.shape or nominal(entry_count(term.shape)) < _LARGE_OUTER_PRODUCT:
            return None

        def stacked(column: Value) -> Value:
            shape = self._nested.stacked(column.shape)
            model = Variable("factors", shape, 0, is_complex=column.is_complex)
            return self._tapes.get(column) or self._stacked(model, column)

        A, B = stacked(factors[0]), stacked(builder.apply(TRANSPOSE, factors[1]))
        return builder.apply(MATMUL, builder.apply(TRANSPOSE, A), B)

    def _chosen(self, taken: Value, otherwise: Value) -> Value:
        apply, live = self._splitter.apply, self._live
        if live == TRUE:
            return taken
        if not taken.boolean:
            return apply(scalars.SELECT, live, taken, otherwise)
        kept = apply(scalars.AND, apply(scalars.NOT, live), otherwise)
        return apply(scalars.OR, apply(scalars.AND, live, taken), kept)


def _sources(values: Iterable[Value]) -> int:
    return reduce(int.__or__, (each.sources for each in values), 0)
