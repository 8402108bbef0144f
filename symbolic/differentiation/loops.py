"""The jvp and the transpose of a loop or a call, each of which is again a loop or a call.

A rule is derived once for each choice of operands, as a small program around the new statement.
So all calls of one body share one derivative. Frostig and others, "Decomposing reverse-mode
automatic differentiation" (2021), describe the split into a jvp and a transposition.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from symkern.symbolic.differentiation.dependence import moving_operands, on_paths_to
from symkern.symbolic.lowering.arrays import spread
from symkern.symbolic.primitives.nested import COUNT, Groups, Nested, Place, Scan, While
from symkern.symbolic.primitives.scalars import CONJUGATE, LESS, OR
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.nesting import Draft, extras, like, name_of, result
from symkern.symbolic.programs.program import Program, Statement
from symkern.symbolic.programs.shapes import Shape
from symkern.symbolic.programs.values import FALSE, TRUE, ZERO, Value, Variable

PushForward = Callable[[Builder, Sequence[Statement], dict[Value, Value]], None]


class Cotangent(NamedTuple):
    value: Value
    condition: Value
    """Where it counts."""


PullBack = Callable[..., list[Cotangent]]
_COUNTS = Variable("counts", (), 0, boolean=True)


def tangents_of(
    builder: Builder, statement: Statement, moving: Mapping[int, Value], push: PushForward, how: str
) -> dict[Place, Value]:
    """The results' tangents, from those of the operands at some positions.

    If `how` is "linear", they come from a scan that reads the loop's tape and can be transposed.
    Else they come from a loop that carries both the values and their tangents, and needs no tape.
    """
    _, nested, operands = statement
    assert isinstance(nested, Nested)
    places, rule = nested.body.derived(
        ("jvp", nested, tuple(moving), how),
        lambda: _jvp(nested, tuple(moving), push, how == "linear"),
    )
    return dict(zip(places, builder.call(rule, *operands, *moving.values()), strict=True))


def _jvp(
    nested: Nested, moving: Sequence[int], push: PushForward, linear: bool
) -> tuple[list[Place], Program]:
    outer = Builder()
    operands = list(map(outer.copy_input, nested.operand_models()))
    seeds: dict[int, Value] = {at: outer.copy_input(_named("d_", operands[at])) for at in moving}
    mask = sum(1 << at for at in moving)
    places = [place for place, own in moving_operands(nested).items() if own & mask]
    for at in (place.at for place in places if place.group == "carries"):
        seeds.setdefault(at, outer.broadcast(ZERO, operands[at].shape))

    draft = Draft(outer, f"{nested.body.name}_jvp")
    inputs, outputs, kind, extra = (_replayed if linear else _repeated)(
        draft, outer, nested, operands
    )
    tangents = {inputs[at]: draft.input(nested, at, seeds[at], "d_") for at in sorted(seeds)}
    moved = [nested.by_place(outputs)[place] for place in places]
    push(draft.builder, on_paths_to(moved, draft.builder.statements), tangents)

    groups: dict[str, list[Value]] = {name: [] for name in Groups._fields}
    groups["carries"] += () if linear else nested.outputs(outputs).carries
    derived = []
    for place, value in zip(places, moved, strict=True):
        derived.append(place._replace(at=len(groups[place.group])))
        groups[place.group].append(
            tangents.get(value) or draft.builder.broadcast(ZERO, value.shape)
        )
    loop = draft.record(kind, Groups(**groups), *extra)
    names = (f"d_{name_of(each)}" for each in moved)
    return places, outer.finish("jvp", list(map(partial(result, outer, loop), derived, names)))


_Started = tuple[list[Value], list[Value], Callable[..., Nested], Sequence[Value]]
"""The body's inputs and outputs in a draft, and the kind and the extra to record that with."""


def _repeated(draft: Draft, _: Builder, nested: Nested, operands: Sequence[Value]) -> _Started:
    inputs = draft.inputs(nested, operands)
    outputs = draft.builder.call(nested.body, *inputs)
    return inputs, outputs, like(nested), extras(nested, operands, outputs)


