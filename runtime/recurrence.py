"""An op that runs another along a time axis. The loop itself is in the driver."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from symkern.core.errors import BuildError, DefinitionError, ParamError, ShapeError, choices
from symkern.core.interface import Interface, Sizes, Slot, field_of
from symkern.core.signature import evaluate, format_dims
from symkern.runtime.arguments import Array
from symkern.runtime.evaluation import Evaluation, Results, finished
from symkern.runtime.jacobian import columns_of, new_jacobians, unit_items
from symkern.runtime.kernels import Kernel, KernelSet, Launch
from symkern.runtime.op import Op, generator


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
        time = "T"
        while time in step._interface.signature.size_names:
            time += "_"
        interfaces = {
            field: _along_time(interface, time, carries, sequences)
            for field, interface in step._recipe.interfaces.items()
        }
        options = step._options._replace(modes=tuple(mode for mode in step.modes if mode != "hvp"))
        self.step, self._carries, self._sequences = step, carries, sequences
        # A nondiff carry's first value is data, but derivatives pass through its later ones.
        pairs = zip(carries, step.output_schema, strict=False)
        passed = [
            at for at, x in pairs if x.differentiable and not step.input_schema[at].differentiable
        ]
        runner = (
            generator().differentiable_in(step, passed)
            if passed and step.supports_autograd
            else step
        )
        recipe = step._recipe._replace(interfaces=interfaces, options=options)
        self._set_up(recipe, _Kernels(self, runner._kernels, time))

    def _require(self, mode: str) -> None:
        _require_first_order(self.name, mode)
        super()._require(mode)

    def _at(self, inputs: Sequence[Any], params: dict[str, Any]) -> Evaluation:
        checked = self._checker.inputs(inputs, params)
        return _Evaluation(self._checker, self._kernels, self._options.modes, checked)

    @cached_property
    def _unit_cotangents(self) -> list[float | None]:
        """The objective is a scalar of each step, summed over time; or else the one carry."""
        slots = list(enumerate(self.step.output_schema))
        stacked = [at for at, slot in slots[len(self._carries) :] if slot.differentiable]
        chosen = stacked or [at for at, slot in slots if slot.differentiable]
        if [slots[at][1].dims for at in chosen] != [()]:
            raise ShapeError(
                f"{self.name}: value_and_grad needs one scalar output beside the carries, and "
                f"the step's signature is {self.step.signature}. Use vjp."
            )
        return [1.0 if at in chosen else None for at, _ in slots]

    @staticmethod
    def _jacobians(evaluation: Evaluation, _: object, option: tuple[Any, str]) -> Results:
        """The directions become a leading batch axis, since the time axis has their place."""
        inputs, shapes = evaluation.inputs, evaluation.inputs.shapes
        positions, edges, stage = columns_of(evaluation, *option)
        arrays, columns = new_jacobians(evaluation, edges[-1]), list(map(slice, edges, edges[1:]))
        values = evaluation.value()
        evaluation.runs = []  # The driver alone cannot repeat this.

        def units(items: Sequence[tuple[int, ...]], at: int) -> list[Array | None]:
            rows = unit_items(items[at], np.finfo(inputs.dtype).dtype)
            spread = rows.reshape(len(rows), *[1] * len(shapes.batch), *items[at])
            return [spread if each == at else None for each in range(len(items))]

        def flat(result: Any, item: tuple[int, ...]) -> Any:
            """From directions, batch and item to batch, directions and entries."""
            return np.moveaxis(result.reshape(len(result), *shapes.batch, math.prod(item)), 0, -2)

        def widened(count: int) -> Evaluation:
            batch = (count, *shapes.batch)
            spread = [
                np.broadcast_to(x, batch + item)
                for x, item in zip(inputs.arrays, shapes.inputs, strict=True)
            ]
            return evaluation.with_inputs(
                inputs._replace(arrays=spread, shapes=shapes._replace(batch=batch))
            )

        if stage == "jvp":
            for at, column in zip(positions, columns, strict=True):
                tangents = widened(math.prod(shapes.inputs[at])).jvp(units(shapes.inputs, at))
                for array, tangent, item in zip(arrays, tangents, shapes.outputs, strict=True):
                    if array is not None:
                        array[..., column] = flat(tangent, item).mT
        for output, array in enumerate(arrays if stage == "vjp" else ()):
            if array is not None:
                gradients = finished(
                    widened(array.shape[-2]).vjp(units(shapes.outputs, output), positions)
                )
                for at, column in zip(positions, columns, strict=True):
                    array[..., column] = flat(gradients[at], shapes.inputs[at]).conj()
        return [*values, *arrays]

    @property
    def definition(self) -> NoReturn:
        raise DefinitionError(
            f"{self.name} is a scan, which has no definition. {self._inside_definition}"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Scan, (self.step, self._carries, self._sequences)


def _require_first_order(op: str, mode: str) -> None:
    if mode == "hvp":
        raise BuildError(f"{op}: a scan has first derivatives only, so no hvp or Hessian")


class _Evaluation(Evaluation):
    def require(self, mode: str) -> None:
        _require_first_order(self.interface.name, mode)
        super().require(mode)

    def retain(self) -> list[Array]:
        """Every step's intermediate values would take far more memory than its carries."""
        return self.value()


class _Kernels(KernelSet):
    """The step's kernels, for sizes that include the time."""

    def __init__(self, scan: Scan, step: KernelSet, time: str) -> None:
        self._scan, self._time, self._step = scan, time, step

    def _without_time(self, sizes: Sizes) -> Sizes:
        return {name: size for name, size in sizes.items() if name != self._time}

    def choose(self, dtype: str, sizes: Sizes, items: int) -> Kernel:
        return self._step.choose(dtype, self._without_time(sizes), items)

    def launch(self, code: str, sizes: Sizes, items: int) -> Launch:
        launch, scan = self._step.launch(code, self._without_time(sizes), items), self._scan
        interface = scan._recipe.interfaces[field_of(np.dtype(code).name)]
        slots = interface.inputs
        sparse = not all(slot.differentiable for slot in interface.outputs[: len(scan._carries)])
        carries = tuple(
            (
                at,
                (2 - slots[at].is_real) * math.prod(evaluate(dim, sizes) for dim in slots[at].dims),
            )
            for at in scan._carries
        )
        steps = sizes[self._time]
        return launch._replace(
            block_work=launch.block_work * max(steps, 1),
            recurrence=(steps, scan._sequences, carries, sparse),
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
        return f"{slot.name} is {'real' if slot.is_real else 'complex'} {format_dims(slot.dims)}"

    if len(step.outputs) < len(carries):
        raise ShapeError(
            f"{step.name}: {len(carries)} carries need as many outputs, got {len(step.outputs)}"
        )
    for output, at in zip(step.outputs, carries, strict=False):
        if (output.dims, output.is_real) != (step.inputs[at].dims, step.inputs[at].is_real):
            raise ShapeError(
                f"{step.name}: the first outputs feed the carries in order, but "
                f"{described(output)} and {described(step.inputs[at])}"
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
