"""Ops by name: ``sk.ops.expm`` or ``sk.ops.get("expm")``."""

from symkern import generated as _generated
from symkern.runtime import registry as _registry
from symkern.runtime.op import Op as _Op

__all__ = ["get", "names", "register", "unregister"]

_ops = _registry.Registry(_generated)
get, names, register, unregister = _ops.get, _ops.names, _ops.register, _ops.unregister


def __getattr__(name: str) -> _Op:
    try:
        return get(name)
    except KeyError as error:
        raise AttributeError(str(error)) from None


def __dir__() -> list[str]:
    return [*__all__, *names()]