def _replayed(draft: Draft, outer: Builder, nested: Nested, operands: Sequence[Value]) -> _Started:
    """With the carries, and the conditions on the tape, as rows of the loop's own results."""
    body, loop = nested.body, outer.apply(nested, *operands)
    rows = {x: at for at, x in enumerate(nested.outputs(body.outputs).rows)}
    conditions = [x for x, _, _ in body.statements if x.boolean and x in rows]

    def taped(own: Variable) -> Value:
        return draft.row(own, result(outer, loop, Place("rows", rows[own]), f"{own.name}_tape"))

    inputs = [
        taped(own) if at < nested.carries else draft.input(nested, at, operands[at])
        for at, own in enumerate(body.inputs)
    ]
    rest = tuple(each for each in body.statements if each.target not in conditions)
    shortened = Program(body.name, (*body.inputs, *conditions), rest, body.outputs)
    outputs = draft.builder.call(shortened, *inputs, *map(taped, conditions))
    if isinstance(nested, While):
        kind = partial(Scan, steps=nested.steps, counted=True)
        return inputs, outputs, kind, [result(outer, loop, COUNT)]
    return inputs, outputs, like(nested), extras(nested, operands, outputs)


def cotangents_of(
    builder: Builder,
    statement: Statement,
    linear: Sequence[int],
    given: Mapping[Place, Cotangent],
    pull_back: PullBack,
) -> dict[int, Cotangent]:
    """Those of the `linear` operands, unconjugated, for a loop whose carries are all linear."""
    _, nested, operands = statement
    assert isinstance(nested, Nested)
    places = sorted(given)
    tested = {x: given[x].condition for x in places if given[x].condition != TRUE}
    shapes = {place: each.shape for place, each in tested.items()}
    positions, rule = nested.body.derived(
        ("transpose", nested, tuple(linear), tuple(places), tuple(shapes.items())),
        lambda: _Transposed(nested, linear, places, shapes).rule(pull_back),
    )
    found = builder.call(rule, *operands, *(given[x].value for x in places), *tested.values())
    return dict(zip(positions, map(Cotangent, found[::2], found[1::2]), strict=True))


