"""Tiny matrices, against a C++ loop over Eigen's fixed sizes: `python tiny.py [OP ...]`."""

import ctypes
import subprocess
import sys
import tempfile
from pathlib import Path

import harness  # isort: skip
import numpy as np
from speed import definite, normal

import symkern as sk

ITEMS, SIZES = 4096, (3, 4, 6)
# What Eigen does with the matrices A and B of one item.
FORMULAS = {
    "det": "*result = A.determinant()",
    "inv": "C = A.inverse()",
    "solve": "C = A.partialPivLu().solve(B)",
    "matmul": "C.noalias() = A * B",
    "cholesky": "C = A.llt().matrixL()",
    "expm": "C = Matrix(A).exp()",
    "logeig": "SelfAdjointEigenSolver<Matrix> e(A); const auto &V = e.eigenvectors(); "
    "C.noalias() = V * e.eigenvalues().array().log().matrix().asDiagonal() * V.transpose()",
}
LOOP = """
extern "C" void {name}_{n}(const double *a, const double *b, double *result) {{
    using Matrix = Eigen::Matrix<double, {n}, {n}, RowMajor>;
    for (int item = 0; item < {items}; item++, a += {n} * {n}, b += {n} * {n}, result += {size}) {{
        const Map<const Matrix> A(a), B(b);
        Map<Matrix> C(result);
        {formula};
    }}
}}
"""


def compiled_peers(folder):
    source, library = folder / "peers.cpp", folder / "peers.so"
    loops = (
        LOOP.format(name=name, n=n, items=ITEMS, size=1 if name == "det" else n * n, formula=text)
        for name, text in FORMULAS.items()
        for n in SIZES
    )
    headers = "#include <Eigen/Dense>\n#include <unsupported/Eigen/MatrixFunctions>\n"
    source.write_text(headers + "using namespace Eigen;\n" + "".join(loops))
    subprocess.run(["c++", *harness.PEER_FLAGS, source, "-o", library], check=True)
    return ctypes.CDLL(str(library))


def compare(name, n, peers):
    rng, op = np.random.default_rng(0), sk.ops.get(name)
    A, B = normal(rng, 2, ITEMS, n, n)
    A = definite(rng, ITEMS, n) if name in ("cholesky", "logeig") else A
    inputs, loop = (A, B)[: len(op.input_schema)], getattr(peers, f"{name}_{n}")
    result = np.empty_like(op(*inputs))
    pointers = [ctypes.c_void_p(each.ctypes.data) for each in (A, B, result)]
    calls = {"symkern": lambda: op(*inputs), "Eigen": lambda: (loop(*pointers), result)[1]}
    harness.require_agreement(calls)
    seconds = harness.race(calls)
    return harness.ratio_cells(seconds, ITEMS)[
        0
    ], f"**{seconds['Eigen'] / seconds['symkern']:.2f}×**"


def main(names):
    if not harness.finds_eigen():
        return
    harness.print_header("op", *(x for n in SIZES for x in (f"{n}×{n}, ns", "ratio")))
    with tempfile.TemporaryDirectory() as folder:
        peers = compiled_peers(Path(folder))
        for name in names or FORMULAS:
            harness.print_row(f"`{name}`", *(x for n in SIZES for x in compare(name, n, peers)))


if __name__ == "__main__":
    main(sys.argv[1:])
