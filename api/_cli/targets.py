"""Resolves what the command line names: built-in ops, or those of a file, module or package."""

import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import symkern as sk
from symkern.core.errors import choices
from symkern.core.interface import BuildOptions, Interface
from symkern.runtime.jit import Jit
from symkern.runtime.op import Op, engine_of

if TYPE_CHECKING:
    from symkern.symbolic.definitions.definition import Definition


class UsageError(Exception):
    """The command was called wrongly."""


def check_source(source: str) -> None:
    top = source.partition(".")[0]
    importable = (
        not source.endswith(".py")
        and top.isidentifier()
        and (Path(top).is_dir() or Path(f"{top}.py").is_file() or importlib.util.find_spec(top))
    )
    if not (importable or Path(source).exists()):
        raise UsageError(f"{source!r} is not a file, a folder or a module")


def resolve(words: Sequence[str]) -> "list[Op | Definition]":
    """``[SOURCE] [OP ...]``, or ``SOURCE:OP``. With no op named, all of them."""
    built_in = sk.ops.names()
    if not words or words[0] in built_in:
        return _pick({name: sk.ops.get(name) for name in built_in}, words)
    source, *names = words
    if ":" in source and not Path(source).exists():
        source, _, name = source.rpartition(":")
        names.insert(0, name)
    try:
        check_source(source)
    except UsageError as error:
        raise UsageError(f"{error}, nor a built-in op. {choices(source, built_in)}") from None

    from symkern.codegen import sources  # Imports SymPy, which listing the built-in ops avoids.

    module = sources.import_source(source)
    exported = (getattr(module, name, None) for name in getattr(module, "__all__", ()))
    ops = [each for each in exported if isinstance(each, Op) and not isinstance(each, Jit)]
    found: Sequence[Op | Definition] = ops or sources.definitions_in(module)
    return _pick({each.name: each for each in found}, names)


def compiled(target: "Op | Definition") -> Op:
    return target if isinstance(target, Op) else sk.compile(target)


def facts(target: "Op | Definition") -> tuple[Interface, BuildOptions]:
    if isinstance(target, Op):
        return engine_of(target).interface, engine_of(target).options

    from symkern.symbolic.definitions.definition import blueprint_of

    return blueprint_of(target).interface, blueprint_of(target).options


def _pick(known: "dict[str, Op | Definition]", names: Sequence[str]) -> "list[Op | Definition]":
    for name in names:
        if name not in known:
            raise UsageError(f"there is no op {name!r}. {choices(name, known)}")
    return [known[name] for name in names or known]
