"""Progress, on stderr."""

import sys
from contextlib import AbstractContextManager, nullcontext

from symkern.core.progress import Progress, progress_bar


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def progress(title: str) -> AbstractContextManager[Progress]:
    """A bar on a terminal, and a line for each step in a log."""
    if sys.stderr.isatty():
        return progress_bar(title)
    note(title)
    return nullcontext(lambda step, done, total: note(f"[{done}/{total}] {step}"))
