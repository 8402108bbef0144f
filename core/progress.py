"""A progress bar on stderr, if that is a terminal."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

Progress = Callable[[str, int, int], None]
"""Told the name of each finished step, how many are finished, and how many there are."""


@contextmanager
def progress_bar(title: str, delay: float = 0.0) -> Iterator[Progress]:
    """It appears if the work outlasts the delay, in seconds, and leaves nothing behind."""
    steps: list[tuple[str, int, int | None]] = [(title, 0, None)]
    finished = threading.Event()

    def show(terminal: TextIO) -> None:
        if finished.wait(delay):
            return
        from rich import console, markup, progress

        with progress.Progress(
            *progress.Progress.get_default_columns()[:-1],
            progress.TimeElapsedColumn(),
            console=console.Console(file=terminal),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        ) as bar:
            task = bar.add_task(markup.escape(title), total=None)
            while not finished.wait(0.1):
                step, done, total = steps[-1]
                bar.update(task, description=markup.escape(step), completed=done, total=total)

    shower = threading.Thread(target=show, args=(sys.stderr,), daemon=True)
    if on_terminal := sys.stderr and sys.stderr.isatty():
        shower.start()
    try:
        yield lambda *step: steps.append(step)
    finally:
        finished.set()
        if on_terminal:
            shower.join()
