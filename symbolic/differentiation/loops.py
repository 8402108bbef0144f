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
from symkern.symbolic.primitives.nested import COUNT, Groups, Nested, Place, Scan, While
from symkern.symbolic.primitives.scalars import CONJUGATE
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.nesting import Draft, extras, like, name_of, result
from symkern.symbolic.programs.program import Program, Statement
from symkern.symbolic.programs.values import TRUE, ZERO, Value, Variable

PushForward = Callable[[Builder, Sequence[Statement], dict[Value, Value]], None]
PullBack = Callable[..., list[Value]]


class Cotangent(NamedTuple):
    value: Value
    condition: Value
    """Where it counts."""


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
) -> dict[int, Value]:
    """Those of the `linear` operands, unconjugated, for a loop whose carries are all linear."""
    _, nested, operands = statement
    assert isinstance(nested, Nested)
    places = sorted(given)
    tested = {x: given[x].condition for x in places if given[x].condition != TRUE}
    shapes = tuple((place, each.shape) for place, each in tested.items())
    positions, rule = nested.body.derived(
        ("transpose", nested, tuple(linear), tuple(places), shapes),
        lambda: _transposed(nested, linear, places, tested, pull_back),
    )
    cotangents = (given[place].value for place in places)
    found = builder.call(rule, *operands, *cotangents, *tested.values())
    return dict(zip(positions, found, strict=True))


# The steps run in the other order. Rows in and rows out change places, and so do the constants
# and the sums.
def _transposed(
    nested: Nested,
    linear: Sequence[int],
    places: Sequence[Place],
    tested: Mapping[Place, Value],
    pull_back: PullBack,
) -> tuple[list[int], Program]:
    outer, body, own_outputs = Builder(), nested.body, nested.by_place(nested.body.outputs)
    operands = list(map(outer.copy_input, nested.operand_models()))
    given = {
        x: outer.add_input(
            _gradient_name(own_outputs[x]), nested.result(x).shape, own_outputs[x].is_complex
        )
        for x in places
    }
    tests = {x: outer.add_input("counts", each.shape, boolean=True) for x, each in tested.items()}
    moving = sorted({*range(nested.carries), *linear})
    reached = [at for at in moving if any(moving_operands(nested)[x] >> at & 1 for x in places)]

    draft = Draft(outer, f"{body.name.removesuffix('_jvp')}_vjp")
    inner, conjugated = draft.builder, partial(draft.builder.apply, CONJUGATE)
    inputs = [
        inner.copy_input(own) if at in moving else draft.input(nested, at, operands[at])
        for at, own in enumerate(body.inputs)
    ]
    outputs = nested.by_place(inner.call(body, *inputs))

    def entering(place: Place, value: Variable) -> Value:
        if place.group == "rows" and value.shape:
            return draft.row(replace(value, shape=own_outputs[place].shape), value)
        return draft.whole(value)

    seeds: list[tuple[Value, Value, Value]] = []
    for place in (Place("carries", at) for at in reached if at < nested.carries):
        model = replace(body.inputs[place.at], name=_gradient_name(body.inputs[place.at]))
        first = given.get(place) or outer.broadcast(ZERO, model.shape)
        seeds.append((outputs[place], conjugated(draft.carry(model, first)), TRUE))
    for place in (each for each in places if each.group != "carries"):
        test = entering(place, tests[place]) if place in tests else TRUE
        seeds.append((outputs[place], conjugated(entering(place, given[place])), test))
    pulled = pull_back(inner, list(inner.statements), [inputs[at] for at in moving], seeds)
    gradients = dict(zip(moving, map(conjugated, pulled), strict=True))

    roles = nested.inputs(range(len(body.inputs)))
    kept = Groups(*([at for at in group if at in reached] for group in roles))
    turned = replace(nested, reverse=not nested.reverse) if isinstance(nested, Scan) else nested
    loop = draft.record(
        like(turned),
        Groups(*([gradients[at] for at in group] for group in kept)),
        *extras(nested, operands, ()),
    )
    found = {
        at: result(outer, loop, Place(name, index), _gradient_name(body.inputs[at]))
        for name, group in kept._asdict().items()
        for index, at in enumerate(group)
        if at in linear
    }
    return list(found), outer.finish("vjp", list(found.values()))


def _named(prefix: str, variable: Variable) -> Variable:
    return replace(variable, name=prefix + variable.name)


def _gradient_name(tangent: Value) -> str:
    return "g_" + name_of(tangent).removeprefix("d_")
