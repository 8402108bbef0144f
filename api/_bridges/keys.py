"""The names by which recorded programs refer to ops, in this process and in any other."""

import hashlib
import json
from typing import Any

from symkern.runtime.jit import Jit
from symkern.runtime.op import Op, engine_of
from symkern.runtime.recurrence import Scan, roles_of
from symkern.runtime.registry import UnknownOpError

_KNOWN: dict[str, Op] = {}


def make_known(op: Op) -> str:
    """The op's key: its name, and a digest of what it computes and was built for."""
    key = f"{op.name}-{hashlib.sha256(json.dumps(_identity(op)).encode()).hexdigest()[:32]}"
    _KNOWN[key] = op
    return key


def _identity(op: Op) -> Any:
    """Without a domain's samples, which vary with the CPU, and the docstring, which -OO drops."""
    if isinstance(op, Scan):
        return _identity(op.step), roles_of(op)
    recipe = engine_of(op).recipe
    interfaces = {field: x._replace(description="") for field, x in recipe.interfaces.items()}
    essence = recipe._replace(interfaces=interfaces, definition=recipe.definition["programs"])
    return essence.to_json(), isinstance(op, Jit)


def known_op(key: str) -> Op:
    if key in _KNOWN:
        return _KNOWN[key]
    name = key.rpartition("-")[0]
    has_namesake = any(op.name == name for op in _KNOWN.values())
    raise UnknownOpError(
        f"the program calls the op {name} (key {key}), which this process does not know. "
        "Pass that op to sk.to_torch or sk.to_jax first."
        + f" The {name} that is known has another definition or other options."
        * has_namesake
    )
