"""A forward program together with its jvp and vjp, which share its intermediate values."""

from collections.abc import Sequence
from dataclasses import dataclass

from symkern.core.interface import Interface
from symkern.symbolic.builder import Builder, lookup
from symkern.symbolic.differentiation import Tangents, push_forward
from symkern.symbolic.program import Program, Statement, needed_for
from symkern.symbolic.transposition import pull_back
from symkern.symbolic.validity import outside_domain
from symkern.symbolic.values import ZERO, Value, Variable


@dataclass(frozen=True)
class Stage:
    """What one mode reads and writes, by position among the op's inputs or outputs."""

    sources: dict[int, Variable]
    results: dict[int, Value]


@dataclass(frozen=True)
class Linearization:
    name: str
    statements: Sequence[Statement]
    stages: dict[str, Stage]
    invalid: Value
    """The condition that an item is outside the domain."""

    def program(self, mode: str) -> Program:
        """One mode as a program of its own. Its arguments follow the forward program's."""
        forward, stage = self.stages["forward"], self.stages[mode]
        seeds = () if mode == "forward" else stage.sources.values()
        outputs = (*(forward.results.values() if mode == "jvp" else ()), *stage.results.values())
        return Program(
            self.name if mode == "forward" else f"{self.name}.{mode}",
            (*forward.sources.values(), *seeds),
            tuple(needed_for(outputs, self.statements)),
            outputs,
        )


def linearize(forward: Program, interface: Interface, modes: Sequence[str]) -> Linearization:
    """Differentiate a forward program for the given modes."""
    builder = Builder()
    inputs = [builder.add_input(each.name, each.shape) for each in forward.inputs]
    outputs = lookup(builder.inline(forward, inputs, {}), forward.outputs)
    primal = list(builder.statements)
    invalid = outside_domain(builder, primal, outputs)
    stages = {"forward": Stage(dict(enumerate(inputs)), dict(enumerate(outputs)))}

    if "jvp" in modes or "vjp" in modes:
        jvp = _jvp(builder, primal, stages["forward"], interface)
        if "jvp" in modes:
            stages["jvp"] = jvp
        if "vjp" in modes:
            stages["vjp"] = _vjp(builder, jvp, interface)

    results = [invalid, *(value for stage in stages.values() for value in stage.results.values())]
    return Linearization(forward.name, needed_for(results, builder.statements), stages, invalid)


def _jvp(
    builder: Builder, primal: Sequence[Statement], forward: Stage, interface: Interface
) -> Stage:
    seeds = {
        at: builder.add_input(f"d_{slot.name}", forward.sources[at].shape)
        for at, slot in enumerate(interface.inputs)
        if slot.differentiable
    }
    outputs = {
        at: each for at, each in forward.results.items() if interface.outputs[at].differentiable
    }
    tangents: Tangents = {forward.sources[at]: seed for at, seed in seeds.items()}
    push_forward(builder, needed_for(outputs.values(), primal), tangents)
    results = {
        at: tangents.get(output) or builder.broadcast(ZERO, output.shape)
        for at, output in outputs.items()
    }
    return Stage(seeds, results)


def _vjp(builder: Builder, jvp: Stage, interface: Interface) -> Stage:
    seeds = {
        at: builder.add_input(f"g_{interface.outputs[at].name}", tangent.shape)
        for at, tangent in jvp.results.items()
    }
    pairs = [(jvp.results[at], seed) for at, seed in seeds.items()]
    gradients = pull_back(builder, list(builder.statements), list(jvp.sources.values()), pairs)
    return Stage(seeds, dict(zip(jvp.sources, gradients, strict=True)))
