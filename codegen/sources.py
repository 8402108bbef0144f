"""Finds the definitions in a user's file or module."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from symkern.core.errors import BuildError, SymkernError
from symkern.symbolic.definitions.definition import Definition

BUILT_IN_SOURCE = "symkern.symbolic.ops"


def definitions_in(module: ModuleType) -> list[Definition]:
    """Every definition among a module's globals, or among those that its ``__all__`` lists."""
    names = getattr(module, "__all__", None) or list(vars(module))
    values = (getattr(each := vars(module).get(name), "__wrapped__", each) for name in names)  # jit
    found = dict.fromkeys(each for each in values if isinstance(each, Definition))
    if not found:
        raise BuildError(
            f"{module.__name__} has no definitions. Make one with sk.define or sk.from_sympy."
        )
    return list(found)


def deferred_in(module: ModuleType) -> list[str]:
    """The names of the built-in ops that are built in part. A user's package needs no compiler."""
    return module.__deferred__ if module.__name__ == BUILT_IN_SOURCE else []


def import_source(source: str) -> ModuleType:
    """Import a path as Python would from its own folder or package, or else a module name."""
    path = Path(source)
    if not (path.is_file() or (path / "__init__.py").is_file()):
        if path.suffix == ".py" or not all(part.isidentifier() for part in source.split(".")):
            raise BuildError(f"{source} is neither a Python file nor a package folder")
        with _importing(source, Path.cwd()):
            return importlib.import_module(source)

    path = path.resolve()
    file = path / "__init__.py" if path.is_dir() else path
    root = file.parent
    while (root / "__init__.py").is_file():
        root = root.parent
    name = ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
    with _importing(source, root, file.parent):
        return _import_file(name, file, in_package=root != file.parent)


def _import_file(name: str, file: Path, in_package: bool) -> ModuleType:
    if in_package:
        module = importlib.import_module(name)
        if Path(module.__file__ or "").resolve() != file:
            raise BuildError(f"cannot import {file}: the name {name} is taken by {module.__file__}")
        return module
    # By location, since the file may be named like a module that is already imported.
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None or spec.loader is None:
        raise BuildError(f"{file} is not a Python file")
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(name, module)
    spec.loader.exec_module(module)
    return module


@contextmanager
def _importing(source: str, *folders: Path) -> Iterator[None]:
    """Put folders on the path, and explain what the user's code raises."""
    added = list(dict.fromkeys(map(str, folders)))
    sys.path[:0] = added
    importlib.invalidate_caches()
    # A cached .pyc would hide an edit of the same length within the same second.
    wrote_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.name == "<module>"]
        where = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
        if isinstance(error, SymkernError):
            raise type(error)(f"{error}{where}") from error
        raise BuildError(
            f"cannot import {source}{where}: {type(error).__name__}: {error}"
        ) from error
    finally:
        sys.dont_write_bytecode = wrote_bytecode
        for folder in added:
            if folder in sys.path:
                sys.path.remove(folder)
