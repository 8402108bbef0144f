"""Checks the options of ``define``, ``from_sympy`` and ``compile``."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, TypedDict

import numpy as np

from symkern.core.errors import DefinitionError, ParamError, choices
from symkern.core.interface import (
    DTYPES,
    MODES,
    BuildOptions,
    CheckpointHint,
    Interface,
    Sizes,
    format_sizes,
)
from symkern.core.signature import evaluate, names_in
from symkern.symbolic.definitions.domains import Domain, with_lengths


class Options(TypedDict, total=False):
    """What ``define`` and ``from_sympy`` both take."""

    sizes: Sequence[Sizes]
    complex_sizes: Sequence[Sizes]
    dtypes: Sequence[Any]
    real: Sequence[str]
    nondiff: Sequence[str]
    integer: Sequence[str]
    modes: Sequence[str]
    checkpoint_hint: CheckpointHint | str
    domain: Mapping[str, Domain]


def as_list(value: Any) -> list[Any]:
    """A list of values, or one value on its own."""
    if isinstance(value, (str, Mapping, type)) or not isinstance(value, Iterable):
        return [value]
    return list(value)


def known_names(option: str, value: Any, known: Sequence[str]) -> list[str]:
    names = as_list(value)
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise DefinitionError(f"unknown name {name!r} in {option}. {choices(name, known)}")
    return names


def build_options(
    interface: Interface, sizes: Any, dtypes: Any, modes: Any, complex_sizes: Any
) -> BuildOptions:
    """The options in canonical form, so that equal requests share a build."""
    modes = ["forward", *known_names("modes", modes, MODES)]
    return BuildOptions(
        _sorted_sizes(interface, sizes),
        dtype_names(dtypes),
        tuple(mode for mode in MODES if mode in modes),
        _sorted_sizes(interface, complex_sizes),
    )


def dtype_names(dtypes: Any) -> tuple[str, ...]:
    names = known_names("dtypes", list(map(dtype_name, as_list(dtypes))), DTYPES)
    if not names:
        raise DefinitionError(f"dtypes is empty. Choose from: {', '.join(DTYPES)}.")
    return tuple(dtype for dtype in DTYPES if dtype in names)


def _sorted_sizes(interface: Interface, sizes: Any) -> tuple[Sizes, ...]:
    fixed = {tuple(_fixed_sizes(interface, each).items()) for each in as_list(sizes)} - {()}
    # A call takes the first kernel that serves it.
    return tuple(map(dict, sorted(fixed, key=lambda each: (-len(each), each))))


def requested_sizes(interface: Interface, sizes: Any) -> list[Sizes]:
    """Sizes to verify or time an op at, each in the signature's order."""
    return [with_lengths(interface, each) for each in fixed_sizes(interface, sizes)]


def fixed_sizes(interface: Interface, sizes: Any) -> list[Sizes]:
    """The same, where the length of a loop may stay open."""
    try:
        return [_fixed_sizes(interface, each) for each in as_list(sizes)]
    except DefinitionError as error:
        raise ParamError(f"{interface.name}: {error}") from None


def _fixed_sizes(interface: Interface, sizes: Any) -> Sizes:
    names = interface.signature.size_names
    if not isinstance(sizes, Mapping) or not {*interface.fixable} <= {*sizes} <= {*names}:
        example = dict.fromkeys(interface.fixable or names, 4)
        raise DefinitionError(f"each entry of sizes is a dict such as {example}, got {sizes!r}")
    if not all(isinstance(size, Integral) and int(size) > 0 for size in sizes.values()):
        raise DefinitionError(f"fixed sizes are positive integers, got {sizes!r}")
    for margin in interface.requirements:
        if {*names_in(margin)} <= {*sizes} and evaluate(margin, sizes) < 0:
            raise DefinitionError(f"its indexing needs {margin} >= 0, got {format_sizes(sizes)}")
    return {name: int(sizes[name]) for name in names if name in sizes}


def dtype_name(dtype: Any) -> str:
    try:
        return str(np.dtype(dtype).name) if dtype is not None else "None"
    except TypeError:
        return str(dtype)


def checkpoint_hint(value: Any) -> CheckpointHint:
    if isinstance(value, CheckpointHint):
        return value
    known = [hint.value for hint in CheckpointHint]
    (name,) = known_names(
        "checkpoint_hint", [value.lower() if isinstance(value, str) else value], known
    )
    return CheckpointHint(name)
