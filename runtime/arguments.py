"""Checks and converts what a caller passes: arrays, shapes, dtypes, parameters and `wrt`."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import takewhile, zip_longest
from math import prod
from numbers import Integral, Real
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from symkern.core.errors import DTypeError, ParamError, ShapeError, choices
from symkern.core.interface import Interface, Mode, Sizes, Slot, format_sizes
from symkern.core.manifest import Recipe
from symkern.core.signature import evaluate, format_dims, is_name, names_in
from symkern.runtime.memory import copy_of, require_countable
from symkern.runtime.requests import Request
from symkern.runtime.taken import Taken, as_index

Array = NDArray[Any]
Argument = Array | Taken
Shape = tuple[int, ...]

WEAK_TYPES = (bool, int, float, complex)
_READABLE = {"e": "float32", "g": "float64", "G": "complex128"}


class Shapes(NamedTuple):
    """What the shapes of a call's inputs imply."""

    sizes: Sizes
    batch: Shape
    inputs: tuple[Shape, ...]
    """Of one item of each."""
    outputs: tuple[Shape, ...]

    def shared(self, inputs: Sequence[Any]) -> tuple[int, ...]:
        """The positions of the inputs that are one item for a batch of several."""
        own = (
            x.shape[: len(x.shape) - len(item)] for x, item in zip(inputs, self.inputs, strict=True)
        )
        return tuple(at for at, batch in enumerate(own) if prod(batch) == 1 < prod(self.batch))


class Inputs(NamedTuple):
    """The checked inputs of one call."""

    arrays: list[Argument]
    params: list[Array]
    dtype: np.dtype[Any]
    shapes: Shapes
    interface: Interface
    """The one for this dtype."""

    def gathered(self) -> list[Array]:
        """For what does not go through the driver."""
        return list(map(np.asarray, self.arrays))


def broadcast_shapes(*shapes: Shape) -> Shape:
    """As NumPy's, which takes only 32 axes, and reports a huge shape as a mismatch."""
    lengths = []
    for axis in zip_longest(*map(reversed, shapes), fillvalue=1):
        (length,) = set(axis) - {1} or {1}  # A ValueError if they differ.
        lengths.append(length)
    return tuple(reversed(lengths))


def _as_numbers(value: Any) -> Array:
    return np.asarray(float(value) if type(value) is int else value)


