"""The routines for matrix products."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import sympy as sp

from symkern.codegen.emit.routines import Routine, Routines
from symkern.codegen.emit.spelling import index
from symkern.symbolic.programs.shapes import size_symbol

_FEW_REGISTERS = 12
"""The accumulators that fit beside the operands when there are 16 vector registers."""
_RUN = 256
"""The terms of a long product that are added up in single precision. See sums.h."""


class Form(NamedTuple):
    """Which product: its arguments are C, A, B, then `scale` and D if it has them."""

    left_transposed: bool = False
    right_transposed: bool = False
    scaled: bool = False
    added: bool = False
    is_complex: bool = False
    streamed: bool = False
    """Whether B is read in the caller's array, where the next item is worth prefetching."""

    @property
    def stem(self) -> str:
        factors = (
            f"_{'AT' if self.left_transposed else 'A'}_{'BT' if self.right_transposed else 'B'}"
        )
        transposed = self.left_transposed or self.right_transposed
        prefix = "add_" * self.added + "scaled_" * self.scaled + "complex_" * self.is_complex
        return prefix + "product" + factors * transposed + "_streamed" * self.streamed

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


def long_product(
    routines: Routines, rows: sp.Expr, inner: sp.Expr, columns: sp.Expr, form: Form
) -> Routine:
    """A product that stays accurate however long its inner size is."""
    if inner.is_Integer and inner <= _RUN:
        return product(routines, rows, inner, columns, form)

    def values(rows: sp.Expr, inner: sp.Expr, columns: sp.Expr) -> dict[str, Any]:
        sizes = {"rows": rows, "inner": size_symbol("terms"), "columns": columns, "stored": inner}
        routine = _product(routines, sizes, form)

        def call(C: str, A: str, B: str, D: str) -> str:
            return routine(C, A, B, *["scale"] * form.scaled, *[D] * form.added)

        parts, start = 1 + form.is_complex, size_symbol("start")
        left = f"A + {index(parts * start * (rows if form.left_transposed else 1), {})}"
        right = f"B + {index(parts * start * (1 if form.right_transposed else columns), {})}"
        one_run, whole = call("product.run", left, right, "product.run"), call("C", "A", "B", "D")
        own = {"run": _RUN, "parts": parts, "added": form.added, "whole": whole, "one_run": one_run}
        return form.template_values() | own

    sizes = {"rows": rows, "inner": inner, "columns": columns}
    return routines.instantiate("product_long", f"long_{form.stem}", sizes, values)


def product(
    routines: Routines, rows: sp.Expr, inner: sp.Expr, columns: sp.Expr, form: Form
) -> Routine:
    sizes = {"rows": rows, "inner": inner, "columns": columns}
    return _product(routines, sizes if inner.is_Integer else sizes | {"stored": inner}, form)


def _product(routines: Routines, sizes: dict[str, sp.Expr], form: Form) -> Routine:
    """With a size `stored`, the factors are a run of ones that have that inner size."""
    if not routines.target.in_lanes:
        return _on_blas(routines, sizes, form)
    return (_complex_in_lanes if form.is_complex else _in_lanes)(routines, sizes, form)


def _complex_in_lanes(routines: Routines, sizes: dict[str, sp.Expr], form: Form) -> Routine:
    def entry(height: sp.Expr, width: sp.Expr, transposed: bool) -> Callable[[str, str], str]:
        return lambda i, j: f"{j} * {height} + {i}" if transposed else f"{i} * {width} + {j}"

    def values(
        rows: sp.Expr, inner: sp.Expr, columns: sp.Expr, stored: Any = None
    ) -> dict[str, Any]:
        return (
            form.template_values()
            | form._asdict()
            | {
                "cells": list(itertools.product(range(2), repeat=2)),
                "left_entry": entry(rows, stored or inner, form.left_transposed),
                "right_entry": entry(stored or inner, columns, form.right_transposed),
            }
        )

    return routines.instantiate("product_complex", form.stem, sizes, values)


def _in_lanes(routines: Routines, sizes: dict[str, sp.Expr], form: Form) -> Routine:
    """The wide tile needs many registers, and pays unless it overhangs more than the narrow."""
    cells = list(itertools.product(range(4), repeat=2))
    tiled = routines.instantiate("product_tiles", "tiled", {}, lambda: {"cells": cells})

    def values(
        rows: sp.Expr, inner: sp.Expr, columns: sp.Expr, stored: Any = None
    ) -> dict[str, Any]:
        shape = rows, inner, columns, stored or inner

        def tiling(height: int, width: int) -> _Tiling:
            extras = "scale" if form.scaled else "splat(1)", "D" if form.added else "NULL"
            return _Tiling(
                f"{_padded(rows, height)} * {_padded(columns, width)}",
                tiled(form.flags, height, width, *shape, "C, A, B", *extras),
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
    def values(
        rows: sp.Expr, inner: sp.Expr, columns: sp.Expr, stored: Any = None
    ) -> dict[str, Any]:
        return form.template_values() | {
            "left_flag": "T" if form.left_transposed else "N",
            "right_flag": "T" if form.right_transposed else "N",
            "left_step": rows if form.left_transposed else stored or inner,
            "right_step": (stored or inner) if form.right_transposed else columns,
            "gemm": routines.external("dgemm", "zgemm", "cciiixxixixxi", form.is_complex),
            "parts": 1 + form.is_complex,
            "alpha": "scale" if form.scaled else 1,
            "beta": int(form.added),
            "streamed": form.streamed,
        }

    return routines.instantiate("product_blas", form.stem, sizes, values)
