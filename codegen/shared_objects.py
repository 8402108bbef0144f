"""Compiles one file of C into a library for ctypes, and keeps that in the cache."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from symkern.codegen.cache import cache_folder
from symkern.codegen.folders import entry_name, writing_to
from symkern.codegen.toolchain import Toolchain


def compile_library(source: Path, library: Path, options: Sequence[str]) -> None:
    toolchain, code = Toolchain.from_environment(), library.with_suffix(".o")
    toolchain.check()
    toolchain.compile(source, code, toolchain.with_own((*options, "-fPIC")))
    toolchain.link([code], library)


def cached_library(name: str, text: str, options: Sequence[str], *headers: str) -> Path:
    """`headers` has the text of those that it includes from outside the system's."""
    identity = Toolchain.from_environment().identity()
    library = cache_folder() / entry_name(name, text, options, headers, identity) / "library.so"
    if not library.is_file():
        with writing_to(library.parent), tempfile.TemporaryDirectory(dir=library.parent) as partial:
            source, linked = Path(partial, "source.c"), Path(partial, library.name)
            source.write_text(text, encoding="utf-8")
            compile_library(source, linked, options)
            os.replace(linked, library)
    return library
