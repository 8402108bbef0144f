"""Several outputs as a named tuple."""

from collections import namedtuple
from collections.abc import Sequence
from functools import cache
from typing import Any, cast

from symkern.core.interface import Slot


def pack(slots: Sequence[Slot], values: Sequence[Any]) -> Any:
    """One value for each output, as a caller gets them."""
    return (
        values[0] if len(slots) == 1 else named_outputs(tuple(slot.name for slot in slots), values)
    )


def named_outputs(names: tuple[str, ...], values: Sequence[Any]) -> tuple[Any, ...]:
    """Pickles refer to this function."""
    outputs: tuple[Any, ...] = tuple_type(names)(*values)
    return outputs


@cache
def tuple_type(names: tuple[str, ...]) -> Any:
    created = cast(Any, namedtuple("Outputs", names, rename=True))
    # It has no name to be imported by, and results travel between processes.
    created.__reduce__ = lambda outputs: (named_outputs, (names, tuple(outputs)))
    return created
