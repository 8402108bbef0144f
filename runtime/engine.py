"""What is behind an Op, and all that the rest of symkern may use beside its public members."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from symkern.core.errors import ParamError
from symkern.core.manifest import Recipe
from symkern.runtime import threads
from symkern.runtime._driver import Calls, Job, layout_key
from symkern.runtime.arguments import Argument, Array, Checker, Shape
from symkern.runtime.kernels import KernelSet
from symkern.runtime.layouts import Layouts
from symkern.runtime.memory import copy_of
from symkern.runtime.planning import plan
from symkern.runtime.reporting import report_invalid
from symkern.runtime.requests import HESSIAN, RETAINED_VALUE, VALUE, Request
from symkern.runtime.taken import Taken

_MOST_JOBS = 64


class Engine(Calls):
    """The internal interface of an op.

    `recipe`, `interface` and `options` are its facts, `checker` has the rules of a call, and
    `kernels` its compiled code. ``call`` checks, plans and executes a request, and the driver skips
    the first two for layouts that it has seen. ``plan`` and ``linearize`` are for the bridges.
    """

    def __init__(
        self,
        op: object,
        recipe: Recipe,
        checker: Checker,
        kernels: KernelSet,
        lazy: Callable[..., Any],
    ) -> None:
        """`lazy` is offered each call on values that are not plain. It gives results, or None."""
        self.recipe, self.interface, self.options = recipe, checker.interface, recipe.options
        self.checker, self.kernels, self._op, self._lazy = checker, kernels, op, lazy
        inputs, rank = self.interface.inputs, len(self.interface.outputs[0].dims)
        overwritable = tuple(at for at, slot in enumerate(inputs) if len(slot.dims) == rank)
        if self.interface.has_loops:
            overwritable = ()
        integers = tuple(at for at, slot in enumerate(inputs) if slot.is_integer)
        super().__init__(dict(self.interface.params), overwritable, integers)

    def plan(self, request: Request, layouts: Layouts) -> Job:
        return plan(self.checker, self.kernels, request, layouts)

    def linearize(
        self, inputs: Sequence[Any], params: dict[str, Any], retain: bool
    ) -> tuple[list[Any], Callable[..., list[Any]]]:
        """The outputs, and ``call`` at these inputs, which must not change."""
        results = self.call(RETAINED_VALUE if retain else VALUE, inputs, params)
        count = len(self.interface.outputs)
        retained = results[count:] or [None]

        def call(request: Request, cotangents: Any, tangents: Any, wrt: Any) -> list[Any]:
            return self.call(request, inputs, params, cotangents, tangents, wrt, None, retained)

        return results[:count], call

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self._op, "_engine")

    # The driver calls the rest.

    thread_limit = staticmethod(threads.get_num_threads)

    def first_time(
        self,
        key: object,
        request: Request,
        values: Any,
        params: dict[str, Any],
        cotangents: Any,
        tangents: Any,
        wrt: Any,
        out: Any,
        retained: Sequence[Array | None],
    ) -> list[Any]:
        """Check, plan and execute. There is a key if the driver takes the arguments as they are."""
        may_be_lazy = key is None and out is None and not retained and request is not HESSIAN
        given = values, params, cotangents, tangents, wrt
        if may_be_lazy and (lazy := self._lazy(self, request, *given)):
            return list(lazy)
        checker, inputs = self.checker, self.checker.inputs(values, params)
        if not request.is_jacobian:  # That has yet to choose its mode.
            self.kernels.require(request.mode)
        cotangents, tangents = checker.seeds(request, inputs, cotangents, tangents)
        arrays, out = inputs.arrays, () if out is None else checker.out(request, out)
        arrays, cotangents = self.apart(request, arrays, cotangents, out)
        wanted = checker.wrt(wrt) if request.mode.takes_cotangents or request.is_matrix else ()

        # In the order in which the driver lists the arguments of a later call.
        groups = arrays, cotangents, tangents, retained, inputs.params
        if key is None and (converted := layout_key((*groups, out))):
            key = request, wanted, converted, inputs.dtype
        if (job := self.jobs.get(key)) is None:
            job = self.plan(request._replace(wanted=wanted), Layouts.of(inputs.dtype, *groups, out))
            if len(self.jobs) >= _MOST_JOBS:
                self.jobs.clear()
            if key:
                self.jobs[key] = job
        return job.run(self, request, tuple(chain(*groups)), out)

    def copy(self, array: Argument) -> Argument:
        if isinstance(array, Taken):
            return Taken(self.copy(array.table), self.copy(array.index))
        return copy_of(self.interface.name, array, array.dtype)

    def require_disjoint(self, request: Request, first: Array, second: Array) -> None:
        """For two `out` arrays whose bounds overlap. Unwanted outputs may share a place."""
        if request is not VALUE and np.shares_memory(first, second):
            raise ParamError(f"{self.interface.name}: two arrays of out share memory")

    def require_in_range(self, position: int, taken: Taken) -> None:
        slots = self.interface.inputs
        name = slots[position].name if position < len(slots) else "a tangent or a cotangent"
        taken.require_in_range(self.interface.name, name)

    def report(self, request: Request, bad: list[tuple[int, Shape]]) -> None:
        position, batch = min(bad, default=(0, ()))
        report_invalid(self.interface.name, np.unravel_index(position, batch), request.name)
