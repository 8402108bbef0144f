"""What an op takes and returns, whether or not it has been compiled."""

import enum
from collections.abc import Mapping
from typing import NamedTuple

from symkern.core.signature import Dim, Signature

DTYPES = ("float32", "float64")
"""The dtypes that kernels can be built for, narrowest first."""

MODES = ("forward", "jvp", "vjp")

Sizes = Mapping[str, int]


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


def format_sizes(sizes: Sizes) -> str:
    """Sizes as messages and tables show them: ``m=4, n=8``."""
    return ", ".join(f"{name}={size}" for name, size in sizes.items())
