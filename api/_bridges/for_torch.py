"""PyTorch. A recorded graph holds one operator, which runs every mode of every op.

Derivatives and ``vmap`` come from an ``autograd.Function``, which the operator enters when a graph
is replayed. ``torch.library.custom_op`` would not do: it drops forward-mode tangents in silence.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._functorch.pyfunctorch import (
    FunctionalizeInterpreter,
    retrieve_current_functorch_interpreter,
)
from torch._subclasses.functional_tensor import FunctorchFunctionalizeAPI
from torch.autograd import forward_ad

from symkern._bridges.calculus import Calculus, third_derivative_error
from symkern._bridges.flat import FlatRequest, with_leading_axis
from symkern._bridges.keys import known_op, make_known
from symkern.core.errors import DTypeError, ShapeError, SymkernError
from symkern.core.interface import CheckpointHint, Interface, Mode
from symkern.runtime.op import Op, engine_of
from symkern.runtime.outputs import tuple_type
from symkern.runtime.taken import Taken

_OPERATOR = "symkern::run"
torch.library.define(
    _OPERATOR,
    "(Tensor[] tensors, str key, float[] params, str mode, int[] cotangents, int[] tangents, "
    "int[] wanted) -> Tensor[]",
    tags=[torch.Tag.pt2_compliant_tag],
)
_run = torch.ops.symkern.run.default

_MODES = {mode.value: mode for mode in Mode}
"""The operator takes a mode by its name."""


class _Kept:
    """What one forward call leaves for its derivatives. No recorded graph may hold it, since
    every replay would share it."""

    call: Callable[..., list[Any]] | None = None


def _is_plain(tensors: Sequence[Tensor]) -> bool:
    """Whether nothing is tracing or transforming. The dispatcher would then only cost time."""
    return (
        all(type(each) in (Tensor, torch.nn.Parameter) for each in tensors)
        and not torch._C._are_functorch_transforms_active()
        and not torch._C._len_torch_dispatch_stack()
        and not torch._C._dispatch_tls_is_dispatch_key_included(torch._C.DispatchKey.PreDispatch)
        and not torch.jit.is_tracing()
    )


def _may_keep(tensors: Sequence[Tensor]) -> bool:
    """Not under hooks such as checkpointing's, which must see all that is saved."""
    hooks = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", None)  # From 2.8 on.
    return _needs_backward(tensors) and not (hooks and hooks(False))


def _needs_backward(tensors: Sequence[Tensor]) -> bool:
    return torch.is_grad_enabled() and any(each.requires_grad for each in tensors)


def _needs_derivative(tensors: Sequence[Tensor]) -> bool:
    return _needs_backward(tensors) or (
        forward_ad._current_level >= 0
        and torch._C._is_fwd_grad_enabled()
        and any(forward_ad.unpack_dual(each).tangent is not None for each in tensors)
    )


