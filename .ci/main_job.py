"""Uses an installed symkern from outside the checkout: define, build, import, call, verify."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import scipy.linalg

import symkern as sk

assert Path(sk.__file__).is_relative_to(sys.prefix), sk.__file__

Path("definitions.py").write_text("""
import symkern as sk
from symkern import symbolic as sy

@sk.define("(n,n),(n),()->(n)", sizes=[{"n": 4}])
def propagate(A, x, t):
    return sy.expm(A * t) * x
""")
command = Path(sys.executable).with_name("symkern")
subprocess.run([command, "build", "definitions.py", "-o", "kernels"], check=True)
subprocess.run([command, "verify", "kernels"], check=True)
subprocess.run([command, "verify", "expm", "bimap"], check=True, stdout=subprocess.DEVNULL)

sys.path.insert(0, ".")
from kernels import propagate  # noqa: E402

A = np.random.default_rng(0).standard_normal((100, 4, 4))
np.testing.assert_allclose(sk.ops.expm(A), scipy.linalg.expm(A), atol=1e-11)
np.testing.assert_allclose(propagate(A, np.ones(4), 1.0), scipy.linalg.expm(A).sum(-1), atol=1e-11)
assert "sympy" not in sys.modules
print("The main job runs from", Path(sk.__file__).parent)
