"""Builds a loop or a call: its body, and the statement that runs it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import sympy as sp

from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.primitives.nested import Call, Groups, Nested, Place, Result, While
from symkern.symbolic.primitives.scalars import SELECT
from symkern.symbolic.programs.builder import Builder, lookup
from symkern.symbolic.programs.program import Program, needed_for
from symkern.symbolic.programs.shapes import size_symbol
from symkern.symbolic.programs.values import Literal, Value, Variable

WORTH_A_CALL = 300
"""Steps in a program. Passing its arguments through memory then takes little of its time."""
_EDGE, _MOST_AT_AN_END = 4, 48


class Draft:
    """A body under construction. Each of its inputs comes with an operand in the outer builder."""

    def __init__(self, outer: Builder, name: str = "step") -> None:
        self.builder, self._outer, self._name = Builder(), outer, name
        self._carries: dict[Variable, Value] = {}
        self._rows: dict[Variable, Value] = {}
        self._wholes: dict[Variable, Value] = {}

    def carry(self, model: Variable, first: Value) -> Variable:
        self._carries[own := self.builder.copy_input(model)] = first
        return own

    def row(self, model: Variable, matrix: Value) -> Variable:
        self._rows[own := self.builder.copy_input(model)] = matrix
        return own

    def whole(self, value: Value) -> Value:
        if isinstance(value, Literal):
            return value
        self._wholes[own := self.builder.copy_input(value)] = value
        return own

    def input(self, nested: Nested, position: int, operand: Value, prefix: str = "") -> Value:
        """One in the role that an operand has in another statement."""
        model = nested.body.inputs[position]
        model = replace(model, name=prefix + model.name)
        if position < nested.carries:
            return self.carry(model, operand)
        if position < nested.carries + nested.rows_in:
            return self.row(model, operand)
        return self.whole(operand)

    def inputs(self, nested: Nested, operands: Sequence[Value]) -> list[Value]:
        return [self.input(nested, at, operands[at]) for at in range(len(nested.body.inputs))]

    def record(self, kind: Callable[..., Nested], outputs: Groups[Value], *extra: Value) -> Value:
        """The statement's value. `extra` is a While's test, or the count of a scan that has one."""
        builder = self.builder
        nexts = list(map(builder.converted, outputs.carries, self._carries))
        rows = [*outputs.rows, *(x for x in self._tape(nexts) if x not in outputs.rows)]
        has_test = bool(extra) and extra[0].boolean
        results = (*nexts, *rows, *outputs.wholes, *extra[:has_test])
        statements = builder.ancestors(results)
        read = {*results, *(operand for each in statements for operand in each.operands)}
        sliced, wholes = (
            {own: operand for own, operand in group.items() if own in read}
            for group in (self._rows, self._wholes)
        )
        inputs = self._carries | sliced | wholes
        body = Program(self._name, tuple(inputs), tuple(statements), results)
        nested = kind(body=body, carries=len(nexts), rows_in=len(sliced), rows_out=len(rows))
        return self._outer.apply(nested, *inputs.values(), *extra[has_test:])

    def _tape(self, nexts: Sequence[Value]) -> list[Value]:
        """What reverse mode reads of each step: its carries, and the conditions that choose the
        next ones, which may take most of a step to compute. Kernels store only what is read."""
        tests = (x for each in nexts for x in self.builder.operands_of(each, SELECT)[:1])
        chosen = (each for each in tests if not each.shape and self.builder.producer(each))
        return [*self._carries, *dict.fromkeys(chosen)]


def like(nested: Nested) -> Callable[..., Nested]:
    """For `Draft.record`: the same loop with another body."""
    return lambda **fields: replace(nested, **fields)


def extras(nested: Nested, operands: Sequence[Value], outputs: Sequence[Value]) -> Sequence[Value]:
    """Its `extra`, from the operands and from what has become of the body's outputs."""
    return outputs[-1:] if isinstance(nested, While) else operands[len(nested.body.inputs) :]


def result(builder: Builder, statement: Value, place: Place, name: str = "") -> Value:
    producer = builder.producer(statement)
    assert producer and isinstance(producer.primitive, Nested)
    with builder.naming(name):
        return builder.apply(producer.primitive.result(place), statement)


