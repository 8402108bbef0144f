"""A module's routines: templates filled in for given sizes, each once."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import sympy as sp

from symkern.codegen.emit import spelling
from symkern.codegen.emit.templating import render
from symkern.codegen.precision import ByPrecision
from symkern.codegen.steps import Target
from symkern.symbolic.primitives.matrices import Constant
from symkern.symbolic.programs.shapes import size_symbol

RoutineSizes = Mapping[str, sp.Expr]

SUM_RUN = 64
"""The terms of a sum that are added up in the dtype. See sums.h."""

# Entries beyond `limit`, or below its reciprocal, are scaled by `factor` before squaring.
_NORM_SCALING = {"limit": ByPrecision(2.0**40, 2.0**400), "factor": ByPrecision(2.0**96, 2.0**700)}
_ARGUMENT_TYPES = {"c": "const char*", "i": "int*", "x": "const void*"}


class Routine(NamedTuple):
    """Calling it spells a call. The sizes that are not built into it go first."""

    name: str
    sizes: tuple[sp.Expr, ...]

    def __call__(self, *arguments: object, names: Mapping[str, str] | None = None) -> str:
        sizes = (spelling.index(size, names or {}) for size in self.sizes)
        return f"{self.name}({', '.join((*sizes, *map(str, arguments)))})"

    def variant(self, suffix: str) -> "Routine":
        """Another function of the same template."""
        return self._replace(name=f"{self.name}_{suffix}")


class Routines:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.sources: dict[str, str] = {}
        self.blas: list[str] = []
        self._constants: dict[Constant, str] = {}

    def instantiate(
        self, template: str, stem: str, sizes: RoutineSizes, values: Callable[..., dict[str, Any]]
    ) -> Routine:
        """An integer size becomes a constant of the routine, and any other an argument.

        `values` gives the template's other values. It receives the sizes as the routine sees them.
        """
        passed = [name for name, size in sizes.items() if not size.is_Integer]
        label = "x".join("n" if name in passed else str(size) for name, size in sizes.items())
        name = f"_{stem}_{label}" if len(passed) < len(sizes) else f"_{stem}"
        if name not in self.sources:
            own = {key: size_symbol(key) if key in passed else size for key, size in sizes.items()}
            self.sources[name] = render(
                f"{template}.pyx",
                name=name,
                sizes="".join(f"Py_ssize_t {each}, " for each in passed),
                passed_sizes="".join(f"{each}, " for each in passed),
                in_lanes=self.target.in_lanes,
                **own,
                **values(**own),
            )
        return Routine(name, tuple(sizes[each] for each in passed))

    def external(self, real: str, complex_twin: str, arguments: str, is_complex: bool) -> str:
        """The name of a pointer to a BLAS or LAPACK routine. `arguments` has a letter for each:
        c for a character, i for an integer, x for numbers."""
        routine = complex_twin if is_complex else real
        if routine not in self.blas:
            self.blas.append(routine)
            types = ", ".join(_ARGUMENT_TYPES[letter] for letter in arguments)
            self.sources[routine] = render(
                "external.pyx", name=f"_{routine}", routine=routine, arguments=types
            )
        return f"_{routine}"

    def norm(self, size: sp.Expr) -> Routine:
        values = {**_NORM_SCALING, "run": SUM_RUN}
        return self.instantiate("norm", "norm", {"size": size}, lambda size: values)

    def constant(self, matrix: Constant) -> str:
        """The name of a C array with these entries."""
        name = self._constants.setdefault(matrix, f"_constant_{len(self._constants)}")
        entries = ", ".join(map(spelling.number, matrix.entries or (0.0,)))
        self.sources[name] = render("constant.pyx", name=name, entries=entries)
        return name
