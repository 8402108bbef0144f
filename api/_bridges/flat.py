"""One mode of an op as a function from a flat list of arrays to another, as frameworks want it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from symkern.core.interface import Interface, Mode, Slot
from symkern.core.signature import evaluate
from symkern.runtime.arguments import Array, Shape
from symkern.runtime.engine import Engine
from symkern.runtime.requests import HVP, JVP, VALUE, VJP, Request

ByPosition = dict[int, Any]

_REQUESTS = {each.mode: each for each in (VALUE, JVP, VJP, HVP)}


class FlatRequest(NamedTuple):
    """Its arguments are the inputs, then these cotangents, then these tangents."""

    mode: Mode
    cotangents: tuple[int, ...] = ()
    tangents: tuple[int, ...] = ()
    wanted: tuple[int, ...] = ()
    """The inputs whose gradients a vjp or an hvp gives."""

    @property
    def request(self) -> Request:
        return _REQUESTS[self.mode]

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
        if self.mode.takes_cotangents:
            return {at: interface.inputs[at] for at in self.wanted}
        outputs = enumerate(interface.outputs)
        return {
            at: slot for at, slot in outputs if slot.differentiable or self.mode is Mode.FORWARD
        }

    def result_shapes(
        self, interface: Interface, shapes: Sequence[Shape], broadcast: Callable[..., Any]
    ) -> list[Shape]:
        """From the arguments' shapes, whose lengths may be a framework's symbols."""
        if self.mode.takes_cotangents:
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

    def seeds(self, interface: Interface, arguments: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The cotangents and the tangents as a call takes them, with None for the absent ones."""
        _, cotangents, tangents = self.split(arguments)
        return (
            list(map(cotangents.get, range(len(interface.outputs) * self.mode.takes_cotangents))),
            list(map(tangents.get, range(len(interface.inputs) * self.mode.takes_tangents))),
        )

    def run(self, engine: Engine, arguments: Sequence[Any], params: dict[str, Any]) -> list[Array]:
        inputs = arguments[: len(engine.interface.inputs)]
        seeds = self.seeds(engine.interface, arguments)
        results = engine.call(self.request, inputs, params, *seeds, self.wanted)
        return [each for each in results if each is not None]


def request_for(
    mode: Mode,
    inputs: Sequence[Any],
    cotangents: ByPosition,
    tangents: ByPosition,
    wanted: Sequence[int] = (),
) -> tuple[FlatRequest, list[Any]]:
    """A request, and its arguments."""
    request = FlatRequest(
        mode, tuple(sorted(cotangents)), tuple(sorted(tangents)), tuple(sorted(wanted))
    )
    seeds = [*map(cotangents.get, request.cotangents), *map(tangents.get, request.tangents)]
    return request, [*inputs, *seeds]


def with_leading_axis(array: Any, slot: Slot, batch_rank: int) -> Any:
    """For vmap: line an array's first axis up in front of a batch of this rank."""
    missing = 1 + batch_rank + len(slot.dims) - array.ndim
    return array.reshape((array.shape[0], *[1] * missing, *array.shape[1:]))
