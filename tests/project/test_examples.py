import shutil

from support import ROOT, python, run_script


def test_a_project_builds_its_kernels_into_its_wheel(tmp_path):
    """Through a source archive, which must therefore hold the definitions."""
    project = shutil.copytree(ROOT / "examples/planar_arm", tmp_path / "project")
    python("-m", "build", "--no-isolation", "--skip-dependency-check", cwd=project)
    (wheel,) = project.glob("dist/*.whl")
    assert "none-any" not in wheel.name
    shutil.unpack_archive(wheel, tmp_path / "site", "zip")
    script = """
        import sys, numpy as np, planar_arm
        targets, lengths = np.array([[1.0, 1.0], [-0.5, 2.0]]), np.array([1.0, 0.8, 0.6])
        headings = planar_arm.reach(targets, lengths).cumsum(axis=-1)
        np.testing.assert_allclose(np.exp(1j * headings) @ lengths, targets @ [1, 1j], atol=1e-9)
        print("sympy" in sys.modules)
    """
    assert run_script(script, cwd=tmp_path / "site", env={"CC": "false"}) == "False"
