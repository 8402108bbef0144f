"""A forward program together with its jvp and vjp, which share its intermediate values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from symkern.core.interface import Interface, Slot
from symkern.symbolic.differentiation.matrix_functions import Spectral
from symkern.symbolic.differentiation.tangents import Tangents, Use, push_forward
from symkern.symbolic.differentiation.transposition import pull_back
from symkern.symbolic.differentiation.validity import outside_domain
from symkern.symbolic.lowering import Scope
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.primitives.matrices import Given
from symkern.symbolic.primitives.nested import Nested
from symkern.symbolic.primitives.special import Special
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.program import Program, Statement, needed_for
from symkern.symbolic.programs.values import FALSE, TRUE, ZERO, Value, Variable

Jacobian = dict[int, Any]
"""Of one output: for each input's position, a NumPy array of scalar Values."""


@dataclass(frozen=True)
class Stage:
    """What one mode reads and writes, by position among the op's inputs or outputs."""

    sources: dict[int, Variable]
    results: dict[int, Value]
    jacobians: dict[int, Jacobian] = field(default_factory=dict)
    """Those that a forward stage writes, as further results after the outputs."""
    has_gradients: bool = False
    """Whether its results belong to the inputs."""


@dataclass(frozen=True)
class Linearization:
    name: str
    statements: Sequence[Statement]
    stages: dict[str, Stage]
    invalid: Value = FALSE
    """The condition that an item is outside the domain, if that has been derived."""

    def program(self, mode: str) -> Program:
        """One mode as a program of its own. Its arguments follow the forward program's."""
        forward, stage = self.stages["forward"], self.stages[mode]
        seeds = [] if mode == "forward" else list(stage.sources.values())
        seeds += self.stages["vjp"].sources.values() if mode == "hvp" else ()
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
    stages = _stages(builder, forward, interface, modes)
    return Linearization(forward.name, builder.ancestors(_results(stages)), stages)


def linearize_for_kernels(
    forward: Program, interface: Interface, modes: Sequence[str]
) -> Linearization:
    """The same in the primitives that have kernels, with results of their slots' types.

    The hvp is a kernel of its own, whose jvp stage has the tangents of the gradients.
    """
    builder = Builder()
    stages = _stages(builder, forward, interface, modes, masks_absent="hvp" in modes)
    results, count = _expand(builder, _results(stages)), len(interface.outputs)
    invalid, results = outside_domain(builder, results[:count], results[count:])
    expanded = dict(zip(_results(stages), results, strict=True))
    for stage in stages.values():
        slots = interface.inputs if stage.has_gradients else interface.outputs
        for at, value in stage.results.items():
            stage.results[at] = _in_type_of(slots[at], builder, expanded[value])
    outputs = list(stages["forward"].results.values())
    if "hvp" in modes:
        count, own = len(interface.inputs), stages["forward"].sources
        sources = {at + len(outputs) * (at >= count): each for at, each in own.items()}
        sources |= {count + at: each for at, each in stages["vjp"].sources.items()}
        stages = {"forward": Stage(sources, {}), "jvp": stages["hvp"]}
    statements = builder.ancestors([invalid, *_results(stages)])
    return Linearization(forward.name, statements, stages, invalid)


def for_interpreter(program: Program) -> Program:
    """In the steps that kernels take, and with one more output: whether the item is outside the
    domain. Special functions and spectral derivatives stay whole, since mpmath has those."""

    builder = Builder()
    outputs = builder.call(program, *map(builder.copy_input, program.inputs))
    invalid, outputs = outside_domain(builder, _expand(builder, outputs, _is_in_mpmath))
    return builder.finish(program.name, [*outputs, invalid])


def _is_in_mpmath(primitive: Primitive) -> bool:
    return isinstance(primitive, Special) or (
        isinstance(primitive, Spectral) and primitive.order > 0
    )


def _in_type_of(slot: Slot, builder: Builder, value: Value) -> Value:
    return builder.as_index(value) if slot.is_integer else builder.as_field(value, not slot.is_real)


def _results(stages: dict[str, Stage]) -> list[Value]:
    return [value for stage in stages.values() for value in stage.results.values()]


