"""Inverse kinematics of a three-link arm."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from planar_arm.kernels import tip

__all__ = ["reach", "tip"]


def reach(targets: ArrayLike, lengths: ArrayLike, steps: int = 50) -> NDArray[np.float64]:
    """Joint angles that put the tip at each target, by damped least squares."""
    targets = np.asarray(targets, dtype=float)
    angles = np.full((*targets.shape[:-1], 3), 0.5)
    for _ in range(steps):
        jacobian = tip.jacobian(angles, lengths)
        J, miss = jacobian.array, (targets - jacobian.value)[..., None]
        damping = (1e-9 + miss.mT @ miss) * np.eye(2)
        angles += (J.mT @ np.linalg.solve(J @ J.mT + damping, miss))[..., 0]
    return angles
