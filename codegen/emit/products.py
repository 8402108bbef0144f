"""The routines for matrix products."""

import itertools
from typing import Any, NamedTuple

import sympy as sp

from symkern.codegen.emit.routines import Routine, Routines
from symkern.codegen.emit.templating import render

_FEW_REGISTERS = 12
"""The accumulators that fit beside the operands when there are 16 vector registers."""


class Form(NamedTuple):
    """Which product: its arguments are C, A, B, then `scale` and D if it has them."""

    left_transposed: bool = False
    right_transposed: bool = False
    scaled: bool = False
    added: bool = False

    @property
    def stem(self) -> str:
        factors = (
            f"_{'AT' if self.left_transposed else 'A'}_{'BT' if self.right_transposed else 'B'}"
        )
        transposed = self.left_transposed or self.right_transposed
        return "add_" * self.added + "scaled_" * self.scaled + "product" + factors * transposed

    def template_values(self) -> dict[str, str]:
        factors = f"A{'ᵀ' * self.left_transposed} B{'ᵀ' * self.right_transposed}"
        extras = ", vec scale" * self.scaled + ", const vec* D" * self.added
        return {
            "formula": f"C = {'scale ' * self.scaled}{factors}{' + D' * self.added}",
            "arguments": f"vec* C, const vec* A, const vec* B{extras}",
        }

    @property
    def flags(self) -> str:
        chosen = (f"_{name.upper()}" for name, holds in self._asdict().items() if holds)
        return " | ".join(chosen) or "_PLAIN"


class _Tiling(NamedTuple):
    area: str
    """The entries that its tiles cover, with their overhang."""
    call: str


def product(
    routines: Routines, rows: sp.Expr, inner: sp.Expr, columns: sp.Expr, form: Form
) -> Routine:
    sizes = {"rows": rows, "inner": inner, "columns": columns}
    return (_in_lanes if routines.target.in_lanes else _on_blas)(routines, sizes, form)


def _in_lanes(routines: Routines, sizes: dict[str, sp.Expr], form: Form) -> Routine:
    """The wide tile needs many registers, and pays unless it overhangs more than the narrow."""
    cells = list(itertools.product(range(4), repeat=2))
    tiled = routines.instantiate("product_tiles", "tiled", {}, lambda: {"cells": cells})

    def values(rows: sp.Expr, inner: sp.Expr, columns: sp.Expr) -> dict[str, Any]:
        def tiling(height: int, width: int) -> _Tiling:
            extras = "scale" if form.scaled else "splat(1)", "D" if form.added else "NULL"
            return _Tiling(
                f"{_padded(rows, height)} * {_padded(columns, width)}",
                tiled(form.flags, height, width, rows, inner, columns, "C, A, B", *extras),
            )

        height, width = _side(rows, 4), _side(columns, 4)
        narrow = (4, 2) if rows.is_Integer and columns.is_Integer else (3, 3)
        return form.template_values() | {
            "wide": tiling(height, width),
            "narrow": tiling(*narrow) if height * width > _FEW_REGISTERS else None,
        }

    return routines.instantiate("product_lanes", form.stem, sizes, values)


def _side(size: sp.Expr, largest: int) -> int:
    """The side that covers a size in the fewest tiles, with the least overhang."""
    if not size.is_Integer:
        return largest
    return int(sp.ceiling(size / sp.ceiling(size / largest))) if size else 1


def _padded(size: sp.Expr, side: int) -> str:
    if size.is_Integer:
        return str(sp.ceiling(size / side) * side)
    return f"(({size} + {side - 1}) // {side} * {side})"


def _on_blas(routines: Routines, sizes: dict[str, sp.Expr], form: Form) -> Routine:
    if not routines.blas:
        routines.blas.append("gemm")
        routines.sources["_gemm"] = render("gemm.pyx")

    def values(rows: sp.Expr, inner: sp.Expr, columns: sp.Expr) -> dict[str, Any]:
        return form.template_values() | {
            "left_flag": "T" if form.left_transposed else "N",
            "right_flag": "T" if form.right_transposed else "N",
            "left_step": rows if form.left_transposed else inner,
            "right_step": inner if form.right_transposed else columns,
            "alpha": "scale" if form.scaled else 1,
            "beta": int(form.added),
        }

    return routines.instantiate("product_blas", form.stem, sizes, values)
