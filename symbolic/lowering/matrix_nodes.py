"""Handlers for SymPy's matrix nodes."""

from collections.abc import Iterable
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import sympy as sp
from sympy.matrices.expressions.applyfunc import ElementwiseApplyFunction
from sympy.matrices.expressions.matexpr import MatrixElement
from sympy.tensor.array.expressions import ArrayElement

from symkern.core.errors import DefinitionError
from symkern.symbolic.lowering.closures import mapped
from symkern.symbolic.lowering.scope import Scope, Walk, lower_all, lower_node, unsupported
from symkern.symbolic.lowering.slicing import take
from symkern.symbolic.primitives import matrices, scalars, systems
from symkern.symbolic.primitives.base import Primitive, require_square
from symkern.symbolic.primitives.indexing import DIAGONAL, Assemble, Placement, Regroup, Window
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.nodes import Entrywise
from symkern.symbolic.programs.shapes import (
    ONE_BY_ONE,
    describe_shape,
    entry_count,
    extent,
    shape_of,
    unclamped,
)
from symkern.symbolic.programs.values import ONE, ZERO, Value

_0, _1 = sp.S.Zero, sp.S.One
ENTRY_TYPES = (MatrixElement, sp.Indexed, ArrayElement)
VARYING_SLICE = (
    "A slice's bounds are numbers or polynomials in the sizes. To stop at an integer k, write "
    "sy.where(sy.arange(x.rows) < k, x, 0), and for m entries from k on, x[k + sy.arange(m)]."
)


def _extents(scope: Scope, values: Iterable[sp.Expr]) -> tuple[sp.Expr, ...]:
    require = partial(scope.builder.require, problem="a slice is outside its matrix")
    return tuple(unclamped(value, require) for value in values)


def multiply(builder: Builder, left: Value, right: Value) -> Value:
    """SymPy's ``*``: a matrix product, or a scaling if either side is a scalar or serves as one."""
    if left.shape and right.shape and left.shape[1] != right.shape[0]:
        left, right = (builder.fitted(each, ()) for each in (left, right))
    if left.shape and right.shape:
        return builder.apply(matrices.MATMUL, left, right)
    scale, other = (right, left) if left.shape else (left, right)
    producer = builder.producer(other)
    if producer and isinstance(producer.primitive, matrices.Identity):
        scale = builder.apply(scalars.MULTIPLY, scale, *producer.operands)
        return builder.apply(producer.primitive, scale)
    return builder.apply(scalars.MULTIPLY, scale, other)


def power(builder: Builder, matrix: Value, exponent: sp.Basic) -> Value:
    """An integer power, by repeated squaring."""
    size = require_square("a matrix power", matrix.shape)[0]
    if not exponent.is_Integer:
        raise DefinitionError(
            f"cannot compile a matrix to the power {exponent}: the exponent must be an "
            f"integer. Write sy.spectral(lambda a: a**({exponent}), A) for a symmetric matrix, "
            f"or sy.elementwise(lambda a: a**({exponent}), A) to act on each entry."
        )
    if exponent == 0:
        return builder.apply(matrices.Identity(size), ONE)
    value = matrix = builder.apply(systems.INVERSE, matrix) if exponent < 0 else matrix
    for bit in f"{int(abs(exponent)):b}"[1:]:
        value = builder.apply(matrices.MATMUL, value, value)
        if bit == "1":
            value = builder.apply(matrices.MATMUL, value, matrix)
    return value


@lower_node.register(sp.MatAdd)
def _sum(node: sp.MatAdd, scope: Scope) -> Walk[Value]:
    return scope.builder.total((yield from lower_all(node.args)))


@lower_node.register(sp.MatMul)
def _product(node: sp.MatMul, scope: Scope) -> Walk[Value]:
    factors = yield from lower_all(node.args)
    # Scalars last, so that they scale the product and do not split its chain.
    factors.sort(key=lambda factor: not factor.shape)
    return reduce(partial(multiply, scope.builder), factors)