def results(builder: Builder, statement: Value, group: str, names: Sequence[str]) -> list[Value]:
    """The first of a group, one for each name."""
    return [result(builder, statement, Place(group, at), name) for at, name in enumerate(names)]


def name_of(value: Value, otherwise: str = "constant") -> str:
    return value.name if isinstance(value, Variable) else otherwise


def called(builder: Builder, program: Program, *operands: Value) -> list[Value]:
    """The outputs of a program that is used many times. A long one is not inlined."""
    if len(program) < WORTH_A_CALL:
        return builder.call(program, *operands)
    return builder.call(program.derived("called", lambda: _around_a_call(program)), *operands)


def _around_a_call(program: Program) -> Program:
    """The same program as a call, but for the few scalar functions at each end. Those stay with the
    caller, in whose formulas they may complete an unstable spelling, as in log(1 + f(x))."""
    functions = [x for x in program.statements if isinstance(x.primitive, Elementwise)]
    depths: dict[Value, int] = dict.fromkeys(program.inputs, 0)
    for step in functions:
        depths[step.target] = 1 + max((depths.get(x, _EDGE) for x in step.variables), default=0)
    heights: dict[Value, int] = dict.fromkeys(program.outputs, 1)
    for target, _, operands in reversed(functions):
        for each in operands if heights.get(target, _EDGE) < _EDGE else ():
            heights[each] = min(heights.get(each, _EDGE), heights[target] + 1)
    first = [x for x in functions if depths[x.target] <= _EDGE][:_MOST_AT_AN_END]
    last = [x for x in functions if x.target in heights and x not in first][-_MOST_AT_AN_END:]

    outer = Builder()
    values = outer.inline(
        replace(program, statements=tuple(first)), list(map(outer.copy_input, program.inputs)), {}
    )
    known = (*program.inputs, *(each.target for each in first))
    read = (*program.outputs, *(each for step in last for each in step.operands))
    outside = {*values, *(each.target for each in last)}
    answers = [x for x in dict.fromkeys(read) if isinstance(x, Variable) and x not in outside]
    draft, middle = (
        Draft(outer, program.name),
        [x for x in program.statements if x.target not in values],
    )
    body = Program(program.name, known, tuple(needed_for(answers, middle)), tuple(answers))
    outputs = draft.builder.call(body, *map(draft.whole, values.values()))
    call = draft.record(Call, Groups((), (), outputs))
    given = [*values.values(), *results(outer, call, "wholes", [each.name for each in answers])]
    rest = Program(program.name, (*known, *answers), tuple(last), program.outputs)
    return outer.finish(program.name, outer.call(rest, *given))


def without_calls(program: Program) -> Program:
    """With the bodies of its calls inlined."""
    if not any(isinstance(each.primitive, Call) for each in program.statements):
        return program
    builder, answers = Builder(), dict[Value, list[Value]]()
    values: dict[Value, Value] = {each: builder.copy_input(each) for each in program.inputs}
    for target, primitive, operands in program.statements:
        if isinstance(primitive, Call):
            answers[target] = builder.call(without_calls(primitive.body), *lookup(values, operands))
        elif isinstance(primitive, Result) and operands[0] in answers:
            values[target] = answers[operands[0]][primitive.at]
        else:
            with builder.naming(target.name, origin=target.origin):
                values[target] = builder.apply(primitive, *lookup(values, operands))
    return builder.finish(program.name, lookup(values, program.outputs))


def lengths_in(program: Program, names: Sequence[str]) -> tuple[str, ...]:
    """The sizes that count a loop's steps, and do not say how large a step's own values are."""
    loops = [x.primitive for x in program.every_statement() if isinstance(x.primitive, Nested)]
    counting = sp.Tuple(*(loop.steps for loop in loops)).free_symbols
    for loop in loops:
        carries, rows, _ = loop.inputs(loop.body.inputs)
        steps = (
            each.target for each in loop.body.statements if not isinstance(each.primitive, Result)
        )
        counting -= sp.Tuple(
            *(size for x in (*carries, *rows, *steps) for size in x.shape)
        ).free_symbols
    # The side of a square matrix decides between lanes and BLAS, even if a loop runs along it.
    shapes = {x.shape for each in program.every_statement() for x in (each.target, *each.operands)}
    for rows, columns in filter(None, shapes):
        counting -= rows.free_symbols & columns.free_symbols
    return tuple(name for name in names if size_symbol(name) in counting)
