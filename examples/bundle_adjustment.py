"""Recovers cameras and points from their images: synthetic ones, or those of a BAL file.

The format and the camera are those of Bundle Adjustment in the Large (Agarwal, Snavely, Seitz and
Szeliski 2010).
"""

import sys
import time

import matplotlib.pyplot as plt
import numpy as np
from sparse_fitting import levenberg_marquardt, load, numbers

import symkern as sk
from symkern import symbolic as sy

NOISE = 0.5


@sk.jit
@sk.define("(9),(3),(2)->(2)", nondiff=["pixel"])
def residual(camera, point, pixel):
    """A camera is a rotation vector, a shift, a focal length and two terms of distortion."""
    seen = sy.quat_rotate(sy.quat_exp(camera[:3]), point) + camera[3:6]
    ray = -seen[:2] / seen[2]
    squared = ray.dot(ray)
    return camera[6] * (1 + squared * (camera[7] + squared * camera[8])) * ray - pixel


def synthetic(rng, camera_count=10, point_count=300, observations=2000):
    """As `parse` gives it. The guess starts from rotations of exactly zero."""
    spread = [0.1, 0.1, 0.1, 1, 1, 1, 20, 0.01, 0.001]
    cameras = rng.normal([0, 0, 0, 0, 0, -12, 800, 0, 0], spread, (camera_count, 9))
    points = rng.normal(size=(point_count, 3))
    chances = rng.uniform(size=(point_count, camera_count))
    chances[chances <= np.sort(chances)[:, 1:2]] = 0  # Two cameras see each point, at least.
    j, i = np.divmod(np.sort(chances.argsort(axis=None)[:observations]), camera_count)
    pixels = residual(sk.take(cameras, i), sk.take(points, j), rng.normal(0, NOISE, (len(i), 2)))
    cameras[:, :3] = 0
    return cameras, points + rng.normal(0, 0.1, points.shape), i, j, pixels


def parse(file):
    """The cameras, the points, and each observation's camera, point and pixel."""
    lines = [(at, words) for at, line in enumerate(file, 1) if (words := line.split())]
    counts = numbers(lines[0][1], lines[0][0], int) if lines else []
    if len(counts) != 3 or min(counts) < 1:
        raise ValueError("it must start with the numbers of cameras, points and observations")
    camera_count, point_count, count = counts
    if len(lines) <= count:
        raise ValueError(f"it ends after {len(lines) - 1} of {count} observations")
    pairs, pixels = [], []
    for at, words in lines[1 : 1 + count]:
        if len(words) != 4:
            raise ValueError(f"line {at}: an observation has 4 numbers, and this has {len(words)}")
        pairs.append(numbers(words[:2], at, int))
        pixels.append(numbers(words[2:], at))
        for what, index, limit in zip(("camera", "point"), pairs[-1], counts, strict=False):
            if not 0 <= index < limit:
                raise ValueError(f"line {at}: there is no {what} {index}, only {limit} from 0 on")
    unknowns = [x for at, words in lines[1 + count :] for x in numbers(words, at)]
    if len(unknowns) != (needed := 9 * camera_count + 3 * point_count):
        raise ValueError(f"its cameras and points need {needed} numbers, not {len(unknowns)}")
    cameras, points = np.split(np.array(unknowns), [9 * camera_count])
    return cameras.reshape(-1, 9), points.reshape(-1, 3), *np.array(pairs).T, np.array(pixels)


def main(arguments=()):
    cameras, points, i, j, pixels = load(parse, "BAL", arguments) or synthetic(
        np.random.default_rng(0)
    )
    # With the points first, elimination in this order leaves a small system for the cameras.
    problem = sk.Assembly(
        residual, sk.take(cameras, i), sk.take(points, j), pixels, wrt=["point", "camera"]
    )
    problem.normal_equations(problem.x0), problem.value(problem.x0)  # These compile the kernels.

    start = time.perf_counter()
    x, costs = levenberg_marquardt(problem, "NATURAL")
    print(f"Adjusted in {time.perf_counter() - start:.2f} s and {len(costs) - 1} steps")
    print(f"½‖r‖² falls from {costs[0]:.6e} to {costs[-1]:.6e}")
    error = np.sqrt(2 * costs[-1] / pixels.size)
    print(f"The error is {error:.3f} pixels")

    figure, axes = plt.subplots()
    errors = np.abs([problem.value(problem.x0), problem.value(x)])
    axes.hist(errors.T, np.geomspace(1e-2, 1e3), label=["before", "after"])
    axes.set(xscale="log", xlabel="reprojection error, pixels")
    axes.legend()
    figure.savefig("bundle_adjustment.png")
    print("The plot is in bundle_adjustment.png")
    return problem.split(x), costs[-1]


if __name__ == "__main__":
    main(sys.argv[1:])
