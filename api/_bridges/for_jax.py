"""JAX. One primitive runs every mode of every op, since ``custom_jvp`` over a foreign call cannot
be transposed. Its operands are a request's arguments, and then the parameters.

The primitive keeps symkern's complex convention. JAX's transposes do not conjugate, so the
transpose rule conjugates on both sides of the adjoint.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from symkern._bridges import xla
from symkern._bridges.calculus import Calculus
from symkern._bridges.flat import FlatRequest, with_leading_axis
from symkern._bridges.keys import make_known
from symkern.core.errors import DTypeError, ParamError
from symkern.core.interface import Interface, Mode, Slot
from symkern.runtime.arguments import broadcast_shapes
from symkern.runtime.op import Op, engine_of
from symkern.runtime.outputs import pack
from symkern.runtime.taken import Taken

_run = Primitive("symkern")
_run.multiple_results = True


def _split(op: Op, operands: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
    count = len(operands) - len(op.params)
    return operands[:count], operands[count:]


def _field(op: Op, operands: Sequence[Any]) -> tuple[np.dtype[Any], Interface]:
    return engine_of(op).checker.dtype_for(
        *(np.dtype(each.dtype) for each in operands[: op.num_inputs])
    )


def _mesh_axes(operand: Any) -> tuple[frozenset[Any], frozenset[Any]]:
    """Those of a ``shard_map`` over which it varies, and those with a sum pending."""
    aval = jax.typeof(operand)
    if (kind := getattr(aval, "manual_axis_type", None)) is None:  # Before JAX 0.10.
        return aval.vma, frozenset()
    return kind.varying, kind.reduced | kind.unreduced


def _varying(operand: Any, axis: Any) -> Any:
    if axis in _mesh_axes(operand)[0]:
        return operand
    if hasattr(jax.lax, "pcast"):  # From JAX 0.8.2 on.
        return jax.lax.pcast(operand, (axis,), to="varying")
    return jax.lax.pvary(operand, (axis,))


def _bind(operands: Sequence[Any], op: Op, request: FlatRequest) -> Any:
    """Under ``shard_map``, first make every operand vary over the mesh axes that any does. The
    transpose of that cast is what sums a shared input's gradient over the devices."""
    axes = {axis for each in operands for group in _mesh_axes(each) for axis in group}
    for axis in sorted(axes, key=str):
        operands = [_varying(each, axis) for each in operands]
    if not any(any(jax.typeof(each).sharding.spec) for each in operands):
        return _run.bind(*operands, op=op, request=request)
    return _bind_gathered(operands, op, request)


def _bind_gathered(operands: Sequence[Any], op: Op, request: FlatRequest) -> list[Any]:
    """Along a mesh's explicit axes, a sharding is part of a type. A gradient gets its input's, and
    any other result that of the first operand whose batch is split."""
    shardings = [jax.typeof(each).sharding for each in operands]
    split = next(each for each in shardings if any(each.spec))

    def laid_out(array: Any, spec: Sequence[Any]) -> Any:
        return jax.sharding.reshard(array, split.update(spec=jax.sharding.PartitionSpec(*spec)))

    results = _run.bind(*(laid_out(x, ()) for x in operands), op=op, request=request)
    if request.mode.takes_cotangents:
        specs = [shardings[at].spec for at in request.wanted]
        return list(map(laid_out, results, specs))
    interface = _field(op, operands)[1]
    batches = (
        tuple(sharding.spec)[: x.ndim - len(slot.dims)]
        for x, sharding, slot in zip(
            operands, shardings, request.argument_slots(interface), strict=False
        )
    )
    batch = next(filter(any, batches), ())
    return [
        laid_out(x, (*[None] * (x.ndim - len(slot.dims) - len(batch)), *batch))
        for x, slot in zip(results, request.result_slots(interface).values(), strict=True)
    ]


def _results(*operands: Any, op: Op, request: FlatRequest) -> list[Any]:
    engine_of(op).kernels.require(request.mode)
    dtype, interface = _field(op, operands)
    shapes = request.result_shapes(
        interface, [x.shape for x in _split(op, operands)[0]], broadcast_shapes
    )
    # Results vary over the mesh as all operands do, and have no axis that is split over it.
    like = operands[0]
    whole = like.sharding.update(spec=jax.sharding.PartitionSpec())
    return [
        like.update(
            shape, jax.dtypes.canonicalize_dtype(slot.dtype_in(dtype)), False, sharding=whole
        )
        for slot, shape in zip(request.result_slots(interface).values(), shapes, strict=True)
    ]


def _execute(*operands: Any, op: Op, request: FlatRequest) -> Any:
    """Without ``jax_enable_x64``, a kernel's int64 arrives as two words."""
    wanted = _results(*map(jax.typeof, operands), op=op, request=request)
    layouts = [
        jax.ShapeDtypeStruct(x.shape + (2,) * (x.dtype == np.int32), x.dtype) for x in wanted
    ]
    results = xla.execute(op, request, operands, layouts)
    return [_narrowed(x[..., 0], x[..., 1]) if x.dtype == np.int32 else x for x in results]


def _narrowed(low: Any, high: Any) -> Any:
    """One that does not fit becomes the most negative, as a bad item's is."""
    return jnp.where(high == low >> 31, low, np.iinfo(np.int32).min)


def _calculus(op: Op, operands: Sequence[Any]) -> Calculus:
    def apply(request: FlatRequest, arguments: list[Any]) -> Any:
        return _bind([*arguments, *_split(op, operands)[1]], op, request)

    return Calculus(_field(op, operands)[1], operands[: op.num_inputs], apply, jnp)


