"""An op that runs another along a time axis. The loop itself is in the driver."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np

from symkern.core.errors import BuildError, DefinitionError, ParamError, ShapeError, choices
from symkern.core.interface import Interface, Mode, Sizes, Slot, field_of
from symkern.core.manifest import Recipe
from symkern.core.signature import evaluate, format_dims
from symkern.runtime.hooks import generator
from symkern.runtime.jit import Jit
from symkern.runtime.kernels import Kernel, KernelSet, Launch, Need
from symkern.runtime.op import Op, engine_of


class Roles(NamedTuple):
    """The positions of a step's inputs that are not constant."""

    carries: tuple[int, ...]
    sequences: tuple[int, ...]


class Scan(Op):
    """What ``sk.scan`` returns. Pickles refer to this class and its arguments."""

    step: Op

    _inside_definition = (
        "A scan cannot be called inside a definition yet. Write a Python loop over "
        "op.step.definition(...), or call the scan outside the definition."
    )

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
        interfaces = {
            field: _along_time(interface, time, carries, sequences)
            for field, interface in recipe.interfaces.items()
        }
        options = recipe.options._replace(modes=tuple(x for x in step.modes if x != Mode.HVP))
        # A nondiff carry's first value is data, but derivatives pass through its later ones.
        pairs = zip(carries, step.output_schema, strict=False)
        passed = [
            at for at, x in pairs if x.differentiable and not step.input_schema[at].differentiable
        ]
        runner = _differentiable_in(step, passed) if passed and step.supports_autograd else step
        recipe = recipe._replace(interfaces=interfaces, options=options)
        self._set_up(recipe, _Kernels(recipe, self._roles, engine_of(runner).kernels, time))

    @cached_property
    def _unit_cotangents(self) -> list[float | None]:
        """The objective is a scalar of each step, summed over time; or else the one carry."""
        slots = list(enumerate(self.step.output_schema))
        stacked = [at for at, slot in slots[len(self._roles.carries) :] if slot.differentiable]
        chosen = stacked or [at for at, slot in slots if slot.differentiable]
        if [slots[at][1].dims for at in chosen] != [()]:
            raise ShapeError(
                f"{self.name}: value_and_grad needs one scalar output beside the carries, and "
                f"the step's signature is {self.step.signature}. Use vjp."
            )
        return [1.0 if at in chosen else None for at, _ in slots]

    @property
    def sizes(self) -> tuple[dict[str, int], ...]:
        return self.step.sizes

    @property
    def _blueprint(self) -> NoReturn:
        raise DefinitionError(
            f"{self.name} is a scan, which has no definition. {self._inside_definition}"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Scan, (self.step, *self._roles)


def roles_of(scan: Scan) -> Roles:
    return scan._roles


def _differentiable_in(op: Op, positions: Sequence[int]) -> Op:
    """The same op, with derivatives in these nondiff inputs too."""
    recipe = engine_of(op).recipe
    interfaces = {
        field: interface._replace(
            inputs=tuple(
                slot._replace(differentiable=slot.differentiable or at in positions)
                for at, slot in enumerate(interface.inputs)
            )
        )
        for field, interface in recipe.interfaces.items()
    }
    recipe = recipe._replace(interfaces=interfaces)
    return Jit(recipe) if isinstance(op, Jit) else Op(generator().rebuild(recipe))


class _Kernels(KernelSet):
    """The step's kernels, for sizes that include the time."""

    is_scan = True

    def __init__(self, recipe: Recipe, roles: Roles, step: KernelSet, time: str) -> None:
        super().__init__(recipe.interface.name, recipe.options.modes, step.kernels, step.folder)
        self._interfaces, self._roles, self._time, self._step = recipe.interfaces, roles, time, step

    def require(self, mode: Mode) -> None:
        if mode is Mode.HVP:
            raise BuildError(
                f"{self.name}: a scan has first derivatives only, so no hvp or Hessian"
            )
        super().require(mode)

    def _without_time(self, sizes: Sizes) -> Sizes:
        return {name: size for name, size in sizes.items() if name != self._time}

    def choose(self, need: Need, sizes: Sizes, items: int) -> Kernel:
        return self._step.choose(need, self._without_time(sizes), items)

    def launch(self, need: Need, sizes: Sizes, items: int) -> Launch:
        launch = self._step.launch(need, self._without_time(sizes), items)
        interface = self._interfaces[field_of(launch.kernel.binary.dtype)]
        (carries, sequences), steps = self._roles, sizes[self._time]
        sparse = not all(slot.differentiable for slot in interface.outputs[: len(carries)])
        dtype = np.dtype(need.code)

        def real_numbers(slot: Slot) -> int:
            parts = slot.dtype_in(dtype).itemsize // np.finfo(dtype).dtype.itemsize
            return parts * math.prod(evaluate(dim, sizes) for dim in slot.dims)

        reals = tuple(zip(carries, map(real_numbers, interface.outputs), strict=False))
        return launch._replace(
            block_work=launch.block_work * max(steps, 1),
            recurrence=(steps, sequences, reals, sparse),
        )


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
        not_holomorphic_in=tuple(
            slot.name
            for slot in step.inputs
            if slot.name in step.not_holomorphic_in or (conjugated and not slot.is_real)
        ),
    )
