"""SymPy's ``Sum`` and ``Product``. An entry of a product of plain matrix symbols arrives as a Sum.

A term with at most two free indices is a matrix, so summing over an index is a matrix product.
"""

from dataclasses import dataclass
from typing import NamedTuple

import sympy as sp
from sympy.concrete.expr_with_intlimits import ExprWithIntLimits

from symkern.symbolic.lowering import arrays
from symkern.symbolic.lowering.matrix_nodes import ENTRY_TYPES, entry_parts
from symkern.symbolic.lowering.scope import Scope, constant, lower_node, unsupported
from symkern.symbolic.primitives import matrices, scalars
from symkern.symbolic.primitives.indexing import Placement, Window
from symkern.symbolic.primitives.integers import Range
from symkern.symbolic.programs.nodes import Select
from symkern.symbolic.programs.shapes import Shape, extent
from symkern.symbolic.programs.values import ONE, Value

_0, _1 = sp.S.Zero, sp.S.One
_HINT = "Write it with matrix products, sy.elementwise and sy.sum."
_TOO_MANY = f"A factor has more than two indices. {_HINT}"

Indices = tuple[sp.Symbol, ...]


class _Factor(NamedTuple):
    """A scalar, a column over one index, or a matrix over two."""

    value: Value
    indices: Indices


@lower_node.register(sp.Sum)
@lower_node.register(sp.Product)
def _repetition(node: ExprWithIntLimits, scope: Scope) -> Value:
    if any(bound.is_infinite for limit in node.limits for bound in limit[1:]):
        return constant(node, "It has no end. Give it a last term, or its closed form.")
    index, first, last = node.limits[-1]
    if first.is_Integer and last.is_Integer and first <= last:
        inner = node.func(node.function, *node.limits[:-1]) if node.limits[:-1] else node.function
        parts = (inner.xreplace({index: sp.Integer(step)}) for step in range(first, last + 1))
        joining = scalars.ADD if isinstance(node, sp.Sum) else scalars.MULTIPLY
        return scope.builder.fold(joining, list(map(scope.lower, parts)))
    summation = _Summation(scope, node, {})
    return summation.product(summation.factors(node), ())


