"""Indexed inputs and sparse assembly, against NumPy and SciPy around the same kernels, and JAX."""

import itertools
import sys
import tracemalloc
from functools import partial
from pathlib import Path

import harness  # isort: skip
import jax
import jax.numpy as jnp
import models
import numpy as np
import scipy.sparse
import sympy as sp
from peers import in_jax
from user_ops import plain_coefficients

import symkern as sk
from symkern import symbolic as sy

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))

from bundle_adjustment import residual, synthetic

rng = np.random.default_rng(0)


@sk.jit
@sk.define("(4,3),(3,3),()->()", nondiff=["rest_inverse", "volume"])
def neo_hookean(corners, rest_inverse, volume):
    F = sy.vstack(*(corners[at, :] - corners[0, :] for at in (1, 2, 3))).T * rest_inverse
    log_J = sp.log(F.det())
    return volume * ((sp.Trace(F.T * F) - 3) / 2 - log_J + 2 * log_J**2)


def scene(scale=1):
    """Of the size of BAL's Trafalgar, or so many times that."""
    cameras, points, i, j, pixels = synthetic(rng, 21 * scale, 11_315 * scale, 36_455 * scale)
    cameras[:, :3] = rng.normal(0, 0.1, (len(cameras), 3))  # JAX's formula is 0/0 at 0.
    return cameras, points, i, j, pixels


def adjustment(cameras, points, i, j, pixels):
    taken = sk.take(cameras, i), sk.take(points, j)
    problem = sk.Assembly(residual, *taken, pixels, wrt=["camera", "point"])
    return partial(problem.normal_equations, problem.x0)


def blocks_of(cameras, points, i, j, pixels):
    gathered = cameras.take(i, 0), points.take(j, 0), pixels
    J = residual.jacobian(*gathered, wrt=["camera", "point"])
    return J.value, J.array


def columns_of(cameras, i, j):
    return np.hstack([9 * i[:, None] + range(9), cameras.size + 3 * j[:, None] + range(3)])


def by_sparse_product(cameras, points, i, j, pixels):
    indices = columns_of(cameras, i, j).repeat(2, axis=0).ravel().astype(np.int32)
    pointers = np.arange(0, indices.size + 1, 12, dtype=np.int32)

    def call():
        r, blocks = blocks_of(cameras, points, i, j, pixels)
        J = scipy.sparse.csr_array((blocks.ravel(), indices, pointers))
        return np.vdot(r, r) / 2, J.T @ r.ravel(), J.T @ J

    return call


def by_kinds_of_block(cameras, points, i, j, pixels):
    """It knows the problem: one large product for each camera, and no sum at all between a camera
    and a point. All the indices are worked out beforehand, and its matrices share them."""
    order = np.argsort(i, kind="stable")
    i, j, pixels = i[order], j[order], pixels[order]
    columns, size = columns_of(cameras, i, j), cameras.size + points.size
    edges = np.searchsorted(i, range(len(cameras) + 1))
    by_point = scipy.sparse.csr_array((np.ones(len(j)), (j, range(len(j)))))

    # Number the entries of the three kinds of block, to learn which goes where.
    def pairs(rows, columns):
        return np.reshape(np.broadcast_arrays(rows[:, :, None], columns[:, None, :]), (2, -1))

    own = np.arange(cameras.size).reshape(-1, 9), np.arange(cameras.size, size).reshape(-1, 3)
    parts = [pairs(own[0], own[0]), pairs(own[1], own[1]), pairs(columns[:, :9], columns[:, 9:])]
    cuts = np.cumsum([each.shape[1] for each in parts])
    numbers = np.append(np.arange(cuts[2]), np.arange(cuts[1], cuts[2]))
    coordinates = np.hstack([*parts, parts[2][::-1]]).astype(np.int32)
    pattern = scipy.sparse.csc_array((numbers, tuple(coordinates)))
    entries = np.empty(cuts[2])
    U, V, W = np.split(entries, cuts[:2])

    def call():
        r, blocks = blocks_of(cameras, points, i, j, pixels)
        J, flat, gradient = blocks.reshape(-1, 12), r.ravel(), np.empty(size)
        for at, (start, stop) in enumerate(itertools.pairwise(2 * edges)):
            rows = J[start:stop, :9]
            U[81 * at : 81 * at + 81] = (rows.T @ rows).ravel()
            gradient[9 * at : 9 * at + 9] = flat[start:stop] @ rows
        of_points = blocks[:, :, 9:]
        np.matmul(blocks[:, :, :9].mT, of_points, out=W.reshape(-1, 9, 3))
        both = of_points.mT @ np.concatenate([of_points, r[:, :, None]], axis=2)
        sums = (by_point @ both.reshape(-1, 12)).reshape(-1, 3, 4)
        V.reshape(-1, 3, 3)[...], gradient[cameras.size :] = sums[..., :3], sums[..., 3].ravel()
        layout = pattern.indices, pattern.indptr
        matrix = scipy.sparse.csc_array((entries.take(pattern.data, mode="clip"), *layout))
        return flat @ flat / 2, gradient, matrix

    return call


