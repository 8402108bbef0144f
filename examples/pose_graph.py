"""Fits poses to measurements of one from another: a synthetic spiral, or a 3-D g2o file's.

The unknowns are twists that move the current poses. After each step those are updated in place,
and the twists start from zero again.
"""

import sys
import time

import matplotlib.pyplot as plt
import numpy as np
from scipy.spatial.transform import Rotation
from sparse_fitting import levenberg_marquardt, load, numbers

import symkern as sk
from symkern import symbolic as sy

NOISE = np.repeat([0.01, 0.05], 3)
"""Of a synthetic measurement's twist: radians, and then metres."""
VERTEX, EDGE = "VERTEX_SE3:QUAT", "EDGE_SE3:QUAT"
FROM_TWIST = np.roll(np.diag([0.5, 0.5, 0.5, 1, 1, 1]), 3, axis=0)
"""To first order, g2o's error: the translation, and then the vector part of the quaternion."""


def inverse(T):
    R = T[:3, :3].T
    return sy.vstack(sy.hstack(R, -R * T[:3, 3]), T[3, :])


@sk.jit
@sk.define("(6),(6),(4,4),(4,4),(4,4),(6,6)->(6)", nondiff=["start", "end", "measured", "weight"])
def residual(start_step, end_step, start, end, measured, weight):
    relative = sy.se3_exp(-start_step) * (inverse(start) * end) * sy.se3_exp(end_step)
    return weight * sy.se3_log(inverse(measured) * relative)


def synthetic(rng, count=400, per_turn=40):
    """As `parse` gives it. Each turn of a spiral sees the one before. The guess is odometry."""
    truth = sk.ops.se3_exp(np.outer(np.arange(count) * 2 * np.pi / per_turn, [0, 0, 1, 8, 0, 0.3]))
    i = np.append(np.arange(count - 1), np.arange(count - per_turn))
    j = np.append(np.arange(1, count), np.arange(per_turn, count))
    noise = sk.ops.se3_exp(rng.normal(0, NOISE, (len(i), 6)))
    measured = np.linalg.solve(truth[i], truth[j]) @ noise
    poses = truth.copy()
    for at in range(1, count):
        poses[at] = poses[at - 1] @ measured[at - 1]
    return poses, i, j, measured, np.diag(1 / NOISE) @ np.linalg.inv(FROM_TWIST)


def pose_of(values, line):
    if not 0.5 < np.linalg.norm(values[3:]) < 2:
        raise ValueError(f"line {line}: the quaternion is far from unit length")
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_quat(values[3:]).as_matrix(), values[:3]
    return pose


def root_of(triangle, line):
    """W with WᵀW the information matrix. That may be singular, if something is not measured."""
    information = np.zeros((6, 6))
    information[np.triu_indices(6)] = triangle
    values, vectors = np.linalg.eigh(information, "U")
    if values[0] < -1e-6 * values[-1]:
        raise ValueError(f"line {line}: the information matrix has a negative eigenvalue")
    return (np.sqrt(values.clip(0)) * vectors).T


def parse(file):
    """The poses, and each edge's start, end, measured pose and root of its information."""
    poses, edges = {}, []
    for at, line in enumerate(file, 1):
        tag, *words = line.partition("#")[0].split() or ["FIX"]
        if tag == "FIX":  # No pose is held, since that would not change the cost.
            continue
        if tag not in (VERTEX, EDGE):
            raise ValueError(f"line {at}: expected {VERTEX} or {EDGE}, got {tag[:40]!r}")
        if len(words) != (needed := 8 if tag == VERTEX else 30):
            raise ValueError(f"line {at}: {tag} has {needed} numbers, and this has {len(words)}")
        names = numbers(words[: 1 + (tag == EDGE)], at, int)
        values = numbers(words[len(names) :], at)
        if tag == EDGE:
            edges.append((at, names, pose_of(values[:7], at), root_of(values[7:], at)))
        elif names[0] in poses:
            raise ValueError(f"line {at}: there is already a vertex {names[0]}")
        else:
            poses[names[0]] = pose_of(values, at)
    if not edges:
        raise ValueError("it has no edges")
    rows = {name: row for row, name in enumerate(poses)}
    for at, names, *_ in edges:
        if missing := [name for name in names if name not in rows]:
            raise ValueError(f"line {at}: there is no vertex {missing[0]}")
    _, pairs, measured, roots = zip(*edges, strict=True)
    i, j = np.array([[rows[name] for name in pair] for pair in pairs]).T
    return np.array([*poses.values()]), i, j, np.array(measured), np.array(roots)


def chi_squared(poses, i, j, measured, roots):
    """With g2o's own error, to compare with published figures."""
    gaps = np.linalg.solve(poses[i] @ measured, poses[j])
    quaternions = Rotation.from_matrix(gaps[:, :3, :3]).as_quat(canonical=True)
    return np.sum((roots @ np.hstack([gaps[:, :3, 3], quaternions[:, :3]])[..., None]) ** 2)


def main(arguments=()):
    graph = load(parse, "g2o", arguments) or synthetic(np.random.default_rng(0))
    poses, i, j, measured, roots = graph
    guess, before, steps = poses.copy(), chi_squared(*graph), np.zeros((len(poses), 6))
    taken = [sk.take(table, index) for table in (steps, poses) for index in (i, j)]
    weights = roots @ FROM_TWIST
    problem = sk.Assembly(residual, *taken, measured, weights, wrt=["start_step", "end_step"])
    problem.normal_equations(problem.x0), problem.value(problem.x0)  # These compile the kernels.

    def accept(x):
        poses[...] = poses @ sk.ops.se3_exp(*problem.split(x))
        return problem.x0

    start = time.perf_counter()
    _, costs = levenberg_marquardt(problem, "MMD_AT_PLUS_A", accept)
    print(f"Fitted in {time.perf_counter() - start:.2f} s and {len(costs) - 1} steps")
    poses[...] = guess[0] @ np.linalg.inv(poses[0]) @ poses  # The first stays where it was.
    print(f"χ² falls from {before:.7g} to {(after := chi_squared(*graph)):.5g}")

    figure, axes = plt.subplots(subplot_kw={"projection": "3d"})
    for label, each in ("before", guess), ("after", poses):
        axes.plot(*each[:, :3, 3].T, label=label, linewidth=0.7)
    axes.legend()
    figure.savefig("pose_graph.png")
    print("The plot is in pose_graph.png")
    return poses, after


if __name__ == "__main__":
    main(sys.argv[1:])
