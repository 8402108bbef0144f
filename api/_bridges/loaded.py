"""An op's exported C, compiled for this machine and loaded into this process."""

import ctypes
from typing import Any

import numpy as np

from symkern.codegen.export.arguments import Argument, Role
from symkern.codegen.export.source import Source
from symkern.codegen.flags import FOR_ONE_ITEM
from symkern.codegen.shared_objects import cached_library
from symkern.core import isa
from symkern.runtime import scipy_routines


def load(source: Source, more: str = "") -> ctypes.CDLL:
    """`more` is C that follows the export. Here it may call SciPy's special functions."""
    options = (*FOR_ONE_ITEM, *isa.usable()[-1].flags)
    library = ctypes.CDLL(str(cached_library(source.interface.name, source.text() + more, options)))
    for name in source.special_functions:
        address = _address_in(scipy_routines.routine(name, source.dtype))
        ctypes.c_void_p.in_dll(library, f"sk_{name}").value = address
    return library


def _address_in(capsule: object) -> Any:
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    name = name_of(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)


def typed_function(
    library: ctypes.CDLL, name: str, arguments: list[Argument], dtype: str, takes_workspace: bool
) -> Any:
    real = np.ctypeslib.as_ctypes_type(np.finfo(dtype).dtype)
    by_value = {Role.SIZE: ctypes.c_ssize_t, Role.PARAMETER: real}
    function = library[name]
    function.argtypes = [by_value.get(each.role, ctypes.c_void_p) for each in arguments]
    function.argtypes += [ctypes.c_void_p] * takes_workspace
    function.restype = ctypes.c_int
    return function
