"""Fills in the routines' templates, each once."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from symkern.codegen.emit.spelling import index, wrapped
from symkern.codegen.emit.templating import render
from symkern.codegen.routines.base import External, Layout, Routine, Table
from symkern.codegen.steps import Target


class Text(NamedTuple):
    routine: Routine
    source: str
    prototypes: list[str]
    """What a module needs to call it, if it is shared."""
    uses: list[str]


class Routines:
    """Those that a module calls, and all that they call in turn."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._constants: dict[tuple[float, ...], str] = {}
        self.texts: dict[str, Text] = {}
        self._called: list[str] = []

    def function(self, routine: Routine, callers: list[str] | None = None) -> str:
        """The name to call it by."""
        name = routine.name
        if name not in self.texts:
            self.texts[name] = self._render(routine.from_inside())
        (self._called if callers is None else callers).append(name)
        return name + routine.entry

    def constant(self, entries: tuple[float, ...]) -> str:
        label = self._constants.setdefault(entries, f"constant_{len(self._constants)}")
        return self.function(Table(self._target, label, tuple(map(float, entries)), "real"))

    @property
    def blas(self) -> list[str]:
        routines = (text.routine for text in self.texts.values())
        return [each.routine for each in routines if isinstance(each, External)]

    def listing(self) -> list[str]:
        """The module's part. It sets the pointers to BLAS for the shared routines too."""
        return listing([*self._called, *(f"_{each}" for each in self.blas)], self.texts)

    def _render(self, routine: Routine) -> Text:
        sizes = "".join(f"Py_ssize_t {each}, " for each in routine.passed)
        prototypes: list[str] = []
        uses: list[str] = []

        def define(parameters: str, entry: str = "") -> str:
            signature = f"void {routine.name}{entry}({sizes}{parameters}) noexcept nogil"
            prototypes.append(wrapped(f"cdef extern {signature}"))
            return f"cdef {'public ' * routine.is_shared}{signature}:"

        values = {
            key: _Callee(self, value, uses) if isinstance(value, Routine) else value
            for key, value in routine.values().items()
        }
        source = render(
            f"{routine.template_file}.pyx",
            name=routine.name,
            sizes=sizes,
            passed_sizes="".join(f"{each}, " for each in routine.passed),
            state=routine.state(),
            scratch=routine.scratch(),
            define=define,
            pointers=_pointers,
            **vars(routine),
            **values,
        )
        return Text(routine, wrapped(source), prototypes, uses)


class _Callee:
    """A routine in a template: its name, or if it is called there, a call with its sizes first."""

    def __init__(self, routines: Routines, routine: Routine, callers: list[str]) -> None:
        self._routines, self._routine, self._callers = routines, routine, callers

    def __str__(self) -> str:
        return self._routines.function(self._routine, self._callers)

    def __call__(self, *arguments: object, entry: str = "") -> str:
        sizes = map(index, self._routine.passed.values())
        return f"{self}{entry}({', '.join((*sizes, *map(str, arguments)))})"


def _pointers(layout: Layout, *names: str, at: str = "", const: bool = False) -> str:
    """Declares a pointer to each of these fields, or to all, in a function's body."""
    lines = []
    for name in names or layout.fields:
        start = (at or layout.pointer) + f" + {index(layout.offsets[name])}".removesuffix(" + 0")
        kind = f"{'const ' * const}{layout.fields[name].type}*"
        cast = start if layout.fields[name].type == layout.type else f"<{kind}> ({start})"
        lines.append(f"cdef {kind} {name} = {cast}")
    return "\n    ".join(lines)


def listing(
    names: Iterable[str], texts: Mapping[str, Text], own: Collection[str] = ()
) -> list[str]:
    """What a module must hold to call these routines. Of the shared ones, it defines its `own`."""
    seen: set[str] = set()

    def visit(names: Iterable[str]) -> Iterator[str]:
        for name in (each for each in names if each not in seen):
            seen.add(name)
            if texts[name].routine.is_shared and name not in own:
                yield "\n".join(texts[name].prototypes) + "\n"
            else:
                yield from (*visit(texts[name].uses), texts[name].source)

    return list(visit(names))
