"""``sk.scan``."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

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
    if not isinstance(op, Op):
        from symkern._building import jit  # Imports SymPy, which a package's op does not need.

        op = jit(op)
    return Scan(op, carry, sequence)