def gradients(cameras, points, i, j, pixels):
    """Ours through `take`, the vjp on arrays that are already gathered, and JAX's."""
    seeds, gathered = rng.normal(size=pixels.shape), (cameras[i], points[j], pixels)

    def projected(cameras, points, i, j, pixels, seeds):
        camera, point = cameras[i].T, points[j].T
        parts = camera[:3], camera[3:6], point, (0, 0), plain_coefficients(jnp)
        x, y = (-each for each in models.reprojection_residual(*parts))
        squared = x * x + y * y
        scale = camera[6] * (1 + squared * (camera[7] + squared * camera[8]))
        return jnp.vdot(jnp.stack([scale * x, scale * y], axis=1) - pixels, seeds)

    return (
        lambda: residual.vjp((sk.take(cameras, i), sk.take(points, j), pixels), seeds)[:2],
        lambda: residual.vjp(gathered, seeds),
        in_jax(jax.grad(projected, (0, 1)))(cameras, points, i, j, pixels, seeds),
    )


def solid(*cubes):
    """A box of cubes, each cut into six tetrahedra, and slightly deformed."""
    shape = [each + 1 for each in cubes]
    rest, numbers = (
        np.indices(shape).reshape(3, -1).T * 1.0,
        np.arange(np.prod(shape)).reshape(shape),
    )
    steps = np.array(numbers.strides) // numbers.itemsize
    paths = [np.cumsum([0, *each]) for each in itertools.permutations(steps)]
    cells = (numbers[:-1, :-1, :-1].reshape(-1, 1, 1) + paths).reshape(-1, 4)
    sides = (rest[cells[:, 1:]] - rest[cells[:, :1]]).mT
    data = np.linalg.inv(sides), np.abs(np.linalg.det(sides)) / 6
    return rest + rng.normal(0, 0.05, rest.shape), cells, data


def stiffness(nodes, cells, data):
    problem = sk.Assembly(neo_hookean, sk.take(nodes, cells), *data, wrt="corners")
    return partial(problem.hessian, problem.x0)


def probed(call, vector):
    """A sparse matrix is compared by its product with a vector."""
    return lambda: [x @ vector if scipy.sparse.issparse(x) else x for x in call()]


def row(title, calls, agree=None):
    if agree:
        harness.require_agreement({name: agree(call) for name, call in calls.items()})
    ours, *peers = (seconds := harness.race(calls, seconds=4))
    for peer in peers:
        times = (f"{1e3 * seconds[name]:.2f}" for name in (ours, peer))
        harness.print_row(title, peer, *times, f"**{seconds[peer] / seconds[ours]:.2f}×**")


def peak_bytes(prepare, *problem):
    """Of working out the pattern, and of the first call."""
    tracemalloc.start()
    prepare(*problem)()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main():
    harness.print_header("work", "rival", "symkern, ms", "rival, ms", "ratio")
    small, mesh = scene(), solid(20, 20, 20)
    calls = {
        "symkern": adjustment(*small),
        "`J.T @ J`": by_sparse_product(*small),
        "NumPy, by kinds of block": by_kinds_of_block(*small),
    }
    vector = rng.normal(size=small[0].size + small[1].size)
    row("`normal_equations`", calls, partial(probed, vector=vector))

    ours, gathered, jitted = gradients(*small)
    row("a gradient through `take`", {"symkern": ours, "the vjp on gathered arrays": gathered})
    row("the same", {"symkern": ours, "JAX": jitted}, lambda call: call)

    nodes, cells, data = mesh
    blocks = partial(neo_hookean.hessian, nodes[cells], *data)
    row("`hessian`", {"symkern": stiffness(*mesh), "its blocks alone": blocks})

    print()
    harness.print_header("ten times the problem", "time", "memory")
    for title, prepare, *problems in (
        ("`normal_equations`", adjustment, small, scene(10)),
        ("`hessian`", stiffness, mesh, solid(40, 40, 50)),
    ):
        seconds = harness.race({at: prepare(*each) for at, each in enumerate(problems)})
        peaks = [peak_bytes(prepare, *each) for each in problems]
        harness.print_row(title, f"{seconds[1] / seconds[0]:.1f}×", f"{peaks[1] / peaks[0]:.1f}×")


if __name__ == "__main__":
    main()
