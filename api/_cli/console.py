"""Progress, on stderr."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@contextmanager
def progress(title: str) -> Iterator[Callable[[str, int, int], None]]:
    """A bar on a terminal, and a line for each step in a log."""
    if not sys.stderr.isatty():
        note(title)
        yield lambda step, done, total: note(f"[{done}/{total}] {step}")
        return

    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(file=sys.stderr), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(title), total=None)
        yield lambda step, done, total: bar.update(
            task, description=step, completed=done, total=total
        )
