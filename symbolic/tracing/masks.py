"""A condition on each entry of a matrix, as NumPy has arrays of booleans."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partialmethod
from typing import Any

MASK_HINT = (
    "A condition on a matrix serves only in sy.where. As numbers: sy.where(condition, 1, 0)."
)


@dataclass(frozen=True)
class Mask:
    """It is recorded by ``sy.where``, which tests the entries as it chooses between them."""

    test: Callable[..., Any]
    operands: tuple[Any, ...]
    """Those whose corresponding entries it takes."""

    def __bool__(self) -> bool:
        raise TypeError("cannot determine truth value of a condition")

    def __invert__(self) -> "Mask":
        return Mask(lambda *entries: ~self.test(*entries), self.operands)

    def _joined(self, connective: Callable[[Any, Any], Any], other: Any) -> "Mask":
        second = other if isinstance(other, Mask) else Mask(lambda: other, ())
        count = len(self.operands)

        def test(*entries: Any) -> Any:
            return connective(self.test(*entries[:count]), second.test(*entries[count:]))

        return Mask(test, self.operands + second.operands)

    __and__ = __rand__ = partialmethod(_joined, operator.and_)
    __or__ = __ror__ = partialmethod(_joined, operator.or_)
    __xor__ = __rxor__ = partialmethod(_joined, operator.xor)
