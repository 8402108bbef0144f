"""SciPy's low-level callables, for ``quad`` and ``nquad``."""

import ctypes
from typing import Any

import scipy

from symkern._bridges.loaded import load
from symkern.codegen.emit.templating import render
from symkern.codegen.export.arguments import TASKS
from symkern.codegen.export.source import Source, Wanted
from symkern.core.errors import DTypeError, ShapeError
from symkern.runtime.op import Op, blueprint_behind, engine_of

_POINTER = ctypes.POINTER(ctypes.c_double)
_INTEGRAND = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int, _POINTER, ctypes.c_void_p)


def bridge(op: Op, params: dict[str, float]) -> Any:
    engine, slots = engine_of(op), (*op.input_schema, *op.output_schema)
    if op.num_outputs != 1 or any(slot.dims for slot in slots):
        raise ShapeError(
            f"{op.name}: to_lowlevel needs scalar inputs and one scalar output, and the signature "
            f"is {op.signature}"
        )
    dtype = "float64" if "real" in engine.options.fields else "complex128"
    values = engine.checker.params(params)
    source = Source(
        blueprint_behind(op), dtype, [Wanted("value", TASKS["forward"], {})], ("forward",)
    )
    (entry,), (output,) = source.entry_points, source.interface.outputs
    if not output.is_real:
        raise DTypeError(f"{op.name}: to_lowlevel needs a real output. Integrate sp.re and sp.im.")
    more = render("integrand.c", interface=source.interface, entry=entry)
    data = ctypes.cast((ctypes.c_double * len(values))(*map(float, values)), ctypes.c_void_p)
    return scipy.LowLevelCallable(_INTEGRAND(("integrand", load(source, more))), data)
