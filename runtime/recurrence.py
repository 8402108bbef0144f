"""An op that runs another along a time axis."""

from collections.abc import Sequence
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

from symkern.core.errors import ParamError, ShapeError, choices
from symkern.core.interface import MODES, Interface, Mode, Slot
from symkern.core.signature import format_dims
from symkern.runtime.hooks import generator
from symkern.runtime.kernels import KernelSet
from symkern.runtime.on_demand import KernelsOnDemand
from symkern.runtime.op import Op, blueprint_behind, engine_of, is_from_a_package
from symkern.runtime.stepwise import StepwiseKernels


class Roles(NamedTuple):
    """The positions of a step's inputs that are not constant."""

    carries: tuple[int, ...]
    sequences: tuple[int, ...]


class Scan(Op):
    """What ``sk.scan`` returns. Pickles refer to this class and its arguments."""

    step: Op

    def __init__(self, step: Op, carry: Any, sequence: Any) -> None:
        names = [slot.name for slot in step.input_schema]
        carries, sequences = (_positions(step.name, each, names) for each in (carry, sequence))
        if not sequences or len({*carries, *sequences}) < len(carries) + len(sequences):
            raise ParamError(
                f"{step.name}: scan needs at least one input as `sequence`, and each input at most "
                f"once. It got carry={carry!r} and sequence={sequence!r}."
            )
        self.step, self._roles = step, Roles(carries, sequences)
        time, recipe = "T", engine_of(step).recipe
        while time in recipe.interface.signature.size_names:
            time += "_"
        along_time = partial(_along_time, time=time, carries=carries, sequences=sequences)
        is_stepwise = is_from_a_package(step) and _has_every_derivative(step, carries)
        modes = tuple(x for x in MODES if x in step.modes or x == Mode.HVP or not is_stepwise)
        recipe = recipe._replace(
            interfaces={field: along_time(each) for field, each in recipe.interfaces.items()},
            options=recipe.options._replace(modes=modes),
        )
        self._source = cache(
            lambda: generator().scanned(
                blueprint_behind(step), carries, sequences, along_time, recipe.options
            )
        )
        kernels: KernelSet = KernelsOnDemand(recipe, self._source)
        if is_stepwise:
            kernels = StepwiseKernels(recipe, carries, sequences, engine_of(step).kernels, kernels)
        self._set_up(recipe, kernels)

    @property
    def _objectives(self) -> list[int]:
        """Those that are stacked along time, or else the carries."""
        every = super()._objectives
        return [at for at in every if at >= len(self._roles.carries)] or every

    @cached_property
    def _unit_cotangents(self) -> list[float | None]:
        """The objective is a scalar of each step, summed over time; or else the one carry."""
        slots, chosen = self.step.output_schema, self._objectives
        if [slots[at].dims for at in chosen] != [()]:
            raise ShapeError(
                f"{self.name}: value_and_grad needs one scalar output beside the carries, and "
                f"the step's signature is {self.step.signature}. Use vjp."
            )
        return [1.0 if at in chosen else None for at in range(len(slots))]

    @property
    def sizes(self) -> tuple[dict[str, int], ...]:
        return self.step.sizes

    @cached_property
    def _blueprint(self) -> Any:
        return self._source()

    def __reduce__(self) -> tuple[Any, ...]:
        return Scan, (self.step, *self._roles)


def roles_of(scan: Scan) -> Roles:
    return scan._roles


def _has_every_derivative(step: Op, carries: Sequence[int]) -> bool:
    """Whether its kernels can serve a scan. A nondiff carry's first value is data, but derivatives
    pass through its later ones. And a step's own loops cannot read what the driver holds in lanes.
    """
    pairs = zip((step.input_schema[at] for at in carries), step.output_schema, strict=False)
    lacks = step.supports_autograd and any(y.differentiable > x.differentiable for x, y in pairs)
    return not (lacks or engine_of(step).interface.has_loops)


def _positions(op: str, given: Any, names: list[str]) -> tuple[int, ...]:
    listed = given if isinstance(given, (tuple, list)) else [given]
    for each in listed:
        if not (each in range(len(names)) if type(each) is int else each in names):
            raise ParamError(
                f"{op}: scan got {each!r}, which is not an input. {choices(each, names)}"
            )
    return tuple(each if type(each) is int else names.index(each) for each in listed)


def _along_time(
    step: Interface, time: str, carries: Sequence[int], sequences: Sequence[int]
) -> Interface:
    def timed(slot: Slot) -> Slot:
        if len(slot.dims) > 2:
            raise ShapeError(
                f"{step.name}: {slot.name} is a stack, and has no room for a time axis"
            )
        return slot._replace(dims=(time, *slot.dims))

    def described(slot: Slot) -> str:
        kind = "integer" if slot.is_integer else "real" if slot.is_real else "complex"
        return f"{kind} {format_dims(slot.dims)}"

    if len(step.outputs) < len(carries):
        raise ShapeError(
            f"{step.name}: {len(carries)} carries need as many outputs, got {len(step.outputs)}"
        )
    for output, at in zip(step.outputs, carries, strict=False):
        if described(output) != described(carry := step.inputs[at]):
            raise ShapeError(
                f"{step.name}: the first outputs feed the carries in order, but "
                f"{output.name} is {described(output)} and {carry.name} is {described(carry)}"
                + ". Name that output in `integer` too." * (carry.is_integer > output.is_integer)
                + ". Name that input in `integer`." * (carry.is_integer < output.is_integer)
            )
    moving = [step.inputs[at].name for at in carries]
    conjugated = set(moving) & set(step.not_holomorphic_in)
    return step._replace(
        name=f"scan_{step.name}",
        inputs=tuple(timed(x) if at in sequences else x for at, x in enumerate(step.inputs)),
        outputs=(*step.outputs[: len(carries)], *map(timed, step.outputs[len(carries) :])),
        has_loops=True,
        lengths=(*step.lengths, time),
        not_holomorphic_in=tuple(
            slot.name
            for slot in step.inputs
            if slot.name in step.not_holomorphic_in or (conjugated and not slot.is_real)
        ),
    )
