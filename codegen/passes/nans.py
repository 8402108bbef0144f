"""Finds the results that cannot be NaN while the sources are finite."""

from typing import Any

import numpy as np

from symkern.codegen.steps import Store
from symkern.symbolic.differentiation.linearization import Linearization
from symkern.symbolic.programs.values import Literal, Value

_NO_LARGER = {"negate", "abs", "max", "min", "select", "stop_gradient"}


def can_make_nan(linearization: Linearization, store: Store) -> bool:
    """For a program on real scalars. Any primitive that is not known here can."""
    result = linearization.stages[store.stage].results[store.position]
    with np.errstate(all="ignore"):
        return any(np.isnan(_bound(linearization, result, x)) for x in (np.float32, np.float64))


def _bound(linearization: Linearization, result: Value, real: Any) -> Any:
    """The largest magnitude that a value can have in one precision, or NaN if it can be that."""
    bounds: dict[Value, Any] = {}
    holding: set[Value] = set()  # Tests that a value is not NaN, where it cannot be.

    def of(value: Value) -> Any:
        if value.boolean:
            return real(0)
        if isinstance(value, Literal):
            return real(abs(complex(value.value)))
        return bounds.get(value, np.finfo(real).max)

    for target, primitive, operands in linearization.statements:
        if primitive.name == "equal" and operands[0] == operands[1]:
            if not np.isnan(of(operands[0])):
                holding.add(target)
        elif primitive.name == "select" and operands[0] in holding:
            bounds[target] = of(operands[1])
        else:
            bounds[target] = _propagate(primitive.name, list(map(of, operands)))
    return of(result)


def _propagate(name: str, bounds: list[Any]) -> Any:
    infinite = np.isinf(bounds)
    if name in _NO_LARGER:
        return np.max(bounds)
    if name in ("add", "subtract") and not infinite.all():
        return bounds[0] + bounds[1]
    if name == "multiply" and not infinite.any():
        return bounds[0] * bounds[1]
    return np.nan
