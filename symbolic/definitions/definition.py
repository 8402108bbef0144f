"""A Definition: an op as its author holds it, before any kernel is built."""

import copy
from collections import namedtuple
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from importlib import import_module
from typing import Any, TypeVar

import sympy as sp
from numpy.typing import ArrayLike

from symkern.core.errors import DefinitionError, ParamError, choices
from symkern.core.interface import MODES, field_of
from symkern.core.signature import format_dims, is_name
from symkern.symbolic.definitions.blueprint import Blueprint
from symkern.symbolic.definitions.failures import defining
from symkern.symbolic.definitions.options import dtype_names
from symkern.symbolic.differentiation.linearization import linearize
from symkern.symbolic.primitives.scalars import STOP_GRADIENT
from symkern.symbolic.programs import nodes
from symkern.symbolic.programs.builder import Builder, lookup
from symkern.symbolic.programs.nesting import called
from symkern.symbolic.programs.program import Program
from symkern.symbolic.programs.shapes import (
    ONE_BY_ONE,
    SizeMap,
    describe_shape,
    from_dim,
    from_dims,
    resize,
)
from symkern.symbolic.programs.values import Value
from symkern.symbolic.tracing import Stack, as_declared, record, to_sympy
from symkern.symbolic.tracing.context import running
from symkern.symbolic.tracing.stack import axes_of, fits

Rule = TypeVar("Rule", bound=Callable[..., Any])


