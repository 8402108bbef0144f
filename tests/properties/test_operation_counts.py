"""A program has about the operations that its text takes to run, and computes the same."""

import math
import operator
from types import SimpleNamespace

import models
import numpy as np
import pytest
from support import assert_close, compile64

MOST = 1.2


class Counted:
    """A number that knows the operations that made it. Those with a plain 0 or ±1 are free."""

    def __init__(self, value, *operands):
        self.value, self.operands = value, operands

    def __neg__(self):
        return apply(operator.neg, self)

    def __add__(self, other):
        return self if other == 0 else apply(operator.add, self, other)

    def __sub__(self, other):
        return self if other == 0 else apply(operator.sub, self, other)

    def __rsub__(self, other):
        return -self if other == 0 else apply(operator.sub, other, self)

    def __mul__(self, other):
        return {0: 0, 1: self, -1: -self}.get(other, apply(operator.mul, self, other))

    def __truediv__(self, other):
        return apply(operator.truediv, self, other)

    def __pow__(self, other):
        return apply(operator.pow, self, other)

    def __gt__(self, other):
        return apply(operator.gt, self, other)

    __radd__, __rmul__ = __add__, __mul__


def apply(function, *operands):
    return Counted(function(*(getattr(each, "value", each) for each in operands)), *operands)


def operations(results):
    seen, waiting = set(), list(results)
    while waiting:
        if isinstance(each := waiting.pop(), Counted) and each.operands and each not in seen:
            seen.add(each)
            waiting += each.operands
    return len(seen)


FUNCTIONS = {"sin": math.sin, "cos": math.cos, "exp": math.exp, "max": max}
COUNTING = SimpleNamespace(
    **{name: lambda *xs, f=f: apply(f, *xs) for name, f in FUNCTIONS.items()},
    where=lambda *xs: apply(lambda condition, a, b: a if condition else b, *xs),
)


@pytest.mark.parametrize("kind", models.LOOPS)
@pytest.mark.parametrize("steps", [10, 400])
def test_scalar_loops(kind, steps):
    last = models.loop(COUNTING, kind, steps, Counted(0.9), Counted(1.01))
    assert len(models.loop_definition(kind, steps).program()) <= MOST * operations([last])


@pytest.mark.parametrize(
    "lib", [models.on_scalars(models.SYMPY), models.SYMPY], ids=["scalars", "matrices"]
)
def test_newton_euler(lib, rng):
    joints, definition = rng.normal(size=(3, 7)), models.arm_definition(lib)
    counted = ([Counted(x) for x in each] for each in joints.tolist())
    torques = models.newton_euler(models.on_scalars(COUNTING), *counted)
    assert models.arithmetic_in(definition.program()) <= MOST * operations(torques)
    assert_close(compile64(definition)(*joints), np.array([each.value for each in torques]))
