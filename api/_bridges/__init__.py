"""Ops as functions for PyTorch, JAX, Dask, Numba and SciPy's integrators."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any, Self

from symkern.core.errors import ParamError, SymkernError
from symkern.core.interface import Sizes
from symkern.runtime.op import Op


class MissingExtraError(SymkernError, ImportError):
    """An optional framework is not installed."""


def _require_op(caller: str, op: object) -> None:
    if not isinstance(op, Op):
        raise ParamError(f"{caller} takes an Op, as sk.compile returns, got {type(op).__name__}")


def _bridge(framework: str, op: Op, *options: Any) -> Any:
    _require_op(f"to_{framework}", op)
    try:
        importlib.import_module(framework)
    except ImportError as error:
        raise MissingExtraError(
            f"sk.to_{framework} needs the package {framework}: pip install 'symkern[{framework}]'"
        ) from error
    return importlib.import_module(f"{__name__}.for_{framework}").bridge(op, *options)


class _Bridged:
    """An op as a framework's function. Unlike a closure, it can be pickled."""

    def __init__(self, framework: str, op: Op) -> None:
        self._framework, self._op, self._function = framework, op, _bridge(framework, op)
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


def to_numba(op: Op, mode: str = "forward", *, sizes: Sequence[Sizes] | None = None) -> Any:
    """The method `mode` of the op, for ``numba.njit`` code to call on one item, without Python.

    `sizes` get code of their own, by default the op's fixed ones. Any other size works too.
    """
    return _bridge("numba", op, mode, sizes)


def to_lowlevel(op: Op, /, **params: float) -> Any:
    """A ``scipy.LowLevelCallable`` for ``quad`` and ``nquad``, from an op on scalars."""
    _require_op("to_lowlevel", op)
    return importlib.import_module(f"{__name__}.for_quadrature").bridge(op, params)
