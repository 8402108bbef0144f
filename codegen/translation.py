"""Cython to C. A long build also runs this file as a script, so it imports nothing of symkern."""

import gc
import io
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

_PYTHON_PASSES = """
    AdjustDefByDirectives AutoCpdefFunctionDefinitions
    CalculateQualifiedNamesTransform CoerceCppTemps ConsolidateOverflowCheck CreateClosureClasses
    DecoratorTransform DropRefcountingTransform EmbedSignature FindInvalidUseOfFusedTypes
    FlattenInListTransform InjectGilHandling InlineDefNodeCalls IntroduceBufferAuxiliaryVars
    MarkClosureVisitor MarkOverflowingArithmetic MarkParallelAssignments OptimizeBuiltinCalls
    ParallelRangeTransform SwitchTransform TrackNumpyAttributes TransformBuiltinMethods
    WithTransform
"""
IDLE_PASSES = {"3.3": _PYTHON_PASSES.split()}
"""Passes that take a third of Cython's time and change nothing in a kernel. They are Cython's own
affair, so they are skipped only in the releases for which a test has shown that."""


@contextmanager
def _without_idle_work() -> Iterator[None]:
    from Cython import Shadow
    from Cython.Compiler import Pipeline

    idle = IDLE_PASSES.get(".".join(Shadow.__version__.split(".")[:2]), ())
    every_pass: Any = Pipeline.create_pyx_pipeline
    thread, thresholds = threading.get_ident(), gc.get_threshold()

    def passes(*arguments: Any, **options: Any) -> list[Any]:
        skipped = idle if threading.get_ident() == thread else ()  # Others may use Cython too.
        return [x for x in every_pass(*arguments, **options) if type(x).__name__ not in skipped]

    Pipeline.create_pyx_pipeline = passes
    gc.set_threshold(1_000_000)  # The collector would take half of the time.
    try:
        yield
    finally:
        Pipeline.create_pyx_pipeline = every_pass
        gc.set_threshold(*thresholds)


def translate(sources: Iterable[str], include_folders: Sequence[str]) -> str:
    """Writes a C file beside each source. Returns what Cython says of the first that it rejects."""
    from Cython.Compiler import Main  # Slow to import, and a cached op does not need it.

    with _without_idle_work():
        for source in sources:
            with redirect_stderr(io.StringIO()) as messages:
                result = Main.compile(  # type: ignore[no-untyped-call]
                    source,
                    full_module_name=f"{Path(source).stem}_inner",  # See SK_MODULE.
                    include_path=list(include_folders),
                    compiler_directives={"emit_code_comments": False, "autotestdict": False},
                )
            if result.num_errors:
                return messages.getvalue()
    return ""


if __name__ == "__main__":
    sys.exit(translate(sys.stdin.read().splitlines(), sys.argv[1:]) or 0)