def _expand(
    builder: Builder, values: Sequence[Value], keeps: Callable[[Primitive], bool] = lambda _: False
) -> list[Value]:
    """The same values without the primitives that have an expansion, which may hold more such."""
    expanded: dict[Value, Value] = {}
    for target, primitive, arguments in builder.ancestors(values):
        operands = tuple(expanded.get(each, each) for each in arguments)
        if changed := isinstance(primitive, Nested) and _with_expanded_body(primitive, keeps):
            primitive = changed
        with builder.naming("", origin=target.origin):
            value = None if keeps(primitive) else _expansion(builder, primitive, operands)
        if value or changed or operands != arguments:
            with builder.naming(target.name, origin=target.origin):
                expanded[target] = value or builder.apply(primitive, *operands)
    results = [expanded.get(value, value) for value in values]
    return _expand(builder, results, keeps) if expanded else results


def _with_expanded_body(nested: Nested, keeps: Callable[[Primitive], bool]) -> Nested | None:
    """None if its body has nothing to expand."""

    def expand() -> Program | None:
        builder = Builder()
        outputs = builder.call(nested.body, *map(builder.copy_input, nested.body.inputs))
        if (expanded := _expand(builder, outputs, keeps)) == outputs:
            return None
        return builder.finish(nested.body.name, expanded)

    body = nested.body.derived(keeps, expand)
    return None if body is None else replace(nested, body=body)


def _expansion(builder: Builder, primitive: Primitive, operands: Sequence[Value]) -> Value | None:
    if not isinstance(primitive, Elementwise):
        return primitive.expansion(builder, *operands)  # type: ignore[no-any-return]
    if (formula := primitive.kernel_formula(len(operands))) is None:
        return None
    return Scope(builder, primitive.bind(operands)).lower(formula)


def _stages(
    builder: Builder,
    forward: Program,
    interface: Interface,
    modes: Sequence[str],
    masks_absent: bool = False,
) -> dict[str, Stage]:
    """Run-time guards skip an absent seed's work, but not if the seed is read as an input, as the
    hvp's cotangents are. `masks_absent` keeps 0·∞ from those out of the results."""
    inputs = list(map(builder.copy_input, forward.inputs))
    outputs = builder.call(forward, *inputs)
    stages = {"forward": Stage(dict(enumerate(inputs)), dict(enumerate(outputs)))}
    if set(modes) - {"forward"}:
        moving = {
            at: outputs[at] for at, slot in enumerate(interface.outputs) if slot.differentiable
        }
        seeds = _seeds(builder, inputs, interface)
        if "jvp" in modes:
            stages["jvp"] = _jvp(builder, inputs, seeds, moving, Use.FINAL)
        if "vjp" in modes or "hvp" in modes:
            jvp = _jvp(builder, inputs, seeds, moving, Use.LINEAR)
            stages["vjp"] = _vjp(builder, jvp, interface, masks_absent)
        if "hvp" in modes:
            seeds = _seeds(builder, inputs, interface)
            hvp = _jvp(builder, inputs, seeds, stages["vjp"].results, Use.FINAL)
            stages["hvp"] = replace(hvp, has_gradients=True)
    return stages


def _seeds(
    builder: Builder, inputs: Sequence[Variable], interface: Interface
) -> dict[int, Variable]:
    return {
        at: builder.add_input(f"d_{slot.name}", inputs[at].shape, not slot.is_real)
        for at, slot in enumerate(interface.inputs)
        if slot.differentiable
    }


def _jvp(
    builder: Builder,
    inputs: Sequence[Variable],
    seeds: dict[int, Variable],
    outputs: dict[int, Value],
    use: Use,
) -> Stage:
    tangents: Tangents = {inputs[at]: seed for at, seed in seeds.items()}
    push_forward(builder, builder.ancestors(outputs.values()), tangents, use)
    results = {
        at: tangents.get(output) or builder.broadcast(ZERO, output.shape)
        for at, output in outputs.items()
    }
    return Stage(seeds, results)


def _vjp(builder: Builder, jvp: Stage, interface: Interface, masks_absent: bool) -> Stage:
    seeds = {
        at: builder.add_input(f"g_{slot.name}", jvp.results[at].shape, not slot.is_real)
        for at, slot in enumerate(interface.outputs)
        if slot.differentiable
    }
    masked, first = masks_absent and len(seeds) > 1, len(interface.inputs)
    pairs = [
        (jvp.results[at], seed, builder.apply(Given(first + at)) if masked else TRUE)
        for at, seed in seeds.items()
    ]
    statements, tangents = list(builder.statements), list(jvp.sources.values())
    gradients = pull_back(builder, statements, tangents, pairs, are_constants=True)
    return Stage(seeds, dict(zip(jvp.sources, gradients, strict=True)), has_gradients=True)
