"""Rotations and rigid motions in space."""

from typing import Any

import numpy as np
from sympy import MatrixExpr

from symkern import symbolic as sy
from symkern.symbolic.ops.common import built_in


def _motion(rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
    """Its first three rows and columns are a rotation."""
    matrix = rng.normal(size=shape)
    turn = np.linalg.qr(matrix[:3, :3]).Q
    matrix[:3, :3] = turn * np.linalg.det(turn)
    return matrix


@built_in("(3)->(3,3)")
def so3_exp(w: MatrixExpr) -> MatrixExpr:
    """The rotation matrix of a rotation vector."""
    return sy.so3_exp(w)


@built_in("(3,3)->(3)", domain={"R": _motion})
def so3_log(R: MatrixExpr) -> MatrixExpr:
    """The rotation vector of a rotation matrix, with a length of at most π."""
    return sy.so3_log(R)


@built_in("(6)->(4,4)")
def se3_exp(xi: MatrixExpr) -> MatrixExpr:
    """The homogeneous matrix of a twist, whose rotation comes first."""
    return sy.se3_exp(xi)


@built_in("(4,4)->(6)", domain={"T": _motion})
def se3_log(T: MatrixExpr) -> MatrixExpr:
    """The twist of a rigid motion, rotation first."""
    return sy.se3_log(T)
