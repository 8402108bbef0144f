"""A whole batch as one function of a flat vector, with sparse derivatives."""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from symkern.core.errors import DTypeError, ParamError, ShapeError
from symkern.core.interface import Mode
from symkern.runtime.arguments import WEAK_TYPES, Array
from symkern.runtime.memory import require_room
from symkern.runtime.op import Op, Wrt, engine_of, objectives_of, unit_cotangents_of
from symkern.runtime.patterns import Nodes, Pattern, pattern_of, places_in_a_vector
from symkern.runtime.requests import HESSIAN, JACOBIANS, Request, Sparse
from symkern.runtime.unknowns import Unknowns

_JACOBIAN = JACOBIANS["auto"]._replace(with_value=False)
_PLACE_OF_A_SCALAR = places_in_a_vector(Nodes.single())


class Assembly:
    """A call of an op as a function of a vector x: the arrays of the inputs in `wrt`, end to end.

    A table that is taken twice counts once. The other inputs are read at each call, so they can
    be updated in place.
    """

    def __init__(self, op: Op, /, *inputs: Any, wrt: Wrt, **params: float) -> None:
        if not isinstance(op, Op):
            raise ParamError(
                f"Assembly: expected an op, got {type(op).__name__}. "
                "A definition becomes one by sk.jit or sk.compile."
            )
        self._op, self._engine, self._params = op, engine_of(op), params
        checked = self._engine.checker.inputs(inputs, params)
        self._wanted = wanted = self._engine.checker.wrt(wrt)
        if not wanted or len(set(wanted)) < len(wanted):
            raise ParamError(f"{op.name}: wrt must name at least one input, and none twice")
        if len(objectives := objectives_of(op)) != 1:
            raise ShapeError(
                f"{op.name}: Assembly needs one output with a derivative, and the signature is "
                f"{op.signature}. Stack the outputs into one, or mark the others sy.auxiliary."
            )
        (self._output,), interface = objectives, checked.interface
        for slot in (interface.outputs[self._output], *(interface.inputs[at] for at in wanted)):
            if not slot.is_real:
                raise DTypeError(
                    f"{op.name}: Assembly needs a real output and real unknowns, but {slot.name} "
                    "is complex. Define the op on the real and imaginary parts."
                )
        self._unknowns, self._shapes = Unknowns(inputs, checked, wanted), checked.shapes
        self._others = {at: value for at, value in enumerate(inputs) if at not in wanted}
        self._given_shapes = [each.shape for each in checked.arrays]

    @property
    def x0(self) -> Array:
        """The unknowns' given values, as a new vector."""
        return self._unknowns.given.copy()

    def split(self, x: ArrayLike) -> tuple[Array, ...]:
        """A vector as views in the shapes of the unknowns' arrays."""
        return self._unknowns.split(self._vector(x))

    def value(self, x: ArrayLike) -> Array:
        """The output that has a derivative, flattened."""
        outputs = self._op(*self._inputs(x), **self._params)
        output: Array = outputs if self._op.num_outputs == 1 else outputs[self._output]
        return output.reshape(-1)

    def jacobian(self, x: ArrayLike) -> scipy.sparse.csr_array:
        """Of ``value``."""
        pattern = self._rectangle
        (entries,) = self._sums(_JACOBIAN, x, [pattern.places], [len(pattern.indices)])
        return self._matrix(scipy.sparse.csr_array, entries, pattern)

    def normal_equations(self, x: ArrayLike) -> tuple[Any, Array, scipy.sparse.csc_array]:
        """``(½‖r‖², Jᵀr, JᵀJ)`` for r = ``value(x)``. The matrix has both triangles."""
        pattern = self._square
        places = [_PLACE_OF_A_SCALAR, self._places_in_gradient, pattern.places]
        counts = [1, self._unknowns.size, len(pattern.indices)]
        squared_norm, gradient, entries = self._sums(_JACOBIAN, x, places, counts)
        return squared_norm[0] / 2, gradient, self._matrix(scipy.sparse.csc_array, entries, pattern)

    def value_and_grad(self, x: ArrayLike) -> tuple[Any, Array]:
        """For a scalar output: its sum over the batch, and that sum's gradient."""
        value, gradients = self._op.value_and_grad(
            *self._inputs(x), wrt=self._wanted, **self._params
        )
        return value, self._unknowns.joined(gradients, value.dtype)

    def hessian(self, x: ArrayLike) -> scipy.sparse.csc_array:
        """Of the same sum."""
        self._engine.kernels.require(Mode.HVP)
        cotangents, pattern = unit_cotangents_of(self._op), self._square
        (entries,) = self._sums(HESSIAN, x, [pattern.places], [len(pattern.indices)], cotangents)
        return self._matrix(scipy.sparse.csc_array, entries, pattern)

    def explain(self, x: ArrayLike, mode: str = "forward") -> str | None:
        """``Op.explain`` at the inputs that x stands for."""
        return self._op.explain(*self._inputs(x), mode=mode, wrt=self._wanted, **self._params)

    def _vector(self, x: ArrayLike) -> Array:
        vector, size = np.asarray(self._engine.checker.array("x", x)), self._unknowns.size
        if vector.shape != (size,):
            raise ShapeError(f"{self._op.name}: x must have shape ({size},), got {vector.shape}")
        if vector.dtype.kind == "c":
            raise DTypeError(f"{self._op.name}: x must hold real numbers, got {vector.dtype}")
        return vector

    def _inputs(self, x: ArrayLike) -> list[Any]:
        inputs = self._unknowns.arguments(self._vector(x))
        inputs |= {at: self._current(at) for at in self._others}
        return [inputs[at] for at in range(len(inputs))]

    def _current(self, position: int) -> Any:
        """An input outside `wrt`, which must still have the shape that the pattern is for."""
        value, slot = self._others[position], self._op.input_schema[position]
        if type(value) in WEAK_TYPES:
            return value
        array = self._engine.checker.input(slot, value)
        if array.shape != (shape := self._given_shapes[position]):
            raise ShapeError(
                f"{self._op.name}: {slot.name} had the shape {shape}, and now has {array.shape}. "
                "Make a new Assembly."
            )
        return array

    def _sums(
        self,
        request: Request,
        x: ArrayLike,
        places: list[Array],
        counts: list[int],
        cotangents: Sequence[Any] = (),
    ) -> list[Array]:
        sparse = Sparse(self._output, self._nodes[1], tuple(counts), squared=len(counts) > 1)
        request, inputs = request._replace(sparse=sparse), self._inputs(x)
        return self._engine.call(
            request, inputs, self._params, cotangents, (), self._wanted, None, places
        )

    def _matrix(self, kind: Any, entries: Array, pattern: Pattern) -> Any:
        """With indices of its own, since some of SciPy's methods change them in place."""
        indices, pointers = map(self._engine.copy, (pattern.indices, pattern.pointers))
        shape = len(pattern.pointers) - 1, self._unknowns.size
        matrix = kind((entries, indices, pointers), shape=shape)
        matrix.has_canonical_format = True
        return matrix

    @cached_property
    def _nodes(self) -> tuple[Nodes, tuple[int, ...]]:
        return self._unknowns.nodes()

    @cached_property
    def _places_in_gradient(self) -> Array:
        return places_in_a_vector(self._nodes[0])

    @cached_property
    def _square(self) -> Pattern:
        """It is symmetric, so it serves for compressed columns too."""
        return pattern_of(self._op.name, self._nodes[0], self._nodes[0])

    @cached_property
    def _rectangle(self) -> Pattern:
        items, height = math.prod(self._shapes.batch), math.prod(self._shapes.outputs[self._output])
        require_room(self._op.name, "the sparsity pattern", (items,), 16)
        rows = Nodes(np.arange(items)[:, None], np.full(items, height))
        return pattern_of(self._op.name, rows, self._nodes[0])

    def __reduce__(self) -> tuple[Any, ...]:
        rebuild = partial(Assembly, wrt=self._wanted, **self._params)
        inputs = self._others | self._unknowns.arguments(self.x0)
        return rebuild, (self._op, *(inputs[at] for at in sorted(inputs)))

    def __repr__(self) -> str:
        items = math.prod(self._shapes.batch)
        return f"<Assembly of {self._op.name}: {items:,} items, {self._unknowns.size:,} unknowns>"
