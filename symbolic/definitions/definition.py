"""A Definition: an op's interface and forward Program, before any kernel is built."""

import copy
from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

import sympy as sp
from numpy.typing import ArrayLike

from symkern.core.errors import DefinitionError, ParamError, SymkernError, choices
from symkern.core.interface import MODES, REAL_DTYPES, BuildOptions, Interface, Slot, field_of
from symkern.core.manifest import Recipe
from symkern.core.signature import format_dims
from symkern.symbolic.definitions import domains
from symkern.symbolic.definitions.options import dtype_names
from symkern.symbolic.definitions.serialisation import dump_program, load_program
from symkern.symbolic.differentiation.linearization import linearize
from symkern.symbolic.differentiation.tangents import require_linear
from symkern.symbolic.language.functions import Auxiliary
from symkern.symbolic.primitives.custom import WithRule
from symkern.symbolic.primitives.scalars import STOP_GRADIENT
from symkern.symbolic.programs import nodes
from symkern.symbolic.programs.builder import Builder, lookup
from symkern.symbolic.programs.program import Program
from symkern.symbolic.programs.shapes import (
    ONE_BY_ONE,
    SizeMap,
    describe_shape,
    from_dim,
    from_dims,
    resize,
    shape_of,
    size_symbol,
)
from symkern.symbolic.programs.values import Value
from symkern.symbolic.tracing import Trace, record, to_sympy, traced

Rule = TypeVar("Rule", bound=Callable[..., Any])