@lower_node.register(sp.MatPow)
def _power(node: sp.MatPow, scope: Scope) -> Walk[Value]:
    return power(scope.builder, (yield node.base), node.exp)


def _application(primitive: Primitive, node: sp.Basic, scope: Scope) -> Walk[Value]:
    return scope.builder.apply(primitive, *(yield from lower_all(node.args)))


for _primitive in (matrices.TRANSPOSE, matrices.TRACE, systems.DETERMINANT):
    lower_node.register(_primitive.node, partial(_application, _primitive))
lower_node.register(sp.HadamardPower, partial(_application, scalars.POWER))


@lower_node.register(sp.Adjoint)
def _adjoint(node: sp.Adjoint, scope: Scope) -> Walk[Value]:
    transposed = scope.builder.apply(matrices.TRANSPOSE, (yield node.arg))
    return scope.builder.apply(scalars.CONJUGATE, transposed)


@lower_node.register(sp.Identity)
def _identity(node: sp.Identity, scope: Scope) -> Value:
    return scope.builder.apply(matrices.Identity(*_extents(scope, [node.rows])), ONE)


@lower_node.register(sp.ZeroMatrix)
@lower_node.register(sp.OneMatrix)
def _filled(node: sp.MatrixExpr, scope: Scope) -> Value:
    return scope.builder.broadcast(ZERO if node.is_ZeroMatrix else ONE, _extents(scope, node.shape))


@lower_node.register(sp.MatrixBase)
def _explicit(node: sp.MatrixBase, scope: Scope) -> Walk[Value]:
    entries = dict(sorted(node.todok().items()))
    pieces = []
    for entry in entries.values():
        piece = yield entry
        if piece.boolean or shape_of(entry) not in ((), (1, 1)):
            raise unsupported(
                entry, "An explicit Matrix holds scalars; BlockMatrix joins matrices."
            )
        pieces.append(piece)
    origins = (Placement((sp.Integer(row), sp.Integer(column))) for row, column in entries)
    return scope.builder.apply(Assemble(tuple(origins), shape_of(node)), *pieces)


@lower_node.register(sp.BlockMatrix)
def _blocks(node: sp.BlockMatrix, scope: Scope) -> Walk[Value]:
    tops, lefts = (
        list(accumulate(_extents(scope, sizes), initial=_0))
        for sizes in (node.rowblocksizes, node.colblocksizes)
    )
    blocks = {
        Placement((top, left)): block
        for top, row in zip(tops, node.blocks.tolist(), strict=False)
        for left, block in zip(lefts, row, strict=False)
        if not isinstance(block, sp.ZeroMatrix) and 0 not in block.shape
    }
    pieces = yield from lower_all(blocks.values())
    return scope.builder.apply(Assemble(tuple(blocks), (tops[-1], lefts[-1])), *pieces)


def entry_parts(node: sp.Expr) -> tuple[sp.Basic, sp.Expr, sp.Expr]:
    """Of one of ENTRY_TYPES: its matrix, its row and its column."""
    matrix, *indices = (node.name, *node.indices) if isinstance(node, ArrayElement) else node.args
    if len(indices) > 2:
        raise unsupported(node, "An array has at most two axes.")
    row, column = (*indices, _0)[:2]
    return matrix, row, column


def _index(scope: Scope, at: sp.Expr) -> Walk[Value | sp.Expr]:
    """As `take` wants it."""
    return _extents(scope, [at])[0] if scope.is_extent(at) else (yield at)


def _entry(node: sp.Expr, scope: Scope) -> Walk[Value]:
    parent, row, column = entry_parts(node)
    matrix = yield parent
    if not isinstance(node, MatrixElement) and len(node.indices) == 1 and matrix.shape[1] != 1:
        raise unsupported(node, f"{parent} is {describe_shape(matrix.shape)}: give two indices.")
    keys = (yield from _index(scope, row)), (yield from _index(scope, column))
    return take(scope.builder, matrix, *keys)