@dataclass(frozen=True)
class _Call:
    """The operator's arguments beside the tensors, and what only a direct call has."""

    key: str
    params: tuple[float, ...]
    request: FlatRequest
    kept: _Kept | None = None

    @classmethod
    def of(cls, key: str, params: list[float], mode: str, *positions: Any) -> "_Call":
        return cls(key, tuple(params), FlatRequest(_MODES[mode], *map(tuple, positions)))

    @property
    def op(self) -> Op:
        return known_op(self.key)

    def compute(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        engine, flat, kept = engine_of(self.op), self.request, self.kept
        arrays = [each.numpy(force=True) for each in tensors]
        named = dict(zip(engine.interface.params, self.params, strict=True))
        if kept and flat.mode is Mode.FORWARD:
            results, kept.call = engine.linearize(arrays, named, retain=True)
        elif kept and kept.call:
            results = kept.call(flat.request, *flat.seeds(engine.interface, arrays), flat.wanted)
        else:
            results = flat.run(engine, arrays, named)
        return [torch.from_numpy(each) for each in results if each is not None]

    def bare(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        if _is_plain(tensors):
            return self.compute(tensors)
        mode, *positions = self.request
        with torch._C._AutoDispatchBelowAutograd():
            results: list[Tensor] = _run(tensors, self.key, self.params, mode.value, *positions)
        return results

    def interface(self, tensors: Sequence[Tensor]) -> tuple[Interface, np.dtype[Any]]:
        """And the op's dtype, which the inputs have already been given."""
        kinds = (np.dtype(_NUMPY_CODES.get(each.dtype, "q")) for each in tensors)
        dtype, interface = engine_of(self.op).checker.dtype_for(*kinds)
        return interface, dtype

    def calculus(self, tensors: Sequence[Tensor]) -> Calculus:
        def apply(request: FlatRequest, arguments: list[Tensor]) -> Sequence[Tensor]:
            first_order = self.request.mode is Mode.FORWARD and request.mode is not Mode.HVP
            call = _Call(self.key, self.params, request, self.kept if first_order else None)
            return call.differentiable(arguments)

        inputs = self.request.split(tensors)[0]
        return Calculus(self.interface(inputs)[0], inputs, apply, torch)

    def differentiable(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        transformed = torch._C._are_functorch_transforms_active()
        if not (transformed or _needs_derivative(tensors)):
            return self.bare(tensors)
        if self.is_last_order:
            count = self.op.num_inputs
            guarded = (_Refusal.apply(self, x) if x.requires_grad else x for x in tensors[:count])
            tensors = [*guarded, *tensors[count:]]
        function = _Function if transformed else _PlainFunction
        results: Sequence[Tensor] = function.apply(self, *tensors)
        return results

    @property
    def is_last_order(self) -> bool:
        return self.request.mode is Mode.HVP or (
            self.request.mode is not Mode.FORWARD and Mode.HVP not in self.op.modes
        )


@torch.library.register_kernel(_OPERATOR, "cpu")
def _(tensors: list[Tensor], *options: Any) -> list[Tensor]:
    return _Call.of(*options).compute(tensors)


def _replay(tensors: list[Tensor], *options: Any) -> list[Tensor]:
    return list(_Call.of(*options).differentiable(tensors))


def _replay_transformed(tensors: list[Tensor], *options: Any) -> Any:
    """Runs ahead of torch.func's own handling, inside which no autograd.Function may start."""
    transform = retrieve_current_functorch_interpreter()
    if not isinstance(transform, FunctionalizeInterpreter):
        return _replay(tensors, *options)
    functional = FunctorchFunctionalizeAPI(transform)  # It takes no autograd.Function at all.
    unwrapped = functional.unwrap_tensors(tuple(tensors))
    with functional.redispatch_to_next():
        return list(functional.wrap_tensors(tuple(_run(unwrapped, *options))))


torch.library.impl(_OPERATOR, "Autograd", _replay)
torch.library.impl(_OPERATOR, "FuncTorchDynamicLayerFrontMode", _replay_transformed)


@torch.library.register_fake(_OPERATOR)
def _(tensors: list[Tensor], *options: Any) -> list[Tensor]:
    call = _Call.of(*options)
    op, shapes = call.op, [each.shape for each in tensors]
    if all(type(length) is int for shape in shapes for length in shape):
        op.output_shapes(*shapes[: op.num_inputs])
    interface, dtype = call.interface(tensors[: op.num_inputs])
    slots = call.request.result_slots(interface).values()
    return [
        tensors[0].new_empty(shape, dtype=getattr(torch, slot.dtype_in(dtype).name))
        for slot, shape in zip(
            slots,
            call.request.result_shapes(interface, shapes, torch.broadcast_shapes),
            strict=True,
        )
    ]


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(call: _Call, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(call.bare(tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        call, *tensors = inputs
        ctx.call, ctx.results = call, [(each.shape, each.dtype) for each in output]
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        if call.request.mode is Mode.FORWARD:
            slots = call.interface(tensors)[0].outputs
            ctx.mark_non_differentiable(
                *(x for x, slot in zip(output, slots, strict=True) if slot.auxiliary)
            )
        ctx.set_materialize_grads(False)

    @staticmethod
    def vmap(info: Any, axes: Any, call: _Call, *tensors: Tensor) -> tuple[Any, int]:
        """The mapped axis becomes the first of the batch, in shared arguments too, so that their
        gradients are not summed over it."""
        request = call.request
        slots = request.argument_slots(engine_of(call.op).interface)
        mapped = [
            each.expand(info.batch_size, *each.shape) if axis is None else each.movedim(axis, 0)
            for each, axis in zip(tensors, axes[1:], strict=True)
        ]
        rank = max(x.ndim - 1 - len(slot.dims) for x, slot in zip(mapped, slots, strict=True))
        call.op.output_shapes(*(each.shape[1:] for each in request.split(mapped)[0]))
        results = replace(call, kept=None).differentiable(
            [with_leading_axis(x, slot, rank) for x, slot in zip(mapped, slots, strict=True)]
        )
        if request.mode.takes_cotangents:
            results = [
                x.reshape(mapped[at].shape) for x, at in zip(results, request.wanted, strict=True)
            ]
        return tuple(results), 0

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
        ctx.op = inputs[0].op

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        engine_of(ctx.op).kernels.require(Mode.HVP)
        raise third_derivative_error(ctx.op.name)

    jvp = backward


def _casts(op: Op) -> dict[torch.dtype, list[torch.dtype]]:
    """For each common dtype of the inputs that the op can serve: what each is converted to."""
    casts = {}
    for common, code in _NUMPY_CODES.items():
        kinds = [
            slot.dtype_in(code) if slot.is_real else np.dtype(code) for slot in op.input_schema
        ]
        try:
            dtype, interface = engine_of(op).checker.dtype_for(*kinds)
        except SymkernError:
            continue
        casts[common] = [getattr(torch, slot.dtype_in(dtype).name) for slot in interface.inputs]
    return casts


_NUMPY_CODES = {
    torch.float16: "f",
    torch.bfloat16: "f",
    torch.float32: "f",
    torch.float64: "d",
    torch.complex64: "F",
    torch.complex128: "D",
}


def _as_tensor(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else torch.from_numpy(np.array(value))


def _gathered(op: str, name: str, taken: Taken) -> Tensor:
    """PyTorch gathers it. While it traces or transforms, it also does the check of the range."""
    table, index = _as_tensor(taken.table), taken.index
    if not torch.compiler.is_compiling() and (not isinstance(index, Tensor) or _is_plain([index])):
        index = Taken(table, index).checked(op, name).index.astype(np.int64)
    index = _as_tensor(index)
    if index.is_floating_point() or index.dtype is torch.bool:
        raise DTypeError(f"{op}: the index of {name} must hold integers, got {index.dtype}")
    return table[index.long()]


def bridge(op: Op) -> Callable[..., Any]:
    """The function is plain Python on plain values, so that ``torch.compile`` can trace it."""
    key, checker = make_known(op), engine_of(op).checker
    name, defaults, casts = op.name, op.params, _casts(op)
    inputs = [(slot.name, slot.is_real, slot.is_integer) for slot in op.input_schema]
    outputs = tuple_type(tuple(slot.name for slot in op.output_schema))
    retains = op.checkpoint_hint is not CheckpointHint.CHEAP_REPLAY

    def converted(values: Sequence[Any]) -> list[Tensor]:
        if len(values) != len(inputs):
            raise ShapeError(f"{name}: expected {len(inputs)} inputs, got {len(values)}")
        if any(isinstance(x, torch.fx.Proxy) for x in values):
            raise DTypeError(f"{name}: torch.fx.symbolic_trace has no tensors. Use torch.export.")
        values = [
            _gathered(name, own, x) if isinstance(x, Taken) else x
            for (own, _, _), x in zip(inputs, values, strict=True)
        ]
        given = [x if isinstance(x, (int, float, complex)) else _as_tensor(x) for x in values]
        common = torch.bool
        for (own, is_real, is_integer), x in zip(inputs, given, strict=True):
            if isinstance(x, Tensor) and x.device.type != "cpu":
                raise DTypeError(
                    f"{name}: {own} is on the device {x.device}, and symkern runs on the CPU. "
                    f"Pass {own}.cpu()."
                )
            if is_real and (x.is_complex() if isinstance(x, Tensor) else isinstance(x, complex)):
                raise DTypeError(f"{name}: {own} must hold real numbers, got complex ones")
            if is_integer and (
                x.is_floating_point() if isinstance(x, Tensor) else isinstance(x, float)
            ):
                raise DTypeError(f"{name}: {own} must hold integers. Convert it with .long().")
            if isinstance(x, Tensor) and not is_integer:
                common = torch.promote_types(common, x.dtype)
        common = common if common in _NUMPY_CODES else torch.float64
        if any(isinstance(x, complex) for x in given):
            common = torch.promote_types(common, torch.complex64)
        if common not in casts:
            raise DTypeError(
                f"{name}: not built for {common}. Cast the inputs, or build it for more dtypes."
            )
        return [
            (x if dtype is torch.int64 else x.to(dtype))
            if isinstance(x, Tensor)
            else torch.tensor(x, dtype=dtype, device="cpu")
            for x, dtype in zip(given, casts[common], strict=True)
        ]

    def function(*values: Any, **params: float) -> Any:
        tensors = converted(values)
        if any(
            each not in defaults or not isinstance(x, (int, float)) for each, x in params.items()
        ):
            checker.params(params)
        settings = [float(params.get(each, default)) for each, default in defaults.items()]
        if torch.compiler.is_compiling() or torch.jit.is_tracing():
            results = _run(tensors, key, settings, "forward", [], [], [])
        else:
            kept = _Kept() if retains and _may_keep(tensors) else None
            call = _Call(key, tuple(settings), FlatRequest(Mode.FORWARD), kept)
            results = call.differentiable(tensors)
        return results[0] if len(results) == 1 else outputs(*results)

    return function
