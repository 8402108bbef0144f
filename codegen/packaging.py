"""Writes ops as an importable package.

Each op's folder is added beside those in use, and replacing the index then publishes them all
at once. So a build that fails or is killed leaves the earlier package whole.
"""

import json
import keyword
import os
import re
import shutil
from collections import Counter
from collections.abc import Container, Sequence
from pathlib import Path

from filelock import FileLock

from symkern.codegen.compiler import Built, Levels, build
from symkern.codegen.emit.modules import emit_libraries
from symkern.codegen.emit.templating import render
from symkern.codegen.flags import require_own_architecture
from symkern.codegen.folders import ENTRY_PATTERN, LOCK_SUFFIX, writing_to
from symkern.core import isa
from symkern.core.errors import BuildError
from symkern.core.interface import Deferred
from symkern.core.manifest import FORMAT, INDEX_FILE
from symkern.core.progress import Progress
from symkern.symbolic.definitions.definition import Definition, blueprint_of

_KERNELS_FOLDER = "_kernels"
_MARK = "symkern.runtime.package"
"""Every generated ``__init__.py`` and stub mentions it. A file without it is somebody else's."""


def write_package(
    definitions: Sequence[Definition],
    folder: Path,
    progress: Progress | None = None,
    deferred: Container[str] = (),
) -> list[Built]:
    """Build the definitions into a package. Other files in the folder are left alone."""
    for name, count in Counter(each.name for each in definitions).items():
        if count > 1:
            raise BuildError(
                f"{count} different definitions are named {name!r}. Rename all but one."
            )
    kernels = folder / _KERNELS_FOLDER
    _refuse_foreign_files(folder)
    require_own_architecture()
    levels = Levels(full=isa.targets(), general=(isa.BASELINE,))
    with writing_to(kernels), FileLock(kernels / LOCK_SUFFIX):
        requests = [
            (each, Deferred(*each.options) if each.name in deferred else each.options)
            for each in map(blueprint_of, definitions)
        ]
        built = build(requests, kernels, levels, progress)
        index = {each.name: each.folder.relative_to(folder).as_posix() for each in built}
        _replace(folder / INDEX_FILE, json.dumps({"format": FORMAT, "ops": index}, indent=2) + "\n")
        _replace(folder / "__init__.pyi", _stub(definitions))
        (folder / "py.typed").touch()
        if not (folder / "__init__.py").exists():
            _replace(folder / "__init__.py", render("package.py"))
        _remove_unused(kernels, {each.folder for each in built})
        _write_shared_sources(kernels, built)
    return built


def package_files(folder: Path) -> list[Path]:
    """What ``write_package`` left there, without its locks."""
    own = [folder / name for name in ("__init__.py", "__init__.pyi", "py.typed", INDEX_FILE)]
    kernels = sorted((folder / _KERNELS_FOLDER).rglob("*"))
    return own + [x for x in kernels if x.is_file() and not x.name.endswith(LOCK_SUFFIX)]


def _refuse_foreign_files(folder: Path) -> None:
    marks = {"__init__.py": _MARK, "__init__.pyi": _MARK, INDEX_FILE: '"ops"'}
    for name, mark in marks.items():
        path = folder / name
        if path.exists() and not (path.is_file() and mark.encode() in path.read_bytes()):
            raise BuildError(
                f"{path} was not written by symkern, and building here would overwrite it. "
                f"Choose a folder of its own, such as {folder / 'kernels'}."
            )


def _replace(path: Path, text: str) -> None:
    if path.is_file() and path.read_text(encoding="utf-8") == text:
        return
    partial = path.parent / _KERNELS_FOLDER / f".{path.name}"
    partial.write_text(text, encoding="utf-8")
    os.replace(partial, path)


def _remove_unused(kernels: Path, used: set[Path]) -> None:
    for path in kernels.iterdir():
        if path not in used and re.fullmatch(ENTRY_PATTERN, path.name):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


def _write_shared_sources(kernels: Path, built: Sequence[Built]) -> None:
    """For readers only: each binary holds the routines that it calls."""
    for stale in kernels.glob("*_routines_*.pyx"):
        stale.unlink()
    for library in emit_libraries(module for each in built for module in each.modules):
        (kernels / f"{library.name}.pyx").write_text(library.source, encoding="utf-8")


def _is_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text)


def _stub(definitions: Sequence[Definition]) -> str:
    """Names and docstrings are data: only identifiers are written bare, and text as a literal."""
    ops = []
    for definition in (each for each in definitions if _is_name(each.name)):
        interface = blueprint_of(definition).interface
        names = [slot.name for slot in interface.inputs]
        if not all(_is_name(name) and name not in ("self", "out") for name in names):
            names = [f"input{at}" for at in range(len(names))]
        entries = "_np.int64" if interface.outputs[0].is_integer else "_Any"
        ops.append(
            {
                "name": definition.name,
                "inputs": "".join(
                    f"{name}: {'_Integers' if slot.is_integer else '_ArrayLike'}, "
                    for name, slot in zip(names, interface.inputs, strict=True)
                ),
                "params": "".join(
                    f", {name}: float = ..." for name in interface.params if name != "self"
                ),
                "returns": f"_NDArray[{entries}]" if len(interface.outputs) == 1 else "_Any",
                "doc": repr(f"{definition.description}\n\n{definition.signature}".strip()),
            }
        )
    return render("package.pyi", ops=ops)
