"""The outcome of a verification."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

from symkern._tables import table
from symkern.core.errors import VerificationError
from symkern.core.interface import Sizes, format_sizes


class Row(NamedTuple):
    """One comparison. Errors are relative to the largest entry of the reference."""

    size: Sizes
    dtype: str
    mode: str
    kernel: str
    """Which kernel ran; for a check of the symbolic derivative, what it was compared with."""
    error: float
    tolerance: float

    @property
    def ok(self) -> bool:
        return self.error <= self.tolerance

    def cells(self) -> tuple[str, ...]:
        figures = (f"{self.error:.1e}", f"{self.tolerance:.1e}", "ok" if self.ok else "FAILED")
        return (format_sizes(self.size) or "-", self.dtype, self.mode, self.kernel, *figures)


@dataclass(frozen=True, repr=False)
class Report:
    name: str
    rows: tuple[Row, ...]
    """One for each kernel and mode, against the SymPy program in mpmath."""
    symbolic: tuple[Row, ...]
    """The symbolic jvp and hvp against differences, and the symbolic vjp against the jvp."""
    reference: tuple[Row, ...] = ()
    """One for each kernel and mode, against the function given as `reference`."""

    @property
    def _all(self) -> list[Row]:
        return [*self.symbolic, *self.rows, *self.reference]

    @property
    def failures(self) -> list[Row]:
        return [row for row in self._all if not row.ok]

    @property
    def ok(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.ok

    def raise_on_failure(self) -> None:
        if not self.ok:
            raise VerificationError(f"{self._verdict()}\n{_table(self.failures)}")

    def to_json(self) -> dict[str, Any]:
        def dump(row: Row) -> dict[str, Any]:
            # JSON has no infinity.
            error = row.error if row.error < float("inf") else None
            return row._asdict() | {"error": error, "ok": row.ok}

        groups = {"rows": self.rows, "symbolic": self.symbolic, "reference": self.reference}
        dumped = {name: list(map(dump, rows)) for name, rows in groups.items()}
        return {"name": self.name, "ok": self.ok, **dumped}

    def summary(self) -> str:
        """The largest error of each dtype and mode, and then any failures."""
        groups = defaultdict(list)
        for row in (*self.rows, *self.reference):
            groups[row.dtype, row.mode].append(row)
        cells = (
            (*key, str(len(rows)), *max(rows, key=lambda x: (not x.ok, x.error)).cells()[-3:])
            for key, rows in groups.items()
        )
        worst = table(("dtype", "mode", "checks", "largest error", "tolerance", ""), cells)
        return "\n".join([worst, *[_table(self.failures)] * (not self.ok), self._verdict()])

    def _verdict(self) -> str:
        count = len(self._all)
        outcome = (
            f"all {count} checks pass"
            if self.ok
            else f"{len(self.failures)} of {count} checks fail"
        )
        return f"{self.name}: {outcome}"

    def __repr__(self) -> str:
        return f"{_table(self._all)}\n{self._verdict()}"


def _table(rows: list[Row]) -> str:
    return table(
        ("size", "dtype", "mode", "kernel", "error", "tolerance", ""), map(Row.cells, rows)
    )
