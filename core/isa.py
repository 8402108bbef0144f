"""Instruction-set levels: which exist, which this CPU runs, and which to build."""

import importlib
import os
import platform
from typing import NamedTuple

import numpy as np

from symkern.core.errors import BuildError, choices


class Level(NamedTuple):
    """An instruction set that kernels are compiled for."""

    name: str
    vector_bytes: int
    features: tuple[str, ...]
    """CPU features as NumPy names them."""
    flags: tuple[str, ...]

    def lanes(self, dtype: str) -> int:
        return self.vector_bytes // np.finfo(dtype).dtype.itemsize


_AVX2 = ("-mavx2", "-mfma")
_AVX512 = ("-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw", "-mprefer-vector-width=512")

BASELINE = Level("baseline", 16, (), ())
_X86_LEVELS = (
    BASELINE,
    Level("avx2", 32, ("AVX2", "FMA3"), _AVX2),
    Level("avx512", 64, ("AVX512F", "AVX512DQ", "AVX512VL", "AVX512BW"), _AVX2 + _AVX512),
)

LEVELS = _X86_LEVELS if platform.machine().lower() in ("x86_64", "amd64") else (BASELINE,)
"""The levels of this architecture, narrowest first. On Arm the baseline is NEON."""


def _named(name: str, variable: str) -> Level:
    for level in LEVELS:
        if level.name == name.strip().lower():
            return level
    known = choices(name, (level.name for level in LEVELS))
    raise BuildError(f"{variable} names the unknown instruction set {name!r}. {known}")


def usable() -> tuple[Level, ...]:
    """The levels that this CPU runs and ``SYMKERN_ISA`` allows, narrowest first."""
    # NumPy has already asked the CPU, and the operating system about the wide registers.
    present = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
    cap = os.environ.get("SYMKERN_ISA")
    allowed = LEVELS[: LEVELS.index(_named(cap, "SYMKERN_ISA")) + 1] if cap else LEVELS
    return tuple(level for level in allowed if all(map(present.get, level.features)))


def targets() -> tuple[Level, ...]:
    """The levels that a package is built for: ``SYMKERN_TARGETS``, or else this CPU's best."""
    names = os.environ.get("SYMKERN_TARGETS", "").replace(",", " ").split()
    wanted = {_named(name, "SYMKERN_TARGETS") for name in names} or {usable()[-1]}
    return tuple(level for level in LEVELS if level in wanted)
