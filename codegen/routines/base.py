"""What declares a routine. The planner and the routine's template both read that declaration."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, NamedTuple, Self

import sympy as sp

from symkern.codegen.steps import Target
from symkern.codegen.tree.printer import print_expression
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.programs.shapes import Shape, entry_count, size_symbol

_TINY_SIZES = (2, 3, 4)


class ByPrecision(NamedTuple):
    """A constant that the C compiler picks, since one source serves both precisions."""

    single: float
    double: float

    def __str__(self) -> str:
        return f"({self.single!r} if SINGLE else {self.double!r})"


class Field(NamedTuple):
    type: str
    shape: Shape


def array(type: str, *shape: sp.Expr | int) -> Field:
    """A matrix or a column of a type in lanes.pxd, or without a shape a scalar."""
    return Field(type, tuple(map(sp.sympify, (*shape, 1) if len(shape) == 1 else shape)))


class Layout:
    """Named fields, one after another from a pointer. Offsets count what that points to."""

    def __init__(self, target: Target, pointer: str, type: str, /, **fields: Field) -> None:
        self.pointer, self.type, self.fields = pointer, type, fields
        vectors = {"num": target.parts, "twofold": 2}  # An int fits in a vector.
        self.offsets: dict[str, sp.Expr] = {}
        self.size: sp.Expr = sp.S.Zero
        for name, each in fields.items():
            self.offsets[name] = self.size
            width = vectors.get(each.type, 1) // vectors.get(type, 1)
            self.size = sp.expand(self.size + width * entry_count(each.shape))


@dataclass(frozen=True)
class Routine:
    """A function that a template spells out. A subclass adds sizes and flags as its fields.

    An integer size becomes a constant of the text, and any other an argument. A kernel passes
    those, its result, its operands and scratch memory.
    """

    target: Target
    shared_anyway: bool = field(default=False, kw_only=True)
    """Set by a kernel in whose time a call would not show."""

    template: ClassVar[str]
    """In templates/. "{layout}" in it stands for "lanes" or "blas"."""
    any_size: ClassVar[bool] = False
    """Whether one text serves every size: it is inlined, or rare, or not bound by its loops."""
    private: ClassVar[bool] = False
    """Whether it is always compiled with its caller, and so can be inlined."""
    long: ClassVar[bool] = False
    """Whether it takes so long, to run and to compile, that it is shared at every size."""
    entry: ClassVar[str] = ""
    """What follows the name, if it is one of several functions in the template."""
    entries: ClassVar[str] = "num"
    """What it sees matrices as made of."""

    def values(self) -> dict[str, Any]:
        """What the template reads, beside the fields, `state` and `scratch`. It can call the
        routines among these."""
        return {}

    def state(self) -> Layout:
        """Its result, if that is more than a matrix."""
        return self.as_state()

    def scratch(self) -> Layout:
        return self.as_scratch()

    def scratch_size(self) -> sp.Expr:
        """In vectors, with what it hands on to the routines that it calls."""
        return self.scratch().size

    def work(self) -> sp.Expr:
        """About how many operations it takes on real entries."""
        raise NotImplementedError(f"{self.stem} is only called by other routines")

    def overhead(self) -> sp.Expr:
        """On BLAS and LAPACK, the time beyond that of its work in vectors, in the same unit."""
        return sp.S.Zero

    def as_state(self, /, **fields: Field) -> Layout:
        return Layout(self.target, "state", self.entries, **fields)

    def as_scratch(self, /, **fields: Field) -> Layout:
        return Layout(self.target, "scratch", "vec", **fields)

    @property
    def template_file(self) -> str:
        """Without its suffixes."""
        return self.template.format(layout=self.target.layout)

    @property
    def sizes(self) -> dict[str, sp.Expr]:
        return {name: size for name, size in vars(self).items() if isinstance(size, sp.Expr)}

    @property
    def passed(self) -> dict[str, sp.Expr]:
        """The sizes that are arguments."""
        return {name: x for name, x in self.sizes.items() if self.any_size or not x.is_Integer}

    @property
    def is_shared(self) -> bool:
        """Whether it is compiled once, and linked into the modules that call it. Up to 4×4, a
        call would show in the time of a short one."""
        is_small = not self.passed and any(size <= 4 for size in self.sizes.values())
        return not self.private and (self.long or self.shared_anyway or not is_small)

    @property
    def family(self) -> str:
        """The library that it is shared in."""
        return "fixed_" * (not self.passed) + type(self).__module__.rpartition(".")[2]

    @property
    def stem(self) -> str:
        flags = (x.name for x in fields(self) if getattr(self, x.name) is True and not x.kw_only)
        return "_".join((self.template.removesuffix("_{layout}"), *flags))

    @property
    def name(self) -> str:
        """Tells its text from every other of the layout. A module may link both fields."""
        label = "x".join("n" if name in self.passed else str(x) for name, x in self.sizes.items())
        is_marked = self.target.parts == 2 and self.is_shared
        stem = "shared_" * self.shared_anyway + self.stem + "_complex" * is_marked
        return f"_{stem}" if self.passed == self.sizes else f"_{stem}_{label}"

    def from_inside(self) -> Self:
        """With the sizes that are passed under their own names."""
        return replace(self, **{name: size_symbol(name) for name in self.passed})


@dataclass(frozen=True)
class OfSquare(Routine):
    n: sp.Expr

    has_tiny_form: ClassVar[bool] = False
    """Whether a second template, without loops over rows, keeps a matrix in registers."""

    @property
    def template_file(self) -> str:
        is_tiny = self.has_tiny_form and self.target.in_lanes and self.n in _TINY_SIZES
        return super().template_file + "_tiny" * is_tiny


@dataclass(frozen=True)
class External(Routine):
    """A pointer to one of SciPy's compiled routines: of BLAS, of LAPACK, or a special function."""

    template = "external"
    private = True
    routine: str
    """Its name in double precision."""
    arguments: str
    """A letter for each: c for a character, i for an integer, x for numbers."""

    @property
    def stem(self) -> str:
        return self.routine

    def values(self) -> dict[str, Any]:
        types = {"c": "const char*", "i": "int*", "x": "const void*"}
        return {"types": ", ".join(types[letter] for letter in self.arguments)}


def lapack(target: Target, stem: str, arguments: str) -> External:
    """The real or the complex one, as the target's entries are."""
    return External(target, ("d" if target.parts == 1 else "z") + stem, arguments)


@dataclass(frozen=True)
class Table(Routine):
    """A C array."""

    template = "table"
    private = True
    label: str
    numbers: tuple[float, ...]
    type: str = "double"

    @property
    def stem(self) -> str:
        return self.label

    def values(self) -> dict[str, Any]:
        return {"entries": ", ".join(map(print_expression, self.numbers or (0.0,)))}


@dataclass(frozen=True)
class RoutineCall(Primitive):
    """The step that runs a routine on contiguous matrices, all with the entries of the dtype."""

    name = "routine"
    routine: Routine


def room_for_each(sizes: Iterable[sp.Expr]) -> sp.Expr:
    """A polynomial that is no smaller than any of these."""
    terms = [sp.expand(size).as_coefficients_dict() for size in sizes]
    return sp.Add(*(term * max(x.get(term, 0) for x in terms) for term in set().union(*terms)))
