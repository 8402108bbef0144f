"""PyTorch. One custom operator runs every mode of every op.

An ``autograd.Function`` around it gives forward mode and ``torch.func``, which a custom operator
alone does not have. ``torch.compile``'s front end cannot trace that, so it leaves the call to its
back end, which can.
"""

import functools
import hashlib
import json
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from symkern._bridges.calculus import Calculus, third_derivative_error
from symkern._bridges.flat import FlatRequest, with_leading_axis
from symkern.core.errors import DTypeError, ShapeError, SymkernError
from symkern.core.interface import CheckpointHint, Interface, Mode
from symkern.runtime.op import Op, engine_of
from symkern.runtime.outputs import tuple_type
from symkern.runtime.recurrence import Scan, roles_of

_OPS: dict[str, Op] = {}
"""By a digest of the recipe, since compiled graphs hold the key and are cached on disk."""
_MODES = {mode.value: mode for mode in Mode}
"""The operator takes a mode by its name."""


class _Kept:
    """What a forward call leaves for its backward one. The operator gets it by its id."""

    call: Callable[..., list[Any]] | None = None


_KEPT: "weakref.WeakValueDictionary[int, _Kept]" = weakref.WeakValueDictionary()


def _run(
    tensors: list[Tensor],
    key: str,
    params: list[float],
    mode: str,
    cotangents: list[int],
    tangents: list[int],
    wanted: list[int],
    kept: int,
) -> list[Tensor]:
    engine = engine_of(_OPS[key])
    flat = FlatRequest(_MODES[mode], tuple(cotangents), tuple(tangents), tuple(wanted))
    arrays = [each.numpy(force=True) for each in tensors]
    named, holder = dict(zip(engine.interface.params, params, strict=True)), _KEPT.get(kept)
    if holder and flat.mode is Mode.FORWARD:
        results, holder.call = engine.linearize(arrays, named, retain=True)
    elif holder and holder.call:
        results = holder.call(flat.request, *flat.seeds(engine.interface, arrays), flat.wanted)
    else:
        results = flat.run(engine, arrays, named)
    return [torch.from_numpy(each) for each in results if each is not None]


run = torch.library.custom_op("symkern::run", _run, mutates_args=(), device_types="cpu")


def _is_plain(tensors: Sequence[Tensor]) -> bool:
    """Whether nothing is tracing or transforming. The dispatcher would then only cost time."""
    return (
        all(type(each) in (Tensor, torch.nn.Parameter) for each in tensors)
        and not torch._C._are_functorch_transforms_active()
        and not torch._C._len_torch_dispatch_stack()
        and not torch.jit.is_tracing()
    )


