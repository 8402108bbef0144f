"""The op interface."""

import importlib
import json
import operator
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from math import prod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from symkern.core.errors import BuildError, ShapeError
from symkern.core.interface import CheckpointHint, Mode, Slot
from symkern.core.manifest import Json, Manifest, Recipe, check_format
from symkern.runtime.arguments import Array, Checker, Shape
from symkern.runtime.engine import Engine
from symkern.runtime.hooks import explainer, generator, on_dask
from symkern.runtime.jacobian import Jacobian
from symkern.runtime.kernels import Kernel, KernelInfo, KernelSet, Need
from symkern.runtime.linearized import Linearized
from symkern.runtime.on_demand import DeferredKernels
from symkern.runtime.outputs import pack
from symkern.runtime.requests import (
    HESSIAN,
    HVP,
    JACOBIANS,
    VALUE,
    VALUE_AND_JVP,
    VALUE_AND_VJP,
    VJP,
)

Wrt = int | str | Sequence[int | str] | None

_BUILT_IN_PACKAGE = "symkern.generated"


class Op:
    """A compiled op. Get one from ``sk.ops``, ``sk.jit``, ``sk.compile`` or a generated package.

    Leading axes of the inputs are batch axes, and broadcast as in NumPy.
    """

    _inside_definition = "Inside a definition, write op.definition(...) in place of op(...)."

    def __init__(self, folder: str | os.PathLike[str], package: str | None = None) -> None:
        self._folder, self._package = os.path.abspath(folder), package
        manifest = Manifest.read(self._folder)
        kernels = KernelSet.read(self._folder, manifest)
        if package == _BUILT_IN_PACKAGE and manifest.is_deferred:
            kernels = DeferredKernels(kernels, lambda: self._blueprint)
        self._set_up(manifest.recipe, kernels)

    def _set_up(self, recipe: Recipe, kernels: KernelSet) -> None:
        self._checker = Checker(recipe, self._inside_definition)
        self._engine = Engine(self, recipe, self._checker, kernels, on_dask)
        self._interface, self._call = self._engine.interface, self._engine.call
        self.__doc__ = self.description

    def forward(self, /, *inputs: ArrayLike, out: Any = None, **params: float) -> Any:
        """The output, or a named tuple of several. `out` may overlap an input."""
        outputs = self._call(VALUE, inputs, params, (), (), None, out)
        return outputs[0] if len(outputs) == 1 else pack(self._interface.outputs, outputs)

    __call__ = forward

    def jvp(
        self, /, primals: Sequence[ArrayLike], tangents: Sequence[ArrayLike | None], **params: float
    ) -> tuple[Any, Any]:
        """``(outputs, output_tangents)``. A tangent of None is zero."""
        results = self._call(VALUE_AND_JVP, primals, params, (), tangents)
        slots = self._interface.outputs
        return pack(slots, results[: len(slots)]), pack(slots, results[len(slots) :])

    def vjp(
        self,
        /,
        primals: Sequence[ArrayLike],
        cotangents: Any,
        *,
        wrt: Wrt = None,
        out: Any = None,
        **params: float,
    ) -> tuple[Array | None, ...]:
        """The gradient for each input in that input's shape, or None if `wrt` leaves it out.

        With one output `cotangents` is an array; with several, a tuple in which None is zero.
        `out` has an array or None for each input.
        """
        return tuple(self._call(VJP, primals, params, self._cotangents(cotangents), (), wrt, out))

    def value_and_grad(
        self, /, *inputs: ArrayLike, wrt: Wrt = None, **params: float
    ) -> tuple[Any, tuple[Array | None, ...]]:
        """For one scalar output: its sum over the batch, and what ``vjp`` gives for that sum."""
        cotangents = self._unit_cotangents
        results = self._call(VALUE_AND_VJP, inputs, params, cotangents, (), wrt)
        values = results[cotangents.index(1.0)]
        value = values[()] if values.ndim == 0 else values.sum()
        return value, tuple(results[len(cotangents) :])

    @property
    def _objectives(self) -> list[int]:
        """The outputs that may be meant where a method takes just one."""
        return [at for at, slot in enumerate(self._interface.outputs) if slot.differentiable]

    @cached_property
    def _unit_cotangents(self) -> list[float | None]:
        """Those for the sum of the one output that has a derivative, a scalar."""
        slots = self._interface.outputs
        if [slots[at].dims for at in self._objectives] != [()]:
            raise ShapeError(
                f"{self.name}: value_and_grad and hessian need one scalar output with a "
                f"derivative, and the signature is {self.signature}. Use vjp or hvp."
            )
        return [1.0 if at in self._objectives else None for at in range(len(slots))]

    def hvp(
        self,
        /,
        primals: Sequence[ArrayLike],
        tangents: Sequence[ArrayLike | None],
        cotangents: Any,
        *,
        wrt: Wrt = None,
        **params: float,
    ) -> tuple[Array | None, ...]:
        """The derivative of ``vjp(primals, cotangents, wrt=wrt)`` along the tangents."""
        return tuple(self._call(HVP, primals, params, self._cotangents(cotangents), tangents, wrt))

    def _cotangents(self, given: Any) -> Any:
        return (given,) if len(self._interface.outputs) == 1 else given

    def hessian(self, /, *inputs: ArrayLike, wrt: Wrt = 0, **params: float) -> Array:
        """Of one scalar output's sum over the batch.

        It is one square block if the batch shares the inputs in `wrt`, else a block for each item.
        """
        self._engine.kernels.require(Mode.HVP)
        hessian: Array = self._call(HESSIAN, inputs, params, self._unit_cotangents, (), wrt)[0]
        return hessian

    def linearize(
        self, /, *inputs: ArrayLike, checkpoint: str = "auto", **params: float
    ) -> Linearized:
        """The value, with ``jvp`` and ``vjp`` at these inputs.

        ``"retain"`` keeps the intermediate values, ``"replay"`` only the inputs, and
        ``"auto"`` follows ``checkpoint_hint``.
        """
        return Linearized(self._engine, inputs, params, checkpoint)

    def jacobian(
        self,
        /,
        *inputs: ArrayLike,
        wrt: Wrt = 0,
        mode: str = "auto",
        out: Any = None,
        **params: float,
    ) -> Any:
        """A Jacobian, or a named tuple with one for each output (None for an auxiliary one).

        A list for `wrt` puts those inputs' columns side by side. `mode` is ``"forward"``,
        ``"reverse"``, or ``"auto"`` for the one with fewer passes. A small op of fixed size
        has one kernel for the whole Jacobian, which serves every mode that it was built for.
        `out` has None, an array or an earlier Jacobian for each output.
        """
        if type(mode) is not str or mode not in JACOBIANS:
            self._checker.option("mode", mode, list(JACOBIANS))
        slots, targets = self._interface.outputs, None if out is None else self._targets(out)
        results = self._call(JACOBIANS[mode], inputs, params, (), (), wrt, targets)
        pairs = zip(results[len(slots) :], results, strict=False)
        return pack(slots, [None if array is None else Jacobian(array, y) for array, y in pairs])

    def _targets(self, out: Any) -> list[Any]:
        """From the `out` of ``jacobian``: where the outputs go, and then their Jacobians."""
        slots = self._interface.outputs
        out = out if isinstance(out, (tuple, list)) or len(slots) > 1 else (out,)
        self._checker.count("out arrays", out, slots)
        targets = [*[None] * len(out), *out]
        for at, each in enumerate(out):
            if isinstance(each, Jacobian):
                targets[at], targets[len(out) + at] = each.value, each.array
        return targets

    def explain(
        self, /, *inputs: ArrayLike, mode: str = "forward", wrt: Wrt = None, **params: float
    ) -> str | None:
        """Where the first result that is not finite comes from, or None if all are finite.

        `mode` is one of the op's modes, ``"jacobian"`` or ``"hessian"``. This imports SymPy.
        """
        text: str | None = explainer().explain(
            self, lambda: self._blueprint, self._checker, inputs, mode, wrt, params
        )
        return text

    def output_shapes(self, *input_shapes: Iterable[int]) -> tuple[Shape, ...]:
        """The shape of each output, for inputs of these shapes."""
        slots = self._interface.inputs
        self._checker.count("input shapes", input_shapes, slots)
        shapes = self._checker.bind(*map(self._shape, slots, input_shapes))
        return tuple(shapes.batch + item for item in shapes.outputs)

    def _shape(self, slot: Slot, lengths: Any) -> Shape:
        try:
            shape = tuple(map(operator.index, lengths))
            if min(shape, default=0) >= 0:
                return shape
        except TypeError:
            pass
        raise ShapeError(
            f"{self.name}: the shape of {slot.name} must be a tuple of lengths, got {lengths!r}"
        )

    def validate_inputs(self, /, *inputs: ArrayLike, **params: float) -> None:
        """Raise what a call with these arguments would, without running a kernel."""
        self._checker.inputs(inputs, params)

    def kernel_for(self, *inputs: ArrayLike) -> KernelInfo:
        """Which kernel a call with these inputs runs."""
        arrays, _, dtype, shapes, _ = self._checker.inputs(inputs, {})
        need = Need(dtype.char, Mode.FORWARD, shared=shapes.shared(arrays))
        return self._engine.kernels.choose(need, shapes.sizes, prod(shapes.batch)).info

    @property
    def name(self) -> str:
        return self._interface.name

    @property
    def description(self) -> str:
        return self._interface.description

    @property
    def signature(self) -> str:
        return str(self._interface.signature)

    @property
    def params(self) -> dict[str, float]:
        """Each parameter's default."""
        return dict(self._interface.params)

    @property
    def dtypes(self) -> tuple[np.dtype[Any], ...]:
        return tuple(map(np.dtype, self._engine.options.dtypes))

    @property
    def sizes(self) -> tuple[dict[str, int], ...]:
        """The sizes that have fixed-size kernels."""
        return tuple(map(dict, self._engine.options.sizes))

    @property
    def modes(self) -> tuple[str, ...]:
        return self._engine.options.modes

    @property
    def num_inputs(self) -> int:
        return len(self._interface.inputs)

    @property
    def num_outputs(self) -> int:
        return len(self._interface.outputs)

    @property
    def input_schema(self) -> tuple[Slot, ...]:
        return self._interface.inputs

    @property
    def output_schema(self) -> tuple[Slot, ...]:
        return self._interface.outputs

    @property
    def supports_autograd(self) -> bool:
        """Whether it has a derivative kernel, and an input and an output that have derivatives."""
        sides = (self.input_schema, self.output_schema)
        return len(self.modes) > 1 and all(
            any(slot.differentiable for slot in side) for side in sides
        )

    @property
    def checkpoint_hint(self) -> CheckpointHint:
        return self._interface.checkpoint_hint

    @property
    def dot_label(self) -> str:
        """The op's label in a Graphviz graph."""
        return self.name

    @cached_property
    def definition(self) -> Any:
        """The Definition that the op was built from. This imports SymPy."""
        return generator().Definition(self._blueprint)

    @cached_property
    def _blueprint(self) -> Any:
        """Unlike `definition`, it is out of reach of ``defjvp``."""
        return generator().read(self._engine.recipe, self._package == _BUILT_IN_PACKAGE)

    def __copy__(self) -> Self:
        """An op never changes, and the way through a pickle would lose its source."""
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (self._engine.recipe.to_json(), self._package, self._folder)

    def __repr__(self) -> str:
        return f"<Op {self.name} {self.signature}>"


