"""Runs a request inside an XLA program: through its FFI, or with no compiler, by a callback.

A program may be stored and run in another process. So it holds only a description of each call,
from which the process that runs it plans a job for its own CPU.
"""

import ctypes
import hashlib
import json
import warnings
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np

from symkern._bridges.flat import FlatRequest
from symkern._bridges.keys import known_op, make_known
from symkern.codegen.shared_objects import cached_library
from symkern.core.errors import BuildError, ShapeError
from symkern.core.interface import Mode
from symkern.runtime import threads
from symkern.runtime._driver import Job
from symkern.runtime.layouts import Layout, Layouts
from symkern.runtime.op import Op, engine_of
from symkern.runtime.reporting import caller_level

_TARGET = "symkern_call"
"""Stored programs use it. A change to the description or the attributes needs another name."""
_SOURCE = Path(__file__).with_name("xla_adapter.c")
_JOBS: dict[int, Job] = {}
"""By digest. None is ever dropped, since the adapter holds their addresses."""


@cache
def adapter() -> Any:
    """The library that XLA calls, or None if it cannot be built."""
    try:
        library = ctypes.CDLL(str(_compiled_adapter()))
    except (BuildError, OSError) as error:
        lines = str(error).splitlines()
        cause = next((x.partition("error: ")[2] for x in lines if "error: " in x), lines[0])
        warnings.warn(
            "JAX will call symkern through Python, which costs about 100 µs a call, since the "
            f"adapter for JAX {jax.__version__} cannot be built: {cause}",
            RuntimeWarning,
            stacklevel=caller_level(),
        )
        return None
    planner = ctypes.cast(_PLANNER, ctypes.c_void_p)
    ctypes.c_void_p.in_dll(library, "symkern_plan").value = planner.value
    jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(library.symkern_handler), platform="cpu")
    return library


def _compiled_adapter() -> Path:
    headers = Path(jax.ffi.include_dir())
    source, header = (x.read_text("utf-8") for x in (_SOURCE, headers / "xla/ffi/api/c_api.h"))
    return cached_library("xla_adapter", source, ["-O2", f"-I{headers}"], header)


def _digest(description: str) -> int:
    return int.from_bytes(hashlib.sha256(description.encode()).digest()[:8], signed=True)


def _job(description: str) -> Job:
    key, (mode, *positions), operands = json.loads(description)
    engine, flat = engine_of(known_op(key)), FlatRequest(Mode(mode), *map(tuple, positions))
    buffers = [
        Layout.packed(at, np.dtype(dtype), tuple(shape))
        for at, (dtype, shape) in enumerate(operands)
    ]
    interface = engine.interface
    split, inputs = len(buffers) - len(interface.params), buffers[: len(interface.inputs)]
    dtype, _ = engine.checker.dtype_for(*(each.dtype for each in inputs))
    seeds = flat.seeds(interface, buffers[:split])
    layouts = Layouts(dtype, len(buffers), inputs, *seeds, (), buffers[split:])
    return engine.plan(flat.request._replace(wanted=flat.wanted), layouts)


def _plan(description: str) -> None:
    """Give the adapter the job for a description, and the current thread count."""
    library, digest = adapter(), _digest(description)
    ctypes.c_int.in_dll(library, "symkern_threads").value = threads.get_num_threads()
    if digest not in _JOBS:
        # Two threads may get here at once, and only the job that is kept may be handed over.
        _JOBS.setdefault(digest, _job(description))
    entry, address = map(ctypes.c_void_p, _JOBS[digest].entry_point())
    if not library.symkern_add(ctypes.c_int64(digest), entry, address):
        raise MemoryError("cannot allocate a job")


def _plan_for_adapter(description: int, length: int, complaint: int, room: int) -> None:
    """For a call in a program that another process traced. No exception can pass through C."""
    try:
        _plan(ctypes.string_at(description, length).decode())
    except Exception as error:
        text = f"symkern: {error}".encode()[: room - 1] + b"\0"
        ctypes.memmove(complaint, text, len(text))


_PLANNER = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p, ctypes.c_size_t] * 2)(_plan_for_adapter)


def execute(op: Op, flat: FlatRequest, operands: Sequence[Any], results: Any) -> Any:
    """The operands are the request's arguments, and then the parameters."""
    split = len(operands) - len(op.params)
    if any(jax.export.is_symbolic_dim(length) for x in operands for length in x.shape):
        raise ShapeError(f"{op.name}: symkern needs fixed shapes. Export once for each shape.")

    def in_python(*values: Any) -> Any:
        arrays = list(map(np.asarray, values))
        params = dict(zip(op.params, arrays[split:], strict=True))
        with np.errstate(invalid="ignore"):
            computed = flat.run(engine_of(op), arrays[:split], params)
        pairs = zip(computed, results, strict=True)
        return [x.reshape(-1).view(like.dtype).reshape(like.shape) for x, like in pairs]

    if not adapter():
        return jax.pure_callback(in_python, results, *operands)
    description = json.dumps([make_known(op), flat, [(x.dtype.name, x.shape) for x in operands]])
    _plan(description)
    call = jax.ffi.ffi_call(_TARGET, results)
    return call(*operands, description=description, digest=np.int64(_digest(description)))
