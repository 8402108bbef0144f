"""Recovers cameras and points from synthetic images, starting from rotations of exactly zero."""

import time

import matplotlib.pyplot as plt
import numpy as np
import scipy.optimize
import scipy.sparse
import sympy as sp

import symkern as sk
from symkern import symbolic as sy

CAMERAS, POINTS, NOISE = 10, 300, 0.5


@sk.define("(6),(3)->(2)", dtypes=["float64"])
def project(camera, point, *, focal=800.0):
    """A camera is a rotation vector and a shift. Rodrigues' formula is 0/0 with no rotation."""
    w, squared = camera[:3], camera[:3].dot(camera[:3])
    a = sy.removable(lambda s: sp.sin(sp.sqrt(s)) / sp.sqrt(s), squared)
    b = sy.removable(lambda s: (1 - sp.cos(sp.sqrt(s))) / s, squared)
    seen = point + a * w.cross(point) + b * w.cross(w.cross(point)) + camera[3:]
    return focal * seen[:2] / seen[2]


def scene(op, rng):
    """For each observation: where its nine unknowns are, and its pixel. Also a first guess."""
    cameras = np.hstack([rng.normal(0, 0.2, (CAMERAS, 3)), rng.normal([0, 0, 9], 1, (CAMERAS, 3))])
    points = rng.normal(size=(POINTS, 3))
    camera, point = np.nonzero(rng.uniform(size=(CAMERAS, POINTS)) < 0.7)
    pixels = op(cameras[camera], points[point]) + rng.normal(0, NOISE, (len(camera), 2))
    columns = np.hstack(
        [6 * camera[:, None] + range(6), 6 * CAMERAS + 3 * point[:, None] + range(3)]
    )
    cameras[:, :3] = 0
    return columns, pixels, np.append(cameras, points + rng.normal(0, 0.1, points.shape))


def adjust(op, columns, pixels, guess):
    def inputs(x):
        return np.hsplit(x[columns], [6])

    def jacobian(x):
        blocks = op.jacobian(*inputs(x), wrt=["camera", "point"]).array
        layout = columns.repeat(2, axis=0).ravel(), np.arange(0, blocks.size + 1, 9)
        return scipy.sparse.csr_array((blocks.ravel(), *layout), shape=(pixels.size, x.size))

    return scipy.optimize.least_squares(
        lambda x: (op(*inputs(x)) - pixels).ravel(), guess, jacobian, x_scale="jac", ftol=1e-6
    )


def main():
    op = sk.compile(project)
    columns, pixels, guess = scene(op, np.random.default_rng(0))
    start = time.perf_counter()
    result = adjust(op, columns, pixels, guess)
    error = np.sqrt(np.mean(result.fun**2))
    print(f"Adjusted in {1e3 * (time.perf_counter() - start):.0f} ms and {result.njev} steps")
    print(f"The error is {error:.3f} pixels, for noise of {NOISE}")

    figure, axes = plt.subplots()
    before = (op(*np.hsplit(guess[columns], [6])) - pixels).ravel()
    axes.hist(np.abs([before, result.fun]).T, np.geomspace(1e-2, 1e3), label=["before", "after"])
    axes.set(xscale="log", xlabel="reprojection error, pixels")
    axes.legend()
    figure.savefig("bundle_adjustment.png")
    print("The plot is in bundle_adjustment.png")
    return result.success, error


if __name__ == "__main__":
    main()
