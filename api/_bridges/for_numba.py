"""Numba. For the types that a call has, this writes a short function that checks the shapes, makes
the results, and calls the op's exported C."""

from collections import namedtuple
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numba
import numpy as np
from numba.core import cgutils, types
from numba.extending import intrinsic
from numba.np.numpy_support import as_dtype

from symkern._bridges.loaded import load, typed_function
from symkern._bridges.numba_calls import Call, Given, write_call
from symkern.codegen.export.arguments import TASKS
from symkern.codegen.export.source import Source, Wanted
from symkern.core.errors import DTypeError, ParamError, ShapeError
from symkern.core.interface import Mode, Sizes, Slot
from symkern.runtime.op import Op, blueprint_behind, engine_of, unit_cotangents_of
from symkern.runtime.outputs import tuple_type
from symkern.symbolic.definitions.options import fixed_sizes
from symkern.symbolic.programs.names import Namespace, to_identifier

Jacobian = namedtuple("Jacobian", ["array", "value"])

_ARGUMENTS = {
    "forward": ("inputs", "out"),
    "jvp": ("primals", "tangents"),
    "vjp": ("primals", "cotangents", "wrt", "out"),
    "jacobian": ("inputs", "wrt", "out"),
    "value_and_grad": ("inputs", "wrt"),
    "hvp": ("primals", "tangents", "cotangents", "wrt"),
    "hessian": ("inputs", "wrt"),
}
"""Of each method of an Op, before the parameters."""


def bridge(op: Op, method: str, sizes: Sequence[Sizes] | None) -> Any:
    engine_of(op).checker.option("mode", method, list(TASKS))
    if method != "forward" and not all(
        any(slot.differentiable for slot in side) for side in (op.input_schema, op.output_schema)
    ):
        raise ParamError(f"{op.name} has no derivatives, and so no {method}")
    if method in ("value_and_grad", "hessian"):
        unit_cotangents_of(op)
    fixed = op.sizes if sizes is None else fixed_sizes(engine_of(op).interface, sizes)
    implementation = cache(_Typer(op, method, [each for each in fixed if each]).implementation)

    @intrinsic(prefer_literal=True)
    def in_groups(
        context: Any, primals: Any, tangents: Any, cotangents: Any, wrt: Any, out: Any, params: Any
    ) -> Any:
        for name, kind in zip(op.params, params, strict=True):
            if not isinstance(types.unliteral(kind), (types.Float, types.Integer, types.Boolean)):
                raise ParamError(
                    f"{op.name}: the parameter {name} must be a real scalar, got {kind}"
                )
        call = types.Dispatcher(implementation(primals, tangents, cotangents, wrt, out))
        kinds = primals, tangents, cotangents, out, params
        signature = context.resolve_function_type(call, (*kinds, out), {})

        def generate(target: Any, builder: Any, _: Any, given: Any) -> Any:
            pairs = zip(
                (*given[:3], *given[4:], given[4]), (*kinds, out), signature.args, strict=True
            )
            *values, kept = (target.cast(builder, *each) for each in pairs)
            borrowed = map(partial(_borrowed, target, builder), signature.args, values)
            return target.get_function(call, signature)(builder, [*borrowed, kept])

        return signature.return_type(primals, tangents, cotangents, wrt, out, params), generate

    return numba.njit(_with_arguments_of(op, method, in_groups), nogil=True, inline="always")


def _borrowed(target: Any, builder: Any, kind: Any, value: Any) -> Any:
    """With arrays that count no references, which would take longer than a small op does."""
    if isinstance(kind, types.Array):
        array = target.make_array(kind)(target, builder, value)
        array.meminfo = cgutils.get_null_value(array.meminfo.type)
        return array._getvalue()
    for at, own in enumerate(kind if isinstance(kind, types.BaseTuple) else ()):
        part = _borrowed(target, builder, own, builder.extract_value(value, at))
        value = builder.insert_value(value, part, at)
    return value


