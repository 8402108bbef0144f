"""Runs a definition's function on symbols, and records what it does with them as it is written."""

from symkern.symbolic.tracing.context import (
    as_array,
    builds_on_symbols,
    record,
    record_scalar,
    to_sympy,
)
from symkern.symbolic.tracing.functions import (
    abstracted,
    applied,
    dot,
    elementwise,
    entry_by_entry,
    hstack,
    reshape,
    vstack,
)
from symkern.symbolic.tracing.masks import Mask
from symkern.symbolic.tracing.running import traced
from symkern.symbolic.tracing.stack import Stack, as_declared
from symkern.symbolic.tracing.trace import MAX_OPERATIONS, Trace

__all__ = [
    "MAX_OPERATIONS",
    "Mask",
    "Stack",
    "Trace",
    "abstracted",
    "applied",
    "as_array",
    "as_declared",
    "builds_on_symbols",
    "dot",
    "elementwise",
    "entry_by_entry",
    "hstack",
    "record",
    "record_scalar",
    "reshape",
    "to_sympy",
    "traced",
    "vstack",
]