class Checker:
    """The checks for one op. Every message names the op and the argument."""

    def __init__(self, recipe: Recipe, inside_definition: str) -> None:
        self._inside_definition = inside_definition
        self.interface = interface = recipe.interface
        self._interfaces = recipe.interfaces
        self._name = interface.name
        self._built = list(map(np.dtype, recipe.options.dtypes))
        self._defaults = {name: np.array(value) for name, value in interface.params.items()}
        self.bind = lru_cache(maxsize=256)(self._bind)
        self.dtype_for = lru_cache(maxsize=64)(self._choose_dtype)

    def inputs(self, values: Sequence[Any], params: Mapping[str, Any]) -> Inputs:
        slots = self.interface.inputs
        self.count("inputs", values, slots)
        arrays = list(map(self.input, slots, values))
        kinds: list[Any] = [
            type(value) if type(value) in WEAK_TYPES else array.dtype
            for value, array in zip(values, arrays, strict=True)
        ]
        dtype, interface = self.dtype_for(*kinds)
        shapes = self.bind(*[array.shape for array in arrays])
        arrays = list(map(self._readable, arrays))
        return Inputs(arrays, self.params(params), dtype, shapes, interface)

    def interface_for(self, dtype: np.dtype[Any]) -> Interface:
        return self._interfaces["complex" if dtype.kind == "c" else "real"]

    def count(self, what: str, values: Any, slots: Sequence[Slot]) -> None:
        if isinstance(values, (tuple, list)) and len(values) == len(slots):
            return
        names = ", ".join(slot.name for slot in slots)
        expected = f"{len(slots)} {what if len(slots) > 1 else what[:-1]} ({names})"
        if isinstance(values, (tuple, list)):
            raise ShapeError(f"{self._name}: expected {expected}, got {len(values)}")
        raise ShapeError(
            f"{self._name}: expected a tuple of {expected}, got {type(values).__name__}"
        )

    def input(self, slot: Slot, value: Any) -> Argument:
        if not slot.is_integer:
            return self.array(slot.name, value)
        if type(value) is int and not -(2**63) <= value < 2**63:
            raise DTypeError(f"{self._name}: {slot.name} does not fit in 64 bits")
        return self.array(slot.name, np.array(value) if type(value) is int else value)

    def array(self, name: str, value: Any) -> Argument:
        if type(value) is not Taken:
            return self._numbers(name, value)
        index = self._convert(f"the index of {name}", value.index, as_index)
        table = self._numbers(f"the table of {name}", value.table)
        return Taken(table, index).checked(self._name, name)

    def _numbers(self, name: str, value: Any) -> Array:
        array = value if type(value) is np.ndarray else self._convert(name, value, _as_numbers)
        if array.dtype.kind not in "fiubc":
            self._refuse_symbolic(name, array.flat if array.dtype == object else ())
            found = array.dtype if array.dtype != object or array.ndim else type(value).__name__
            raise DTypeError(f"{self._name}: {name} must hold numbers, got {found}")
        return array

    def _convert(self, name: str, value: Any, convert: Callable[[Any], Array]) -> Array:
        masked = sys.modules.get("numpy.ma")
        if masked and isinstance(value, masked.MaskedArray):
            raise DTypeError(
                f"{self._name}: {name} is a masked array, whose mask would be lost. "
                "Fill it first, as with .filled(np.nan)."
            )
        self._refuse_symbolic(name, [value])
        try:
            return convert(value)
        except ValueError as error:
            raise ShapeError(f"{self._name}: {name} is not a rectangular array: {error}") from error
        except (TypeError, OverflowError, RuntimeError) as error:
            raise DTypeError(f"{self._name}: cannot convert {name} to an array: {error}") from error

    def _readable(self, array: Argument) -> Argument:
        """The driver converts every dtype on the fly but half and extended precision."""
        if isinstance(array, Taken):
            return Taken(self._readable(array.table), array.index)
        if array.dtype.char not in _READABLE:
            return array
        with np.errstate(over="ignore"):
            return copy_of(self._name, array, np.dtype(_READABLE[array.dtype.char]))

    def _refuse_symbolic(
        self, name: str, values: Iterable[Any], error: type[Exception] = DTypeError
    ) -> None:
        if any(hasattr(value, "free_symbols") for value in values):
            raise error(
                f"{self._name}: {name} is a SymPy value, but compiled code runs on numbers only. "
                f"{self._inside_definition}"
            )

    def _choose_dtype(self, *kinds: Any) -> tuple[np.dtype[Any], Interface]:
        for slot, kind in zip(self.interface.inputs, kinds, strict=True):
            if slot.is_integer and np.dtype(kind).kind not in "iub":
                raise DTypeError(
                    f"{self._name}: {slot.name} must hold integers, got {np.dtype(kind)}. "
                    "Convert it with .astype(int)."
                )
            if slot.is_real and np.dtype(kind).kind == "c":
                cure = (
                    "It is listed in `real`"
                    if "complex" in self._interfaces
                    else "The op has no complex dtype"
                )
                raise DTypeError(
                    f"{self._name}: {slot.name} must hold real numbers, "
                    f"got {np.dtype(kind)}. {cure}."
                )
        pairs = [x for x in zip(self.interface.inputs, kinds, strict=True) if not x[0].is_integer]
        asked = np.result_type(
            *(kind(0) if isinstance(kind, type) else kind for _, kind in pairs), 0
        )
        asked = asked if asked.kind in "fc" else np.dtype(np.float64)
        for dtype in self._built:
            if np.can_cast(asked, dtype) or (not pairs and dtype is self._built[-1]):
                return dtype, self.interface_for(dtype)
        found = ", ".join(
            f"{slot.name} is {getattr(kind, '__name__', kind)}" for slot, kind in pairs
        )
        raise DTypeError(
            f"{self._name}: built for {', '.join(map(str, self._built))}, but the inputs need "
            f"{asked} ({found}). Cast them, or build the op for more dtypes."
        )

    def _bind(self, *shapes: Shape) -> Shapes:
        interface = self.interface
        sizes: dict[str, int] = {}
        batches = {}
        pairs = list(zip(interface.inputs, shapes, strict=True))
        for slot, shape in pairs:
            split = len(shape) - len(slot.dims)
            if split < 0:
                self._refuse_shape(slot, shape, sizes)
            batches[slot.name] = shape[:split]
            for dim, size in zip(slot.dims, shape[split:], strict=True):
                if is_name(dim):
                    sizes.setdefault(str(dim), size)
        for slot, shape in pairs:
            if shape[len(batches[slot.name]) :] != tuple(evaluate(dim, sizes) for dim in slot.dims):
                self._refuse_shape(slot, shape, sizes)
        for margin in interface.requirements:
            if evaluate(margin, sizes) < 0:
                raise ShapeError(
                    f"{self._name}: its indexing needs {margin} >= 0, got {format_sizes(sizes)}"
                    + ". max, min and interp need an entry too." * (0 in sizes.values())
                )
        inputs, outputs = (
            tuple(tuple(evaluate(dim, sizes) for dim in slot.dims) for slot in slots)
            for slots in (interface.inputs, interface.outputs)
        )
        return Shapes(sizes, self._broadcast(batches), inputs, outputs)

    def _refuse_shape(self, slot: Slot, shape: Shape, sizes: Sizes) -> NoReturn:
        """With the sizes that other inputs have set."""
        others = takewhile(slot.__ne__, self.interface.inputs)
        earlier = {dim for other in others for dim in other.dims}
        names = (x for dim in slot.dims for x in names_in(dim) if x in earlier or not is_name(dim))
        known = {name: sizes[name] for name in names if name in sizes}
        given = f" with {format_sizes(known)}" if known else ""
        raise ShapeError(
            f"{self._name}: {slot.name} must have shape (...,{format_dims(slot.dims)[1:]}"
            f"{given}, got {shape}"
        )

    def _broadcast(self, batches: Mapping[str, Shape]) -> Shape:
        distinct = set(batches.values())
        try:
            return distinct.pop() if len(distinct) == 1 else broadcast_shapes(*distinct)
        except ValueError:
            found = ", ".join(f"{batch} of {name}" for name, batch in batches.items())
            raise ShapeError(f"{self._name}: the batch shapes do not broadcast: {found}") from None

    def params(self, given: Mapping[str, Any]) -> list[Array]:
        params = self._defaults.copy()
        for name, value in given.items():
            if name == "out":
                raise ParamError(f"{self._name}: only a call, vjp and jacobian take out")
            if name not in params:
                raise ParamError(
                    f"{self._name}: unknown parameter {name!r}. {choices(name, params)}"
                )
            number = value[()] if type(value) is np.ndarray else value
            if not isinstance(number, (Real, np.bool_)):
                self._refuse_symbolic(f"the parameter {name}", [number], ParamError)
                raise ParamError(
                    f"{self._name}: the parameter {name} must be a real scalar, "
                    f"got {type(value).__name__}"
                )
            try:
                params[name] = np.array(float(number))
            except OverflowError as error:
                raise ParamError(f"{self._name}: the parameter {name}: {error}") from None
        return list(params.values())

    def seeds(
        self, request: Request, inputs: Inputs, cotangents: Any, tangents: Any
    ) -> tuple[list[Argument | None], list[Argument | None]]:
        """The cotangents and the tangents that the request takes, with whole items."""
        mode, interface, shapes = request.mode, inputs.interface, inputs.shapes
        batches, pulled, pushed = {"the inputs": shapes.batch}, [], []
        if mode.takes_cotangents and not request.is_jacobian:
            self.count("cotangents", cotangents, interface.outputs)
            pulled = [
                self._seed("cotangent", *each, batches)
                for each in zip(interface.outputs, cotangents, shapes.outputs, strict=True)
            ]
        if mode.takes_tangents and not request.is_matrix:
            self.count("tangents", tangents, interface.inputs)
            described = zip(interface.inputs, tangents, shapes.inputs, inputs.arrays, strict=True)
            pushed = [
                self._seed("tangent", slot, value, item, batches, x)
                for slot, value, item, x in described
            ]
        self._broadcast(batches)
        return pulled, pushed

    def _seed(
        self,
        what: str,
        slot: Slot,
        value: Any,
        item: Shape,
        batches: dict[str, Shape],
        primal: Argument | None = None,
    ) -> Argument | None:
        """It adds its batch to `batches`. A taken input's tangent has a whole table for an item."""
        if value is None or not slot.differentiable:
            return None
        name, inner = f"the {what} of {slot.name}", tuple[int, ...]()
        seed, whole = self._readable(self.array(name, value)), str(batches["the inputs"] + item)
        if slot.is_real and seed.dtype.kind == "c":
            raise DTypeError(f"{self._name}: {name} must hold real numbers, got {seed.dtype}")
        if isinstance(primal, Taken) and not isinstance(seed, Taken):
            inner, item = primal.shape[: len(primal.shape) - len(item)], primal.table.shape
            whole = f"its table's shape {item}"
        batch = seed.shape[: max(len(seed.shape) - len(item), 0)]
        batches[name] = batch + inner
        if seed.shape == batch + item:
            return seed
        if isinstance(seed, Taken):
            raise ShapeError(f"{self._name}: {name} must end in the shape {item}, got {seed.shape}")
        require_countable(self._name, name, batch + item)
        try:
            return np.broadcast_to(seed, batch + item)
        except ValueError:
            raise ShapeError(
                f"{self._name}: {name} must broadcast to {whole}, got {seed.shape}"
            ) from None

    def out(self, request: Request, out: Any) -> list[Array | None]:
        """An array or None for each result. Planning checks their shapes and dtypes."""
        slots = self.interface.inputs if request.mode is Mode.VJP else self.interface.outputs
        slots = self.interface.outputs * 2 if request.is_jacobian else slots
        arrays = out if isinstance(out, (tuple, list)) or len(slots) > 1 else (out,)
        self.count("out arrays", arrays, slots)
        for slot, array in zip(slots, arrays, strict=True):
            where = f"{self._name}: out" + f" for {slot.name}" * (len(slots) > 1)
            if array is None:
                continue
            if not isinstance(array, np.ndarray) or hasattr(array, "mask"):
                raise DTypeError(f"{where} must be a plain NumPy array, got {type(array).__name__}")
            if not array.flags.writeable:
                raise ParamError(f"{where} is read-only")
        return list(arrays)

    def wrt(self, wrt: Any) -> tuple[int, ...]:
        """The positions that `wrt` names. None is every input that has a derivative."""
        slots = self.interface.inputs
        if wrt is None:
            return tuple(at for at, slot in enumerate(slots) if slot.differentiable)
        names = [slot.name for slot in slots]
        positions = []
        for each in wrt if isinstance(wrt, (tuple, list, range)) else [wrt]:
            if isinstance(each, str) and each in names:
                positions.append(names.index(each))
            elif (
                isinstance(each, Integral)
                and not isinstance(each, bool)
                and -len(names) <= int(each) < len(names)
            ):
                positions.append(int(each) % len(names))
            else:
                raise ParamError(
                    f"{self._name}: wrt={each!r} is not an input. {choices(each, names)}"
                )
            if not slots[positions[-1]].differentiable:
                raise ParamError(
                    f"{self._name}: wrt names {names[positions[-1]]}, which is "
                    f"{'an integer' if slots[positions[-1]].is_integer else 'nondiff'}"
                )
        return tuple(positions)

    def option(self, name: str, value: Any, known: Sequence[str]) -> None:
        if not isinstance(value, str) or value not in known:
            raise ParamError(f"{self._name}: unknown {name} {value!r}. {choices(value, known)}")
