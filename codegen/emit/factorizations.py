"""The routines for LU, Cholesky and eigendecompositions, and for what is solved with them."""

from typing import Any

import sympy as sp

from symkern.codegen.emit import spelling
from symkern.codegen.emit.routines import Routine, Routines
from symkern.codegen.passes.selection import eigh_workspace
from symkern.codegen.precision import ByPrecision
from symkern.symbolic.programs.shapes import size_symbol

_QL_CONSTANTS = {
    "top_exponent": ByPrecision(50, 400),
    "tiny": ByPrecision(2.0**-120, 2.0**-1000),  # A smaller square counts as 0.
    # So does a smaller square beside the diagonal, through which the shift would underflow.
    "negligible": ByPrecision(2.0**-64, 2.0**-590),
    "most_sweeps": 30,  # Times n, as in LAPACK. An eigenvalue takes two or three.
}


def _lapack(
    routines: Routines, key: str, real: str, complex_twin: str, arguments: str
) -> dict[str, Any]:
    if routines.target.in_lanes:
        return {}
    return {key: routines.external(real, complex_twin, arguments, routines.target.parts == 2)}


def _layout(routines: Routines) -> str:
    return "lanes" if routines.target.in_lanes else "blas"


def _swap_rows(routines: Routines, n: sp.Expr, columns: sp.Expr) -> Routine:
    return _inlined(routines, "swap_rows", "swap_rows", n, columns, {})


def _substitute(routines: Routines, n: sp.Expr, columns: sp.Expr) -> Routine:
    values = _lapack(routines, "trsm", "dtrsm", "ztrsm", "cccciixxixi")
    values["is_real"] = routines.target.parts == 1
    return _inlined(routines, f"substitute_{_layout(routines)}", "substitute", n, columns, values)


def _inlined(
    routines: Routines,
    template: str,
    stem: str,
    n: sp.Expr,
    columns: sp.Expr,
    values: dict[str, Any],
) -> Routine:
    """One text serves every size, since the compiler specialises it where it is called."""
    sizes = {name: size_symbol(name) for name in ("n", "columns")}
    return routines.instantiate(template, stem, sizes, lambda **_: values)._replace(
        sizes=(n, columns)
    )


def _solving(routines: Routines, n: sp.Expr, columns: sp.Expr) -> dict[str, Any]:
    return {
        "swap_rows": _swap_rows(routines, n, columns),
        "substitute": _substitute(routines, n, columns),
    }


def _pivot_step(routines: Routines) -> dict[str, Any]:
    return {"pivot_step": routines.instantiate("pivot_step", "pivot_step", {}, dict)}


def lu(routines: Routines, size: sp.Expr) -> Routine:
    def values(n: sp.Expr) -> dict[str, Any]:
        if routines.target.in_lanes:
            return {"swap_rows": _swap_rows(routines, n, n)}
        transposed = routines.instantiate("transposed", "transposed", {"n": n}, lambda n: {})
        return _lapack(routines, "getrf", "dgetrf", "zgetrf", "iixiii") | {"transposed": transposed}

    return routines.instantiate("lu", "lu", {"n": size}, values)


def lu_solve(routines: Routines, size: sp.Expr, width: sp.Expr, transposed: bool) -> Routine:
    return routines.instantiate(
        "lu_solve",
        "lu_solve" + "_transposed" * transposed,
        {"n": size, "columns": width},
        lambda n, columns: _solving(routines, n, columns) | {"transposed": transposed},
    )


def triangular(
    routines: Routines, size: sp.Expr, width: sp.Expr, lower: bool, transposed: bool
) -> Routine:
    flags = {"lower": lower, "transposed": transposed}
    return routines.instantiate(
        "triangular",
        ("solve_lower" if lower else "solve_upper") + "_transposed" * transposed,
        {"n": size, "columns": width},
        lambda n, columns: flags | {"substitute": _substitute(routines, n, columns)},
    )


def determinant(routines: Routines, size: sp.Expr) -> Routine:
    return routines.instantiate(
        "determinant", "determinant", {"n": size}, lambda n: _pivot_step(routines)
    )


def cofactors(routines: Routines, size: sp.Expr) -> Routine:
    return routines.instantiate(
        "cofactors",
        "cofactors",
        {"n": size},
        lambda n: _solving(routines, n, n) | _pivot_step(routines),
    )


def cofactors_tangent(routines: Routines, size: sp.Expr) -> Routine:
    name = "cofactors_tangent"
    return _for_any_size(routines, name, name, size, lambda n: _solving(routines, n, n))


def cholesky(routines: Routines, size: sp.Expr) -> Routine:
    values = _lapack(routines, "potrf", "dpotrf", "zpotrf", "cixii")
    return routines.instantiate("cholesky", "cholesky", {"n": size}, lambda n: values)


def eigh(routines: Routines, size: sp.Expr) -> Routine:
    def values(n: sp.Expr) -> dict[str, Any]:
        if routines.target.in_lanes:
            return _QL_CONSTANTS
        is_complex = routines.target.parts == 2
        arguments = "ccixixxi" + "xi" * is_complex + "iii"
        work, integers = (spelling.index(each, {}) for each in eigh_workspace(n))
        solver = _lapack(routines, "solver", "dsyevd", "zheevd", arguments)
        return solver | {"work": work, "integers": integers, "is_complex": is_complex}

    return _for_any_size(routines, f"eigh_{_layout(routines)}", "eigh", size, values)


def eigh_ordered(routines: Routines, size: sp.Expr) -> Routine:
    def values(n: sp.Expr) -> dict[str, Any]:
        return {
            "swap_values": _swap_rows(routines, n, sp.S.One),
            "swap_rows": _swap_rows(routines, n, n),
        }

    return _for_any_size(routines, "eigh_ordered", "eigh_ordered", size, values)


def second_differences(routines: Routines, size: sp.Expr) -> Routine:
    return _for_any_size(routines, "second_differences", "second_differences", size, lambda n: {})


def _for_any_size(
    routines: Routines, template: str, stem: str, size: sp.Expr, values: Any
) -> Routine:
    """For a long routine that is rare, or whose time goes to roots and quotients, not to loops."""
    return routines.instantiate(template, stem, {"n": size_symbol("n")}, values)._replace(
        sizes=(size,)
    )
