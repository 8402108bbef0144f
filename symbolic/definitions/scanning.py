"""The definition behind ``sk.scan``: one loop, whose body is another definition."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from symkern.core.interface import BuildOptions, Interface, Slot
from symkern.symbolic.definitions import domains
from symkern.symbolic.definitions.blueprint import Blueprint
from symkern.symbolic.definitions.variants import Variant
from symkern.symbolic.primitives.nested import Groups, Scan
from symkern.symbolic.primitives.scalars import STOP_GRADIENT
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.nesting import Draft, results
from symkern.symbolic.programs.shapes import entry_count, size_symbol
from symkern.symbolic.programs.values import Value


def scanned(
    step: Blueprint,
    carries: Sequence[int],
    sequences: Sequence[int],
    along_time: Callable[[Interface], Interface],
    options: BuildOptions,
) -> Blueprint:
    """`along_time` gives the scan's interface for the step's. Its last length is the time."""

    def variant(field: str) -> Variant:
        own, body = step.variant(field)
        interface, builder = along_time(own), Builder()
        steps, draft = size_symbol(interface.lengths[-1]), Draft(builder, body.name)
        operands = [
            builder.copy_input(
                replace(x, shape=(steps, entry_count(x.shape))) if at in sequences else x
            )
            for at, x in enumerate(body.inputs)
        ]
        given: dict[int, Value] = {at: draft.carry(body.inputs[at], operands[at]) for at in carries}
        given |= {at: draft.row(body.inputs[at], operands[at]) for at in sequences}
        inputs = [given.get(at) or draft.whole(each) for at, each in enumerate(operands)]
        outputs, count = draft.builder.call(body, *inputs), len(carries)
        nexts = [
            draft.builder.apply(STOP_GRADIENT, x) if slot.auxiliary else x
            for x, slot in zip(outputs[:count], own.outputs, strict=False)
        ]
        loop = draft.record(partial(Scan, steps=steps), Groups(nexts, outputs[count:], ()))
        names = [slot.name for slot in own.outputs]
        values = results(builder, loop, "carries", names[:count])
        values += results(builder, loop, "rows", names[count:])
        return Variant(interface, builder.finish(interface.name, values))

    variants = {field: variant(field) for field in options.fields}
    domain = {
        slot.name: partial(_sequence, slot, own) if at in sequences and _is_of_one(own) else own
        for at, slot in enumerate(step.variant(options.fields[-1]).interface.inputs)
        if (own := step.domain.get(slot.name))
    }
    return Blueprint(variants, variants, options, domain, variant)


def _is_of_one(domain: domains.Domain) -> bool:
    """Whether it would take a sequence for one item."""
    return callable(domain) or domain == "ascending"


def _sequence(
    slot: Slot, domain: domains.Domain, rng: np.random.Generator, shape: tuple[int, ...]
) -> domains.Array:
    item = slot._replace(dims=shape[1:])
    return np.reshape([domains.sample(item, domain, {}, rng) for _ in range(shape[0])], shape)
