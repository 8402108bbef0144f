"""The routines for matrix products."""

from typing import Any, NamedTuple

import sympy as sp

from symkern.codegen.emit.routines import Routine, Routines
from symkern.codegen.emit.templating import render

_Tile = tuple[int, int]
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
            "passed": "C, A, B" + ", scale" * self.scaled + ", D" * self.added,
        }


class _Cell(NamedTuple):
    """One accumulator of a tile."""

    name: str
    at: str
    start: str
    term: str
    finish: str


def product(
    routines: Routines, rows: sp.Expr, inner: sp.Expr, columns: sp.Expr, form: Form
) -> Routine:
    sizes = {"rows": rows, "inner": inner, "columns": columns}
    if not routines.target.in_lanes:
        return _on_blas(routines, sizes, form)

    wide = (_side(rows, 4), _side(columns, 4))
    if wide[0] * wide[1] <= _FEW_REGISTERS:
        return _tiled(routines, sizes, form, wide, form.stem)
    narrow = (4, 2) if rows.is_Integer and columns.is_Integer else (3, 3)

    def values(**own: sp.Expr) -> dict[str, Any]:
        choices: dict[str, Any] = form.template_values()
        for key, tile in (("wide", wide), ("narrow", narrow)):
            choices[key] = _tiled(routines, own, form, tile, f"{key}_{form.stem}")
            choices[f"{key}_area"] = " * ".join(map(_padded, (own["rows"], own["columns"]), tile))
        return choices

    return routines.instantiate("product_choice", form.stem, sizes, values)


def _side(size: sp.Expr, largest: int) -> int:
    """The side that covers a size in the fewest tiles, with the least overhang."""
    if not size.is_Integer:
        return largest
    return int(sp.ceiling(size / sp.ceiling(size / largest))) if size else 1


def _padded(size: sp.Expr, side: int) -> str:
    if size.is_Integer:
        return str(sp.ceiling(size / side) * side)
    return f"(({size} + {side - 1}) // {side} * {side})"


def _tiled(
    routines: Routines, sizes: dict[str, sp.Expr], form: Form, tile: _Tile, stem: str
) -> Routine:
    def indices(letter: str, start: str, size: sp.Expr, side: int) -> list[tuple[str, str]]:
        fits = size.is_Integer and size % side == 0
        later = (
            f"{start} + {at}" if fits else f"min({start} + {at}, {size - 1})"
            for at in range(1, side)
        )
        return [(f"{letter}{at}", value) for at, value in enumerate((start, *later))]

    def values(rows: sp.Expr, inner: sp.Expr, columns: sp.Expr) -> dict[str, Any]:
        def cell(i: str, j: str) -> _Cell:
            name, at = f"c{i[1:]}{j[1:]}", f"{i} * {columns} + {j}"
            left = f"k * {rows} + {i}" if form.left_transposed else f"{i} * {inner} + k"
            right = f"{j} * {inner} + k" if form.right_transposed else f"k * {columns} + {j}"
            start = f"D[{at}]" if form.added and not form.scaled else "splat(0)"
            finish = f"scale * {name}" + f" + D[{at}]" * form.added if form.scaled else ""
            return _Cell(name, at, start, f"A[{left}] * B[{right}]", finish)

        tile_rows = indices("i", "top", rows, tile[0])
        tile_columns = indices("j", "left", columns, tile[1])
        return form.template_values() | {
            "tile_rows": tile_rows,
            "tile_columns": tile_columns,
            "indices": [name for name, _ in tile_rows + tile_columns],
            "cells": [cell(i, j) for i, _ in tile_rows for j, _ in tile_columns],
        }

    return routines.instantiate("product_lanes", stem, sizes, values)


def _on_blas(routines: Routines, sizes: dict[str, sp.Expr], form: Form) -> Routine:
    if not routines.blas:
        routines.blas.append("sgemm" if routines.target.dtype == "float32" else "dgemm")
        routines.sources["_gemm"] = render("gemm.pyx", routine=routines.blas[0])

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
