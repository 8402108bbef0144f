"""What is behind a Definition: its traced programs, and the options to build them with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from symkern.core.errors import DefinitionError
from symkern.core.interface import REAL_DTYPES, BuildOptions, Interface
from symkern.core.manifest import Recipe
from symkern.symbolic.definitions import domains
from symkern.symbolic.definitions.serialisation import dump_program, load_program
from symkern.symbolic.definitions.variants import Variant, carrying, needs_complex_dtype, with_rule
from symkern.symbolic.tracing.context import running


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
            variant = self._plain(field)
            if self.rule:
                known, first = next(iter(self.variants.items()))
                again = with_rule(self.plain[known], self.rule, self)
                self._require_same("rule", again, first, field)
                variant = with_rule(variant, self.rule, self)
            self.variants = {**self.variants, field: variant}
        return self.variants[field]

    def called(self, field: str) -> Variant:
        """The variant for a call from the running trace, which may be that of its own rule."""
        trace = running.get()
        is_own = trace and trace.rule_of is self
        return carrying(self._plain(field), None) if is_own else self.variant(field)

    def _plain(self, field: str) -> Variant:
        if field not in self.plain:
            if not self.retrace:
                raise DefinitionError(
                    f"{self.name} was stored without a program for {field} inputs. "
                    f"Build it from its source, with a {field} dtype."
                )
            known, first = next(iter(self.plain.items()))
            self._require_same("function", self.retrace(known), first, field)
            self.plain = {**self.plain, field: self.retrace(field)}
        return self.plain[field]

    def _require_same(self, what: str, now: Variant, before: Variant, field: str) -> None:
        if dump_program(now.forward) != dump_program(before.forward):
            raise DefinitionError(
                f"the {what} of {self.name} has changed since it was defined. "
                f"Define it again, with a {field} dtype."
            )

    def with_rule(self, rule: Callable[..., Any]) -> "Blueprint":
        variants = {field: with_rule(each, rule, self) for field, each in self.plain.items()}
        return replace(self, variants=variants, rule=rule)

    def buildable(self, options: BuildOptions) -> BuildOptions:
        """Without the real dtypes, if real inputs need a complex one."""
        if "real" not in options.fields or not needs_complex_dtype(self.variant("real").forward):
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
                fixed = (
                    domains.with_lengths(widest, x)
                    for x in (*options.sizes, *options.complex_sizes)
                )
                sizes = [*fixed, domains.general_sizes(widest)]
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
