"""``sk.scan``."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from symkern.core.errors import ParamError
from symkern.runtime.op import Op
from symkern.runtime.recurrence import Scan

if TYPE_CHECKING:
    from symkern.symbolic.definitions.definition import Definition


def scan(op: "Op | Definition", *, carry: Sequence[str], sequence: Sequence[str]) -> Op:
    """An op that runs this one along a time axis of any length, in compiled code.

    The `sequence` inputs gain that axis in front of their own. The step's first outputs feed the
    `carry` inputs of the next step, and come back as their final values; its other outputs come
    back stacked along time. Its other inputs are constant.
    """
    if isinstance(op, Scan):
        raise ParamError(f"{op.name} is a scan, and cannot be the step of another")
    if not isinstance(op, Op):
        from symkern._building import compile  # Imports SymPy, which a built step does not need.

        op = compile(op)
    return Scan(op, carry, sequence)