# What Python or SymPy says when a definition treats a symbol as a number, and what to do.
_HINTS = {
    "truth value": "Python's `if` cannot test a symbol. Use sp.Piecewise or sy.where.",
    "not comparable": "Use sy.elementwise for a matrix.",
    "to float": "Use SymPy's functions (sp.sin), not those of math or NumPy.",
    "ufunc": "Use SymPy's functions (sp.sin), not those of math or NumPy.",
    "derivative wrt": "diff takes an input or an entry. At a computed point, use sy.grad(f, x).",
    "Improper variable list": "Give the variables as list(x), or use sy.hessian.",
    "as an integer": "A Python loop over a size needs an integer in the signature.",
    "to int": "A Python loop over a size needs an integer in the signature.",
    "no attribute 'H'": "For one of SymPy's own matrix expressions, write .adjoint().",
    "no attribute 'dot'": "For one of SymPy's own matrix expressions, write sy.dot.",
    "no attribute 'norm'": "For one of SymPy's own matrix expressions, write sy.norm.",
    "no attribute 'sum'": "Write sy.sum(A).",
    "has no len()": "The sizes of a matrix are A.rows and A.cols.",
    "for ^": "Write ** for a power.",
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
        cause = f"{type(error).__name__}: {str(error).strip().rstrip('.')}"
        raise DefinitionError(f"{name}: {cause}. {hint}".strip()) from error


def lower_outputs(trace: Trace, returned: Sequence[Any], slots: Sequence[Slot]) -> list[Value]:
    """Record what a function returned, and check it against the signature."""
    if len(returned) != len(slots):
        raise DefinitionError(f"the signature has {len(slots)} outputs, got {len(returned)}")
    values = []
    for expression, slot in zip(returned, slots, strict=True):
        expected = from_dims(slot.dims)
        plain = expression.expression if isinstance(expression, Auxiliary) else expression
        value = trace.builder.fitted(trace.lower(plain), expected)
        if value.shape != expected or value.boolean:
            found = "a condition (use Piecewise)" if value.boolean else describe_shape(value.shape)
            raise DefinitionError(
                f"{slot.name} is {format_dims(slot.dims)} in the signature, got {found}"
            )
        values.append(value)
    return values


def as_outputs(returned: Any) -> Sequence[Any]:
    return returned if isinstance(returned, (tuple, list, sp.Tuple)) else (returned,)


class Variant(NamedTuple):
    """A definition as traced for real inputs, or for complex ones."""

    interface: Interface
    forward: Program


class Definition:
    """An op written in SymPy. Compile it with ``sk.compile``, or call it in another one."""

    def __init__(
        self,
        variants: Mapping[str, Variant],
        options: BuildOptions,
        domain: Mapping[str, domains.Domain],
        retrace: Callable[[str], Variant] | None = None,
    ) -> None:
        """`variants` are by field. `retrace` gives another one, if the source is at hand."""
        self._plain = self._variants = variants
        self._retrace = retrace
        self._rule: Callable[..., Any] | None = None
        self._domain = domain
        self._options = self._buildable(options)
        self.__doc__ = self.description

    @property
    def _interface(self) -> Interface:
        return next(iter(self._variants.values())).interface

    def _variant(self, field: str) -> Variant:
        if field not in self._variants:
            if not self._retrace:
                raise DefinitionError(
                    f"{self.name} was stored without a program for {field} inputs. "
                    f"Build it from its source, with a {field} dtype."
                )
            known, first = next(iter(self._plain.items()))
            if dump_program(self._retrace(known).forward) != dump_program(first.forward):
                raise DefinitionError(
                    f"the function of {self.name} has changed since it was defined. "
                    f"Define it again, with a {field} dtype."
                )
            self._plain = {**self._plain, field: self._retrace(field)}
            variant = self._plain[field]
            self._variants = {
                **self._variants,
                field: _with_rule(variant, self._rule) if self._rule else variant,
            }
        return self._variants[field]

    def _buildable(self, options: BuildOptions) -> BuildOptions:
        """Without the real dtypes, if real inputs lead to complex values."""
        if "real" not in options.fields or not self._variant("real").forward.has_complex_values:
            return options
        if "complex" not in options.fields:
            raise DefinitionError(
                "the imaginary unit I makes a value complex, and this op's dtypes are real. "
                'Pass dtypes=["complex128"], and list the inputs that stay real in `real`.'
            )
        return options._replace(dtypes=tuple(x for x in options.dtypes if x not in REAL_DTYPES))

    @property
    def name(self) -> str:
        return self._interface.name

    @property
    def description(self) -> str:
        return self._interface.description

    @property
    def signature(self) -> str:
        return str(self._interface.signature)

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
            dtypes = self._options.dtypes if dtype is None else dtype_names(dtype)
            interface, forward = self._variant(field_of(dtypes[0]))
            if mode == "forward":
                return forward
            return linearize(forward, interface, [mode]).program(mode)

    def evaluate(self, /, *inputs: ArrayLike, **params: float) -> Any:
        """What a call of the op gives, without a compiler. It is slow, and for a few items."""
        interfaces = {field: self._variant(field).interface for field in self._options.fields}
        # The rules of a call are the runtime's, and only the public face sees both layers.
        evaluate = import_module("symkern._evaluating").evaluate
        return evaluate(Recipe(interfaces, self._options, {}), self.program, inputs, params)

    def defjvp(self, rule: Rule) -> Rule:
        """Replace the derived jvp by ``rule(*inputs, *tangents, **params)``.

        The rule returns the tangent of each output (None for an auxiliary one), and is linear
        in the tangents. The vjp follows by transposition.
        """
        with defining(f"{self.name}.defjvp"):
            self._variants = {field: _with_rule(each, rule) for field, each in self._plain.items()}
        self._rule = rule
        return rule

    def __call__(self, *inputs: Any, **params: Any) -> Any:
        """Use this op, with its rules, on SymPy values inside another definition."""
        interface = self._interface
        with defining(self.name):
            if not all(
                isinstance(each, (sp.Basic, sp.MatrixBase, int, float, complex)) for each in inputs
            ):
                raise DefinitionError(
                    "a Definition takes SymPy values. For arrays, sk.compile it, or call .evaluate."
                )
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
                build = partial(copy.copy(self)._inline, sizes, at)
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

    def _inline(self, sizes: SizeMap, output: int, builder: Builder, *operands: Value) -> Value:
        """Record one output inside another definition. The complex program serves real operands."""
        real = "real" in self._variants and not any(each.is_complex for each in operands)
        interface, forward = self._variant("real" if real else "complex")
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
            if not slot.differentiable:
                arguments[at] = builder.apply(STOP_GRADIENT, arguments[at])
        (value,) = lookup(builder.inline(forward, arguments, sizes), [forward.outputs[output]])
        return builder.apply(STOP_GRADIENT, value) if interface.outputs[output].auxiliary else value

    def _recipe(self, options: BuildOptions) -> Recipe:
        variants = {field: self._variant(field) for field in options.fields}
        widest, stored = variants[options.fields[-1]].interface, {}
        for slot in widest.inputs:
            if slot.name in self._domain:
                sizes = [*options.sizes, *options.complex_sizes, domains.general_sizes(widest)]
                stored[slot.name] = domains.dump_domain(slot, self._domain[slot.name], sizes)
        return Recipe(
            {field: each.interface for field, each in variants.items()},
            options,
            {
                "programs": {field: dump_program(each.forward) for field, each in variants.items()},
                "domain": stored,
            },
        )

    @classmethod
    def _from_recipe(cls, recipe: Recipe) -> "Definition":
        programs, stored = recipe.definition["programs"], recipe.definition["domain"]
        variants = {
            field: Variant(interface, load_program(programs[field]))
            for field, interface in recipe.interfaces.items()
        }
        domain = {
            slot.name: domains.load_domain(slot, stored[slot.name])
            for slot in recipe.interface.inputs
            if slot.name in stored
        }
        return cls(variants, recipe.options, domain)

    def __repr__(self) -> str:
        return f"<Definition {self.name} {self.signature}>"

    def _repr_latex_(self) -> str:
        return self.program()._repr_latex_()


def _with_rule(variant: Variant, rule: Callable[..., Any]) -> Variant:
    interface, plain = variant

    def record_rule(trace: Trace) -> tuple[Program, tuple[str, ...]]:
        def arguments(prefix: str) -> list[sp.Basic]:
            return [
                trace.argument(prefix + slot.name, from_dims(slot.dims), not slot.is_real)
                for slot in interface.inputs
            ]

        inputs = arguments("")
        params = {name: trace.argument(name, ()) for name in interface.params}
        returned = as_outputs(rule(*inputs, *arguments("d_"), **params))
        tangents = [0 if each is None else each for each in returned]
        program = trace.finish(interface.name, lower_outputs(trace, tangents, interface.outputs))
        try:
            require_linear(program, program.inputs[-len(inputs) :])
        except DefinitionError:
            trace.retrace()  # SymPy may cancel what is not linear.
            raise
        return program, (*interface.requirements, *map(str, trace.builder.requirements))

    program, margins = traced(record_rule)
    builder = Builder()
    operands = list(map(builder.copy_input, plain.inputs))
    outputs = builder.call(plain, *operands)
    sizes = tuple((name, size_symbol(name)) for name in interface.signature.size_names)
    ruled = [
        builder.apply(WithRule(program, at, sizes), each, *operands)
        for at, each in enumerate(outputs)
    ]
    return Variant(
        interface._replace(requirements=tuple(dict.fromkeys(margins))),
        builder.finish(interface.name, ruled),
    )