def engine_of(op: Op) -> Engine:
    return op._engine


def objectives_of(op: Op) -> list[int]:
    return op._objectives


def unit_cotangents_of(op: Op) -> list[float | None]:
    return op._unit_cotangents


def blueprint_behind(op: Op) -> Any:
    return op._blueprint


def is_from_a_package(op: Op) -> bool:
    return vars(op).get("_package") is not None


def built_from(blueprint: Any, folder: os.PathLike[str]) -> Op:
    """An op that has what the stored form lacks: its source, and its callable domains."""
    op = Op(folder)
    op._blueprint = blueprint
    return op


def pinned(op: Op, kernel: Kernel) -> Op:
    """The op with one kernel, so that each can be verified and timed."""
    other, engine = object.__new__(Op), op._engine
    options = engine.options._replace(dtypes=(kernel.binary.dtype,))
    vars(other).update(vars(op))
    other._set_up(engine.recipe._replace(options=options), engine.kernels.only(kernel))
    return other


def restore(stored: Json, package: str | None, folder: str) -> Op:
    """A pickled op: from its package, from the folder that it was built in, or else compiled anew.

    Pickles refer to this function, so its name and arguments stay.
    """
    recipe = Recipe.from_json(check_format(stored, "the pickled op"))
    if package:
        with suppress(ImportError, AttributeError, BuildError):
            op = getattr(importlib.import_module(package), recipe.interface.name)
            # A built-in op stays itself across releases, even if its program is improved.
            if isinstance(op, Op) and (package == _BUILT_IN_PACKAGE or op._engine.recipe == recipe):
                return op
    return _find_or_build(json.dumps(stored), folder)


@lru_cache(maxsize=64)
def _find_or_build(stored: str, folder: str) -> Op:
    """Cached, since a worker process may get an op again with every task."""
    recipe = Recipe.from_json(json.loads(stored))
    with suppress(BuildError):
        op = Op(folder)
        if op._engine.recipe == recipe and op._engine.kernels.is_loadable():
            return op
    return Op(generator().rebuild(recipe))
