"""SymPy's ``Sum``, which is how an entry of a product of plain matrix symbols arrives.

A term with at most two free indices is a matrix, so summing over an index is a matrix product.
"""

from dataclasses import dataclass
from typing import NamedTuple

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from symkern.symbolic.lowering.scope import Scope, lower_node, unsupported
from symkern.symbolic.primitives import matrices, scalars
from symkern.symbolic.primitives.indexing import Placement, Window
from symkern.symbolic.programs.shapes import Shape, extent
from symkern.symbolic.programs.values import ONE, Value

_0, _1 = sp.S.Zero, sp.S.One
_HINT = "Write it with matrix products, sy.elementwise and sy.sum."

Indices = tuple[sp.Symbol, ...]


class _Factor(NamedTuple):
    """A scalar, a column over one index, or a matrix over two."""

    value: Value
    indices: Indices


@lower_node.register(sp.Sum)
def _sum(node: sp.Sum, scope: Scope) -> Value:
    bounds = node.limits[-1][1:]
    if all(bound.is_Integer for bound in bounds) and bounds[0] <= bounds[1]:
        # Unrolled, an index may appear anywhere in the term.
        inner = node.func(node.function, *node.limits[:-1]) if node.limits[:-1] else node.function
        index = node.limits[-1][0]
        steps = map(sp.Integer, range(bounds[0], bounds[1] + 1))
        return scope.builder.total([scope.lower(inner.xreplace({index: step})) for step in steps])
    summation = _Summation(scope, node, {})
    return summation.product(summation.factors(node), ())


@dataclass
class _Summation:
    scope: Scope
    whole: sp.Sum
    ranges: dict[sp.Symbol, tuple[sp.Expr, sp.Expr]]
    """The first value and the count of each index in force."""

    def factors(self, node: sp.Expr) -> list[_Factor]:
        """An expression as a product, kept apart so that no matrix needs three indices."""
        if isinstance(node, sp.Sum):
            return self._summed(node)
        indices = tuple(index for index in self.ranges if index in node.free_symbols)
        if not indices:
            return [_Factor(self.scope.lower(node), ())]
        if node.is_Mul:
            return [factor for argument in node.args for factor in self.factors(argument)]
        if len(indices) > 2 or node.is_Atom:
            raise unsupported(self.whole, _HINT)
        if isinstance(node, MatrixElement):
            entries = self._gather(self.scope.lower(node.parent), node.i, node.j, indices)
        elif isinstance(node, sp.Indexed):
            row, column = (*node.indices, _0)[:2]
            entries = self._gather(self.scope.lower(node.base), row, column, indices)
        elif isinstance(node, sp.KroneckerDelta):
            size = self.ranges[indices[0]][1] + self.ranges[indices[0]][0]
            identity = self.scope.builder.apply(matrices.Identity(size), ONE)
            entries = self._gather(identity, node.args[0], node.args[1], indices)
        elif isinstance(node, (sp.Add, sp.Pow, sp.Function, sp.Max, sp.Min)) and not isinstance(
            node, sp.Piecewise
        ):
            parts = {each: sp.Dummy() for each in node.args if not each.is_number}
            values = {parts[each]: self.product(self.factors(each), indices) for each in parts}
            entries = self.scope.extended(values).lower(node.xreplace(parts))
        else:
            raise unsupported(self.whole, _HINT)
        return [_Factor(entries, indices)]

    def product(self, factors: list[_Factor], indices: Indices) -> Value:
        """The entrywise product of factors, laid out over the given indices."""
        aligned = (self._align(factor, indices) for factor in factors)
        value = self.scope.builder.fold(scalars.MULTIPLY, [ONE, *aligned])
        return self.scope.builder.broadcast(value, self._shape(indices))

    def _summed(self, node: sp.Sum) -> list[_Factor]:
        ranges = dict(self.ranges)
        for index, first, last in node.limits:
            if (first.free_symbols | last.free_symbols) & {*ranges, *node.variables}:
                raise unsupported(self.whole, f"Its limits depend on an index. {_HINT}")
            ranges[index] = (extent(first), extent(last - first + 1))
            self.scope.builder.require(ranges[index][1], f"the sum over {index} runs backwards")
        inner = _Summation(self.scope, self.whole, ranges)
        factors, remaining = inner.factors(node.function), list(node.variables)
        while remaining:
            index = min(remaining, key=lambda index: len(_neighbours(factors, index)))
            remaining.remove(index)
            factors = inner._eliminate(factors, index)
        return factors

    def _eliminate(self, factors: list[_Factor], index: sp.Symbol) -> list[_Factor]:
        """Σₖ L[a,k] R[k,b], where a and b may each be absent."""
        others = _neighbours(factors, index)
        if len(others) > 2:
            raise unsupported(self.whole, _HINT)
        involved = [factor for factor in factors if index in factor.indices]
        on_left = [factor for factor in involved if others and others[0] in factor.indices]
        on_right = [factor for factor in involved if factor not in on_left]
        value = self.product(on_right, (index, *others[1:]))
        if others:
            left = self.product(on_left, (others[0], index))
            value = self.scope.builder.apply(matrices.MATMUL, left, value)
        else:
            value = self.scope.builder.apply(matrices.SUM, value)
        return [*(factor for factor in factors if factor not in involved), _Factor(value, others)]

    def _shape(self, indices: Indices) -> Shape:
        return (*(self.ranges[index][1] for index in indices), _1)[:2] if indices else ()

    def _align(self, factor: _Factor, indices: Indices) -> Value:
        if factor.indices in ((), indices):
            return factor.value
        row, column, *_ = (*(index - self.ranges[index][0] for index in factor.indices), _0)
        return self._gather(factor.value, row, column, indices)

    def _gather(self, matrix: Value, row: sp.Expr, column: sp.Expr, indices: Indices) -> Value:
        """``matrix[row, column]`` for every value of the indices, in which both are affine."""
        firsts = {index: self.ranges[index][0] for index in indices}
        steps = [(row.diff(index), column.diff(index)) for index in indices]
        if not all(step.is_Integer for pair in steps for step in pair):
            raise unsupported(self.whole, _HINT)
        origin = (extent(row.xreplace(firsts)), extent(column.xreplace(firsts)))
        placement, shape = Placement(origin, *[*steps, (_0, _0)][:2]), self._shape(indices)
        for margin in placement.margins(shape, matrix.shape):
            self.scope.builder.require(extent(margin), "an index of a Sum leaves its matrix")
        return self.scope.builder.apply(Window(placement, shape), matrix)


def _neighbours(factors: list[_Factor], index: sp.Symbol) -> Indices:
    """The other indices of the factors that have this one."""
    shared = (other for factor in factors if index in factor.indices for other in factor.indices)
    return tuple(other for other in dict.fromkeys(shared) if other != index)
