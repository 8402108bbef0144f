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

from symkern._bridges.requests import Request
from symkern.codegen.cache import cache_folder
from symkern.codegen.folders import entry_name, writing_to
from symkern.codegen.toolchain import Toolchain
from symkern.core.errors import BuildError
from symkern.runtime import threads
from symkern.runtime._driver import Shortcut
from symkern.runtime.op import Op
from symkern.runtime.shortcuts import record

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
            toolchain.compile(
                _SOURCE, Path(partial, library.name), ["-O2", "-fPIC", f"-I{headers}"]
            )
            os.replace(Path(partial, library.name), library)
    return library


@cache
def _shortcut(op: Op, request: Request, layouts: tuple[Any, ...]) -> Shortcut | None:
    """Never dropped, since compiled programs hold its address. No array is read or written."""
    arrays = [np.empty(shape, dtype) for shape, dtype in layouts]
    split = len(arrays) - len(op.params)
    evaluation = op._at(arrays[: op.num_inputs], {})
    evaluation.inputs.params[:] = arrays[split:]
    evaluation.runs, evaluation.only_planning = [], True
    seeds = request.seeds(op, arrays[:split])
    return record(evaluation, seeds, request.task(evaluation, seeds, request.wanted))


def execute(op: Op, request: Request, operands: Sequence[Any], results: Sequence[Any]) -> Any:
    """The operands are the request's arguments, and then the parameters."""
    split = len(operands) - len(op.params)

    def in_python(*values: Any) -> Any:
        arrays = list(map(np.asarray, values))
        with np.errstate(invalid="ignore"):
            return request.run(
                op, arrays[:split], dict(zip(op.params, arrays[split:], strict=True))
            )

    if not register_adapter():
        return jax.pure_callback(in_python, results, *operands)
    shortcut = _shortcut(op, request, tuple((each.shape, each.dtype) for each in operands))
    if shortcut is None:  # The batch is empty.
        return [jax.numpy.zeros(each.shape, each.dtype) for each in results]
    entry, plan = map(np.int64, shortcut.entry_point())
    count = np.int64(min(shortcut.useful_threads, threads.get_num_threads()))
    return jax.ffi.ffi_call(_TARGET, results)(*operands, entry=entry, plan=plan, threads=count)
