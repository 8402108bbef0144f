"""The routines for the matrix exponential."""

from fractions import Fraction
from math import factorial
from typing import Any

import sympy as sp

from symkern.codegen import expm_scheme
from symkern.codegen.emit.products import Form, product
from symkern.codegen.emit.routines import Routine, Routines
from symkern.codegen.steps import Target
from symkern.symbolic.primitives.matrices import Constant
from symkern.symbolic.programs.shapes import size_symbol


def exponential(routines: Routines, size: sp.Expr) -> Routine:
    """Fills an exponential's state. Its variants "value" and "frechet" finish from that.

    The coefficients are real, so it sees a complex matrix as twice as many vectors.
    """

    def values(n: sp.Expr) -> dict[str, Any]:
        common = _matrices(routines, n) | {
            "taylor": _taylor(routines, n),
            "halvings": _halvings(routines),
            "careful": _careful(routines)._replace(sizes=(n,)),
            "hard_norm": expm_scheme.HARD_NORM,
            "theta": expm_scheme.THETA,
            "polynomial": expm_scheme.POLYNOMIAL,
        }
        if routines.target.in_lanes:
            return common
        return common | {
            "add_scaled_product": product(
                routines,
                n,
                n,
                n,
                Form(scaled=True, added=True, is_complex=routines.target.parts == 2),
            ),
            "careful_size": expm_scheme.CAREFUL_SIZE,
            "power_limit": expm_scheme.POWER_LIMIT,
            "kept": expm_scheme.KEPT,
        }

    template = "expm_lanes" if routines.target.in_lanes else "expm_blas"
    return routines.instantiate(template, "expm", {"n": size}, values)


def _matrices(routines: Routines, n: sp.Expr) -> dict[str, Any]:
    is_complex = routines.target.parts == 2
    return {
        "size": f"2 * {n} * {n}" if is_complex else f"{n} * {n}",
        "padding": expm_scheme.padding(routines.target.in_lanes),
        "diagonal": f"2 * (i * {n} + i)" if is_complex else f"i * {n} + i",
        "product": product(routines, n, n, n, Form(is_complex=is_complex)),
        "add_product": product(routines, n, n, n, Form(added=True, is_complex=is_complex)),
    }


def _taylor(routines: Routines, size: sp.Expr) -> Routine:
    def terms(coefficients: tuple[float, ...]) -> str:
        pairs = zip(coefficients[::-1], ("B6", "B3", "B2", "B1"), strict=True)
        return " + ".join(f"splat({factor}) * {power}" for factor, power in pairs if factor)

    def values(n: sp.Expr) -> dict[str, Any]:
        combinations = {name: terms(each) for name, each in expm_scheme.COMBINATIONS.items()}
        return _matrices(routines, n) | {"combinations": combinations, "kappa": expm_scheme.KAPPA}

    if routines.target == Target(True, "real") and size in expm_scheme.REDUCED_SIZES:
        return _reduced_taylor(routines, size)
    return routines.instantiate("taylor", "taylor", {"n": size}, values)


def _reduced_taylor(routines: Routines, size: sp.Expr) -> Routine:
    def values(n: sp.Expr) -> dict[str, Any]:
        degree = expm_scheme.REDUCED_DEGREE
        coefficients = tuple(1 / factorial(k) for k in range(int(degree.double) + 1))
        return _matrices(routines, n) | {
            "k": max(2, (int(n) + 1) // 2),
            "degree": degree,
            "coefficients": routines.constant(Constant((len(coefficients), 1), coefficients)),
        }

    return routines.instantiate("taylor_reduced", "taylor", {"n": size}, values)


def _halvings(routines: Routines) -> Routine:
    return routines.instantiate("halvings", "halvings", {}, dict)


def _careful(routines: Routines) -> Routine:
    """One routine serves every size: it is rare, and large."""
    sizes, blocks = {"n": size_symbol("n")}, expm_scheme.CAREFUL_BLOCKS
    exact = (Fraction(1, factorial(k)) for k in range(4 * int(blocks.double) + 2))
    parts = tuple(float(part) for each in exact for part in (each, each - Fraction(float(each))))
    inverse_factorials = routines.constant(Constant((len(parts) // 2, 2), parts))

    def polynomial(kind: str) -> dict[str, Any]:
        product = routines.instantiate(
            "twofold_product", f"twofold_product{kind}", sizes, lambda n: {"kind": kind}
        )
        return {"blocks": blocks, "inverse_factorials": inverse_factorials, "product": product}

    def for_flows(n: sp.Expr) -> dict[str, Any]:
        limits = {"most_squarings": expm_scheme.GRID_SQUARINGS, "smallest": expm_scheme.GRID_DECAY}
        return polynomial("_on_grid") | limits

    def values(n: sp.Expr) -> dict[str, Any]:
        flows = routines.instantiate("expm_flows", "expm_flows", sizes, for_flows)
        return polynomial("") | {"halvings": _halvings(routines), "flows": flows}

    real = routines.instantiate("expm_careful", "expm_careful", sizes, values)
    if routines.target.parts == 1:
        return real
    return routines.instantiate(
        "expm_embedded", "expm_embedded", sizes, lambda n: {"careful": real.name}
    )


def value(routines: Routines, size: sp.Expr) -> Routine:
    return exponential(routines, size).variant("value")


def frechet(routines: Routines, size: sp.Expr) -> Routine:
    return exponential(routines, size).variant("frechet")
