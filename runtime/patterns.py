"""The sparsity pattern of a sum of dense blocks, and the place of each block in it.

A *node* is a run of rows or of columns that an item has whole or not at all, such as one camera's
unknowns. So the sorting is done on pairs of nodes, which are far fewer than the entries.
"""

from typing import Any, NamedTuple

import numpy as np

from symkern.runtime.arguments import Array
from symkern.runtime.memory import require_room

_LARGEST_SHORT_INDEX = 2**31 - 1
_BYTES_FOR_A_BLOCK, _BYTES_FOR_AN_ENTRY = 64, 24
"""While a pattern is worked out, about."""


class Nodes(NamedTuple):
    """Along one axis of a matrix."""

    of_items: Array
    """Each item's nodes, in the order of its dense block. One row serves all if they are alike."""
    sizes: Array
    """Of all nodes, in the matrix's order."""

    @classmethod
    def single(cls) -> "Nodes":
        """The axis of a matrix with one row."""
        return cls(np.zeros((1, 1), np.int64), np.ones(1, np.int64))

    @property
    def starts(self) -> Array:
        return _starts(self.sizes)


class Pattern(NamedTuple):
    """In compressed rows, with sorted columns and no entry twice."""

    indices: Array
    pointers: Array
    places: Array
    """As `sk_blocks` in scattering.h takes them."""


def pattern_of(op: str, rows: Nodes, columns: Nodes) -> Pattern:
    pairs = np.broadcast_arrays(rows.of_items[:, :, None], columns.of_items[:, None, :])
    require_room(op, "the sparsity pattern", (), _BYTES_FOR_A_BLOCK * pairs[0].size)
    grid = max(len(rows.sizes), 1), max(len(columns.sizes), 1)
    keys = np.ravel_multi_index(pairs, grid).ravel()
    blocks, firsts, block_of = np.unique(keys, return_index=True, return_inverse=True)
    block_rows, block_columns = np.divmod(blocks, grid[1])

    # All rows of a node have the same columns: those of its blocks, side by side.
    widths = columns.sizes[block_columns]
    block_edges = np.append(0, np.cumsum(widths))
    row_edges = block_edges[np.searchsorted(block_rows, np.arange(len(rows.sizes) + 1))]
    lengths = np.diff(row_edges)
    entries = int(lengths.astype(float) @ rows.sizes)
    require_room(op, "the sparse matrix", (), _BYTES_FOR_AN_ENTRY * entries)
    largest = max(entries, rows.sizes.sum(), columns.sizes.sum())
    dtype = np.int32 if largest <= _LARGEST_SHORT_INDEX else np.int64

    row_lengths = lengths.repeat(rows.sizes)
    once = _runs(columns.starts[block_columns], widths, dtype)
    indices = once[_runs(row_edges[:-1].repeat(rows.sizes), row_lengths, dtype)]
    pointers = np.append(0, np.cumsum(row_lengths)).astype(dtype)

    corners = (_starts(lengths * rows.sizes) - row_edges[:-1])[block_rows] + block_edges[:-1]
    positions = corners[block_of]
    if len(pairs[0]) > 1:
        positions[firsts] = ~corners
    places = _places(lengths[rows.of_items], positions.reshape(pairs[0].shape))
    return Pattern(indices, pointers, places)


def places_in_a_vector(nodes: Nodes) -> Array:
    """Those of a dense matrix with one row."""
    return _places(0, nodes.starts[nodes.of_items][:, None])


def _places(lengths: Any, positions: Array) -> Array:
    """In C order, which the driver takes for granted."""
    places = np.empty((*positions.shape[:2], 1 + positions.shape[2]), np.int64)
    places[..., 0], places[..., 1:] = lengths, positions
    return places


def _starts(lengths: Array) -> Array:
    starts: Array = np.cumsum(lengths) - lengths
    return starts


def _runs(firsts: Array, lengths: Array, dtype: Any) -> Array:
    """``range(first, first + length)`` for each, one after another."""
    runs: Array = (firsts - _starts(lengths)).astype(dtype).repeat(lengths)
    runs += np.arange(len(runs), dtype=dtype)
    return runs
