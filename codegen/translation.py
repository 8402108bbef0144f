"""Cython to C. A long build also runs this file as a script, so it imports nothing of symkern."""

import gc
import io
import sys
from collections.abc import Iterable, Sequence
from contextlib import redirect_stderr
from pathlib import Path


def translate(sources: Iterable[str], include_folders: Sequence[str]) -> str:
    """Writes a C file beside each source. Returns what Cython says of the first that it rejects."""
    from Cython.Compiler import Main  # Slow to import, and a cached op does not need it.

    thresholds = gc.get_threshold()
    gc.set_threshold(1_000_000)  # The collector would take half of the time.
    try:
        for source in sources:
            with redirect_stderr(io.StringIO()) as messages:
                result = Main.compile(  # type: ignore[no-untyped-call]
                    source,
                    full_module_name=f"{Path(source).stem}_inner",  # See SK_MODULE.
                    include_path=list(include_folders),
                    compiler_directives={"emit_code_comments": False},
                )
            if result.num_errors:
                return messages.getvalue()
    finally:
        gc.set_threshold(*thresholds)
    return ""


if __name__ == "__main__":
    sys.exit(translate(sys.stdin.read().splitlines(), sys.argv[1:]) or 0)
