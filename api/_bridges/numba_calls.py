"""Writes the Python that Numba compiles for one call. No text of a user's becomes code in it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symkern.codegen.emit.spelling import polynomial
from symkern.codegen.export.arguments import TASKS, Argument, Role
from symkern.codegen.export.source import Source
from symkern.codegen.tree.nodes import Symbol
from symkern.codegen.tree.printer import print_expression
from symkern.core.errors import DTypeError, ParamError, ShapeError
from symkern.core.signature import format_dims, is_name
from symkern.symbolic.programs.shapes import from_dim, to_dim

_NULL = "address(None)"


class Given(NamedTuple):
    """An argument, as far as its type tells."""

    code: str
    kind: Any
    """Its dtype, or the Python type of a weak number."""
    axes: int
    is_array: bool = False
    is_contiguous: bool = False
    is_writeable: bool = False
    value: "Given | None" = None
    """If it is the array of an earlier Jacobian, that one's value."""


class Call(NamedTuple):
    method: str
    source: Source
    inputs: Sequence[Given]
    tangents: Sequence[Given | None]
    cotangents: Sequence[Given | None]
    wanted: Sequence[int]
    out: Sequence[Given | None]


def write_call(call: Call) -> str:
    """Its arrays are borrowed, so it must return none of them. `kept` is `out` itself."""
    lines = "".join(f"\n    {line}" for line in _Writer(call).body())
    return f"def call(primals, tangents, cotangents, out, params, kept):{lines}"


def _variable(argument: Argument) -> str:
    return f"{argument.role.name.lower()}_{argument.position}"


