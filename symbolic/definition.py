"""A Definition: an op's interface and forward Program, before any kernel is built."""

from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import sympy as sp

from symkern.core.errors import DefinitionError, ParamError, SymkernError, choices
from symkern.core.interface import MODES, BuildOptions, Interface, Slot
from symkern.core.manifest import Recipe
from symkern.core.signature import format_dims
from symkern.symbolic import domains, nodes
from symkern.symbolic.builder import Builder, lookup
from symkern.symbolic.differentiation import require_linear
from symkern.symbolic.language import Auxiliary
from symkern.symbolic.linearization import linearize
from symkern.symbolic.primitives.custom import WithRule
from symkern.symbolic.primitives.indexing import Placement, Window
from symkern.symbolic.primitives.scalars import STOP_GRADIENT
from symkern.symbolic.program import Program
from symkern.symbolic.serialisation import dump_program, load_program
from symkern.symbolic.shapes import (
    ONE_BY_ONE,
    SizeMap,
    describe_shape,
    from_dim,
    from_dims,
    resize,
    shape_of,
    size_symbol,
)
from symkern.symbolic.tracing import Trace, record, to_sympy
from symkern.symbolic.values import ZERO, Value

Rule = TypeVar("Rule", bound=Callable[..., Any])

# What Python or SymPy says when a definition treats a symbol as a number, and what to do.
_HINTS = {
    "truth value": "Python's `if` cannot test a symbol. Use sp.Piecewise or sy.where.",
    "not comparable": "Use sy.elementwise for a matrix, or A[0, 0] for a 1×1 one.",
    "to float": "Use SymPy's functions (sp.sin), not those of math or NumPy.",
    "ufunc": "Use SymPy's functions (sp.sin), not those of math or NumPy.",
    "as an integer": "A Python loop over a size needs an integer in the signature.",
    "to int": "A Python loop over a size needs an integer in the signature.",
    "is not an integer": "For a named size, write sp.Identity(n) or sp.ZeroMatrix(m, n).",
}


@contextmanager
def defining(name: str) -> Iterator[None]:
    """Turn whatever goes wrong into a DefinitionError that names the op."""
    try:
        yield
    except SymkernError as error:
        raise DefinitionError(f"{name}: {error}").with_traceback(
            error.__traceback__
        ) from error.__cause__
    except Exception as error:
        hint = next((hint for sign, hint in _HINTS.items() if sign in str(error)), "")
        raise DefinitionError(f"{name}: {type(error).__name__}: {error}. {hint}".strip()) from error


def lower_outputs(trace: Trace, returned: Sequence[Any], slots: Sequence[Slot]) -> list[Value]:
    """Record what a function returned, and check it against the signature."""
    if len(returned) != len(slots):
        raise DefinitionError(f"the signature has {len(slots)} outputs, got {len(returned)}")
    values = []
    for expression, slot in zip(returned, slots, strict=True):
        value = trace.lower(
            expression.expression if isinstance(expression, Auxiliary) else expression
        )
        expected = from_dims(slot.dims)
        if (value.shape, expected) == (ONE_BY_ONE, ()):
            value = trace.builder.apply(Window(Placement(), ()), value)
        elif not value.shape and (expected == ONE_BY_ONE or value == ZERO):
            value = trace.builder.broadcast(value, expected)
        if value.shape != expected or value.boolean:
            found = "a condition (use Piecewise)" if value.boolean else describe_shape(value.shape)
            raise DefinitionError(
                f"{slot.name} is {format_dims(slot.dims)} in the signature, got {found}"
            )
        values.append(value)
    return values


def as_outputs(returned: Any) -> Sequence[Any]:
    return returned if isinstance(returned, (tuple, list, sp.Tuple)) else (returned,)


