"""Matrix products, and the norm. Both add up long runs of terms as sums.h does."""

from dataclasses import dataclass
from typing import Any

import sympy as sp

from symkern.codegen.routines.base import ByPrecision, External, Routine
from symkern.symbolic.programs.shapes import size_symbol

SUM_RUN, _PRODUCT_RUN = 64, 256
"""The terms of a sum, and of a product's entry, that are added up in the dtype."""


@dataclass(frozen=True)
class Norm(Routine):
    template = "norm"
    size: sp.Expr

    def values(self) -> dict[str, Any]:
        # Entries beyond `limit`, or below its reciprocal, are scaled by `factor` before squaring.
        limit, factor = ByPrecision(2.0**40, 2.0**400), ByPrecision(2.0**96, 2.0**700)
        return {"limit": limit, "factor": factor, "run": SUM_RUN}


class Tiles(Routine):
    template = "product_tiles"
    private = True

    def values(self) -> dict[str, Any]:
        return {"cells": [(i, j) for i in range(4) for j in range(4)]}


@dataclass(frozen=True)
class Product(Routine):
    """C = scale A B + D. Its arguments are C, A, B, then `scale` and D if it has them."""

    rows: sp.Expr
    inner: sp.Expr
    columns: sp.Expr
    is_complex: bool
    left_transposed: bool = False
    right_transposed: bool = False
    scaled: bool = False
    added: bool = False
    streamed: bool = False
    """Whether B is read in the caller's array, where the next item is worth prefetching."""
    stored: sp.Expr | None = None
    """If the factors are a run of longer ones, their inner size."""

    @property
    def template(self) -> str:  # type: ignore[override]
        if self.target.is_exported:
            return "product_item"
        return "product_complex" if self.is_complex and self.target.in_lanes else "product_{layout}"

    @property
    def stem(self) -> str:
        prefix = "add_" * self.added + "scaled_" * self.scaled + "complex_" * self.is_complex
        factors = f"_A{'T' * self.left_transposed}_B{'T' * self.right_transposed}"
        suffix = "_streamed" * self.streamed + "_run" * (self.stored is not None)
        return f"{prefix}product{factors * (factors != '_A_B')}{suffix}"

    def values(self) -> dict[str, Any]:
        factors = f"A{'ᵀ' * self.left_transposed} B{'ᵀ' * self.right_transposed}"
        extras = ", vec scale" * self.scaled + ", const vec* D" * self.added
        fixed = self.rows.is_Integer and self.columns.is_Integer
        return {
            "formula": f"C = {'scale ' * self.scaled}{factors}{' + D' * self.added}",
            "arguments": f"vec* C, const vec* A, const vec* B{extras}",
            "whole": self.inner if self.stored is None else self.stored,
            "gemm": External(self.target, "zgemm" if self.is_complex else "dgemm", "cciiixxixixxi"),
            "tiles": Tiles(self.target),
            "wide": (_tile_side(self.rows), _tile_side(self.columns)),
            "narrow": (4, 2) if fixed else (3, 3),
            "width": max(x for x in range(1, 9) if x == 1 or self.columns % x == 0),
            "is_short": self._is_short,
        }

    @property
    def _is_short(self) -> bool:
        return bool(self.inner.is_Integer and self.inner <= _PRODUCT_RUN)

    def accurate(self) -> "Product":
        """The one that stays accurate however long its inner size is."""
        return self if self._is_short or self.target.is_exported else _LongProduct(**vars(self))


class _LongProduct(Product):
    template = "product_long"

    @property
    def stem(self) -> str:
        return f"long_{super().stem}"

    def values(self) -> dict[str, Any]:
        run = Product(**vars(self) | {"inner": size_symbol("terms"), "stored": self.inner})
        return super().values() | {"product": run, "run": _PRODUCT_RUN}


def _tile_side(size: sp.Expr) -> int:
    """The side up to 4 that covers a size in the fewest tiles, with the least overhang."""
    if not size.is_Integer:
        return 4
    return int(sp.ceiling(size / sp.ceiling(size / 4))) if size else 1
