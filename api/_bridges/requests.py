"""One mode of an op as a function from a flat list of arrays to another, as frameworks want it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from symkern.core.interface import Interface, Slot
from symkern.core.signature import evaluate
from symkern.runtime import tasks
from symkern.runtime.arguments import Array, Shape
from symkern.runtime.op import Op
from symkern.runtime.shortcuts import Task

_TASKS: dict[str, Task] = {
    "forward": tasks.value,
    "jvp": tasks.jvp,
    "vjp": tasks.vjp,
    "hvp": tasks.hvp,
}

ByPosition = dict[int, Any]


class Request(NamedTuple):
    """Its arguments are the inputs, then these cotangents, then these tangents."""

    mode: str
    cotangents: tuple[int, ...] = ()
    tangents: tuple[int, ...] = ()
    wanted: tuple[int, ...] = ()
    """The inputs whose gradients a vjp or an hvp gives."""

    @property
    def gives_gradients(self) -> bool:
        return self.mode in ("vjp", "hvp")

    @property
    def task(self) -> Task:
        return _TASKS[self.mode]

    def split(self, arguments: Sequence[Any]) -> tuple[list[Any], ByPosition, ByPosition]:
        """The inputs, the cotangents and the tangents."""
        last = len(arguments) - len(self.tangents)
        first = last - len(self.cotangents)
        return (
            list(arguments[:first]),
            dict(zip(self.cotangents, arguments[first:last], strict=True)),
            dict(zip(self.tangents, arguments[last:], strict=True)),
        )

    def argument_slots(self, interface: Interface) -> list[Slot]:
        cotangents = (interface.outputs[at] for at in self.cotangents)
        return [*interface.inputs, *cotangents, *(interface.inputs[at] for at in self.tangents)]

    def result_slots(self, interface: Interface) -> dict[int, Slot]:
        if self.gives_gradients:
            return {at: interface.inputs[at] for at in self.wanted}
        outputs = enumerate(interface.outputs)
        return {at: slot for at, slot in outputs if slot.differentiable or self.mode == "forward"}

    def result_shapes(
        self, interface: Interface, shapes: Sequence[Shape], broadcast: Callable[..., Any]
    ) -> list[Shape]:
        """From the arguments' shapes, whose lengths may be a framework's symbols."""
        if self.gives_gradients:
            return [tuple(shapes[at]) for at in self.wanted]
        sizes: dict[str, Any] = {}
        batches = []
        for slot, shape in zip(self.argument_slots(interface), shapes, strict=True):
            split = len(shape) - len(slot.dims)
            sizes.update(zip(map(str, slot.dims), shape[split:], strict=True))
            batches.append(shape[:split])
        return [
            (*broadcast(*batches), *(evaluate(dim, sizes) for dim in slot.dims))
            for slot in self.result_slots(interface).values()
        ]

    def seeds(self, op: Op, arguments: Sequence[Any]) -> list[Any]:
        """As the task takes them, with None for those that are absent."""
        _, cotangents, tangents = self.split(arguments)
        return [
            *map(cotangents.get, range(op.num_outputs * self.gives_gradients)),
            *map(tangents.get, range(op.num_inputs * (self.mode in ("jvp", "hvp")))),
        ]

    def run(self, op: Op, arguments: Sequence[Any], params: Mapping[str, Any]) -> list[Array]:
        inputs, seeds = arguments[: op.num_inputs], self.seeds(op, arguments)
        results = op._call(self.task, inputs, seeds, self.wanted, dict(params))
        return [each for each in results if each is not None]


def request_for(
    mode: str,
    inputs: Sequence[Any],
    cotangents: ByPosition,
    tangents: ByPosition,
    wanted: Sequence[int] = (),
) -> tuple[Request, list[Any]]:
    """A request, and its arguments."""
    request = Request(
        mode, tuple(sorted(cotangents)), tuple(sorted(tangents)), tuple(sorted(wanted))
    )
    seeds = [*map(cotangents.get, request.cotangents), *map(tangents.get, request.tangents)]
    return request, [*inputs, *seeds]


def with_leading_axis(array: Any, slot: Slot, batch_rank: int) -> Any:
    """For vmap: line an array's first axis up in front of a batch of this rank."""
    missing = 1 + batch_rank + len(slot.dims) - array.ndim
    return array.reshape((array.shape[0], *[1] * missing, *array.shape[1:]))