class Definition:
    """An op written in SymPy. Compile it with ``sk.compile``, or call it in another one."""

    def __init__(
        self,
        interface: Interface,
        forward: Program,
        options: BuildOptions,
        domain: Mapping[str, domains.Domain],
    ) -> None:
        self._interface = interface
        self._forward = forward
        self._options = options
        self._domain = domain
        self._plain_forward = forward
        self.__doc__ = interface.description

    @property
    def name(self) -> str:
        return self._interface.name

    @property
    def description(self) -> str:
        return self._interface.description

    @property
    def signature(self) -> str:
        return str(self._interface.signature)

    def program(self, mode: str = "forward") -> Program:
        """The SymPy assignments that the kernels of a mode are generated from.

        Every program takes the inputs, then the parameters. The jvp also takes the tangents,
        and returns the outputs and then theirs. The vjp also takes the cotangents, and returns
        the gradients. What has no derivative is left out of these.
        """
        if mode not in MODES:
            raise ParamError(f"{self.name}: unknown mode {mode!r}. {choices(mode, MODES)}")
        if mode == "forward":
            return self._forward
        with defining(self.name):
            return linearize(self._forward, self._interface, [mode]).program(mode)

    def defjvp(self, rule: Rule) -> Rule:
        """Replace the derived jvp by ``rule(*inputs, *tangents, **params)``.

        The rule returns the tangent of each output (None for an auxiliary one), and is linear
        in the tangents. The vjp follows by transposition.
        """
        interface, trace = self._interface, Trace()
        with defining(f"{self.name}.defjvp"), trace.active():
            inputs = [trace.argument(slot.name, from_dims(slot.dims)) for slot in interface.inputs]
            params = {name: trace.argument(name, ()) for name in interface.params}
            tangents = [
                trace.argument(f"d_{slot.name}", from_dims(slot.dims)) for slot in interface.inputs
            ]
            returned = [
                0 if each is None else each
                for each in as_outputs(rule(*inputs, *tangents, **params))
            ]
            program = trace.builder.finish(
                self.name, lower_outputs(trace, returned, interface.outputs)
            )
            require_linear(program, program.inputs[-len(tangents) :])

        margins = (*interface.requirements, *map(str, trace.builder.requirements))
        self._interface = interface._replace(requirements=tuple(dict.fromkeys(margins)))
        self._forward = self._with_rule(program)
        return rule

    def _with_rule(self, rule: Program) -> Program:
        builder, plain = Builder(), self._plain_forward
        inputs = [builder.add_input(each.name, each.shape) for each in plain.inputs]
        outputs = lookup(builder.inline(plain, inputs, {}), plain.outputs)
        sizes = tuple((name, size_symbol(name)) for name in self._interface.signature.size_names)
        ruled = [
            builder.apply(WithRule(rule, at, sizes), each, *inputs)
            for at, each in enumerate(outputs)
        ]
        return builder.finish(self.name, ruled)

    def __call__(self, *inputs: Any, **params: Any) -> Any:
        """Use this op, with its rules, on SymPy values inside another definition."""
        interface = self._interface
        with defining(self.name):
            if not all(isinstance(each, (sp.Basic, sp.MatrixBase, int, float)) for each in inputs):
                raise DefinitionError("a Definition takes SymPy values. For arrays, sk.compile it.")
            for name in params.keys() - interface.params.keys():
                raise DefinitionError(
                    f"unknown parameter {name!r}. {choices(name, interface.params)}"
                )
            operands = list(map(to_sympy, inputs))
            sizes = self._bind(operands)
            settings = list(map(to_sympy, {**interface.params, **params}.values()))
            if any(setting.is_Matrix for setting in settings):
                raise DefinitionError("a parameter is a scalar, got a matrix")
            outputs = []
            for at, slot in enumerate(interface.outputs):
                shape = tuple(resize(size, sizes) for size in from_dims(slot.dims))
                build = partial(_inline, interface, self._forward, sizes, at)
                outputs.append(record(nodes.call(self.name, build, shape, *operands, *settings)))
        if len(outputs) == 1:
            return outputs[0]
        names = [slot.name for slot in interface.outputs]
        return namedtuple("Outputs", names, rename=True)(*outputs)

    def _bind(self, operands: list[sp.Basic]) -> SizeMap:
        """The sizes that the operands imply. A 1×1 operand for a scalar becomes its entry."""
        slots = self._interface.inputs
        if len(operands) != len(slots):
            raise DefinitionError(f"expected {len(slots)} inputs, got {len(operands)}")
        sizes: dict[str, sp.Expr] = {}
        for at, slot in enumerate(slots):
            if not slot.dims and shape_of(operands[at]) == ONE_BY_ONE:
                operands[at] = operands[at][0, 0]
            shape = shape_of(operands[at])
            for dim, size in zip(slot.dims, shape, strict=False):
                if isinstance(dim, str):
                    sizes.setdefault(dim, size)
            if shape != tuple(resize(size, sizes) for size in from_dims(slot.dims)):
                raise DefinitionError(
                    f"{slot.name} is {format_dims(slot.dims)} in {self.signature}, "
                    f"got {describe_shape(shape)}"
                )
        return sizes

    def _recipe(self, options: BuildOptions) -> Recipe:
        interface, stored = self._interface, {}
        for slot in interface.inputs:
            if slot.name in self._domain:
                sizes = [*options.sizes, domains.general_sizes(interface)]
                stored[slot.name] = domains.dump_domain(slot, self._domain[slot.name], sizes)
        return Recipe(
            interface, options, {"program": dump_program(self._forward), "domain": stored}
        )

    @classmethod
    def _from_recipe(cls, recipe: Recipe) -> "Definition":
        stored = recipe.definition["domain"]
        domain = {
            slot.name: domains.load_domain(slot, stored[slot.name])
            for slot in recipe.interface.inputs
            if slot.name in stored
        }
        return cls(
            recipe.interface, load_program(recipe.definition["program"]), recipe.options, domain
        )

    def __repr__(self) -> str:
        return f"<Definition {self.name} {self.signature}>"

    def _repr_latex_(self) -> str:
        return self._forward._repr_latex_()


def _inline(
    interface: Interface,
    forward: Program,
    sizes: SizeMap,
    output: int,
    builder: Builder,
    *operands: Value,
) -> Value:
    """Record one output of a definition that is called inside another."""
    for margin in interface.requirements:
        problem = f"{interface.name} needs {margin} >= 0, which these sizes break"
        builder.require(resize(from_dim(margin), sizes), problem)
    arguments = list(operands)
    for at, slot in enumerate(interface.inputs):
        if not slot.differentiable:
            arguments[at] = builder.apply(STOP_GRADIENT, arguments[at])
    (value,) = lookup(builder.inline(forward, arguments, sizes), [forward.outputs[output]])
    return builder.apply(STOP_GRADIENT, value) if interface.outputs[output].auxiliary else value
