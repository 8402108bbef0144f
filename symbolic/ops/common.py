"""The options that the built-in ops have in common."""

from collections.abc import Callable
from typing import Any

from symkern.core.interface import MODES
from symkern.symbolic.definitions.definition import Definition
from symkern.symbolic.definitions.frontend import define

Decorator = Callable[[Callable[..., Any]], Definition]

SMALL = [{"n": n} for n in (2, 3, 4)]


def built_in(signature: str, **options: Any) -> Decorator:
    """Every mode. Complex dtypes get the general kernels only, which keeps an install short."""
    return define(signature, modes=MODES, complex_sizes=(), **options)
