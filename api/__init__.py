"""Fast small-matrix kernels and their derivatives, generated from SymPy.

Names load on first use, so that running a built op imports neither SymPy nor Cython.
"""

import importlib as _importlib
import typing as _typing

from symkern.core import VERSION as __version__
from symkern.core.errors import (
    BuildError,
    DefinitionError,
    DTypeError,
    ParamError,
    ShapeError,
    SymkernError,
    VerificationError,
)

if _typing.TYPE_CHECKING:
    from symkern import ops, symbolic
    from symkern._bridges import to_jax, to_lowlevel, to_numba, to_torch
    from symkern._building import compile, jit
    from symkern._scanning import scan
    from symkern._statistics import spd_mean
    from symkern._verification.checks import verify
    from symkern.core.interface import CheckpointHint
    from symkern.runtime.assembly import Assembly
    from symkern.runtime.jacobian import Jacobian
    from symkern.runtime.linearized import Linearized
    from symkern.runtime.op import Op
    from symkern.runtime.taken import take
    from symkern.runtime.threads import get_num_threads, set_num_threads
    from symkern.symbolic.definitions.definition import Definition
    from symkern.symbolic.definitions.frontend import define, from_sympy

__all__ = [
    "Assembly",
    "BuildError",
    "CheckpointHint",
    "DTypeError",
    "Definition",
    "DefinitionError",
    "Jacobian",
    "Linearized",
    "Op",
    "ParamError",
    "ShapeError",
    "SymkernError",
    "VerificationError",
    "__version__",
    "compile",
    "define",
    "from_sympy",
    "get_num_threads",
    "jit",
    "ops",
    "scan",
    "set_num_threads",
    "spd_mean",
    "symbolic",
    "take",
    "to_jax",
    "to_lowlevel",
    "to_numba",
    "to_torch",
    "verify",
]

_SUBMODULES = ("generated", "ops", "symbolic")
_HOMES = {
    "Assembly": "runtime.assembly",
    "CheckpointHint": "core.interface",
    "Definition": "symbolic.definitions.definition",
    "Jacobian": "runtime.jacobian",
    "Linearized": "runtime.linearized",
    "Op": "runtime.op",
    "compile": "_building",
    "define": "symbolic.definitions.frontend",
    "from_sympy": "symbolic.definitions.frontend",
    "get_num_threads": "runtime.threads",
    "jit": "_building",
    "scan": "_scanning",
    "set_num_threads": "runtime.threads",
    "spd_mean": "_statistics",
    "take": "runtime.taken",
    "to_jax": "_bridges",
    "to_lowlevel": "_bridges",
    "to_numba": "_bridges",
    "to_torch": "_bridges",
    "verify": "_verification.checks",
}

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return _importlib.import_module(f"{__name__}.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(_importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return __all__