class _Writer:
    def __init__(self, call: Call) -> None:
        self._call, self._task, self._interface = call, TASKS[call.method], call.source.interface
        self._sizes = {x: f"size_{at}" for at, x in enumerate(self._interface.signature.size_names)}
        self._before, self._after, self._arrays = list[str](), list[str](), list[str]()
        self._results: dict[tuple[Role, int], str] = {}

    def body(self) -> list[str]:
        entries, general = self._call.source.entry_points, self._call.source.entry_points[-1]
        self._read_sizes()
        # A function of fixed size has the same arguments, less some sizes.
        passed = [
            self._argument(x, general.arguments)
            for x in general.arguments
            if x.role is not Role.SIZE
        ]
        calls: list[str] = []
        for entry in entries:
            test = " and ".join(
                f"{self._sizes[name]} == {size}" for name, size in entry.sizes.items()
            )
            listed = [*(self._sizes[each.slot.name] for each in entry.of_role(Role.SIZE)), *passed]
            if entry.takes_workspace:
                listed.append(f"np.empty({self._number(entry.workspace)}, np.{self._real}).ctypes")
            calls += [
                f"{'el' * bool(calls)}if {test or True}:",
                f"    {entry.name}({', '.join(listed)})",
            ]
        return [*self._before, *calls, *self._after, f"return {self._returned()}"]

    @property
    def _real(self) -> str:
        return str(np.finfo(self._call.source.dtype).dtype)

    def _number(self, size: sp.Expr) -> str:
        return print_expression(polynomial(size, lambda name: Symbol(self._sizes[name])))

    def _shape(self, shape: Sequence[sp.Expr]) -> str:
        return f"({''.join(f'{self._number(each)}, ' for each in shape)})"

    def _require(self, test: str, complaint: str) -> None:
        message = f"{self._interface.name}: {complaint}"
        self._before += [f"if not {test}:", f"    raise ShapeError({message!r})"]

    def _read_sizes(self) -> None:
        places: dict[str, str] = {}
        for slot, given in zip(self._interface.inputs, self._call.inputs, strict=True):
            for axis, dim in enumerate(slot.dims):
                if is_name(dim):
                    places.setdefault(self._sizes[str(dim)], f"{given.code}.shape[{axis}]")
        self._before += [f"{size} = {place}" for size, place in places.items()]
        for margin in self._interface.requirements:
            self._require(
                f"{self._number(from_dim(margin))} >= 0", f"its indexing needs {margin} >= 0"
            )

    def _argument(self, argument: Argument, every: Sequence[Argument]) -> str:
        call, role, at = self._call, argument.role, argument.position
        if role is Role.PARAMETER:
            return f"np.{self._real}(params[{at}])"
        if not argument.is_result:
            groups: dict[Role, Sequence[Given | None]] = {
                Role.INPUT: call.inputs,
                Role.TANGENT: call.tangents,
                Role.COTANGENT: call.cotangents,
            }
            return self._source(argument, given) if (given := groups[role][at]) else _NULL
        if role is Role.BLOCK:
            return self._block(argument, every)
        target = call.out[at] if call.out and role is not Role.OUTPUT_TANGENT else None
        if role is Role.GRADIENT and at not in call.wanted:
            if target:
                raise ParamError(
                    f"{self._interface.name}: out for {argument.slot.name} must be None"
                )
            return _NULL
        if self._task.is_jacobian:
            target = target and target.value
        return self._result(argument, argument.shape, target)

    def _source(self, argument: Argument, given: Given) -> str:
        slot, shape, name = argument.slot, self._shape(argument.shape), _variable(argument)
        dtype = slot.dtype_in(self._call.source.dtype)
        what = (
            f"the {argument.role.name.lower()} of " * (argument.role is not Role.INPUT) + slot.name
        )
        if slot.is_real and np.dtype(given.kind).kind == "c":
            raise DTypeError(f"{self._interface.name}: {what} must hold real numbers")
        if given.axes not in (0, len(slot.dims)):
            raise ShapeError(f"{self._interface.name}: in Numba, {what} must be one item")
        checked = "unless_wrapped" * (slot.is_integer and given.kind == np.dtype(np.uint64))
        if not given.axes:
            number = f"{checked}(np.{dtype}({given.code}{'[()]' * given.is_array}))"
            if not slot.dims:
                return f"address(cell({number}))"
            self._before.append(f"{name} = np.full({shape}, {number})")
            return f"{name}.ctypes"
        self._require(
            f"{given.code}.shape == {shape}", f"{what} must have shape {format_dims(slot.dims)}"
        )
        if given.is_contiguous and given.kind == dtype:
            self._arrays.append(given.code)
            return f"{given.code}.ctypes"
        self._before.append(
            f"{name} = np.ascontiguousarray({checked}({given.code}.astype(np.{dtype})))"
        )
        return f"{name}.ctypes"

    def _result(self, argument: Argument, shape: Sequence[sp.Expr], target: Given | None) -> str:
        key, name = (argument.role, argument.position), _variable(argument)
        dtype = argument.slot.dtype_in(self._call.source.dtype)
        empty = f"np.empty({self._shape(shape)}, np.{dtype})"
        self._results[key] = name if shape else f"{name}[0]"
        made = empty if shape else f"cell(np.{dtype}(0))"
        if target:
            where = f"{self._interface.name}: out for {argument.slot.name}"
            if not target.is_array:
                raise DTypeError(f"{where} must be an array. A parameter goes by its keyword.")
            if target.kind != dtype or target.axes != len(shape):
                raise DTypeError(f"{where} must be an array of {dtype} with {len(shape)} axes")
            if not target.is_writeable:
                raise ParamError(f"{where} is read-only")
            test, dims = (
                f"{target.code}.shape == {self._shape(shape)}",
                format_dims(tuple(map(to_dim, shape))),
            )
            self._require(test, f"out for {argument.slot.name} must have shape {dims}")
            copy = f"{target.code}[{'...' if shape else '()'}] = {self._results[key]}"
            if shape and target.is_contiguous:
                overlaps = " or ".join(f"overlap({target.code}, {x})" for x in self._arrays)
                self._before.append(f"{name}_is_apart = {overlaps or False}")
                made = f"{empty} if {name}_is_apart else {target.code}"
                copy = f"if {name}_is_apart: {copy}"
            self._after.append(copy)
            self._results[key] = target.code.replace("out", "kept")
        self._before.append(f"{name} = {made}")
        return f"{name}.ctypes" if shape else f"address({name})"

    def _block(self, block: Argument, every: Sequence[Argument]) -> str:
        """A part of an output's Jacobian, or of the Hessian, whose columns are in `wrt`'s order."""
        wanted, is_jacobian = self._call.wanted, self._task.is_jacobian
        widths = {each.column: each.shape[1] for each in every if each.role is Role.BLOCK}

        def start(position: int) -> str:
            return self._number(sp.Add(*(widths[at] for at in wanted[: wanted.index(position)])))

        whole = block if is_jacobian else block._replace(position=0)
        width = sp.Add(*widths.values())
        if (Role.BLOCK, whole.position) not in self._results:
            target = self._call.out[block.position] if self._call.out else None
            self._result(whole, (block.shape[0] if is_jacobian else width, width), target)
        top = "0" if is_jacobian else start(block.position)
        return f"{_variable(whole)}[{top}:, {start(block.column)}:].ctypes"

    def _returned(self) -> str:
        results, method, outputs = self._results, self._call.method, self._interface.outputs

        def packed(values: Sequence[str]) -> str:
            return values[0] if len(values) == 1 else f"Outputs({', '.join(values)})"

        values, tangents, blocks = (
            [results.get((role, at), "None") for at in range(len(outputs))]
            for role in (Role.OUTPUT, Role.OUTPUT_TANGENT, Role.BLOCK)
        )
        gradients = (
            results.get((Role.GRADIENT, at), "None") for at in range(len(self._interface.inputs))
        )
        listed = f"({''.join(f'{each}, ' for each in gradients)})"
        if method == "value_and_grad":
            at = next(at for at, each in enumerate(self._call.cotangents) if each)
            return f"{values[at]}{'.sum()' * bool(outputs[at].dims)}, {listed}"
        if method == "jacobian":
            pairs = zip(blocks, values, strict=True)
            return packed([x if x == "None" else f"Jacobian({x}, {y})" for x, y in pairs])
        alone = {
            "forward": packed(values),
            "jvp": f"{packed(values)}, {packed(tangents)}",
            "hessian": blocks[0],
        }
        return alone.get(method, listed)