def _jvp(operands: Any, tangents: Any, *, op: Op, request: FlatRequest) -> tuple[Any, Any]:
    moves, of_params = _split(op, [None if type(x) is ad.Zero else x for x in tangents])
    for name, move in zip(op.params, of_params, strict=True):
        if move is not None:
            raise ParamError(
                f"{op.name}: the parameter {name} has no derivative. Make it an input."
            )
    calculus, results = _calculus(op, operands), _run.bind(*operands, op=op, request=request)
    pushed = calculus.push(request, _split(op, operands)[0], moves)
    return results, [
        pushed[at] if at in pushed else ad.Zero(jax.typeof(result).to_tangent_aval())
        for at, result in zip(request.result_slots(calculus.interface), results, strict=True)
    ]


def _transpose(cotangents: Any, *operands: Any, op: Op, request: FlatRequest) -> list[Any]:
    arguments, params = _split(op, operands)
    given = [None if type(x) is ad.Zero else jnp.conj(x) for x in cotangents]
    linear = list(map(ad.is_undefined_primal, arguments))
    gradients = _calculus(op, operands).pull(request, arguments, given, linear)
    return [None if x is None else jnp.conj(x) for x in gradients] + [None] * len(params)


def _batch(operands: Any, axes: Any, *, op: Op, request: FlatRequest) -> tuple[Any, Any]:
    """The mapped axis becomes the first of the batch. An input gets it only if its gradient must
    not be summed over it, since XLA would make a copy for each index."""
    (arguments, params), (own_axes, param_axes) = _split(op, operands), _split(op, axes)
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    if any(axis is not None for axis in param_axes):  # A call has one value for each.
        stacked = [
            batching.bdim_at_front(x, axis, size) for x, axis in zip(operands, axes, strict=True)
        ]
        results = jax.lax.map(lambda each: _bind(each, op, request), stacked)
        return results, [0] * len(results)
    slots = request.argument_slots(engine_of(op).interface)
    mapped = [
        batching.bdim_at_front(x, axis, size if at in request.wanted else 1)
        for at, (x, axis) in enumerate(zip(arguments, own_axes, strict=True))
    ]
    rank = max(x.ndim - 1 - len(slot.dims) for x, slot in zip(mapped, slots, strict=True))
    aligned = [with_leading_axis(x, slot, rank) for x, slot in zip(mapped, slots, strict=True)]
    results = _bind([*aligned, *params], op, request)
    if request.mode.takes_cotangents:
        results = [
            x.reshape(mapped[at].shape) for x, at in zip(results, request.wanted, strict=True)
        ]
    return results, [0] * len(results)


_run.def_abstract_eval(_results)
_run.def_impl(jax.jit(_execute, static_argnames=("op", "request")))
mlir.register_lowering(_run, mlir.lower_fun(_execute, multiple_results=True), platform="cpu")
ad.primitive_jvps[_run] = _jvp
ad.primitive_transposes[_run] = _transpose
batching.primitive_batchers[_run] = _batch


def _as_array(op: str, slot: Slot, value: Any) -> Any:
    """JAX gathers a taken one. A traced index cannot be checked, so out of range it gives NaN."""
    if not isinstance(value, Taken):
        return jnp.asarray(value)
    table, index = jnp.asarray(value.table), value.index
    if not isinstance(index, jax.core.Tracer):
        return table[Taken(table, index).checked(op, slot.name).index.astype(int)]
    Taken(table, index).require_rows(op, slot.name)
    lowest, index = -len(table) * (index.dtype.kind == "i"), index.astype(int)
    is_inside = (lowest <= index) & (index < len(table))
    rows = table[jnp.where(is_inside, index, 0)]
    is_inside = is_inside.reshape(index.shape + (1,) * (table.ndim - 1))
    if slot.is_integer and rows.dtype.kind in "iub":
        return jnp.where(is_inside, rows.astype(int), jnp.iinfo(index.dtype).min)
    return rows * jnp.where(is_inside, 1.0, jnp.nan)  # So the gradient has a NaN too.


def bridge(op: Op) -> Callable[..., Any]:
    make_known(op)
    xla.adapter()
    checker = engine_of(op).checker

    def function(*values: Any, **params: Any) -> Any:
        checker.count("inputs", values, op.input_schema)
        arrays = [_as_array(op.name, s, x) for s, x in zip(op.input_schema, values, strict=True)]
        checker.bind(*(each.shape for each in arrays))
        traced = {name for name, x in params.items() if isinstance(x, jax.Array) and not x.ndim}
        checker.params(params | dict.fromkeys(traced, 0.0))

        pairs = list(zip(arrays, op.input_schema, strict=True))
        numbers = (x for x, slot in pairs if not slot.is_integer)
        common = jnp.promote_types(jnp.result_type(*numbers, float), jnp.float32)
        real = np.finfo(common).dtype
        kinds = (
            x.dtype if s.is_integer else common if x.dtype.kind == "c" else real for x, s in pairs
        )
        dtype, interface = checker.dtype_for(*map(np.dtype, kinds))
        if jax.dtypes.canonicalize_dtype(dtype) != dtype:
            raise DTypeError(
                f"{op.name}: it would compute in {dtype}, which JAX has turned off. "
                "Set jax_enable_x64, or build the op for single precision too."
            )
        real = np.finfo(dtype).dtype
        inputs = (
            x if slot.is_integer else x.astype(slot.dtype_in(dtype))
            for x, slot in zip(arrays, interface.inputs, strict=True)
        )
        settings = (jnp.asarray(each, real) for each in (op.params | params).values())
        return pack(interface.outputs, _bind([*inputs, *settings], op, FlatRequest(Mode.FORWARD)))

    return function
