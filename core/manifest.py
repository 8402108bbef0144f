"""The manifest: all that the runtime knows about a built op, stored beside its modules.

The fields of these records, and of Interface, Slot and BuildOptions, are the stored keys. So none
may be renamed, and a new one needs a default. See docs/stored-format.md.
"""

import json
import os
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from symkern.core import VERSION
from symkern.core.errors import BuildError
from symkern.core.interface import BuildOptions, CheckpointHint, Interface, Sizes, Slot
from symkern.core.signature import Dim, has_min, is_name

FORMAT = 1
"""Versions the manifest, the package index, pickles and the calling convention in kernel.h."""

FEATURES = frozenset(
    {
        "hessians",
        "integers",
        "loops",
        "min sizes",
        "polynomial sizes",
        "shared factors",
        "special functions",
        "tables",
    }
)
"""The additions to FORMAT that this symkern reads. Stored data lists its own under "requires"."""

MANIFEST_FILE = "manifest.json"
INDEX_FILE = "_ops.json"
"""A generated package's map from op names to folders. Replacing it publishes a build."""

SPECIAL_PREFIX = "special_"
"""Among a kernel's routines, it marks a function of ``scipy.special.cython_special``."""
INTEGER_ORDER = ("expn", "spherical_jn", "spherical_yn")
"""Those whose first argument is an integer. All other arguments are doubles."""

Json = dict[str, Any]

_LATER_KEYS = (
    "is_integer",
    "tables",
    "table_gradients",
    "savings",
    "has_loops",
    "lengths",
    "tape",
    "requires",
)
"""Written only if they are set, so that an earlier symkern reads what needs no new feature."""


def _without_unset(stored: Json) -> Json:
    return {key: value for key, value in stored.items() if value or key not in _LATER_KEYS}


class Recipe(NamedTuple):
    """Enough to build an op again anywhere."""

    interfaces: Mapping[str, Interface]
    """By field, the real one first."""
    options: BuildOptions
    definition: Json
    """The serialised Programs. The runtime carries them without reading them."""

    @property
    def interface(self) -> Interface:
        """The first, with each slot saying whether it is real in all."""
        first, *_, last = (*self.interfaces.values(),) * 2
        inputs, outputs = (
            tuple(own._replace(is_real=other.is_real) for own, other in zip(*sides, strict=True))
            for sides in ((first.inputs, last.inputs), (first.outputs, last.outputs))
        )
        return first._replace(inputs=inputs, outputs=outputs)

    @property
    def requires(self) -> list[str]:
        inputs, outputs = self.interface.inputs, self.interface.outputs
        dims = (dim for slot in inputs for dim in slot.dims)
        stated = (
            *self.interface.requirements,
            *(dim for x in (*inputs, *outputs) for dim in x.dims),
        )
        return _features(
            integers=any(slot.is_integer for slot in (*inputs, *outputs)),
            loops=self.interface.has_loops or any(len(x.dims) == 3 for x in (*inputs, *outputs)),
            min_sizes=any(map(has_min, stated)),
            polynomial_sizes=any(isinstance(dim, str) and not is_name(dim) for dim in dims),
        )

    def to_json(self) -> Json:
        stored = {
            "format": FORMAT,
            "requires": self.requires,
            "interfaces": {field: _dump_interface(each) for field, each in self.interfaces.items()},
            "options": self.options._asdict(),
            "definition": self.definition,
        }
        return _without_unset(stored)

    @classmethod
    def from_json(cls, data: Json) -> "Recipe":
        interfaces = {field: _load_interface(each) for field, each in data["interfaces"].items()}
        options = BuildOptions(**{key: tuple(value) for key, value in data["options"].items()})
        return cls(interfaces, options, data["definition"])


def _features(**used: bool) -> list[str]:
    return [name.replace("_", " ") for name, is_used in used.items() if is_used]


def _dump_interface(interface: Interface) -> Json:
    return _without_unset(interface._asdict()) | {
        "inputs": [_without_unset(slot._asdict()) for slot in interface.inputs],
        "outputs": [_without_unset(slot._asdict()) for slot in interface.outputs],
        "checkpoint_hint": interface.checkpoint_hint.value,
    }


def _load_interface(stored: Json) -> Interface:
    inputs, outputs = (
        tuple(Slot(**slot | {"dims": tuple(slot["dims"])}) for slot in stored[side])
        for side in ("inputs", "outputs")
    )
    return Interface(
        stored["name"],
        stored["description"],
        inputs,
        outputs,
        stored["params"],
        tuple(stored["requirements"]),
        CheckpointHint(stored["checkpoint_hint"]),
        tuple(stored["not_holomorphic_in"]),
        stored.get("has_loops", False),
        tuple(stored.get("lengths", ())),
    )


