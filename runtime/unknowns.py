"""Some inputs of a call as parts of one flat vector."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from symkern.runtime._driver import is_same_view
from symkern.runtime.arguments import Argument, Array, Inputs
from symkern.runtime.memory import require_room
from symkern.runtime.patterns import Nodes
from symkern.runtime.taken import Taken, parts_of


class Unknowns:
    """The arrays of the inputs in `wrt`, end to end. A table counts only once."""

    def __init__(self, given: Sequence[Any], inputs: Inputs, wanted: Sequence[int]) -> None:
        self._name, self._shapes = inputs.interface.name, inputs.shapes
        arguments = {at: inputs.arrays[at] for at in wanted}
        # Copies, since the pattern is theirs.
        self._indices = {
            at: x.index.astype(np.int64, order="C")
            for at, x in arguments.items()
            if isinstance(x, Taken)
        }

        def owner(at: int) -> int:
            """The first input with the same array, if that is a table."""
            same = [
                each
                for each in wanted
                if _array_of(given[each]) is _array_of(given[at])
                or is_same_view(_array_of(arguments[each]), _array_of(arguments[at]))
            ]
            return same[0] if self._indices.keys() & same else at

        owners = {at: owner(at) for at in wanted}
        firsts = list(dict.fromkeys(owners.values()))
        self._parts = {at: firsts.index(each) for at, each in owners.items()}
        arrays: list[Array] = [_array_of(arguments[at]) for at in firsts]
        self._array_shapes = [each.shape for each in arrays]
        self._edges = list(accumulate((each.size for each in arrays), initial=0))
        self.size = self._edges[-1]
        require_room(self._name, "the vector of unknowns", (self.size,), 8)
        self.given = np.concatenate(arrays, axis=None, dtype=np.finfo(inputs.dtype).dtype)

    def split(self, x: Array) -> tuple[Array, ...]:
        parts = zip(self._edges, self._edges[1:], self._array_shapes, strict=False)
        return tuple(x[start:stop].reshape(shape) for start, stop, shape in parts)

    def arguments(self, x: Array) -> dict[int, Argument]:
        """The inputs in `wrt`, by position."""
        arrays = self.split(x)
        return {
            at: Taken(arrays[part], self._indices[at]) if at in self._indices else arrays[part]
            for at, part in self._parts.items()
        }

    def joined(self, gradients: Sequence[Any], dtype: np.dtype[Any]) -> Array:
        """The whole vector's gradient, from that of each input."""
        whole = np.zeros(self.size, dtype)
        arrays = self.split(whole)
        for at, part in self._parts.items():
            arrays[part][...] += gradients[at]
        return whole

    def nodes(self) -> tuple[Nodes, tuple[int, ...]]:
        """And the sizes of one item's."""
        # A node spans the last axes of its array that every use has inside one row and item.
        inner = [len(shape) for shape in self._array_shapes]
        for at, part in self._parts.items():
            in_a_row = len(self._array_shapes[part]) - (at in self._indices)
            inner[part] = min(inner[part], in_a_row, len(self._shapes.inputs[at]))
        grids = [x[: len(x) - axes] for x, axes in zip(self._array_shapes, inner, strict=True)]
        sizes = [
            math.prod(x[len(grid) :]) for x, grid in zip(self._array_shapes, grids, strict=True)
        ]
        counts = list(map(math.prod, grids))

        numbered, widths = [], list[int]()
        for at, part in self._parts.items():
            numbers = sum(counts[:part]) + np.arange(counts[part]).reshape(grids[part])
            numbers = numbers[self._indices[at]] if at in self._indices else numbers
            item = self._shapes.inputs[at][: len(self._shapes.inputs[at]) - inner[part]]
            batch = numbers.shape[: numbers.ndim - len(item)]
            numbered.append(numbers.reshape(*batch, math.prod(item)))
            widths += [sizes[part]] * math.prod(item)
        batch = self._shapes.batch
        if math.prod(batch) and all(math.prod(each.shape[:-1]) == 1 for each in numbered):
            batch = (1,) * len(batch)
        require_room(self._name, "the sparsity pattern", (*batch, len(widths)), 8)
        whole = np.concatenate([np.broadcast_to(x, (*batch, x.shape[-1])) for x in numbered], -1)
        of_items = whole.reshape(math.prod(batch), len(widths))
        return Nodes(of_items, np.repeat(sizes, counts)), tuple(widths)


def _array_of(argument: Any) -> Any:
    return parts_of(argument)[0]
