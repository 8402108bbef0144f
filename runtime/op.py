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
from symkern.core.manifest import Manifest
from symkern.runtime.arguments import Array, Checker, Shape
from symkern.runtime.evaluation import Evaluation, total
from symkern.runtime.jacobian import hessian, jacobians
from symkern.runtime.kernels import Kernel, KernelInfo, KernelSet
from symkern.runtime.linearized import Linearized
from symkern.runtime.outputs import pack

Wrt = int | str | Sequence[int | str] | None


def generator() -> Any:
    """The runtime's one way to SymPy and the compiler, for ``definition`` and for unpickling."""
    return importlib.import_module("symkern._building")


class Op:
    """A compiled op. Get one from ``sk.ops``, ``sk.compile`` or a generated package.

    Leading axes of the inputs are batch axes, and broadcast as in NumPy.
    """

    def __init__(self, folder: str | os.PathLike[str], package: str | None = None) -> None:
        self._folder = os.path.abspath(folder)
        self._package = package
        manifest = Manifest.read(self._folder)
        self._recipe = manifest.recipe
        self._interface, self._options = self._recipe.interface, self._recipe.options
        self._checker = Checker(self._recipe)
        self._kernels = KernelSet(self._folder, manifest)
        self.__doc__ = self.description

    def _at(self, inputs: Sequence[Any], params: dict[str, Any]) -> Evaluation:
        return Evaluation(
            self._checker, self._kernels, self._options.modes, self._checker.inputs(inputs, params)
        )

    def _pinned(self, kernel: Kernel) -> "Op":
        """This op with one kernel, so that each can be verified and timed."""
        pinned = object.__new__(Op)
        dtype, recipe = kernel.binary.dtype, self._recipe
        checker = Checker(recipe._replace(options=recipe.options._replace(dtypes=(dtype,))))
        vars(pinned).update(vars(self), _kernels=self._kernels.only(kernel), _checker=checker)
        return pinned

    def forward(self, /, *inputs: ArrayLike, out: Any = None, **params: float) -> Any:
        """The output, or a named tuple of several. `out` may overlap an input."""
        return pack(self._interface.outputs, self._at(inputs, params).value(out))

    __call__ = forward

    def jvp(
        self, /, primals: Sequence[ArrayLike], tangents: Sequence[ArrayLike | None], **params: float
    ) -> tuple[Any, Any]:
        """``(outputs, output_tangents)``. A tangent of None is zero."""
        evaluation = self._at(primals, params)
        outputs, slots = evaluation.new_outputs(), self._interface.outputs
        return pack(slots, outputs), pack(slots, evaluation.jvp(tangents, outputs))

    def vjp(
        self, /, primals: Sequence[ArrayLike], cotangents: Any, *, wrt: Wrt = None, **params: float
    ) -> tuple[Array | None, ...]:
        """The gradient for each input in that input's shape, or None if `wrt` leaves it out.

        With one output `cotangents` is an array; with several, a tuple in which None is zero.
        """
        return self._at(primals, params).vjp(self._cotangents(cotangents), wrt)

    def value_and_grad(
        self, /, *inputs: ArrayLike, wrt: Wrt = None, **params: float
    ) -> tuple[Any, tuple[Array | None, ...]]:
        """For one scalar output: its sum over the batch, and what ``vjp`` gives for that sum."""
        evaluation = self._at(inputs, params)
        cotangents, outputs = evaluation.unit_cotangents("value_and_grad"), evaluation.new_outputs()
        gradients = evaluation.vjp(cotangents, wrt, outputs)
        values = outputs[cotangents.index(1.0)]
        return total(values.reshape(-1), values.dtype)[()], gradients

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
        return self._at(primals, params).hvp(tangents, self._cotangents(cotangents), wrt)

    def _cotangents(self, given: Any) -> Any:
        return (given,) if self.num_outputs == 1 else given

    def hessian(self, /, *inputs: ArrayLike, wrt: Wrt = 0, **params: float) -> Array:
        """Of one scalar output's sum over the batch.

        It is one square block if the batch shares the inputs in `wrt`, else a block for each item.
        """
        return hessian(self._at(inputs, params), wrt)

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
        ``"reverse"``, or ``"auto"`` for the one with fewer passes.
        """
        return jacobians(self._at(inputs, params), wrt, mode)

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
