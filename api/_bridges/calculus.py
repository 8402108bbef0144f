"""The derivatives of each mode, in terms of the other modes. PyTorch and JAX share these rules.

They follow from two facts: jvp and vjp are adjoint, and the hvp is its own adjoint. Complex values
are paired by Re⟨g, v⟩, as everywhere in symkern.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from symkern._bridges.flat import ByPosition, FlatRequest, request_for
from symkern.core.errors import BuildError
from symkern.core.interface import Interface, Mode


def third_derivative_error(op: str) -> BuildError:
    return BuildError(f"{op}: there is no third derivative. symkern has kernels for the first two.")


class Calculus(NamedTuple):
    """An op at given inputs, inside a framework."""

    interface: Interface
    inputs: Sequence[Any]
    apply: Callable[[FlatRequest, list[Any]], Sequence[Any]]
    xp: Any
    """The framework's namespace of array functions."""

    def _mode(
        self, mode: Mode, cotangents: ByPosition, tangents: ByPosition, wanted: Iterable[int] = ()
    ) -> ByPosition:
        """The results by position. There are none if a kind of seed that it needs is absent."""
        request, arguments = request_for(mode, self.inputs, cotangents, tangents, list(wanted))
        slots = request.result_slots(self.interface)
        if (
            not slots
            or (mode.takes_cotangents and not cotangents)
            or (mode.takes_tangents and not tangents)
        ):
            return {}
        return dict(zip(slots, self.apply(request, arguments), strict=True))

    def push(
        self, request: FlatRequest, arguments: Sequence[Any], moves: Sequence[Any]
    ) -> ByPosition:
        """The tangents of the results, from None or a tangent for each argument."""
        _, g, t = request.split(arguments)
        of_inputs, d_g, d_t = request.split(moves)
        d_x, d_g, d_t = self._moving(dict(enumerate(of_inputs))), _given(d_g), _given(d_t)
        if request.mode is Mode.FORWARD:
            return self._mode(Mode.JVP, {}, d_x)
        if request.mode is Mode.JVP:
            return _total(self._mode(Mode.JVP, {}, d_t), self._second(t, d_x))
        if request.mode is Mode.VJP:
            return _total(
                self._mode(Mode.VJP, d_g, {}, request.wanted),
                self._mode(Mode.HVP, g, d_x, request.wanted),
            )
        if d_x:
            raise third_derivative_error(self.interface.name)
        return _total(
            self._mode(Mode.HVP, d_g, t, request.wanted),
            self._mode(Mode.HVP, g, d_t, request.wanted),
        )

    def pull(
        self,
        request: FlatRequest,
        arguments: Sequence[Any],
        cotangents: Sequence[Any],
        needed: Sequence[bool],
    ) -> list[Any]:
        """None or a gradient for each argument. An hvp gives none for the inputs."""
        _, g, t = request.split(arguments)
        slots = request.result_slots(self.interface)
        u = _given(
            {
                at: x
                for (at, slot), x in zip(slots.items(), cotangents, strict=True)
                if slot.differentiable
            }
        )
        of_inputs, of_g, of_t = request.split(needed)
        of_x = self._moving({at: need or None for at, need in enumerate(of_inputs)})
        of_t = {at: need for at, need in of_t.items() if need}
        x_bar, g_bar, t_bar = {}, {}, {}
        if request.mode is Mode.FORWARD:
            x_bar = self._mode(Mode.VJP, u, {}, of_x)
        elif request.mode is Mode.JVP:
            x_bar, t_bar = self._mode(Mode.HVP, u, t, of_x), self._mode(Mode.VJP, u, {}, of_t)
        elif request.mode is Mode.VJP:
            x_bar = self._mode(Mode.HVP, g, u, of_x)
            g_bar = self._mode(Mode.JVP, {}, u) if any(of_g.values()) else {}
        else:
            t_bar = self._mode(Mode.HVP, g, u, of_t)
            g_bar = self._second(t, u) if any(of_g.values()) else {}
        gradients = [
            *map(x_bar.get, range(len(self.inputs))),
            *map(g_bar.get, g),
            *map(t_bar.get, t),
        ]
        return [each if need else None for each, need in zip(gradients, needed, strict=True)]

    def _moving(self, tangents: ByPosition) -> ByPosition:
        return {
            at: x for at, x in _given(tangents).items() if self.interface.inputs[at].differentiable
        }

    def _second(self, first: ByPosition, second: ByPosition) -> ByPosition:
        """The outputs' second derivative along two directions. No kernel has it, so each of its
        entries is ⟨hvp(first, e), second⟩ for a unit cotangent e, all in one larger batch."""
        if not (first and second):
            return {}
        xp, interface, results = self.xp, self.interface, {}
        request = FlatRequest(Mode.JVP, tangents=(*first, *second))
        arguments = (*self.inputs, *first.values(), *second.values())
        shapes = request.result_shapes(interface, [x.shape for x in arguments], xp.broadcast_shapes)
        for (at, slot), shape in zip(request.result_slots(interface).items(), shapes, strict=True):
            split = len(shape) - len(slot.dims)
            batch, count = shape[:split], math.prod(shape[split:])
            units = xp.eye(count, dtype=next(iter(first.values())).real.dtype)
            units = units if slot.is_real else xp.concatenate([units + 0j, 1j * units])
            leading = (len(units), *batch)
            units = units.reshape((len(units), *[1] * split, *shape[split:]))
            spread = [
                xp.broadcast_to(x, (*leading, *x.shape[x.ndim - len(own.dims) :]))
                for x, own in zip(self.inputs, interface.inputs, strict=True)
            ]
            seeds = {at: xp.broadcast_to(units, (*leading, *shape[split:]))}
            along = {
                position: xp.broadcast_to(x, spread[position].shape)
                for position, x in first.items()
            }
            pulled = self._replace(inputs=spread)._mode(Mode.HVP, seeds, along, second)
            terms = ((x.conj() * second[position]).real for position, x in pulled.items())
            entries: Any = sum(
                x.reshape((*leading, math.prod(x.shape[1 + split :]))).sum(-1) for x in terms
            )
            entries = entries if slot.is_real else entries[:count] + 1j * entries[count:]
            results[at] = entries.reshape((count, math.prod(batch))).T.reshape(shape)
        return results


def _given(values: ByPosition) -> ByPosition:
    return {at: value for at, value in values.items() if value is not None}


def _total(first: ByPosition, second: ByPosition) -> ByPosition:
    return first | second | {at: first[at] + second[at] for at in first.keys() & second.keys()}