for _kind in ENTRY_TYPES:
    lower_node.register(_kind, _entry)


@lower_node.register(sp.MatrixSlice)
def _slice(node: sp.MatrixSlice, scope: Scope) -> Walk[Value]:
    keys: list[Any] = []
    for start, stop, step in (node.rowslice, node.colslice):
        if scope.is_extent(start) and scope.is_extent(stop):
            keys.append(slice(*_extents(scope, (start, stop, step))))
        elif stop - start == 1:  # SymPy's form of B[:, k].
            keys.append((yield start))
        else:
            raise unsupported(node, VARYING_SLICE)
    value = take(scope.builder, (yield node.parent), *keys)
    return scope.builder.broadcast(value, value.shape or ONE_BY_ONE)


@lower_node.register(sp.DiagMatrix)
def _diagonal_matrix(node: sp.DiagMatrix, scope: Scope) -> Walk[Value]:
    vector = yield node.args[0]
    if vector.shape[1] != 1:
        if vector.shape[0] != 1:
            raise unsupported(node, f"It needs a vector, got {describe_shape(vector.shape)}.")
        vector = scope.builder.apply(matrices.TRANSPOSE, vector)
    return scope.builder.apply(Assemble((DIAGONAL,), (vector.shape[0],) * 2), vector)


@lower_node.register(sp.DiagonalOf)
@lower_node.register(sp.DiagonalMatrix)
def _diagonal(node: sp.MatrixExpr, scope: Scope) -> Walk[Value]:
    matrix = yield node.arg
    rows, columns = matrix.shape
    if not (rows - columns).is_Integer:
        raise unsupported(node, f"Which side of {describe_shape(matrix.shape)} is shorter?")
    diagonal = scope.builder.apply(
        Window(DIAGONAL, (rows if rows - columns < 0 else columns, _1)), matrix
    )
    if isinstance(node, sp.DiagonalOf):
        return diagonal
    return scope.builder.apply(Assemble((DIAGONAL,), matrix.shape), diagonal)


@lower_node.register(sp.HadamardProduct)
def _entrywise_product(node: sp.HadamardProduct, scope: Scope) -> Walk[Value]:
    factors = yield from lower_all(node.args)
    return scope.builder.fold(scalars.MULTIPLY, factors)


@lower_node.register(Entrywise)
@lower_node.register(ElementwiseApplyFunction)
def _entrywise(node: sp.MatrixExpr, scope: Scope) -> Walk[Value]:
    function, *arguments = node.args
    operands = yield from lower_all(arguments)
    f = scope.closure(function, operands)
    if f.program.outputs[0].boolean or f.program.outputs[0].shape:
        raise unsupported(node, "The function must give one number for each entry.")
    return mapped(scope.builder, f, *operands)


@lower_node.register(sp.KroneckerProduct)
def _kronecker(node: sp.KroneckerProduct, scope: Scope) -> Walk[Value]:
    return reduce(partial(_kronecker_pair, scope.builder), (yield from lower_all(node.args)))


def _kronecker_pair(builder: Builder, left: Value, right: Value) -> Value:
    """(A ⊗ B)[(i,k), (j,l)] = A[i,j] B[k,l]: the outer product vec(A) vec(B)ᵀ, regrouped."""
    column = builder.apply(Regroup(left.shape, (0, 1), (entry_count(left.shape), _1)), left)
    row = builder.apply(Regroup(right.shape, (0, 1), (_1, entry_count(right.shape))), right)
    shape = tuple(
        extent(outer * inner) for outer, inner in zip(left.shape, right.shape, strict=True)
    )
    outer_product = builder.apply(matrices.MATMUL, column, row)
    return builder.apply(Regroup(left.shape + right.shape, (0, 2, 1, 3), shape), outer_product)
