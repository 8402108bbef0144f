"""Ops by name: the built-in ones, and those that a user registers."""

from types import ModuleType

from symkern.core.errors import ParamError, choices
from symkern.runtime.op import Op


class UnknownOpError(ParamError, KeyError):
    """Also a KeyError, as any failed look-up is."""

    __str__ = Exception.__str__


class Registry:
    def __init__(self, built_in: ModuleType) -> None:
        self._built_in = built_in
        self._registered: dict[str, Op] = {}

    def names(self) -> list[str]:
        """The names of the built-in and the registered ops, sorted."""
        return sorted([*self._built_in.__all__, *self._registered])

    def get(self, name: str) -> Op:
        """The op of that name."""
        if name in self._built_in.__all__:
            op: Op = getattr(self._built_in, name)
            return op
        if isinstance(name, str) and name in self._registered:
            return self._registered[name]
        raise UnknownOpError(f"there is no op {name!r}. {choices(name, self.names())}")

    def register(self, op: Op) -> Op:
        """Make an op available under its name, and return it."""
        if not isinstance(op, Op):
            raise ParamError(
                f"register takes an Op, as sk.compile returns, got {type(op).__name__}"
            )
        if op.name in self.names():
            raise ParamError(f"the name {op.name!r} is already taken. Give the op another one.")
        self._registered[op.name] = op
        return op

    def unregister(self, name: str) -> None:
        """Remove a registered op."""
        self.get(name)
        if self._registered.pop(name, None) is None:
            raise ParamError(f"{name!r} is a built-in op, which cannot be unregistered")
