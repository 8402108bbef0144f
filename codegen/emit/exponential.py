"""The routines for the matrix exponential."""

from fractions import Fraction
from math import factorial
from typing import Any

import numpy as np
import sympy as sp

from symkern.codegen import expm_scheme
from symkern.codegen.emit.products import Form, product
from symkern.codegen.emit.routines import Routine, Routines
from symkern.symbolic.shapes import size_symbol


def exponential(routines: Routines, size: sp.Expr) -> Routine:
    """Fills an exponential's state. Its variant "frechet" differentiates from that."""
    scheme = expm_scheme.SCHEMES[routines.target.dtype]

    def values(n: sp.Expr) -> dict[str, Any]:
        common = _products(routines, n) | {
            "taylor": _taylor(routines, n),
            "halvings": _halvings(routines),
            "careful": _careful(routines)._replace(sizes=(n,)),
            "hard_norm": expm_scheme.HARD_NORM,
            "theta": scheme.theta,
            "polynomial": scheme.polynomial,
        }
        if routines.target.in_lanes:
            return common
        return common | {
            "add_scaled_product": product(routines, n, n, n, Form(scaled=True, added=True)),
            "careful_size": expm_scheme.CAREFUL_SIZE,
            "power_limit": scheme.power_limit,
            "kept": scheme.kept,
        }

    template = "expm_lanes" if routines.target.in_lanes else "expm_blas"
    return routines.instantiate(template, "expm", {"n": size}, values)


def _products(routines: Routines, n: sp.Expr) -> dict[str, Any]:
    return {
        "product": product(routines, n, n, n, Form()),
        "add_product": product(routines, n, n, n, Form(added=True)),
    }


def _taylor(routines: Routines, size: sp.Expr) -> Routine:
    blocks = expm_scheme.SCHEMES[routines.target.dtype].blocks
    degrees = range(4 * blocks - 4, -1, -4)

    def terms(lowest: int) -> str:
        powers = range(4 if lowest == degrees[0] else 3, 0, -1)
        return " + ".join(f"{_over_factorial(lowest + power)} * B{power}" for power in powers)

    def values(n: sp.Expr) -> dict[str, Any]:
        return _products(routines, n) | {
            "blocks": blocks,
            "block_terms": list(map(terms, degrees)),
            "identity_terms": [*map(_over_factorial, degrees[:-1]), "constant"],
        }

    return routines.instantiate("taylor", "taylor", {"n": size}, values)


def _over_factorial(degree: int) -> str:
    return f"splat(1.0 / {factorial(degree)}.0)"


def _halvings(routines: Routines) -> Routine:
    return routines.instantiate("halvings", "halvings", {}, dict)


def _careful(routines: Routines) -> Routine:
    """One routine serves every size: it is rare, and large."""
    blocks = expm_scheme.SCHEMES[routines.target.dtype].careful_blocks
    rounded = np.dtype(routines.target.dtype).type

    def twofold(degree: int) -> tuple[float, float]:
        exact = Fraction(1, factorial(degree))
        high = float(rounded(float(exact)))
        return high, float(exact - Fraction(high))

    def values(n: sp.Expr) -> dict[str, Any]:
        return {
            "blocks": blocks,
            "coefficients": list(map(twofold, range(4 * blocks + 1))),
            "halvings": _halvings(routines),
            "theta": expm_scheme.CAREFUL_THETA,
        }

    return routines.instantiate("expm_careful", "expm_careful", {"n": size_symbol("n")}, values)
