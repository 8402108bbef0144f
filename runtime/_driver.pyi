from collections.abc import Sequence
from enum import IntEnum
from typing import Any

class Role(IntEnum):
    SOURCE = 0
    RESULT = 1
    TOTAL = 2

class Memory: ...

class Launcher:
    def __init__(
        self,
        table: object,
        position: int,
        sizes: tuple[int, ...],
        blas: list[object],
        lanes: int,
        real_bytes: int,
        saved: int,
        scratch: int,
        work: int,
    ) -> None: ...
    def reserve(self, items: int) -> Memory: ...
    def run(
        self,
        shape: tuple[int, ...],
        passes: list[tuple[str, Sequence[Any], Sequence[Any], int | None]],
        segment_items: int,
        threads: int,
        retained: Memory | None = None,
        replay: bool = True,
    ) -> bool: ...
