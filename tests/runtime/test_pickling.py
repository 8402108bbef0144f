import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_equal
from support import assert_close, compile64, run_script, several

import symkern as sk
from symkern.runtime.pickling import restore


def test_a_built_in_op_stays_itself():
    assert pickle.loads(pickle.dumps(sk.ops.expm)) is sk.ops.expm


def test_an_op_that_is_built_here_needs_no_sympy(tmp_path):
    (tmp_path / "op").write_bytes(pickle.dumps(several()))
    script = """
        import pickle, sys
        print(pickle.load(open("op", "rb"))([1, 2], 1, [3, 4]).energy, "sympy" in sys.modules)
    """
    assert run_script(script, cwd=tmp_path) == "19.0 False"


def test_an_op_that_is_not_built_here_is_compiled(tmp_path, monkeypatch):
    monkeypatch.setenv("SYMKERN_CACHE_DIR", str(tmp_path / "there"))
    stored = pickle.dumps(compile64(sk.define("()->()")(lambda x, *, by=3.0: by * x)))
    shutil.rmtree(tmp_path / "there")
    monkeypatch.setenv("SYMKERN_CACHE_DIR", str(tmp_path / "here"))
    assert pickle.loads(stored).jvp((2.0,), (1.0,)) == (6, 3)


def test_results_pickle():
    outputs = several()([1, 2], 1, [3, 4])
    assert_equal(pickle.loads(pickle.dumps(outputs))._asdict(), outputs._asdict())


def test_a_newer_format_is_refused():
    _, (recipe, *rest) = several().__reduce__()
    with pytest.raises(sk.BuildError, match=r"format version 99.*Upgrade"):
        restore(recipe | {"format": 99}, *rest)


def test_an_op_stored_in_format_1_opens():
    """What users have stored must keep opening, so the file is never written again."""
    stored = json.loads((Path(__file__).with_name("stored") / "format_1.json").read_text("utf-8"))
    op = restore(stored, None, "a folder that is gone")
    A, x = np.array([[2.0, 1], [1, 3]]), np.array([1.0, -2])
    y = scipy.linalg.expm(A) @ np.linalg.solve(A, x) + 3 * scipy.linalg.logm(A)[:, 0]
    assert_close(op(A, x).y, y)
    assert_close(op(A, 1j * x, gain=0).y, 1j * scipy.linalg.expm(A) @ np.linalg.solve(A, x))
    assert_close(op(A, x).size, 5 * np.sinc(1 / np.pi))
    sk.verify(op).raise_on_failure()
