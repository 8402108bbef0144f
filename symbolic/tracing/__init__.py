"""Runs a definition's function on symbols, and records what it does with them as it is written."""

from symkern.symbolic.tracing.context import builds_on_symbols, record, record_scalar, to_sympy
from symkern.symbolic.tracing.functions import abstracted, dot, elementwise
from symkern.symbolic.tracing.running import traced
from symkern.symbolic.tracing.trace import MAX_OPERATIONS, Trace

__all__ = [
    "MAX_OPERATIONS",
    "Trace",
    "abstracted",
    "builds_on_symbols",
    "dot",
    "elementwise",
    "record",
    "record_scalar",
    "to_sympy",
    "traced",
]