def _with_arguments_of(op: Op, method: str, in_groups: Any) -> Any:
    """A function that hands them on in groups. The parameters' names are Python's own."""
    names, own = Namespace([*op.params, "wrt", "out"]), _ARGUMENTS[method]
    words = {each: names.claim(each) for each in ("primals", "tangents", "cotangents", "call")}
    inputs = [names.claim(slot.name) for slot in op.input_schema]
    words |= {"inputs": ", ".join(inputs), "wrt": "wrt", "out": "out"}
    groups = [f"({words['inputs']},)" if "inputs" in own else words["primals"]]
    groups += [words[x] if x in own else "None" for x in ("tangents", "cotangents", "wrt", "out")]
    groups.append(f"({''.join(f'{name}, ' for name in op.params)})")
    listed, scope = [*(words[each] for each in own), *op.params], {words["call"]: in_groups}
    exec(f"def _({', '.join(listed)}): return {words['call']}({', '.join(groups)})", scope)
    function, defaults = scope["_"], {"wrt": 0 if TASKS[method].is_matrix else None, "out": None}
    function.__defaults__ = (*(defaults[x] for x in own if x in defaults), *op.params.values())
    function.__name__ = function.__qualname__ = to_identifier(op.name)
    function.__doc__ = op.description
    return function


class _Typer:
    def __init__(self, op: Op, method: str, sizes: Sequence[Sizes]) -> None:
        self._op, self._method, self._task, self._sizes = op, method, TASKS[method], sizes
        self._checker, self._compiled = engine_of(op).checker, cache(self._compile)

    def implementation(
        self, primals: Any, tangents: Any, cotangents: Any, wrt: Any, out: Any
    ) -> Any:
        op, task, method = self._op, self._task, self._method
        given = self._group("inputs", "primals", primals, op.input_schema)
        for slot, each in zip(op.input_schema, given, strict=True):
            if each is None or each.axes != len(slot.dims):
                raise ShapeError(
                    f"{op.name}: in Numba, {slot.name} must be one item, with {len(slot.dims)} axes"
                )
        inputs = list(filter(None, given))
        dtype, interface = self._checker.dtype_for(*(each.kind for each in inputs))
        pushed, pulled = list[Given | None](), list[Given | None]()
        if "tangents" in _ARGUMENTS[method]:
            pushed = self._group("tangents", "tangents", tangents, interface.inputs)
        if "cotangents" in _ARGUMENTS[method]:
            pulled = self._group(
                "cotangents", "cotangents", cotangents, interface.outputs, lone=True
            )
        elif task.mode.takes_cotangents:
            pulled = [Given("1.0", float, 0) if each else None for each in unit_cotangents_of(op)]
        wanted = self._checker.wrt(_constant(op.name, wrt)) if "wrt" in _ARGUMENTS[method] else ()
        if task.is_matrix:
            self._require_matrix(interface, wanted)
        targets: list[Given | None] = []
        if not isinstance(out, types.NoneType):
            slots = interface.inputs if task.mode is Mode.VJP else interface.outputs
            targets = self._group("out arrays", "out", out, slots, lone=True)
        source, functions = self._compiled(dtype.name, wanted if task.is_matrix else None)
        text = write_call(Call(method, source, inputs, pushed, pulled, wanted, targets))
        scope = {
            "np": np,
            "cell": _cell,
            "address": _address,
            "overlap": _overlap,
            "unless_wrapped": _unless_wrapped,
            "ShapeError": ShapeError,
            "Jacobian": Jacobian,
            **functions,
            "Outputs": tuple_type(tuple(slot.name for slot in interface.outputs)),
        }
        exec(text, scope)
        return numba.njit(scope["call"], forceinline=True)

    def _require_matrix(self, interface: Any, wanted: Sequence[int]) -> None:
        slots, name = [interface.inputs[at] for at in wanted], interface.name
        if not wanted or len(set(wanted)) < len(wanted):
            raise ParamError(f"{name}: wrt must name at least one input, and none twice")
        for slot in slots:
            if slot.name in interface.not_holomorphic_in or not (
                slot.is_real or self._task.is_jacobian
            ):
                raise DTypeError(f"{name} has no {self._method} in the complex {slot.name}")

    def _group(
        self, what: str, code: str, kind: Any, slots: Sequence[Slot], lone: bool = False
    ) -> list[Given | None]:
        """With `lone`, a group of one may be the value itself."""
        is_group = (
            isinstance(kind, types.BaseTuple)
            and getattr(kind, "instance_class", None) is not Jacobian
        )
        if lone and len(slots) == 1 and not is_group:
            return [self._given(code, kind, slots[0])]
        self._checker.count(what, tuple(kind) if is_group else kind, slots)
        return [self._given(f"{code}[{at}]", kind[at], slot) for at, slot in enumerate(slots)]

    def _given(self, code: str, kind: Any, slot: Slot) -> Given | None:
        kind = types.unliteral(kind)
        if isinstance(kind, types.NoneType):
            return None
        if isinstance(kind, types.Array):
            is_contiguous = kind.layout == "C" and kind.aligned
            return Given(code, as_dtype(kind.dtype), kind.ndim, True, is_contiguous, kind.mutable)
        if getattr(kind, "instance_class", None) is Jacobian:
            array, value = (self._given(f"{code}[{at}]", kind[at], slot) for at in range(2))
            return array and array._replace(value=value if value and value.is_array else None)
        if isinstance(kind, (types.Number, types.Boolean)):
            # Numba cannot tell Python's numbers from NumPy's widest, so those count as weak.
            dtype = as_dtype(kind)
            return Given(code, {"d": float, "D": complex, "l": int}.get(dtype.char, dtype), 0)
        raise DTypeError(
            f"{self._op.name}: in Numba, {slot.name} takes an array or a number, got {kind}"
        )

    def _compile(self, dtype: str, wrt: Any) -> tuple[Source, dict[str, Any]]:
        """A function for each fixed size, and a last one for any."""
        task, names = self._task, engine_of(self._op).interface.signature.size_names
        choices = [*self._sizes, {}] if names else [{}]
        wanted = [Wanted(f"kernel_{at}", task, each) for at, each in enumerate(choices)]
        linear = ("jvp", "vjp") if task.is_jacobian else (task.mode.value,)
        modes = linear if task.mode in (Mode.FORWARD, Mode.HVP) else ("forward", *linear)
        source = Source(blueprint_behind(self._op), dtype, wanted, modes, wrt=wrt)
        library = load(source)
        return source, {
            x.name: typed_function(library, x.name, x.arguments, dtype, x.takes_workspace)
            for x in source.entry_points
        }