@dataclass
class _Summation:
    scope: Scope
    whole: ExprWithIntLimits
    ranges: dict[sp.Symbol, tuple[sp.Expr, sp.Expr]]
    """The first value and the count of each index in force."""

    def factors(self, node: sp.Expr) -> list[_Factor]:
        """An expression as a product, kept apart so that no matrix needs three indices."""
        if isinstance(node, (sp.Sum, sp.Product)):
            inner, conditions = self._inside(node)
            repeated = inner._summed if isinstance(node, sp.Sum) else inner._multiplied
            return repeated(node, conditions)
        indices = self._indices(node)
        if not indices:
            return [_Factor(self.scope.lower(node), ())]
        if node.is_Mul:
            return [factor for argument in node.args for factor in self.factors(argument)]
        if len(indices) > 2:
            raise unsupported(self.whole, _TOO_MANY)
        return [_Factor(self._entries(node, indices), indices)]

    def product(self, factors: list[_Factor], indices: Indices) -> Value:
        """The entrywise product of factors, laid out over the given indices."""
        aligned = (self._align(factor, indices) for factor in factors)
        value = self.scope.builder.fold(scalars.MULTIPLY, [ONE, *aligned])
        return self.scope.builder.broadcast(value, self._shape(indices))

    def _indices(self, *nodes: sp.Basic) -> Indices:
        symbols = sp.Tuple(*nodes).free_symbols
        return tuple(index for index in self.ranges if index in symbols)

    def _entries(self, node: sp.Expr, indices: Indices) -> Value:
        """A term's value for every value of its indices."""
        if any(self._indices(each) for each in _outermost(node, sp.MatrixExpr)):
            raise unsupported(self.whole, f"A matrix in it depends on an index. {_HINT}")
        if isinstance(node, ENTRY_TYPES):
            matrix, *at = entry_parts(node)
            if all(map(self._is_affine, at)):
                return self._window(self.scope.lower(matrix), *at, indices=indices)
        # Under a condition, an index that is out of range may never be used.
        is_plain = isinstance(node, (sp.Add, sp.Pow, sp.Function, sp.Max, sp.Min))
        if is_plain and not isinstance(node, (sp.Piecewise, sp.KroneckerDelta)):
            parts = [each for each in node.args if not each.is_number]
        else:
            parts = _outermost(node, (sp.Sum, sp.Product))
        names = {each: sp.Dummy() for each in parts}
        values = {names[each]: self.product(self.factors(each), indices) for each in names}
        values |= {each: self._align(self._counting(each), indices) for each in indices}
        return self.scope.extended(values).lower(node.xreplace(names))

    def _is_affine(self, at: sp.Expr) -> bool:
        start = at.xreplace(dict.fromkeys(self.ranges, _0))
        slopes = [at.coeff(index) for index in self.ranges]
        line = start + sum(slope * x for slope, x in zip(slopes, self.ranges, strict=True))
        is_line = all(each.is_Integer for each in slopes) and sp.expand(at - line) == 0
        return is_line and self.scope.is_extent(start)

    def _counting(self, index: sp.Symbol) -> _Factor:
        """An index as a number: a real, as in an unrolled sum."""
        builder, (first, count) = self.scope.builder, self.ranges[index]
        values = builder.as_real(builder.apply(Range(count)))
        if first:
            values = builder.apply(scalars.ADD, values, builder.apply(matrices.Size(first)))
        return _Factor(values, (index,))

    def _inside(self, node: ExprWithIntLimits) -> tuple["_Summation", list[sp.Basic]]:
        """With the node's indices in force. A limit that depends on an outer index gives way to the
        widest that it can be, and to a condition."""
        inner, conditions = _Summation(self.scope, self.whole, dict(self.ranges)), []
        for index, first, last in reversed(node.limits):
            if not (inner._is_affine(first) and inner._is_affine(last)):
                raise unsupported(
                    self.whole,
                    "A limit is a polynomial in the sizes, plus multiples of outer indices. To "
                    "stop at k, run over all and write Piecewise((term, i < k), (0, True)).",
                )
            bounds = (scalars.LESS_EQUAL(first, index), scalars.LESS_EQUAL(index, last))
            conditions += [
                x for x, end in zip(bounds, (first, last), strict=True) if inner._indices(end)
            ]
            first, last = -inner._highest(-first), inner._highest(last)
            inner.ranges[index] = (first, extent(last - first + 1))
            self.scope.builder.require(inner.ranges[index][1], f"the index {index} runs backwards")
        return inner, conditions

    def _highest(self, at: sp.Expr) -> sp.Expr:
        ends = {
            index: first + count - 1 if at.coeff(index) > 0 else first
            for index, (first, count) in self.ranges.items()
        }
        return extent(at.xreplace(ends))

    def _summed(self, node: sp.Sum, conditions: list[sp.Basic]) -> list[_Factor]:
        terms = [self._guarded(each, conditions) for each in sp.Mul.make_args(node.function)]
        terms += [Select(each, _1, _0) for each in conditions]
        factors = [factor for term in terms for factor in self.factors(term)]
        remaining = list(node.variables)
        while remaining:
            index = min(remaining, key=lambda index: len(_neighbours(factors, index)))
            remaining.remove(index)
            factors = self._eliminate(factors, index)
        return factors

    def _guarded(self, term: sp.Expr, conditions: list[sp.Basic]) -> sp.Expr:
        """0 beyond the limits, where it may be infinite, or index what is not there."""
        for condition in conditions:
            if self._indices(term) and len(self._indices(term, condition)) <= 2:
                term = Select(condition, term, _0)
        return term

    def _eliminate(self, factors: list[_Factor], index: sp.Symbol) -> list[_Factor]:
        """Σₖ L[a,k] R[k,b], where a and b may each be absent."""
        others = _neighbours(factors, index)
        if len(others) > 2:
            raise unsupported(self.whole, _TOO_MANY)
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

    def _multiplied(self, node: sp.Product, conditions: list[sp.Basic]) -> list[_Factor]:
        term = node.function
        for condition in conditions:
            term = Select(condition, term, _1)
        others = tuple(each for each in self._indices(term) if each not in node.variables)
        if len(indices := (*node.variables, *others)) > 2:
            raise unsupported(self.whole, _TOO_MANY)
        multiplied = arrays.column_products if others else arrays.product_of_entries
        entries = self.product(self.factors(term), indices)
        return [_Factor(multiplied(self.scope.builder, entries), others)]

    def _shape(self, indices: Indices) -> Shape:
        return (*(self.ranges[index][1] for index in indices), _1)[:2] if indices else ()

    def _align(self, factor: _Factor, indices: Indices) -> Value:
        if factor.indices == indices or not factor.value.shape:
            return factor.value
        row, column, *_ = (*(index - self.ranges[index][0] for index in factor.indices), _0)
        return self._window(factor.value, row, column, indices=indices)

    def _window(self, matrix: Value, row: sp.Expr, column: sp.Expr, *, indices: Indices) -> Value:
        """``matrix[row, column]`` for every value of the indices, in which both are affine."""
        firsts = {index: self.ranges[index][0] for index in indices}
        steps = [(row.coeff(index), column.coeff(index)) for index in indices]
        origin = (extent(row.xreplace(firsts)), extent(column.xreplace(firsts)))
        placement, shape = Placement(origin, *[*steps, (_0, _0)][:2]), self._shape(indices)
        problem = (
            f"the index [{row}, {column}] of a Sum leaves its matrix. Change the limits, or to "
            "wrap around, take it modulo the size."
        )
        for margin in placement.margins(shape, matrix.shape):
            self.scope.builder.require(extent(margin), problem)
        return self.scope.builder.apply(Window(placement, shape), matrix)


def _outermost(node: sp.Basic, kinds: type | tuple[type, ...]) -> list[sp.Basic]:
    walk, found = sp.preorder_traversal(node), []
    for each in walk:
        if isinstance(each, kinds):
            found.append(each)
            walk.skip()
    return found


def _neighbours(factors: list[_Factor], index: sp.Symbol) -> Indices:
    """The other indices of the factors that have this one."""
    shared = (other for factor in factors if index in factor.indices for other in factor.indices)
    return tuple(other for other in dict.fromkeys(shared) if other != index)
