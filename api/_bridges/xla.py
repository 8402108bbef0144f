"""Runs a request inside an XLA program: through its FFI, or with no compiler, by a callback."""

import ctypes
import os
import tempfile
import warnings
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np

from symkern._bridges.flat import FlatRequest
from symkern.codegen.cache import cache_folder
from symkern.codegen.folders import entry_name, writing_to
from symkern.codegen.toolchain import Toolchain
from symkern.core.errors import BuildError
from symkern.runtime import threads
from symkern.runtime._driver import Job
from symkern.runtime.engine import Engine
from symkern.runtime.layouts import Layout, Layouts

_TARGET = "symkern"
_SOURCE = Path(__file__).with_name("xla_adapter.c")


@cache
def register_adapter() -> bool:
    try:
        library = ctypes.CDLL(str(_compiled_adapter()))
    except (BuildError, OSError) as error:
        message = f"JAX will call symkern through Python, which costs about 100 µs a call: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=5)
        return False
    jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(library.symkern_handler), platform="cpu")
    return True


def _compiled_adapter() -> Path:
    toolchain, headers = Toolchain.from_environment(), Path(jax.ffi.include_dir())
    texts = (
        path.read_text(encoding="utf-8") for path in (_SOURCE, headers / "xla/ffi/api/c_api.h")
    )
    library = (
        cache_folder() / entry_name("xla_adapter", *texts, toolchain.identity()) / "adapter.so"
    )
    if not library.is_file():
        toolchain.check()
        with writing_to(library.parent), tempfile.TemporaryDirectory(dir=library.parent) as partial:
            code, linked = Path(partial, "adapter.o"), Path(partial, library.name)
            toolchain.compile(_SOURCE, code, ["-O2", "-fPIC", f"-I{headers}"])
            toolchain.link([code], linked)
            os.replace(linked, library)
    return library


@cache
def _job(engine: Engine, flat: FlatRequest, operands: tuple[Any, ...]) -> Job:
    """For buffers of these dtypes and shapes. Never dropped, since programs hold its address."""
    interface, buffers = engine.interface, [Layout.packed(at, *x) for at, x in enumerate(operands)]
    split, inputs = len(buffers) - len(interface.params), buffers[: len(interface.inputs)]
    dtype, _ = engine.checker.dtype_for(*(each.dtype for each in inputs))
    seeds = flat.seeds(interface, buffers[:split])
    layouts = Layouts(dtype, len(buffers), inputs, *seeds, (), buffers[split:])
    return engine.plan(flat.request._replace(wanted=flat.wanted), layouts)


def execute(engine: Engine, flat: FlatRequest, operands: Sequence[Any], results: Any) -> Any:
    """The operands are the request's arguments, and then the parameters."""
    names = engine.interface.params
    split = len(operands) - len(names)

    def in_python(*values: Any) -> Any:
        arrays = list(map(np.asarray, values))
        with np.errstate(invalid="ignore"):
            return flat.run(engine, arrays[:split], dict(zip(names, arrays[split:], strict=True)))

    if not register_adapter():
        return jax.pure_callback(in_python, results, *operands)
    job = _job(engine, flat, tuple((np.dtype(each.dtype), each.shape) for each in operands))
    entry, address = map(np.int64, job.entry_point())
    count = np.int64(min(job.useful_threads, threads.get_num_threads()))
    return jax.ffi.ffi_call(_TARGET, results)(*operands, entry=entry, job=address, threads=count)
