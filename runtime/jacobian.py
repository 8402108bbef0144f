"""What ``Op.jacobian`` returns. Pickles refer to this class."""

import builtins
from typing import Any

import numpy as np

from symkern.core.errors import DTypeError
from symkern.runtime.arguments import Array


class Jacobian:
    """The derivative of one output: a row-major block for each item of the batch."""

    __slots__ = ("array", "value")

    def __init__(self, array: Array, value: Array) -> None:
        self.array = array
        """Of shape ``batch + (output_size, wrt_size)``, in C order."""
        self.value = value
        """The output itself."""

    @property
    def output_size(self) -> int:
        return int(self.array.shape[-2])

    @property
    def wrt_size(self) -> int:
        return int(self.array.shape[-1])

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype

    @property
    def bytes(self) -> builtins.bytes:
        """A copy of the entries' bytes, in row-major order."""
        return self.array.tobytes()

    def as_f64(self) -> Array:
        """A flat view of a float64 Jacobian."""
        return self._flat("float64")

    def as_f32(self) -> Array:
        """A flat view of a float32 Jacobian."""
        return self._flat("float32")

    def _flat(self, dtype: str) -> Array:
        if self.dtype != dtype:
            raise DTypeError(
                f"the Jacobian is {self.dtype}, not {dtype}. Convert it with .array.astype()."
            )
        return self.array.reshape(-1)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.array, dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        return f"<Jacobian {self.array.shape} {self.dtype}>"
