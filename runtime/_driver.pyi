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
        joined: int | None,
        sizes: tuple[int, ...],
        blas: list[object],
        lanes: int,
        real_bytes: int,
        saved: int,
        scratch: int,
        work: int,
    ) -> None: ...
    def reserve(self, items: int) -> Memory: ...
    def prepare(
        self,
        shape: tuple[int, ...],
        passes: list[tuple[str, Sequence[Any], Sequence[Any], int | None]],
        segment_items: int,
        retained: Memory | None,
        replay: bool,
        recurrence: tuple[Any, ...] | None,
        columns: tuple[tuple[int, ...], int] | None,
    ) -> Run: ...

class Run:
    workspace_bytes: int
    def start(self, threads: int) -> bool: ...

class Shortcut:
    useful_threads: int
    def entry_point(self) -> tuple[int, int]: ...
    def __init__(
        self,
        run: Run,
        useful_threads: int,
        links: list[tuple[int, int, int]],
        totals: list[tuple[int, int, int]],
        results: list[Any],
        constants: list[Any],
    ) -> None: ...

class Shortcuts:
    def __init__(self, params: dict[str, float]) -> None: ...
    def call(
        self, task: Any, inputs: Any, seeds: Any, option: Any, params: dict[str, Any]
    ) -> list[Any]: ...