@dataclass(frozen=True)
class _Call:
    """The operator's arguments beside the tensors."""

    key: str
    params: tuple[float, ...]
    request: FlatRequest
    kept: _Kept | None = field(default=None, compare=False)

    @classmethod
    def of(cls, key: str, params: list[float], mode: str, *positions: Any) -> "_Call":
        return cls(key, tuple(params), FlatRequest(_MODES[mode], *map(tuple, positions[:3])))

    def bare(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        mode, *positions = self.request
        kept = id(self.kept) if self.kept else 0
        plain = not torch.is_grad_enabled() and _is_plain(tensors)
        function: Callable[..., list[Tensor]] = _run if plain else run
        return function(
            list(tensors), self.key, list(self.params), str(mode), *map(list, positions), kept
        )

    def interface(self, tensors: Sequence[Tensor]) -> tuple[Interface, torch.dtype]:
        """And the op's dtype, which the inputs have already been given."""
        interfaces = engine_of(_OPS[self.key]).recipe.interfaces
        dtype = functools.reduce(torch.promote_types, (each.dtype for each in tensors))
        if "real" not in interfaces:
            dtype = dtype.to_complex()
        return interfaces["complex" if dtype.is_complex else "real"], dtype

    def calculus(self, tensors: Sequence[Tensor], bare: bool = False) -> Calculus:
        def apply(request: FlatRequest, arguments: list[Tensor]) -> Sequence[Tensor]:
            first_order = self.request.mode is Mode.FORWARD and request.mode is not Mode.HVP
            call = _Call(self.key, self.params, request, self.kept if first_order else None)
            return call.bare(arguments) if bare else call.differentiable(arguments)

        inputs = self.request.split(tensors)[0]
        return Calculus(self.interface(inputs)[0], inputs, apply, torch)

    def differentiable(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        plain = _is_plain(tensors)
        if plain and not torch.is_grad_enabled() and forward_ad._current_level < 0:
            return self.bare(tensors)
        if self.is_last_order:
            count = _OPS[self.key].num_inputs
            guarded = (_Refusal.apply(self, x) if x.requires_grad else x for x in tensors[:count])
            tensors = [*guarded, *tensors[count:]]
        results: Sequence[Tensor] = (_PlainFunction if plain else _Function).apply(self, *tensors)
        return results

    @property
    def is_last_order(self) -> bool:
        return self.request.mode is Mode.HVP or (
            self.request.mode is not Mode.FORWARD and Mode.HVP not in _OPS[self.key].modes
        )


@run.register_fake
def _(tensors: list[Tensor], *options: Any) -> list[Tensor]:
    call = _Call.of(*options)
    op, shapes = _OPS[call.key], [each.shape for each in tensors]
    if all(type(length) is int for shape in shapes for length in shape):
        op.output_shapes(*shapes[: op.num_inputs])
    interface, dtype = call.interface(tensors[: op.num_inputs])
    slots = call.request.result_slots(interface).values()
    return [
        tensors[0].new_empty(shape, dtype=dtype.to_real() if slot.is_real else dtype)
        for slot, shape in zip(
            slots,
            call.request.result_shapes(interface, shapes, torch.broadcast_shapes),
            strict=True,
        )
    ]


@run.register_vmap
def _(info: Any, axes: Any, tensors: list[Tensor], *options: Any) -> tuple[list[Tensor], list[int]]:
    """The mapped axis becomes the first of the batch, in shared arguments too, so that their
    gradients are not summed over it."""
    call = _Call.of(*options)
    slots = call.request.argument_slots(engine_of(_OPS[call.key]).interface)
    mapped = [
        each.expand(info.batch_size, *each.shape) if axis is None else each.movedim(axis, 0)
        for each, axis in zip(tensors, axes[0], strict=True)
    ]
    rank = max(each.ndim - 1 - len(slot.dims) for each, slot in zip(mapped, slots, strict=True))
    _OPS[call.key].output_shapes(*(each.shape[1:] for each in call.request.split(mapped)[0]))
    results = call.bare(
        [with_leading_axis(x, slot, rank) for x, slot in zip(mapped, slots, strict=True)]
    )
    if call.request.mode.takes_cotangents:
        results = [
            x.reshape(mapped[at].shape) for x, at in zip(results, call.request.wanted, strict=True)
        ]
    return results, [0] * len(results)


def _save(ctx: Any, call: _Call, tensors: Sequence[Tensor], results: Sequence[Tensor]) -> None:
    ctx.call = call
    ctx.save_for_backward(*tensors)
    if call.request.mode is Mode.FORWARD:
        slots = call.interface(tensors)[0].outputs
        ctx.mark_non_differentiable(
            *(x for x, slot in zip(results, slots, strict=True) if slot.auxiliary)
        )
    ctx.set_materialize_grads(False)


def _set_up_operator(ctx: Any, inputs: Any, output: list[Tensor]) -> None:
    _save(ctx, _Call.of(*inputs[1:]), inputs[0], output)


def _operator_backward(ctx: Any, cotangents: list[Any]) -> tuple[Any, ...]:
    call, tensors = ctx.call, ctx.saved_tensors
    if call.request.mode is Mode.HVP:
        raise third_derivative_error(_OPS[call.key].name)
    gradients = call.calculus(tensors, bare=True).pull(
        call.request, tensors, cotangents, ctx.needs_input_grad[0]
    )
    # PyTorch takes an empty list for a list of tensors, and wants one back.
    return gradients, *([] if each == [] else None for each in ctx.needs_input_grad[1:])


run.register_autograd(_operator_backward, setup_context=_set_up_operator)


class _Function(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(call: _Call, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(call.bare(tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        _save(ctx, inputs[0], inputs[1:], output)
        ctx.save_for_forward(*inputs[1:])
        ctx.results = [(each.shape, each.dtype) for each in output]

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        call, tensors, needed = ctx.call, ctx.saved_tensors, list(ctx.needs_input_grad[1:])
        calculus = call.calculus(tensors)
        if call.is_last_order:  # If an input's gradient is really wanted, its _Refusal says so.
            needed[: len(calculus.inputs)] = [False] * len(calculus.inputs)
        return None, *calculus.pull(call.request, tensors, cotangents, needed)

    @staticmethod
    def jvp(ctx: Any, _: None, *moves: Any) -> tuple[Any, ...]:
        call, tensors = ctx.call, ctx.saved_tensors
        calculus = call.calculus(tensors)
        pushed = calculus.push(call.request, tensors, moves)
        slots = call.request.result_slots(calculus.interface).items()
        return tuple(
            pushed[at]
            if at in pushed
            else None
            if slot.auxiliary
            else torch.zeros(shape, dtype=dtype)
            for (at, slot), (shape, dtype) in zip(slots, ctx.results, strict=True)
        )


class _PlainFunction(torch.autograd.Function):
    """The same outside ``torch.func``, in the older form, which takes half as long to call."""

    @staticmethod
    def forward(ctx: Any, call: _Call, *tensors: Tensor) -> tuple[Tensor, ...]:
        results = _Function.forward(call, *tensors)
        _Function.setup_context(ctx, (call, *tensors), results)
        return results

    backward, jvp = staticmethod(_Function.backward), staticmethod(_Function.jvp)


class _Refusal(torch.autograd.Function):
    """Passes an input on. Autograd runs its backward only if it does need a derivative that the
    op lacks, which ``needs_input_grad`` cannot tell."""

    generate_vmap_rule = True

    @staticmethod
    def forward(call: _Call, tensor: Tensor) -> Tensor:
        return tensor.view_as(tensor)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.op = _OPS[inputs[0].key]

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        engine_of(ctx.op).kernels.require(Mode.HVP)
        raise third_derivative_error(ctx.op.name)

    jvp = backward


@torch.compiler.allow_in_graph
def _in_graph(key: str, params: list[float], *tensors: Tensor) -> Sequence[Tensor]:
    return _Call(key, tuple(params), FlatRequest(Mode.FORWARD)).differentiable(tensors)


def _casts(op: Op) -> dict[torch.dtype, list[torch.dtype]]:
    """For each common dtype of the inputs that the op can serve: what each is converted to."""
    casts = {}
    for common, code in _NUMPY_CODES.items():
        kinds = [
            np.finfo(code).dtype if slot.is_real else np.dtype(code) for slot in op.input_schema
        ]
        try:
            dtype, interface = engine_of(op).checker.dtype_for(*kinds)
        except SymkernError:
            continue
        own = getattr(torch, dtype.name)
        casts[common] = [own.to_real() if slot.is_real else own for slot in interface.inputs]
    return casts


_NUMPY_CODES = {
    torch.float16: "f",
    torch.bfloat16: "f",
    torch.float32: "f",
    torch.float64: "d",
    torch.complex64: "F",
    torch.complex128: "D",
}


def bridge(op: Op) -> Callable[..., Any]:
    """The function is plain Python on plain values, so that ``torch.compile`` can trace it."""
    engine, roles = engine_of(op), roles_of(op) if isinstance(op, Scan) else None
    identity, checker = [engine.recipe.to_json(), roles, engine.kernels.folder], engine.checker
    key = f"{op.name}-{hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]}"
    _OPS[key] = op
    name, defaults, casts = op.name, op.params, _casts(op)
    inputs = [(slot.name, slot.is_real) for slot in op.input_schema]
    outputs = tuple_type(tuple(slot.name for slot in op.output_schema))
    retains = op.checkpoint_hint is not CheckpointHint.CHEAP_REPLAY

    def converted(values: Sequence[Any]) -> list[Tensor]:
        if len(values) != len(inputs):
            raise ShapeError(f"{name}: expected {len(inputs)} inputs, got {len(values)}")
        given = [
            x if isinstance(x, (Tensor, int, float, complex)) else torch.from_numpy(np.array(x))
            for x in values
        ]
        common = torch.bool
        for (own, is_real), x in zip(inputs, given, strict=True):
            if isinstance(x, Tensor) and x.device.type != "cpu":
                raise DTypeError(
                    f"{name}: {own} is on the device {x.device}, and symkern runs on the CPU. "
                    f"Pass {own}.cpu()."
                )
            if is_real and (x.is_complex() if isinstance(x, Tensor) else isinstance(x, complex)):
                raise DTypeError(f"{name}: {own} must hold real numbers, got complex ones")
            common = torch.promote_types(common, x.dtype) if isinstance(x, Tensor) else common
        common = common if common in _NUMPY_CODES else torch.float64
        if any(isinstance(x, complex) for x in given):
            common = torch.promote_types(common, torch.complex64)
        if common not in casts:
            raise DTypeError(
                f"{name}: not built for {common}. Cast the inputs, or build it for more dtypes."
            )
        return [
            x.to(dtype) if isinstance(x, Tensor) else torch.tensor(x, dtype=dtype, device="cpu")
            for x, dtype in zip(given, casts[common], strict=True)
        ]

    def function(*values: Any, **params: float) -> Any:
        tensors = converted(values)
        if any(
            each not in defaults or not isinstance(x, (int, float)) for each, x in params.items()
        ):
            checker.params(params)
        settings = [float(params.get(each, default)) for each, default in defaults.items()]
        if torch.compiler.is_compiling():
            results = _in_graph(key, settings, *tensors)
        else:
            kept = None
            if retains and torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
                kept = _Kept()
                _KEPT[id(kept)] = kept
            results = _Call(key, tuple(settings), FlatRequest(Mode.FORWARD), kept).differentiable(
                tensors
            )
        return results[0] if len(results) == 1 else outputs(*results)

    return function
