"""Derives the condition under which an item is outside an op's domain.

A fault counts only if it reaches an output, so one in a branch that is not taken does not.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import chain

import sympy as sp

from symkern.symbolic.lowering import Scope, bind_symbols
from symkern.symbolic.lowering.arrays import spread
from symkern.symbolic.primitives import scalars
from symkern.symbolic.primitives.custom import Implicit
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.primitives.nested import Call, Groups, Nested, Place, Result, is_solver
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
        elif is_solver(nested):  # What it does not recover from is NaN, and reported as that.
            value, everywhere = self._builder.apply(nested, *operands), 0
        elif not (everywhere or _can_fail(nested.body)):
            value = self._builder.apply(nested, *operands)
        else:
            value, flags = self._carrying_flags(nested, operands)
            everywhere = self.reaching(operands[len(nested.body.inputs) :])
        self._of_results[value] = dict.fromkeys(places, everywhere)
        for place, flag in flags.items():
            outside = result(self._builder, value, flag, "outside")
            outside = spread(self._builder, outside, shape=nested.result(place).shape)
            self._of_results[value][place] |= self.single(outside)
        return value

    def _carrying_flags(
        self, loop: Nested, operands: Sequence[Value]
    ) -> tuple[Value, dict[Place, Place]]:
        """The loop with a further result for the faults of each, and where those are."""
        draft = Draft(self._builder, loop.body.name)
        inner, inputs = _Faults(draft.builder), draft.inputs(loop, operands)
        firsts, matrices, wholes = loop.inputs(operands)
        flags: list[Value] = [draft.carry(_FLAG, self.in_any([each])) for each in firsts]
        for own, matrix in zip(loop.inputs(inputs).rows, matrices, strict=True):
            spoilt = self.record(
                self.reaching([matrix])
            )  # By entry, since padding may have faults.
            model = replace(_FLAG, shape=own.shape)
            flags.append(draft.row(model, spoilt) if spoilt.shape else draft.whole(spoilt))
        flags += [draft.whole(self.in_any([each])) for each in wholes]
        inner._spoiling |= dict(zip(inputs, map(inner.single, flags), strict=True))

        outputs = inner.follow(draft.builder.call(loop.body, *inputs))
        test, (nexts, rows, terms) = outputs[len(outputs) - loop.has_test :], loop.outputs(outputs)
        carried = [inner.in_any([each, *test]) for each in nexts]
        carried += [inner.in_any([x], inner.single(draft.carry(_FLAG, FALSE))) for x in terms]
        stacked = [inner.in_any([each]) for each in rows]
        groups = Groups([*nexts, *carried], [*rows, *stacked], terms)
        value = draft.record(like(loop), groups, *extras(loop, operands, outputs))
        places = Groups(
            [Place("carries", len(nexts) + at) for at in range(len(nexts))],
            [Place("rows", len(rows) + at) for at in range(len(rows))],
            [Place("carries", 2 * len(nexts) + at) for at in range(len(terms))],
        )
        return value, dict(zip(loop.by_place(outputs), chain(*places), strict=True))

    def _propagate(self, statement: Statement) -> None:
        target, primitive, operands = statement
        if isinstance(primitive, Result):
            faults = self._of_results[operands[0]].get(primitive.place, 0)
        elif isinstance(primitive, Implicit):
            faults = self.reaching(operands[:1])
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