class Definition:
    """An op written in SymPy. Compile it with ``sk.compile``, or call it in another one."""

    def __init__(self, blueprint: Blueprint) -> None:
        self._blueprint = blueprint
        self.__doc__ = self.description

    @property
    def name(self) -> str:
        return self._blueprint.interface.name

    @property
    def description(self) -> str:
        return self._blueprint.interface.description

    @property
    def signature(self) -> str:
        return str(self._blueprint.interface.signature)

    def program(self, mode: str = "forward", dtype: Any = None) -> Program:
        """The SymPy assignments that the kernels of a mode are generated from.

        Every program takes the inputs, then the parameters. The jvp also takes the tangents,
        and returns the outputs and then theirs. The vjp also takes the cotangents, and returns
        the gradients. The hvp takes both, and returns the gradients' tangents. What has no
        derivative is left out of these. Real and complex dtypes have different programs; the
        default is that of the op's first dtype.
        """
        if mode not in MODES:
            raise ParamError(f"{self.name}: unknown mode {mode!r}. {choices(mode, MODES)}")
        with defining(self.name):
            dtypes = self._blueprint.options.dtypes if dtype is None else dtype_names(dtype)
            interface, forward = self._blueprint.variant(field_of(dtypes[0]))
            if mode == "forward":
                return forward
            return linearize(forward, interface, [mode]).program(mode)

    def evaluate(self, /, *inputs: ArrayLike, **params: float) -> Any:
        """What a call of the op gives, without a compiler. It is slow, and for a few items."""
        # The rules of a call are the runtime's, and only the public face sees both layers.
        evaluate = import_module("symkern._evaluating").evaluate
        return evaluate(self._blueprint, self.program, inputs, params)

    def defjvp(self, rule: Rule) -> Rule:
        """Replace the derived jvp by ``rule(*inputs, *tangents, **params)``.

        The rule returns the tangent of each output (None for an auxiliary one), and is linear
        in the tangents. The vjp follows by transposition.
        """
        with defining(f"{self.name}.defjvp"):
            self._blueprint = self._blueprint.with_rule(rule)
        return rule

    def __call__(self, *inputs: Any, **params: Any) -> Any:
        """Use this op, with its rules, on SymPy values inside another definition."""
        interface = self._blueprint.interface
        with defining(self.name):
            if not all(
                isinstance(each, (sp.Basic, sp.MatrixBase, Stack, int, float, complex))
                for each in inputs
            ):
                raise DefinitionError(
                    "a Definition takes SymPy values. For arrays, sk.compile it, or call .evaluate."
                )
            for name in params.keys() - interface.params.keys():
                raise DefinitionError(
                    f"unknown parameter {name!r}. {choices(name, interface.params)}"
                )
            operands = [each if isinstance(each, Stack) else to_sympy(each) for each in inputs]
            sizes = self._bind(operands)
            operands = [each.rows if isinstance(each, Stack) else each for each in operands]
            settings = list(map(to_sympy, {**interface.params, **params}.values()))
            if any(setting.is_Matrix for setting in settings):
                raise DefinitionError("a parameter is a scalar, got a matrix")
            outputs = []
            for at, slot in enumerate(interface.outputs):
                shape = tuple(resize(size, sizes) for size in from_dims(slot.dims))
                build = partial(copy.copy(self)._inline, sizes, at)
                output = record(nodes.call(self.name, build, shape, *operands, *settings))
                outputs.append(as_declared(output, slot.dims, sizes))
        if len(outputs) == 1:
            return outputs[0]
        names = [slot.name for slot in interface.outputs]
        return namedtuple("Outputs", names, rename=True)(*outputs)

    def _bind(self, operands: list[Any]) -> SizeMap:
        """The sizes that the operands imply. A 1×1 operand for a scalar becomes its entry."""
        slots = self._blueprint.interface.inputs
        if len(operands) != len(slots):
            raise DefinitionError(f"expected {len(slots)} inputs, got {len(operands)}")
        sizes: dict[str, sp.Expr] = {}
        for at, slot in enumerate(slots):
            if not slot.dims and axes_of(operands[at]) == ONE_BY_ONE:
                operands[at] = operands[at][0, 0]
            for dim, size in zip(slot.dims, (*axes_of(operands[at]), sp.S.One), strict=False):
                if is_name(dim):
                    sizes.setdefault(str(dim), size)
        for slot, operand in zip(slots, operands, strict=True):
            if not fits(axes_of(operand), [resize(from_dim(each), sizes) for each in slot.dims]):
                raise DefinitionError(
                    f"{slot.name} is {format_dims(slot.dims)} in {self.signature}, "
                    f"got {describe_shape(axes_of(operand))}"
                )
        return sizes

    def _inline(self, sizes: SizeMap, output: int, builder: Builder, *operands: Value) -> Value:
        """Record one output inside another definition. The complex program serves real operands."""
        real = "real" in self._blueprint.variants and not any(each.is_complex for each in operands)
        interface, forward = self._blueprint.called("real" if real else "complex")
        for margin in interface.requirements:
            problem = f"{interface.name} needs {margin} >= 0, which these sizes break"
            builder.require(resize(from_dim(margin), sizes), problem)
        for operand, variable in zip(operands, forward.inputs, strict=True):
            if operand.is_complex and not variable.is_complex:
                raise DefinitionError(
                    f"{variable.name} of {self.name} is real, got a complex value"
                )
        arguments = list(operands)
        for at, slot in enumerate(interface.inputs):
            if not (slot.differentiable or slot.is_integer):
                arguments[at] = builder.apply(STOP_GRADIENT, arguments[at])
        trace, before = running.get(), len(builder.statements)
        if trace and self._blueprint in trace.reused:
            value = called(builder, forward.resized(sizes), *arguments)[output]
        else:
            (value,) = lookup(builder.inline(forward, arguments, sizes), [forward.outputs[output]])
            if trace:
                trace.note_inlined(self._blueprint, len(forward), len(builder.statements) - before)
        return builder.apply(STOP_GRADIENT, value) if interface.outputs[output].auxiliary else value

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_blueprint" not in state:  # The first release kept its fields here.
            own = {each.name: state.pop(f"_{each.name}") for each in fields(Blueprint)}
            state["_blueprint"] = Blueprint(**own)
        vars(self).update(state)

    def __repr__(self) -> str:
        return f"<Definition {self.name} {self.signature}>"

    def _repr_latex_(self) -> str:
        return self.program()._repr_latex_()


def blueprint_of(definition: Definition) -> Blueprint:
    return definition._blueprint
