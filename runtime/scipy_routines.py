"""SciPy's BLAS, LAPACK and special functions. They are slow to import, and most ops need none."""

import re
from functools import cache
from importlib import import_module

from symkern.core.errors import BuildError
from symkern.core.interface import is_single
from symkern.core.manifest import INTEGER_ORDER, SPECIAL_PREFIX


def routine(name: str, dtype: str) -> object:
    """The capsule of a routine, from its name in double precision."""
    if name.startswith(SPECIAL_PREFIX):
        return _special_function(name.removeprefix(SPECIAL_PREFIX))
    blas, lapack = (
        import_module(f"scipy.linalg.cython_{library}").__pyx_capi__
        for library in ("blas", "lapack")
    )
    name = {"d": "s", "z": "c"}[name[0]] + name[1:] if is_single(dtype) else name
    return blas.get(name) or lapack[name]


@cache
def _special_function(name: str) -> object:
    """Its version for doubles. A capsule's name is the signature of its routine."""
    first = "(Py_ssize_t|long)" if name in INTEGER_ORDER else "double"
    for key, capsule in import_module("scipy.special.cython_special").__pyx_capi__.items():
        is_version = re.fullmatch(rf"(__pyx_fuse_\d)?{name}", key)
        if is_version and re.search(
            rf'"double \({first}, (double, )*int __pyx_skip', repr(capsule)
        ):
            return capsule
    raise BuildError(f"this SciPy's compiled library has no {name} for doubles. Upgrade SciPy.")


@cache
def takes_32_bit_integers() -> bool:
    """As kernels pass. From 1.18 on, SciPy can be built for `int64_t` instead."""
    return '"void (int *, int *, ' in repr(routine("dgetrf", "float64"))
