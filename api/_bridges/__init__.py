"""Ops as functions of PyTorch's, JAX's and Dask's arrays."""

import importlib
from collections.abc import Callable
from typing import Any, Self

from symkern.core.errors import ParamError, SymkernError
from symkern.runtime.op import Op


class MissingExtraError(SymkernError, ImportError):
    """An optional framework is not installed."""


class _Bridged:
    """An op as a framework's function. Unlike a closure, it can be pickled."""

    def __init__(self, framework: str, op: Op) -> None:
        if not isinstance(op, Op):
            raise ParamError(
                f"to_{framework} takes an Op, as sk.compile returns, got {type(op).__name__}"
            )
        try:
            importlib.import_module(framework)
        except ImportError as error:
            raise MissingExtraError(
                f"sk.to_{framework} needs the package {framework}: "
                f"pip install 'symkern[{framework}]'"
            ) from error
        self._framework, self._op = framework, op
        self._function = importlib.import_module(f"{__name__}.for_{framework}").bridge(op)
        self.__name__ = self.__qualname__ = op.name
        self.__doc__ = op.description

    def __call__(self, /, *inputs: Any, **params: Any) -> Any:
        return self._function(*inputs, **params)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles refer to these two functions."""
        return to_torch if self._framework == "torch" else to_jax, (self._op,)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"sk.to_{self._framework}({self._op!r})"


def to_torch(op: Op) -> Callable[..., Any]:
    """The op as a function of CPU tensors, for autograd, ``torch.func`` and ``torch.compile``."""
    return _Bridged("torch", op)


def to_jax(op: Op) -> Callable[..., Any]:
    """The op as a function of JAX's CPU arrays, for ``jit``, ``vmap`` and derivatives."""
    return _Bridged("jax", op)
