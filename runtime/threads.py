"""How many threads a call uses, and how its batch is cut up for them."""

import operator
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from symkern.core.cpu import core_count
from symkern.core.errors import ParamError

_SEGMENT_WORK = 100_000
"""Vector operations in a segment, at least: some tens of microseconds."""
_SEGMENTS_PER_THREAD = 4
"""At least, so that a thread has more to do than starting it costs."""
_WORK_PER_SUM = 64
"""More for each byte of its partial sums, which take time to clear and to add up."""
_MOST_SEGMENTS = 256
_PARTIAL_SUM_BYTES = 8 << 20
_HELD_NUMBERS = 8192
"""Of a segment whose results are scattered. They stay in the second-level cache until then."""

_count: int | None = None
_alone: ContextVar[bool] = ContextVar("alone", default=False)


@contextmanager
def on_this_thread_alone() -> Iterator[None]:
    """For a scheduler that already runs a task on every core."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


def in_a_schedulers_task() -> bool:
    return _alone.get()


def set_num_threads(n: int) -> None:
    """Set how many threads a large batch may use. Results do not depend on it."""
    global _count
    if isinstance(n, bool) or not hasattr(n, "__index__") or n < 1:
        raise ParamError(f"set_num_threads: n must be a positive integer, got {n!r}")
    _count = operator.index(n)


def get_num_threads() -> int:
    """How many threads a large batch may use: ``SYMKERN_NUM_THREADS``, or else every core that
    the process's affinity and CPU quota, ``OMP_NUM_THREADS`` and ``PYTHON_CPU_COUNT`` allow."""
    if _alone.get():
        return 1
    if _count is not None:
        return _count
    text = os.environ.get("SYMKERN_NUM_THREADS", "").strip()
    if text and not (text.isdecimal() and int(text)):
        raise ParamError(f"SYMKERN_NUM_THREADS must be a positive integer, got {text!r}")
    return int(text) if text else core_count()


def segment_items(items: int, lanes: int, block_work: int, summed_bytes: int) -> int:
    """How many items one thread takes at a time.

    Each segment has its own partial sums of `summed_bytes`, which are added in order. The
    thread count plays no part here, so it does not show in a sum.
    """
    blocks = -(-items // lanes)
    most = min(_MOST_SEGMENTS, _PARTIAL_SUM_BYTES // max(summed_bytes, 1))
    least_work = _SEGMENT_WORK + _WORK_PER_SUM * summed_bytes
    segments = max(1, min(most, blocks * block_work // least_work))
    return max(1, -(-blocks // segments)) * lanes


def held_items(segment_items: int, lanes: int, numbers: int) -> int:
    """The same, where a thread holds so many numbers for each item until it may scatter them."""
    return min(segment_items, max(1, _HELD_NUMBERS // max(numbers * lanes, 1)) * lanes)


def useful_threads(segments: int, total_work: int) -> int:
    return max(1, min(segments, total_work // (_SEGMENTS_PER_THREAD * _SEGMENT_WORK)))
