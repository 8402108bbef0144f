"""The examples that read a BAL or a g2o file, against SciPy on the same problems."""

import bz2
import gzip

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

BAL = "1 1 1\n0 0 1.5 2.5\n" + "0\n" * 5 + "-5\n100\n0\n0\n" + "1\n1\n1\n"
VERTICES = "VERTEX_SE3:QUAT 7 0 0 0 0 0 0 1\nVERTEX_SE3:QUAT 3 1 0 0 0 0 0 1\n"
IDENTITY = " ".join(map(str, np.eye(6)[np.triu_indices(6)]))
G2O = f"{VERTICES}EDGE_SE3:QUAT 7 3 2 0 0 0 0 0 1 {IDENTITY}\n"


def reprojection_errors(cameras, points, i, j, pixels):
    seen = Rotation.from_rotvec(cameras[i, :3]).apply(points[j]) + cameras[i, 3:6]
    ray, (focal, first, second) = -seen[:, :2] / seen[:, 2:], cameras[i, 6:, None].swapaxes(0, 1)
    squared = (ray**2).sum(1, keepdims=True)
    return focal * (1 + first * squared + second * squared**2) * ray - pixels


def test_bundle_adjustment_gets_down_to_the_noise(run_example, tmp_path):
    module, ((points, cameras), cost) = run_example("bundle_adjustment")
    *guess, i, j, pixels = module.synthetic(np.random.default_rng(0))
    assert_allclose(cost, (reprojection_errors(cameras, points, i, j, pixels) ** 2).sum() / 2)
    freedom = pixels.size - cameras.size - points.size + 7
    assert_allclose(2 * cost / freedom, module.NOISE**2, rtol=4 * (2 / freedom) ** 0.5)

    lines = [[len(cameras), len(points), len(i)], *zip(i, j, *pixels.T, strict=True)]
    lines += np.append(*guess)[:, None].tolist()
    text = "\r\n".join(" ".join(map(str, line)) for line in lines).encode()
    for name, data in ("a.txt", text), ("a.gz", gzip.compress(text)), ("a.bz2", bz2.compress(text)):
        (tmp_path / name).write_bytes(data)
        assert_allclose(module.main([name])[1], cost)


def test_the_synthetic_pose_graph_gets_down_to_the_noise(run_example):
    module, (poses, chi_squared) = run_example("pose_graph")
    freedom = 6 * (len(module.synthetic(np.random.default_rng(0))[1]) - len(poses) + 1)
    assert_allclose(chi_squared, freedom, rtol=4 * (2 / freedom) ** 0.5)


def test_a_pose_graph_ends_at_scipys_minimum(run_example, tmp_path, rng):
    """Three measurements of one pose from another, with g2o's error and full information."""
    measured = np.array([1, 2, 3, 0.1, 0.2, 0.9]) + rng.normal(0, 0.002, (3, 6))
    roots, turns = rng.normal(size=(3, 6, 6)), Rotation.from_rotvec(measured[:, 3:])
    triangles = (roots.mT @ roots)[:, *np.triu_indices(6)]
    rows = np.hstack([measured[:, :3], turns.as_quat(), triangles])
    edges = "".join(f"EDGE_SE3:QUAT 7 3 {' '.join(map(str, row))}\n" for row in rows)
    (tmp_path / "graph.gz").write_bytes(gzip.compress(f"# A\n{edges}FIX 7\n\n{VERTICES}".encode()))

    def errors(x):
        turned = (turns.inv() * Rotation.from_rotvec(x[3:])).as_quat()[:, :3]
        gaps = np.hstack([turns.inv().apply(x[:3] - measured[:, :3]), turned])
        return (roots @ gaps[..., None]).ravel()

    best = scipy.optimize.least_squares(errors, measured[0], gtol=1e-14)
    poses, chi_squared = run_example("pose_graph", ["graph.gz"])[1]
    assert_allclose(chi_squared, 2 * best.cost, rtol=1e-3)
    assert_allclose(poses[:, :3, 3], [[0, 0, 0], best.x[:3]], atol=1e-4)


def test_a_graph_that_can_be_fitted_exactly(run_example, tmp_path, rng):
    vertices = "".join(f"VERTEX_SE3:QUAT {at} 0 0 0 0 0 0 1\n" for at in range(20))
    for _ in range(4):
        rows = np.hstack([rng.normal(size=(19, 3)), Rotation.random(19, rng).as_quat()])
        edges = (
            f"EDGE_SE3:QUAT {at} {at + 1} {' '.join(map(str, x))} {IDENTITY}\n"
            for at, x in enumerate(rows)
        )
        (tmp_path / "chain").write_text(vertices + "".join(edges))
        assert run_example("pose_graph", ["chain"])[1][1] < 1e-18


@pytest.mark.parametrize(
    ("example", "text", "message"),
    [
        ("bundle_adjustment", "", "must start with the numbers of cameras"),
        ("bundle_adjustment", G2O, "line 1: .*'VERTEX_SE3:QUAT'"),
        ("bundle_adjustment", "1 1 1000000000000\n0 0 1 1", "ends after 1 of 1000000000000"),
        ("bundle_adjustment", BAL.replace("1 1 1", "1 1 2"), "line 3: an observation has 4"),
        ("bundle_adjustment", BAL.replace("0 0", "0 -1"), "line 2: there is no point -1"),
        ("bundle_adjustment", BAL.replace("100", "nan"), "line 9: a number is not finite"),
        ("bundle_adjustment", BAL + "1", "need 12 numbers, not 13"),
        ("pose_graph", VERTICES, "it has no edges"),
        ("pose_graph", "VERTEX_SE2 0 0 0 0", "line 1: expected VERTEX_SE3:QUAT or EDGE_SE3:QUAT"),
        ("pose_graph", G2O[:-4], "line 3: EDGE_SE3:QUAT has 30 numbers, and this has 29"),
        ("pose_graph", G2O + VERTICES, "line 4: there is already a vertex 7"),
        ("pose_graph", G2O.replace("7 3", "7 4"), "line 3: there is no vertex 4"),
        ("pose_graph", G2O.replace(" 0 1\n", " 0 0\n"), "line 1: the quaternion is far"),
        ("pose_graph", G2O.replace("1.0", "-1.0", 1), "line 3: .* negative eigenvalue"),
    ],
)
def test_a_malformed_file(example, text, message, run_example, tmp_path):
    (tmp_path / "data").write_text(text)
    with pytest.raises(SystemExit, match=f"cannot read data as a .* file: .*{message}"):
        run_example(example, ["data"])


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("missing", None, "No such file"),
        ("short.gz", gzip.compress(BAL.encode())[:-9], "ended before"),
        ("plain.gz", BAL.encode(), "Not a gzipped file"),
        ("binary", gzip.compress(BAL.encode()), "can't decode"),
    ],
    ids=["missing", "short", "plain", "binary"],
)
def test_an_unreadable_file(name, data, message, run_example, tmp_path):
    if data:
        (tmp_path / name).write_bytes(data)
    with pytest.raises(SystemExit, match=message):
        run_example("bundle_adjustment", [name])
