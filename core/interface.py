"""What an op takes and returns, whether or not it has been compiled."""

import enum
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from symkern.core.signature import Dim, Signature

REAL_DTYPES = ("float32", "float64")
DTYPES = (*REAL_DTYPES, "complex64", "complex128")
"""The dtypes that kernels can be built for, narrowest first."""

NOT_AN_INTEGER = -(2**63)
"""What an integer result of a bad item holds, in place of NaN."""

Sizes = Mapping[str, int]


class Mode(enum.StrEnum):
    """An op's value, or one of its derivatives."""

    FORWARD = "forward"
    JVP = "jvp"
    VJP = "vjp"
    HVP = "hvp"

    @property
    def takes_tangents(self) -> bool:
        return self in (Mode.JVP, Mode.HVP)

    @property
    def takes_cotangents(self) -> bool:
        """Such a mode has a result for each input, and any other for each output."""
        return self in (Mode.VJP, Mode.HVP)


MODES = tuple(mode.value for mode in Mode)
"""As plain strings, which is how callers see them and manifests store them."""
DEFAULT_MODES = tuple(mode for mode in MODES if mode != Mode.HVP)


class CheckpointHint(enum.Enum):
    """Whether a backward pass should recompute the op or keep its intermediate values."""

    CHEAP_REPLAY = "cheap_replay"
    EXPENSIVE_REPLAY = "expensive_replay"
    MUST_RETAIN = "must_retain"


class Slot(NamedTuple):
    """One input or output of an op."""

    name: str
    dims: tuple[Dim, ...]
    differentiable: bool = True
    auxiliary: bool = False
    is_real: bool = True
    """Whether it stays real under a complex dtype."""
    is_integer: bool = False

    def dtype_in(self, dtype: np.dtype[Any] | str) -> np.dtype[Any]:
        """Its dtype in a call that computes in this one."""
        if self.is_integer:
            return np.dtype(np.int64)
        return np.finfo(dtype).dtype if self.is_real else np.promote_types(dtype, np.complex64)


class Interface(NamedTuple):
    """The facts about an op that a caller needs."""

    name: str
    description: str
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    params: Mapping[str, float]
    requirements: tuple[str, ...]
    """Polynomials in the sizes that must not be negative: ``A[2, 0]`` needs ``n - 3``."""
    checkpoint_hint: CheckpointHint
    not_holomorphic_in: tuple[str, ...] = ()
    """The complex inputs in which the op has no complex derivative."""
    has_loops: bool = False
    """Its kernels then read inputs, and write outputs, a step at a time in every stage."""
    lengths: tuple[str, ...] = ()
    """The sizes that only count steps. A fixed kernel leaves them open, unless it names them."""

    @property
    def fixable(self) -> tuple[str, ...]:
        """The sizes that a fixed kernel is for."""
        return tuple(name for name in self.signature.size_names if name not in self.lengths)

    @property
    def signature(self) -> Signature:
        return Signature(
            tuple(slot.dims for slot in self.inputs), tuple(slot.dims for slot in self.outputs)
        )


class BuildOptions(NamedTuple):
    """Which kernels an op gets."""

    sizes: tuple[Sizes, ...]
    dtypes: tuple[str, ...]
    modes: tuple[str, ...]
    complex_sizes: tuple[Sizes, ...]

    @property
    def fields(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(field_of, self.dtypes)))

    def sizes_in(self, field: str) -> tuple[Sizes, ...]:
        return self.sizes if field == "real" else self.complex_sizes


class Deferred(BuildOptions):
    """The options of an op whose complex and hvp kernels are built at their first use."""

    def at_once(self) -> BuildOptions:
        dtypes = tuple(each for each in self.dtypes if each in REAL_DTYPES)
        return BuildOptions(self.sizes, dtypes, tuple(x for x in self.modes if x != Mode.HVP), ())


class KernelRequest(NamedTuple):
    """One kernel of an op, which is all that a first use of ``sk.jit`` builds."""

    dtype: str
    sizes: Sizes | None
    """None for the general kernels."""
    modes: tuple[str, ...]
    """Its stages. With "hvp" among them, it is the kernel of second order."""
    for_jacobians: bool = False
    """Whether a kernel that writes whole Jacobians takes its place, if the op can have one."""

    @property
    def options(self) -> BuildOptions:
        sizes = (self.sizes,) if self.sizes else ()
        return BuildOptions(sizes, (self.dtype,), self.modes, sizes)


def as_numbers(array: Any) -> Any:
    """An integer result as floats, with NaN where it stands for that. Any other as it is."""
    is_integer = np.asarray(array).dtype.kind == "i"
    return np.where(array == NOT_AN_INTEGER, np.nan, array) if is_integer else array


def field_of(dtype: str) -> str:
    """An op has one interface and one program for "real" dtypes, and one for "complex" ones."""
    return "real" if dtype in REAL_DTYPES else "complex"


def is_single(dtype: str) -> bool:
    return dtype in ("float32", "complex64")


def format_sizes(sizes: Sizes) -> str:
    """Sizes as messages and tables show them: ``m=4, n=8``."""
    return ", ".join(f"{name}={size}" for name, size in sizes.items())
