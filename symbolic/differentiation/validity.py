"""Derives the condition under which an item is outside an op's domain.

A fault counts only if it reaches an output, so one in a branch that is not taken does not.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import sympy as sp

from symkern.symbolic.lowering import Scope, bind_symbols
from symkern.symbolic.primitives import scalars
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.primitives.nested import Call, Nested, Place, Result, is_solver
from symkern.symbolic.primitives.tables import GATHER, Lookup, is_inside
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.conditions import ConditionSets
from symkern.symbolic.programs.nesting import Draft, extras, like, result
from symkern.symbolic.programs.program import Program, Statement
from symkern.symbolic.programs.values import FALSE, Value, Variable

_FLAG = Variable("outside", (), 0, boolean=True)


def outside_domain(
    builder: Builder, outputs: Sequence[Value], others: Sequence[Value] = ()
) -> tuple[Value, list[Value]]:
    """Record the scalar condition that some output met a primitive outside its domain.

    A loop gives way to one that also carries its faults. So the outputs and the `others` come back
    too, as they are made of those loops.
    """
    faults = _Faults(builder)
    values = faults.follow(outputs, others)
    outputs = values[: len(outputs)]
    return faults.in_any([], faults.reaching(outputs) | faults.not_integers(outputs)), values


class _Faults(ConditionSets):
    """Which conditions spoil which values."""

    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self._spoiling: dict[Value, int] = {}
        self._of_results: dict[Value, dict[Place, int]] = {}

    def follow(self, outputs: Sequence[Value], others: Sequence[Value] = ()) -> list[Value]:
        builder, new = self._builder, dict[Value, Value]()
        watched = {each.target for each in builder.ancestors(outputs)}
        for statement in builder.ancestors([*outputs, *others]):
            target, primitive, arguments = statement
            operands = tuple(new.get(each, each) for each in arguments)
            if isinstance(primitive, Nested) and target in watched:
                with builder.naming("", origin=target.origin):
                    new[target] = self._through(primitive, operands)
                continue
            if operands != arguments:
                with builder.naming(target.name, origin=target.origin):
                    new[target] = builder.apply(primitive, *operands)
            if target in watched and (own := builder.producer(new.get(target, target))):
                self._propagate(own)
        return [new.get(each, each) for each in (*outputs, *others)]

    def in_any(self, values: Sequence[Value], further: int = 0) -> Value:
        """The scalar condition that a fault has reached some entry of these."""
        return self.record(self.per_item(self.reaching(values) | further))

    def _through(self, nested: Nested, operands: Sequence[Value]) -> Value:
        """The statement's value, with the faults of its results noted."""
        places, everywhere = (
            nested.by_place(nested.body.outputs),
            self.per_item(self.reaching(operands)),
        )
        flags: dict[Place, Place] = {}
        if isinstance(nested, Call):
            flagged = nested.body.derived("faults", lambda: _with_flags(nested.body))
            value = self._builder.apply(replace(nested, body=flagged), *operands)
            extra = range(len(places), len(flagged.outputs))
            flags = {x: x._replace(at=at) for x, at in zip(places, extra, strict=False)}
        elif is_solver(nested) or not (everywhere or _can_fail(nested.body)):
            value = self._builder.apply(nested, *operands)
        else:
            value, flags = self._carrying_flags(nested, operands)
            everywhere = self.reaching(operands[len(nested.body.inputs) :])
        self._of_results[value] = dict.fromkeys(places, everywhere) | {
            place: everywhere | self.single(result(self._builder, value, flag, "outside"))
            for place, flag in flags.items()
        }
        return value

    def _carrying_flags(
        self, loop: Nested, operands: Sequence[Value]
    ) -> tuple[Value, dict[Place, Place]]:
        """The loop with one more carry for each result, and where those are."""
        draft = Draft(self._builder, loop.body.name)
        inner, inputs = _Faults(draft.builder), draft.inputs(loop, operands)
        flags = {
            place: draft.carry(_FLAG, self.in_any(operands[place.at :][: place.group == "carries"]))
            for place in loop.by_place(loop.body.outputs)
        }
        for at, (own, operand) in enumerate(zip(inputs, operands, strict=False)):
            spoilt = self.record(self.reaching([operand]))
            if at < loop.carries:
                flag: Value = flags[Place("carries", at)]
            elif at < loop.carries + loop.rows_in and spoilt.shape:  # Padding may hold faults.
                flag = draft.row(replace(_FLAG, shape=own.shape), spoilt)
            else:
                flag = draft.whole(self.in_any([operand]))
            inner._spoiling[own] = inner.single(flag)
        outputs = inner.follow(draft.builder.call(loop.body, *inputs))
        test = outputs[len(outputs) - loop.has_test :]
        nexts = [
            inner.in_any(
                [own, *test], 0 if place.group == "carries" else inner.single(flags[place])
            )
            for place, own in loop.by_place(outputs).items()
        ]
        groups = loop.outputs(outputs)
        value = draft.record(
            like(loop),
            groups._replace(carries=[*groups.carries, *nexts]),
            *extras(loop, operands, outputs),
        )
        return value, {x: Place("carries", loop.carries + at) for at, x in enumerate(flags)}

    def _propagate(self, statement: Statement) -> None:
        target, primitive, operands = statement
        if isinstance(primitive, Result):
            faults = self._of_results[operands[0]].get(primitive.place, 0)
        elif primitive is scalars.SELECT:
            test, *branches = operands
            first, second = (self.reaching([branch]) for branch in branches)
            common = first & second
            either = (self.record(first ^ common), self.record(second ^ common))
            faults = self.reaching([test]) | common
            if first != second:
                faults |= self.single(self._choose(test, *either))
        elif isinstance(primitive, Elementwise) and target.integer:
            faults = self.reaching(operands)
        elif isinstance(primitive, Elementwise):
            symbols = dict(zip(primitive.placeholders(len(operands)), operands, strict=True))
            outside = sp.false if any(each.is_complex for each in operands) else primitive.outside
            own = Scope(self._builder, symbols).lower(
                primitive.outside if primitive is scalars.RESTRICT else outside
            )
            faults = self.reaching(operands) | self.single(own) | self.not_integers(operands)
        else:
            whole = operands[:1] if isinstance(primitive, Lookup) else operands
            faults = self.per_item(self.reaching(whole)) | self.reaching(operands[len(whole) :])
            if primitive is GATHER:
                inside = is_inside(self._builder, *operands)
                faults |= self.single(self._builder.apply(scalars.NOT, inside))
            elif primitive.failure:
                scope, arguments = bind_symbols(self._builder, *operands)
                faults |= self.single(scope.lower(primitive.fault(*arguments)))
        self._spoiling[target] = faults

    def reaching(self, values: Sequence[Value]) -> int:
        return reduce(int.__or__, (self._spoiling.get(value, 0) for value in values), 0)

    def not_integers(self, values: Sequence[Value]) -> int:
        """An integer passes a fault on as NaN does, so it is tested only where it is used."""
        integers = (x for x in values if x.integer and not self._is_constant(x))
        tests = (self._builder.apply(scalars.NOT_EQUAL, each, each) for each in integers)
        return reduce(int.__or__, map(self.single, tests), 0)

    def _is_constant(self, value: Value) -> bool:
        producer = self._builder.producer(value)
        return bool(producer and not producer.operands)

    def _choose(self, test: Value, first: Value, second: Value) -> Value:
        apply = self._builder.apply
        taken = apply(scalars.AND, test, first) if first != FALSE else FALSE
        other = apply(scalars.AND, apply(scalars.NOT, test), second) if second != FALSE else FALSE
        return apply(scalars.OR, taken, other)


def _with_flags(body: Program) -> Program:
    """With the condition for each output after them all, if it can fail."""
    builder = Builder()
    faults = _Faults(builder)
    outputs = faults.follow(builder.call(body, *map(builder.copy_input, body.inputs)))
    if not faults.reaching(outputs):
        return body
    return builder.finish(body.name, [*outputs, *(faults.in_any([each]) for each in outputs)])


def _can_fail(body: Program) -> bool:
    return body.derived("faults", lambda: _with_flags(body)) is not body