class _Transposed:
    """The steps run in the other order. Rows in and rows out change places, and so do the constants
    and the sums. A cotangent's condition goes along with it, so that a step, a carry or a branch
    that has no effect sends no 0·NaN out."""

    def __init__(
        self,
        nested: Nested,
        linear: Sequence[int],
        places: Sequence[Place],
        tested: Mapping[Place, Shape],
    ) -> None:
        self._nested, self._linear, self._outer = nested, linear, Builder()
        self._outputs, add_input = nested.by_place(nested.body.outputs), self._outer.add_input
        self._operands = list(map(self._outer.copy_input, nested.operand_models()))
        values = {
            x: add_input(_gradient_name(own), nested.result(x).shape, own.is_complex)
            for x, own in ((place, self._outputs[place]) for place in places)
        }
        tests = {x: add_input("counts", shape, boolean=True) for x, shape in tested.items()}
        self._given = {x: Cotangent(value, tests.get(x, TRUE)) for x, value in values.items()}
        self._moving = sorted({*range(nested.carries), *linear})
        masks = [moving_operands(nested)[place] for place in places]
        reached = {at for at in self._moving if any(mask >> at & 1 for mask in masks)}
        roles = nested.inputs(range(len(nested.body.inputs)))
        self._reached = Groups(*([at for at in group if at in reached] for group in roles))

    def rule(self, pull_back: PullBack) -> tuple[list[int], Program]:
        """The operands' positions, and a program that gives each a cotangent and a condition."""
        carries = self._reached.carries
        flagged = [at for at in carries if self._first(at).condition != TRUE]
        while True:
            draft = Draft(self._outer, f"{self._nested.body.name.removesuffix('_jvp')}_vjp")
            pulled = self._step(draft, flagged, pull_back)
            more = [at for at in carries if at in flagged or pulled[at].condition != TRUE]
            if more == flagged:
                break
            flagged = more
        found = {
            at: x for at, x in self._loop(draft, pulled, flagged).items() if at in self._linear
        }
        return list(found), self._outer.finish("vjp", [x for each in found.values() for x in each])

    def _first(self, carry: int) -> Cotangent:
        zeros = self._outer.broadcast(ZERO, self._operands[carry].shape)
        return self._given.get(Place("carries", carry), Cotangent(zeros, FALSE))

    def _step(
        self, draft: Draft, flagged: Sequence[int], pull_back: PullBack
    ) -> dict[int, Cotangent]:
        """The `flagged` carries have a carry for their condition too."""
        nested, inner, models = self._nested, draft.builder, self._nested.body.inputs
        inputs = [
            inner.copy_input(x)
            if at in self._moving
            else draft.input(nested, at, self._operands[at])
            for at, x in enumerate(models)
        ]
        outputs = nested.by_place(inner.call(nested.body, *inputs))
        carried = {
            at: draft.carry(
                replace(models[at], name=_gradient_name(models[at])), self._first(at).value
            )
            for at in self._reached.carries
        }
        flags = {at: draft.carry(_COUNTS, self._first(at).condition) for at in flagged}
        seeds = {Place("carries", at): (x, flags.get(at, TRUE)) for at, x in carried.items()}

        def entering(place: Place, value: Value) -> Value:
            if place.group == "rows" and isinstance(value, Variable) and value.shape:
                return draft.row(replace(value, shape=self._outputs[place].shape), value)
            return draft.whole(value)

        others = {
            place: (entering(place, value), entering(place, condition))
            for place, (value, condition) in self._given.items()
            if place.group != "carries"
        }
        cotangents = [
            (outputs[place], inner.apply(CONJUGATE, value), condition)
            for place, (value, condition) in (*seeds.items(), *others.items())
        ]
        tangents = [inputs[at] for at in self._moving]
        pulled = pull_back(inner, list(inner.statements), tangents, cotangents)
        return {
            at: Cotangent(inner.apply(CONJUGATE, value), condition)
            for at, (value, condition) in zip(self._moving, pulled, strict=True)
        }

    def _loop(
        self, draft: Draft, pulled: Mapping[int, Cotangent], flagged: Sequence[int]
    ) -> dict[int, Cotangent]:
        nested, outer, inner = self._nested, self._outer, draft.builder
        count, groups = (
            extras(nested, self._operands, ()),
            {name: list[Value]() for name in Groups._fields},
        )

        def added(group: str, value: Value) -> Place:
            groups[group].append(value)
            return Place(group, len(groups[group]) - 1)

        roles = self._reached._asdict().items()
        places = {at: added(name, pulled[at].value) for name, group in roles for at in group}
        flags = {at: added("carries", pulled[at].condition) for at in flagged}
        for at in (x for x in self._reached.rows if count or pulled[x].condition != TRUE):
            flags[at] = added("rows", pulled[at].condition)
        for at in (x for x in self._reached.wholes if pulled[x].condition != TRUE):
            if isinstance(nested, Scan):
                so_far = draft.carry(_COUNTS, FALSE)
                flags[at] = added("carries", inner.apply(OR, so_far, pulled[at].condition))
            else:
                flags[at] = added("wholes", pulled[at].condition)
        turned = replace(nested, reverse=not nested.reverse) if isinstance(nested, Scan) else nested
        loop = draft.record(like(turned), Groups(**groups), *count)

        def cotangent(at: int) -> Cotangent:
            value = result(outer, loop, places[at], _gradient_name(nested.body.inputs[at]))
            if at in flags:
                condition = result(outer, loop, flags[at], "counts")
                return Cotangent(value, spread(outer, condition, shape=value.shape))
            if count and at in self._reached.wholes:
                return Cotangent(value, outer.apply(LESS, outer.count(0), *count))
            return Cotangent(value, TRUE)

        return {at: cotangent(at) for at in places}


def _named(prefix: str, variable: Variable) -> Variable:
    return replace(variable, name=prefix + variable.name)


def _gradient_name(tangent: Value) -> str:
    return "g_" + name_of(tangent).removeprefix("d_")
