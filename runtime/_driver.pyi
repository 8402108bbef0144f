from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

class Role(IntEnum):
    SOURCE = 0
    RESULT = 1
    TOTAL = 2
    CONJUGATED = 3

class Owner(IntEnum):
    PARTIAL_SUMS = -1
    WORKER = -3

class PreparedSweep:
    workspace_bytes: int
    tape_bytes: int
    def limit_threads(self, most: int) -> None: ...

class Launcher:
    def __init__(
        self,
        table: object,
        position: int,
        joined: int | None,
        sizes: tuple[int, ...],
        blas: list[object],
        lanes: int,
        real_bytes: int,
        saved: int,
        scratch: int,
        tape: int,
        work: int,
        tables: tuple[int, ...],
        table_gradients: tuple[int, ...],
    ) -> None: ...
    def retained_bytes(self, items: int) -> int: ...
    def prepare(
        self,
        shape: tuple[int, ...],
        passes: list[Any],
        segment_items: int,
        useful_threads: int,
        retained: object,
        recurrence: tuple[Any, ...] | None,
        columns: tuple[tuple[int, ...], int] | None,
        scattering: object,
    ) -> PreparedSweep: ...

class Job:
    useful_threads: int
    def __init__(
        self,
        sweeps: list[Any],
        totals: list[Any],
        partial_bytes: int,
        results: list[Any],
        taken: tuple[int, ...],
    ) -> None: ...
    def run(self, caller: Calls, request: object, arguments: Any, out: Any) -> list[Any]: ...
    def entry_point(self) -> tuple[int, int]: ...

def allocate(lengths: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]: ...
def is_same_view(first: NDArray[Any], second: NDArray[Any]) -> bool: ...
def layout_key(groups: tuple[Any, ...]) -> bytes | None: ...

class Calls:
    jobs: dict[object, Job]
    def __init__(
        self, params: dict[str, float], overwritable: tuple[int, ...], integers: tuple[int, ...]
    ) -> None: ...
    def call(
        self,
        request: object,
        inputs: Any,
        params: dict[str, Any],
        cotangents: Any = (),
        tangents: Any = (),
        wrt: Any = None,
        out: Any = None,
        retained: Sequence[Any] = (),
    ) -> list[Any]: ...
    def apart(self, request: object, inputs: Any, cotangents: Any, out: Any) -> tuple[Any, Any]: ...
