"""Cython to C. A long build also runs this file as a script, so it imports nothing of symkern.

Kernels use no Python object, so much of what Cython does is idle. Leaving that out relies on
its internals, and is done only in the releases that test_build_time.py has passed with.
"""

import gc
import io
import re
import sys
import threading
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

KNOWN_RELEASES = ("3.3.",)

_IDLE_PASSES = """
    AdjustDefByDirectives AutoCpdefFunctionDefinitions
    CalculateQualifiedNamesTransform CoerceCppTemps ConsolidateOverflowCheck CreateClosureClasses
    DecoratorTransform DropRefcountingTransform EmbedSignature FindInvalidUseOfFusedTypes
    FlattenInListTransform InjectGilHandling InlineDefNodeCalls IntroduceBufferAuxiliaryVars
    MarkClosureVisitor MarkOverflowingArithmetic MarkParallelAssignments OptimizeBuiltinCalls
    ParallelRangeTransform SwitchTransform TrackNumpyAttributes TransformBuiltinMethods
    WithTransform
"""
"""They take a third of Cython's time."""

_SECTION = "/* #### Code section:"
_KERNEL_SECTIONS = (
    ("/* Early includes */", "#ifdef _OPENMP"),
    (f"{_SECTION} type_declarations", _SECTION),
    ("/* Module declarations from", _SECTION),
    (f"{_SECTION} string_decls", _SECTION),
    (f"{_SECTION} module_code", _SECTION),
)
_PYTHONS_OWN = re.compile(r"\b(?:__Pyx_|__PYX_|Py[A-Z_]|CYTHON_|DL_|(?:un)?likely\b)\w*")
_IN_PLAIN_C = """
#define __PYX_EXTERN_C extern
#define CYTHON_INLINE inline __attribute__((always_inline))
#define CYTHON_UNUSED
#define DL_IMPORT(type) type
#define Py_ssize_t ptrdiff_t
"""


@contextmanager
def _skipping(idle: Container[str]) -> Iterator[None]:
    from Cython.Compiler import Pipeline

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


def kernels_only(text: str) -> str:
    """Without Python.h and the 5,000 lines that set up a module, unless the rest needs them.
    Compiling those takes a tenth of a build."""
    sections = (
        start + text.partition(start)[2].partition(end)[0] for start, end in _KERNEL_SECTIONS
    )
    kernels = "".join(sections)
    is_plain = {*_PYTHONS_OWN.findall(kernels)} <= {*_PYTHONS_OWN.findall(_IN_PLAIN_C)}
    return _IN_PLAIN_C + kernels if is_plain else text


def translate(sources: Iterable[str], include_folders: Sequence[str]) -> str:
    """Writes a C file beside each source. Returns what Cython says of the first that it rejects."""
    from Cython import Shadow
    from Cython.Compiler import Main  # Slow to import, and a cached op does not need it.

    is_known = Shadow.__version__.startswith(KNOWN_RELEASES)
    with _skipping(_IDLE_PASSES.split() if is_known else ()):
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
            if is_known:
                output = Path(source).with_suffix(".c")
                output.write_text(kernels_only(output.read_text("utf-8")), "utf-8")
    return ""


if __name__ == "__main__":
    sys.exit(translate(sys.stdin.read().splitlines(), sys.argv[1:]) or 0)
