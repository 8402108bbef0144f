"""What is behind a Definition: its traced programs, and the options to build them with."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import sympy as sp

from symkern.core.errors import DefinitionError
from symkern.core.interface import REAL_DTYPES, BuildOptions, Interface, Slot
from symkern.core.manifest import Recipe
from symkern.core.signature import format_dims
from symkern.symbolic.definitions import domains
from symkern.symbolic.definitions.serialisation import dump_program, load_program
from symkern.symbolic.differentiation.tangents import require_linear
from symkern.symbolic.language.functions import Auxiliary
from symkern.symbolic.primitives.custom import WithRule
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.program import Program
from symkern.symbolic.programs.shapes import describe_shape, from_dims, size_symbol
from symkern.symbolic.programs.values import Value
from symkern.symbolic.tracing import Trace, traced

_awaiting_rule = ContextVar[frozenset[tuple["Blueprint", str]]](
    "awaiting_rule", default=frozenset()
)


class Variant(NamedTuple):
    """A definition as traced for real inputs, or for complex ones."""

    interface: Interface
    forward: Program


@dataclass(eq=False)
class Blueprint:
    """The internal interface of a definition. What it computes never changes, so ops share it."""

    plain: Mapping[str, Variant]
    """By field, as far as they have been traced."""
    variants: Mapping[str, Variant]
    """The same with the rule, if there is one."""
    options: BuildOptions
    domain: Mapping[str, domains.Domain]
    retrace: Callable[[str], Variant] | None = None
    """Traces another field, if the source is at hand."""
    rule: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        self.options = self.buildable(self.options)

    @property
    def interface(self) -> Interface:
        return next(iter(self.variants.values())).interface

    @property
    def name(self) -> str:
        return self.interface.name

    def variant(self, field: str) -> Variant:
        if field not in self.variants:
            if (self, field) in _awaiting_rule.get():  # The rule calls its own definition.
                return self.plain[field]
            self.plain = {**self.plain, field: self._traced_again(field)}
            self.variants = {**self.variants, field: self._ruled(field)}
        return self.variants[field]

    def _ruled(self, field: str) -> Variant:
        token = _awaiting_rule.set(_awaiting_rule.get() | {(self, field)})
        try:
            return _with_rule(self.plain[field], self.rule) if self.rule else self.plain[field]
        finally:
            _awaiting_rule.reset(token)

    def _traced_again(self, field: str) -> Variant:
        if not self.retrace:
            raise DefinitionError(
                f"{self.name} was stored without a program for {field} inputs. "
                f"Build it from its source, with a {field} dtype."
            )
        known, first = next(iter(self.plain.items()))
        if dump_program(self.retrace(known).forward) != dump_program(first.forward):
            raise DefinitionError(
                f"the function of {self.name} has changed since it was defined. "
                f"Define it again, with a {field} dtype."
            )
        return self.retrace(field)

    def with_rule(self, rule: Callable[..., Any]) -> "Blueprint":
        variants = {field: _with_rule(each, rule) for field, each in self.plain.items()}
        return replace(self, variants=variants, rule=rule)

    def buildable(self, options: BuildOptions) -> BuildOptions:
        """Without the real dtypes, if real inputs lead to complex values."""
        if "real" not in options.fields or not self.variant("real").forward.has_complex_values:
            return options
        if "complex" not in options.fields:
            raise DefinitionError(
                "the imaginary unit I makes a value complex, and this op's dtypes are real. "
                'Pass dtypes=["complex128"], and list the inputs that stay real in `real`.'
            )
        return options._replace(dtypes=tuple(x for x in options.dtypes if x not in REAL_DTYPES))

    def recipe(self, options: BuildOptions) -> Recipe:
        variants = {field: self.variant(field) for field in options.fields}
        widest, stored = variants[options.fields[-1]].interface, {}
        for slot in widest.inputs:
            if slot.name in self.domain:
                sizes = [*options.sizes, *options.complex_sizes, domains.general_sizes(widest)]
                stored[slot.name] = domains.dump_domain(slot, self.domain[slot.name], sizes)
        return Recipe(
            {field: each.interface for field, each in variants.items()},
            options,
            {
                "programs": {field: dump_program(each.forward) for field, each in variants.items()},
                "domain": stored,
            },
        )

    @classmethod
    def from_recipe(cls, recipe: Recipe) -> "Blueprint":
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
        return cls(variants, variants, recipe.options, domain)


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
