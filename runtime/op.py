"""The op interface."""

import importlib
import operator
import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from symkern.core.errors import ShapeError
from symkern.core.interface import CheckpointHint, Slot
from symkern.core.manifest import Manifest, Recipe
from symkern.runtime import tasks
from symkern.runtime.arguments import Array, Checker, Shape
from symkern.runtime.evaluation import Evaluation, require_mode
from symkern.runtime.jacobian import Jacobian, hessian, jacobians
from symkern.runtime.kernels import Kernel, KernelInfo, KernelSet
from symkern.runtime.linearized import Linearized
from symkern.runtime.outputs import pack
from symkern.runtime.shortcuts import Calls

Wrt = int | str | Sequence[int | str] | None


def generator() -> Any:
    """The runtime's one way to SymPy and the compiler, for ``definition`` and for unpickling."""
    return importlib.import_module("symkern._building")


class Op:
    """A compiled op. Get one from ``sk.ops``, ``sk.compile`` or a generated package.

    Leading axes of the inputs are batch axes, and broadcast as in NumPy.
    """

    _inside_definition = "Inside a definition, write op.definition(...) in place of op(...)."

    def __init__(self, folder: str | os.PathLike[str], package: str | None = None) -> None:
        self._folder = os.path.abspath(folder)
        self._package = package
        manifest = Manifest.read(self._folder)
        self._set_up(manifest.recipe, KernelSet(self._folder, manifest))

    def _set_up(self, recipe: Recipe, kernels: KernelSet) -> None:
        self._recipe, self._interface, self._options = recipe, recipe.interface, recipe.options
        self._checker, self._kernels = Checker(recipe, self._inside_definition), kernels
        self._call = Calls(self).call
        self.__doc__ = self.description

    def _at(self, inputs: Sequence[Any], params: dict[str, Any]) -> Evaluation:
        return Evaluation(
            self._checker, self._kernels, self._options.modes, self._checker.inputs(inputs, params)
        )

    def _require(self, mode: str) -> None:
        require_mode(self.name, self.modes, mode)

    def _pinned(self, kernel: Kernel) -> "Op":
        """This op with one kernel, so that each can be verified and timed."""
        pinned, options = object.__new__(Op), self._options._replace(dtypes=(kernel.binary.dtype,))
        vars(pinned).update(vars(self))
        pinned._set_up(self._recipe._replace(options=options), self._kernels.only(kernel))
        return pinned

    def forward(self, /, *inputs: ArrayLike, out: Any = None, **params: float) -> Any:
        """The output, or a named tuple of several. `out` may overlap an input."""
        if out is not None:
            return pack(self._interface.outputs, self._at(inputs, params).value(out))
        outputs = self._call(tasks.value, inputs, (), None, params)
        return outputs[0] if len(outputs) == 1 else pack(self._interface.outputs, outputs)

    __call__ = forward

    def jvp(
        self, /, primals: Sequence[ArrayLike], tangents: Sequence[ArrayLike | None], **params: float
    ) -> tuple[Any, Any]:
        """``(outputs, output_tangents)``. A tangent of None is zero."""
        results, slots = (
            self._call(tasks.value_and_jvp, primals, tangents, None, params),
            self._interface.outputs,
        )
        return pack(slots, results[: len(slots)]), pack(slots, results[len(slots) :])

    def vjp(
        self, /, primals: Sequence[ArrayLike], cotangents: Any, *, wrt: Wrt = None, **params: float
    ) -> tuple[Array | None, ...]:
        """The gradient for each input in that input's shape, or None if `wrt` leaves it out.

        With one output `cotangents` is an array; with several, a tuple in which None is zero.
        """
        return tuple(self._call(tasks.vjp, primals, self._cotangents(cotangents), wrt, params))

    def value_and_grad(
        self, /, *inputs: ArrayLike, wrt: Wrt = None, **params: float
    ) -> tuple[Any, tuple[Array | None, ...]]:
        """For one scalar output: its sum over the batch, and what ``vjp`` gives for that sum."""
        cotangents = self._unit_cotangents
        results = self._call(tasks.value_and_vjp, inputs, cotangents, wrt, params)
        values = results[cotangents.index(1.0)]
        value = values[()] if values.ndim == 0 else values.sum()
        return value, tuple(results[len(cotangents) :])

    @cached_property
    def _unit_cotangents(self) -> list[float | None]:
        """Those for the sum of the one output that has a derivative, a scalar."""
        slots = self._interface.outputs
        if [slot.dims for slot in slots if slot.differentiable] != [()]:
            raise ShapeError(
                f"{self.name}: value_and_grad and hessian need one scalar output with a "
                f"derivative, and the signature is {self.signature}. Use vjp or hvp."
            )
        return [1.0 if slot.differentiable else None for slot in slots]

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
        cotangents = self._cotangents(cotangents)
        self._checker.count("tangents", tangents, self._interface.inputs)
        self._checker.count("cotangents", cotangents, self._interface.outputs)
        return tuple(self._call(tasks.hvp, primals, (*cotangents, *tangents), wrt, params))

    def _cotangents(self, given: Any) -> Any:
        return (given,) if len(self._interface.outputs) == 1 else given

    def hessian(self, /, *inputs: ArrayLike, wrt: Wrt = 0, **params: float) -> Array:
        """Of one scalar output's sum over the batch.

        It is one square block if the batch shares the inputs in `wrt`, else a block for each item.
        """
        self._require("hvp")
        return hessian(self._at(inputs, params), self._unit_cotangents, wrt)

    def linearize(
        self, /, *inputs: ArrayLike, checkpoint: str = "auto", **params: float
    ) -> Linearized:
        """The value, with ``jvp`` and ``vjp`` at these inputs.

        ``"retain"`` keeps the intermediate values, ``"replay"`` only the inputs, and
        ``"auto"`` follows ``checkpoint_hint``.
        """
        return Linearized(self._at(inputs, params), checkpoint)

    def jacobian(
        self, /, *inputs: ArrayLike, wrt: Wrt = 0, mode: str = "auto", **params: float
    ) -> Any:
        """A Jacobian, or a named tuple with one for each output (None for an auxiliary one).

        A list for `wrt` puts those inputs' columns side by side. `mode` is ``"forward"``,
        ``"reverse"``, or ``"auto"`` for the one with fewer passes. A small op of fixed size
        has one kernel for the whole Jacobian, which serves every mode that it was built for.
        """
        option, slots = (
            (tuple(wrt) if isinstance(wrt, list) else wrt, mode),
            self._interface.outputs,
        )
        results = self._call(self._jacobians, inputs, (), option, params)
        pairs = zip(results[len(slots) :], results, strict=False)
        return pack(slots, [None if array is None else Jacobian(array, y) for array, y in pairs])

    _jacobians = staticmethod(jacobians)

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
        _, _, dtype, shapes, _ = self._checker.inputs(inputs, {})
        return self._kernels.choose(dtype.name, shapes.sizes, prod(shapes.batch)).info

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
        return tuple(map(np.dtype, self._options.dtypes))

    @property
    def sizes(self) -> tuple[dict[str, int], ...]:
        """The sizes that have fixed-size kernels."""
        return tuple(map(dict, self._options.sizes))

    @property
    def modes(self) -> tuple[str, ...]:
        return self._options.modes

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
        return generator().definition_of(self._recipe, self._package)

    def __reduce__(self) -> tuple[Any, ...]:
        from symkern.runtime.pickling import restore  # It imports this module.

        return restore, (self._recipe.to_json(), self._package, self._folder)

    def __repr__(self) -> str:
        return f"<Op {self.name} {self.signature}>"
