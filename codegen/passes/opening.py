"""Opens the loops: puts the steps of their bodies among the others. See loop_steps.py.

All lanes take every step. One that has finished keeps its carries, and gives zeros.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import count
from typing import NamedTuple

import sympy as sp

from symkern.codegen import loop_steps as steps
from symkern.codegen.passes.splitting import Splitter
from symkern.symbolic.differentiation.linearization import Linearization
from symkern.symbolic.primitives import scalars
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.primitives.custom import WithRule
from symkern.symbolic.primitives.nested import COUNT, Call, Nested, Result, Scan
from symkern.symbolic.programs.builder import Builder, lookup
from symkern.symbolic.programs.program import Statement, needed_for
from symkern.symbolic.programs.values import FALSE, TRUE, ZERO, Value, Variable

_STEPS_TAKEN = Variable("steps", (), 0, integer=True)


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
        self.builder, self._serials = Builder(), count()
        self._splitter = Splitter(self.builder)

    def follow(
        self, statements: Sequence[Statement], values: dict[Value, Value], inside: _Inside
    ) -> None:
        """Record those that are not yet among the `values`."""
        results: dict[Value, _Results] = {}
        for target, primitive, arguments in statements:
            with self.builder.naming(target.name):
                if isinstance(primitive, Result):
                    values[target] = results[arguments[0]](primitive, target)
                elif isinstance(primitive, Call):
                    call = self.builder.apply(primitive, *lookup(values, arguments))
                    results[target] = partial(self._answer, call)
                elif isinstance(primitive, Nested):
                    results[target] = self._open(primitive, lookup(values, arguments), inside)
                elif primitive in scalars.STOPS or isinstance(primitive, WithRule):
                    (values[target],) = lookup(values, arguments[:1])
                else:
                    apply = self._splitter.apply if inside.loop else self.builder.apply
                    values[target] = apply(primitive, *lookup(values, arguments))

    def _answer(self, call: Value, result: Result, model: Variable) -> Value:
        return self._step(model, steps.Answer(result.at), call)

    def _step(self, model: Variable, primitive: Primitive, *operands: Value) -> Variable:
        sources = reduce(int.__or__, (each.sources for each in operands), 0)
        return self.builder.record(replace(model, sources=sources), primitive, operands)

    def _effect(self, primitive: Primitive, *operands: Value) -> None:
        self._step(Variable(primitive.name, (), 0), primitive, *operands)

    def _open(self, nested: Nested, operands: Sequence[Value], outer: _Inside) -> _Results:
        builder, body = self.builder, nested.body
        operands = list(map(builder.converted, operands, nested.operand_models()))
        loop, running, live = self._start(nested, operands, outer)
        firsts, matrices, wholes = nested.inputs(operands)
        models = nested.inputs(body.inputs)
        carries = [self._carried(loop, *each) for each in zip(models.carries, firsts, strict=True)]
        rows = [
            self._step(x, steps.Row(), loop, y) for x, y in zip(models.rows, matrices, strict=True)
        ]
        inputs = [*(whole for whole, _ in carries), *rows, *wholes]
        values: dict[Value, Value] = dict(zip(body.inputs, inputs, strict=True))
        if nested.has_test:  # What the rest shares with it is recorded only once.
            test = body.outputs[-1:]
            self.follow(needed_for(test, body.statements), values, _Inside(loop, outer.live))
            with builder.naming("live"):
                live = builder.fold(scalars.AND, [running, outer.live, *lookup(values, test)])
            self._effect(steps.Leave(), loop, live)
        rest = needed_for(body.outputs[: len(body.outputs) - nested.has_test], body.statements)
        self.follow([x for x in rest if x.target not in values], values, _Inside(loop, live))
        outputs = nested.outputs(lookup(values, body.outputs))

        for (whole, pieces), model, new in zip(
            carries, models.carries, outputs.carries, strict=True
        ):
            with builder.naming(f"next_{model.name}"):
                self._advance(pieces, self._chosen(live, builder.converted(new, model), whole))
        taken, _ = self._carried(loop, _STEPS_TAKEN, builder.count(0))
        with builder.naming("next_steps"):
            more = builder.apply(scalars.ADD, taken, builder.count(1))
            self._advance([taken], self._chosen(live, more, taken))

        def result(projection: Result, model: Variable) -> Value:
            group, at = projection.place
            if projection.place == COUNT:
                return self._step(model, steps.Final(), loop, taken)
            if group == "carries":
                pieces = carries[at][1]
                finals = [
                    self._step(replace(model, shape=x.shape), steps.Final(), loop, x)
                    for x in pieces
                ]
                return self._splitter.joined(finals, model.shape)
            if group == "wholes":
                counts = builder.apply(scalars.AND, running, live)
                term = builder.converted(outputs.wholes[at], model)
                return self._step(model, steps.Summed(), loop, counts, term)
            row = outputs.rows[at]
            if not nested.has_test:
                row = self._chosen(live, row, FALSE if row.boolean else ZERO)
            return self._step(model, steps.Stacked(), loop, builder.converted(row, model))

        return result

    def _start(
        self, nested: Nested, operands: Sequence[Value], outer: _Inside
    ) -> tuple[Variable, Variable, Value]:
        """The loop, its Running, and whether a lane is within its count."""
        builder, counts = self.builder, operands[len(nested.body.inputs) :]
        with builder.naming("count"):
            counts = [
                builder.apply(scalars.SELECT, outer.live, x, builder.count(0)) for x in counts
            ]
        counter = sp.Dummy(f"#step_{next(self._serials)}", integer=True)
        reverse = isinstance(nested, Scan) and nested.reverse
        start = steps.Start(counter, nested.steps, reverse, nested.has_test, outer.loop)
        sources = reduce(int.__or__, (each.sources for each in operands), 0)
        loop = builder.record(Variable("step", (), sources), start, tuple(counts))
        running = self._step(Variable("running", (), 0, boolean=True), steps.Running(), loop)
        if not counts:
            return loop, running, TRUE
        index = self._step(replace(_STEPS_TAKEN, name="index"), steps.Index(), loop)
        with builder.naming("live"):
            return loop, running, builder.apply(scalars.LESS, index, *counts)

    def _carried(self, loop: Value, model: Variable, first: Value) -> tuple[Value, list[Value]]:
        """A carry, and the pieces that hold it."""
        pieces: list[Value] = [
            self._step(replace(model, shape=each.shape), steps.Carry(), loop, each)
            for each in self._splitter.pieces(first, model)
        ]
        with self.builder.naming(model.name):
            return self._splitter.joined(pieces, model.shape), pieces

    def _advance(self, pieces: Sequence[Value], new: Value) -> None:
        is_whole = new.shape == pieces[0].shape
        for own, piece in zip(
            pieces, [new] if is_whole else self._splitter.entries(new), strict=True
        ):
            assert isinstance(own, Variable)
            copy = self._step(replace(own, name=f"next_{own.name}"), steps.Copy(), piece)
            self._effect(steps.Advance(), own, copy)

    def _chosen(self, live: Value, taken: Value, otherwise: Value) -> Value:
        apply = self._splitter.apply
        if live == TRUE:
            return taken
        if not taken.boolean:
            return apply(scalars.SELECT, live, taken, otherwise)
        kept = apply(scalars.AND, apply(scalars.NOT, live), otherwise)
        return apply(scalars.OR, apply(scalars.AND, live, taken), kept)
