"""Exported C on one item at a time, against CasADi's C and Eigen; and the same from Numba."""

import ctypes
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import harness  # isort: skip
import casadi
import numba
import numpy as np
import user_ops

import symkern as sk
from symkern.codegen.export.files import export, write
from symkern.symbolic.definitions.definition import blueprint_of

ITEMS = 256
EIGEN_EXPM = """
#include <unsupported/Eigen/MatrixFunctions>
using Matrix = Eigen::Matrix<double, 4, 4, Eigen::RowMajor>;
extern "C" void eigen_expm(const double *A, double *result) {
    const Matrix given = Eigen::Map<const Matrix>(A);
    Eigen::Map<Matrix>{result} = given.exp();
}
"""


def from_c(source, declaration, statement, arrays, results):
    """A loop in a file of its own runs `statement` on each item of the arrays a0, a1, ..."""
    every = [*arrays, *results]
    items = "".join(f"double *a{at} = all[{at}] + i * {x[0].size}; " for at, x in enumerate(every))
    loop, library = source.with_name(f"{source.stem}_loop.c"), source.with_suffix(".so")
    body = f"for (long i = 0; i < {ITEMS}; i++) {{ {items}{statement}; }}"
    loop.write_text(f"{declaration}\nvoid run(double **all) {{ {body} }}\n")
    command = ["cc", *harness.PEER_FLAGS, source, loop, "-o", library, "-lm"]
    subprocess.run(command + ["-lstdc++"] * (source.suffix == ".cpp"), check=True)
    run, pointers = ctypes.CDLL(str(library)).run, np.array([each.ctypes.data for each in every])
    return lambda kept=every: (run(pointers.ctypes), results)[1]


def ours_from_c(definition, function, sizes, arrays, results, folder):
    files = export(blueprint_of(definition), sizes, "float64", ("jvp", "vjp"))
    write([files], folder)
    listed = ", ".join(f"a{at}" for at in range(len(arrays) + len(results)))
    statement = f"{files.entry_points[function].name}({listed})"
    source = folder / f"{files.stem}.c"
    return from_c(source, f'#include "{files.stem}.h"', statement, arrays, results)


def casadis_from_c(function, flat, widths, results, folder):
    x = casadi.SX.sym("x", flat.shape[1])
    y = function(casadi.vertsplit(x))
    whole, edges = casadi.densify(casadi.jacobian(y, x[: sum(widths)])), np.cumsum([0, *widths])
    blocks = [each.T for each in casadi.horzsplit(whole, edges.tolist())]
    generator = casadi.CodeGenerator("peer.c")
    generator.add(casadi.Function("peer", [x], [y, *blocks], {"cse": True}))
    source, listed = (
        generator.generate(f"{folder}/"),
        ", ".join(f"a{at + 1}" for at in range(len(results))),
    )
    declaration = "int peer(const double **, double **, long long *, double *, int);"
    statement = f"const double *in[] = {{a0}}; double *out[] = {{{listed}}}; peer(in, out, 0, 0, 0)"
    return from_c(Path(source), declaration, statement, [flat], results)


def from_numba(op, mode, inputs, options):
    """With new results for each item, and with `out`. Each returns the last item's result."""
    listed = ", ".join(f"a{at}[i]" for at in range(len(inputs)))
    arguments, scope = (
        ", ".join(f"a{at}" for at in range(len(inputs))),
        {"f": sk.to_numba(op, mode)},
    )
    calls = {}
    for name, out in ("Numba", ""), ("Numba, with `out`", ", out=result"):
        exec(
            f"def loop({arguments}):\n"
            f"    i = 0; result = f({listed}{options})\n"
            f"    for i in range(1, {ITEMS}): {'result = ' * (not out)}f({listed}{options}{out})\n"
            "    return result",
            scope,
        )
        calls[name] = partial(numba.njit(scope["loop"]), *inputs)
    return calls


def row(title, peer, calls, in_numba):
    harness.require_agreement(calls)
    value, *blocks = (each[-1] for each in calls["C"]())
    last = [np.hstack(blocks), value] if blocks else value
    harness.require_agreement({"C": lambda: last, **in_numba})
    # In pairs, since a race drops its slow rivals.
    ours, theirs = harness.race(calls).values()
    pairs = (
        harness.race({"C": calls["C"], name: call}).values() for name, call in in_numba.items()
    )
    added = (f"{1e9 * (other - own) / ITEMS:+.0f}" for own, other in pairs)
    harness.print_row(
        title, f"{1e9 * ours / ITEMS:,.0f}", f"**{theirs / ours:.2f}×** {peer}", *added
    )


def jacobian_row(model, folder):
    definition, for_casadi, _, inputs = model(np.random.default_rng(0))
    op, inputs = sk.jit(definition), [each[:ITEMS].copy() for each in inputs]
    (rows,), slots = op.output_schema[0].dims, zip(inputs, op.input_schema, strict=True)
    widths = [each[0].size for each, slot in slots if slot.differentiable]

    def results():
        return [np.empty((ITEMS, rows)), *(np.empty((ITEMS, rows, each)) for each in widths)]

    calls = {
        "C": ours_from_c(definition, "jacobian", {}, inputs, results(), folder),
        "CasADi": casadis_from_c(for_casadi, np.column_stack(inputs), widths, results(), folder),
    }
    title = f"{model.__name__}, {rows}×{sum(widths)}"
    row(title, "CasADi", calls, from_numba(op, "jacobian", inputs, ", wrt=None"))


def expm_row(folder):
    if not harness.finds_eigen():
        return
    A, source = np.random.default_rng(0).normal(size=(ITEMS, 4, 4)) / 2, folder / "eigen.cpp"
    source.write_text(EIGEN_EXPM)
    declaration = "void eigen_expm(const double *, double *);"
    calls = {
        "C": ours_from_c(sk.ops.expm.definition, "forward", {"n": 4}, [A], [0 * A], folder),
        "Eigen": from_c(source, declaration, "eigen_expm(a0, a1)", [A], [0 * A]),
    }
    row("`expm`, 4×4", "Eigen", calls, from_numba(sk.ops.expm, "forward", [A], ""))


if __name__ == "__main__":
    harness.print_header("model", "ns from C", "ratio", "ns more from Numba", "with `out`")
    for measure in (
        *(partial(jacobian_row, x) for x in (user_ops.camera, user_ops.pendulum, user_ops.arm)),
        expm_row,
    ):
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(folder))
