"""Ops as functions of PyTorch's, JAX's and Dask's arrays."""

import importlib
from collections.abc import Callable
from typing import Any

from symkern.core.errors import ParamError, SymkernError
from symkern.runtime.op import Op


class MissingExtraError(SymkernError, ImportError):
    """An optional framework is not installed."""


def _bridge(framework: str, op: Op) -> Callable[..., Any]:
    if not isinstance(op, Op):
        raise ParamError(
            f"to_{framework} takes an Op, as sk.compile returns, got {type(op).__name__}"
        )
    try:
        importlib.import_module(framework)
    except ImportError as error:
        raise MissingExtraError(
            f"sk.to_{framework} needs the package {framework}: pip install 'symkern[{framework}]'"
        ) from error
    function: Callable[..., Any] = importlib.import_module(f"{__name__}.for_{framework}").bridge(op)
    function.__name__ = function.__qualname__ = op.name
    function.__doc__ = op.description
    return function


def to_torch(op: Op) -> Callable[..., Any]:
    """The op as a function of CPU tensors, for autograd, ``torch.func`` and ``torch.compile``."""
    return _bridge("torch", op)


def to_jax(op: Op) -> Callable[..., Any]:
    """The op as a function of JAX's CPU arrays, for ``jit``, ``vmap`` and derivatives."""
    return _bridge("jax", op)