class KernelEntry(NamedTuple):
    """The forward, jvp and vjp stages for one choice of sizes."""

    sizes: Sizes | None
    """None for a general kernel. A fixed one may leave out the interface's `lengths`."""
    in_lanes: bool
    """One item per SIMD lane, or else one item at a time on BLAS."""
    order: int
    """With 2, the forward stage takes the cotangents after the inputs, and its jvp is the hvp."""
    module: str
    position: int
    """Its row in the module's table of kernels."""
    saved: Dim
    """Vectors that the forward stage leaves for the linear stages, per block of lanes."""
    scratch: Dim
    """Vectors of workspace that any stage may overwrite."""
    work: Dim
    """A rough count of the forward stage's arithmetic per item."""
    overhead: Dim
    """One item at a time, what is added to the work that vectors divide: calls and scalar code."""
    matrices: list[list[Dim]]
    """The distinct shapes that the kernel handles."""
    blas: list[str]
    """The routines of SciPy's that it expects from the driver, in order. Those of BLAS and LAPACK
    go by their names for double precision."""
    has_jacobians: bool = False
    """Whether it is a forward stage alone, which writes the outputs and then their Jacobians."""
    joined: int | None = None
    """The row whose jvp and vjp run the forward stage too, if there is one."""
    tables: Sequence[int] = ()
    """The inputs that it reads where they lie, and so never needs in lanes."""
    table_gradients: Sequence[int] = ()
    """Those to whose summed gradient it adds term by term. See SK_IN_DOUBLES."""
    tape: Dim = 0
    """Vectors that the loops of the forward stage leave for the vjp, which takes one block."""
    savings: Sequence[tuple[int, Dim]] = ()
    """Inputs, each with the part of `work` that is spared if the batch shares it."""

    def serves(self, sizes: Sizes) -> bool:
        return self.sizes is None or self.sizes.items() <= sizes.items()

    @property
    def uses_blas(self) -> bool:
        return not all(name.startswith(SPECIAL_PREFIX) for name in self.blas)


class Binary(NamedTuple):
    """One module compiled for one dtype and instruction set."""

    module: str
    dtype: str
    isa: str
    has_fixed: bool
    """Whether it includes the kernels for named fixed sizes."""
    file: str
    size: int
    sha256: str


class Manifest(NamedTuple):
    """A built op."""

    recipe: Recipe
    kernels: tuple[KernelEntry, ...]
    binaries: tuple[Binary, ...]

    @property
    def requires(self) -> list[str]:
        """The FEATURES without which it cannot be read or run."""
        routines = (name for kernel in self.kernels for name in kernel.blas)
        sizes = (x for each in self.kernels for x in (each.saved, each.scratch, each.work))
        own = _features(
            hessians=any(x.has_jacobians and x.order == 2 for x in self.kernels),
            min_sizes=any(map(has_min, sizes)),
            shared_factors=any(kernel.savings for kernel in self.kernels),
            special_functions=any(name.startswith(SPECIAL_PREFIX) for name in routines),
            tables=any(kernel.tables or kernel.table_gradients for kernel in self.kernels),
        )
        return list(dict.fromkeys(self.recipe.requires + own))

    @property
    def is_deferred(self) -> bool:
        """Whether it lacks the kernels that `Deferred` options leave out."""
        return "hvp" in self.recipe.options.modes and all(x.order == 1 for x in self.kernels)

    def to_json(self) -> Json:
        return self.recipe.to_json() | {
            "symkern": VERSION,
            "requires": self.requires,
            "kernels": [_without_unset(kernel._asdict()) for kernel in self.kernels],
            "binaries": [binary._asdict() for binary in self.binaries],
        }

    @classmethod
    def read(cls, folder: str | os.PathLike[str]) -> "Manifest":
        path = os.path.join(folder, MANIFEST_FILE)
        data = read_versioned(path)
        try:
            return cls(
                Recipe.from_json(data),
                tuple(KernelEntry(**kernel) for kernel in data["kernels"]),
                tuple(Binary(**binary) for binary in data["binaries"]),
            )
        except (KeyError, TypeError, ValueError) as error:
            raise BuildError(f"{path} is damaged ({error!r}). Build the op again.") from error


def check_format(data: object, origin: str) -> Json:
    """Refuse stored data of a format, or with a feature, that this symkern does not know."""
    found = data.get("format") if isinstance(data, dict) else None
    if not isinstance(data, dict) or found != FORMAT:
        raise BuildError(
            f"{origin} has format version {found!r}, and symkern {VERSION} reads version {FORMAT}. "
            "Upgrade symkern, or build the op again with this one."
        )
    if not isinstance(features := data.get("requires", []), list):
        raise BuildError(f"{origin} is damaged (it requires {features!r}). Build the op again.")
    require_known(origin, features, FEATURES)
    return data


def require_known(origin: str, names: Iterable[object], known: Container[str]) -> None:
    """Refuse what only a later symkern can have written."""
    if unknown := ", ".join(repr(name) for name in names if str(name) not in known):
        raise BuildError(
            f"{origin} uses {unknown}, which symkern {VERSION} lacks. Upgrade symkern."
        )


def read_versioned(path: str | os.PathLike[str]) -> Json:
    """Read a manifest or an index, and check its format version."""
    try:
        with open(path, encoding="utf-8") as file:
            data = json.load(file)
    except (OSError, ValueError) as error:
        raise BuildError(f"cannot read {path} ({error}). Run `symkern build` again.") from error
    return check_format(data, os.fspath(path))