def _constant(op: str, kind: Any) -> Any:
    """The value of `wrt`, from its type."""
    if isinstance(kind, types.NoneType):
        return None
    if isinstance(kind, (types.BaseTuple, types.LiteralList)):
        return [_constant(op, each) for each in kind.types]
    if isinstance(kind, types.Literal):
        return kind.literal_value
    if getattr(kind, "initial_value", None) is not None:
        return kind.initial_value
    raise numba.TypingError(
        f"{op}: wrt must be written out in the compiled code that makes the call"
    )


@intrinsic
def _cell(_: Any, value: Any) -> Any:
    """A pointer to a copy of a number, on the stack."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once_value(builder, arguments[0])

    return types.CPointer(value)(value), generate


@intrinsic
def _address(_: Any, pointer: Any) -> Any:
    """A pointer or None as a ``void *``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if isinstance(pointer, types.NoneType):
            return context.get_constant_null(types.voidptr)
        return builder.bitcast(arguments[0], cgutils.voidptr_t)

    return types.voidptr(pointer), generate


@numba.njit
def _unless_wrapped(integers: Any) -> Any:
    """For those that were unsigned. One that did not fit becomes what stands for NaN."""
    signs = integers >> 63
    return integers & ~signs | signs << 63


@numba.njit(inline="always")
def _overlap(first: Any, second: Any) -> Any:
    """Of contiguous arrays."""
    one, other = np.intp(first.ctypes.data), np.intp(second.ctypes.data)
    return one < other + second.nbytes and other < one + first.nbytes
