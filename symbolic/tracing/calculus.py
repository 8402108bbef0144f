"""Derivatives within a definition.

Each function is stabilised and differentiated in a builder of its own, with what it captures as
further inputs. That keeps nested derivatives apart, and the result is ordinary statements.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import sympy as sp
from sympy.core.function import AppliedUndef

from symkern.core.errors import DefinitionError
from symkern.symbolic.differentiation.tangents import (
    Tangents,
    Use,
    not_holomorphic_in,
    push_forward,
)
from symkern.symbolic.differentiation.transposition import pull_back
from symkern.symbolic.lowering.arrays import reshaped
from symkern.symbolic.lowering.closures import Closure, closure, require_fixed_place, viewed
from symkern.symbolic.lowering.scope import Scope, Walk, lower_all, lower_node, unsupported
from symkern.symbolic.primitives.indexing import Assemble, Placement, Regroup, Window
from symkern.symbolic.primitives.integers import Range
from symkern.symbolic.primitives.matrices import TRANSPOSE
from symkern.symbolic.primitives.nested import Groups, Place, Scan
from symkern.symbolic.primitives.scalars import EQUAL, SELECT
from symkern.symbolic.programs import nesting
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.nodes import MatrixDerivative
from symkern.symbolic.programs.shapes import Shape, describe_shape, entry_count
from symkern.symbolic.programs.values import ONE, TRUE, ZERO, Value, Variable
from symkern.symbolic.stabilisation.rewrites import stabilised

_1 = sp.S.One


class _Point:
    """A function at its argument, in a builder of its own."""

    def __init__(self, f: Closure) -> None:
        self._f, self.builder = f, Builder()
        inputs = list(map(self.builder.copy_input, f.program.inputs))
        self.x, (self.y,) = inputs[0], self.builder.call(stabilised(f.program), *inputs)
        if self.y.boolean:
            raise DefinitionError("a condition has no derivative")
        self._statements = self.builder.ancestors([self.y])
        self._linear: tuple[Variable, Value] | None = None

    def tangent(self, seed: Value, use: Use = Use.CONSTANT_SEEDS) -> Value:
        tangents: Tangents = {self.x: self.builder.as_field(seed, self.x.is_complex)}
        push_forward(self.builder, self._statements, tangents, use)
        return tangents.get(self.y) or self.builder.broadcast(ZERO, self.y.shape)

    def cotangent(self, seed: Value) -> Value:
        if self._linear is None:
            # It is an input only to tell the linear statements from the others.
            d_x = self.builder.add_input(f"d_{self.x.name}", self.x.shape, self.x.is_complex)
            self._linear = d_x, self.tangent(d_x, Use.LINEAR)
        d_x, d_y = self._linear
        statements = self.builder.ancestors([d_y])
        return pull_back(self.builder, statements, [d_x], [(d_y, seed, TRUE)])[0]

    def seed(self, name: str, given: Value, like: Value) -> Variable:
        """An input for the caller's tangent or cotangent."""
        if given.shape != like.shape or given.boolean:
            raise DefinitionError(
                f"the {name} must be {describe_shape(like.shape)}, "
                f"got {describe_shape(given.shape)}"
            )
        if given.is_complex and not like.is_complex:
            raise DefinitionError(f"the {name} of a real value is real, got a complex one")
        return self.builder.add_input(name, given.shape, given.is_complex)

    def require_holomorphic(self) -> None:
        if self.x in not_holomorphic_in(self.builder.finish("f", [self.y]), [self.y]):
            raise DefinitionError(
                "the function is not holomorphic, so it has no complex derivative. Use sy.jvp or "
                "sy.vjp, or list the input in `real`. For sy.root or a stiff sy.odeint, take the "
                "real and imaginary parts as unknowns."
            )

    def record(self, outer: Builder, result: Value, x: Value, *seeds: Value) -> Value:
        """One of this builder's values in the caller's."""
        given = [x, *self._f.captured, *seeds]
        program = self.builder.finish("f", [result])
        return outer.call(replace(program, inputs=program.inputs[: len(given)]), *given)[0]


def jvp(builder: Builder, f: Closure, x: Value, tangent: Value) -> Value:
    point, tangent = _Point(f), builder.fitted(tangent, x.shape)
    seed = point.seed("tangent", tangent, x)
    use = Use.LINEAR if tangent.sources else Use.CONSTANT_SEEDS
    return point.record(builder, point.tangent(seed, use), x, tangent)


def vjp(builder: Builder, f: Closure, x: Value, cotangent: Value) -> Value:
    point = _Point(f)
    cotangent = builder.fitted(cotangent, point.y.shape)
    seed = point.seed("cotangent", cotangent, point.y)
    return point.record(builder, point.cotangent(seed), x, cotangent)


def gradient(builder: Builder, f: Closure, x: Value) -> Value:
    point = _Point(f)
    require_scalar("a gradient", point.y.shape)
    if point.y.is_complex:
        raise DefinitionError("a gradient needs a real function. Use sy.jacobian or sy.vjp.")
    return point.record(builder, point.cotangent(point.builder.broadcast(ONE, point.y.shape)), x)


def jacobian(builder: Builder, f: Closure, x: Value) -> Value:
    """By rows if there are fewer of those, else by columns."""
    point = _Point(f)
    point.require_holomorphic()
    inner, shape = point.builder, jacobian_shape(point.y.shape, x.shape)
    is_shorter = shape[0] == 1 != shape[1] or (shape[0] - shape[1]).is_negative
    by_rows = is_shorter and not (point.y.is_complex or x.is_complex)
    if not shape[not by_rows].is_Integer:
        return _jacobian_by_a_loop(builder, f, x, by_rows)
    placements, pieces = [], []
    for index, unit in enumerate(_units(inner, point.y.shape if by_rows else x.shape)):
        line = point.cotangent(unit) if by_rows else point.tangent(unit)
        for start, piece in _flattened(inner, line):
            row, column = map(sp.Integer, (index, start) if by_rows else (start, index))
            placement = Placement((row, column))
            placements.append(placement.transposed() if by_rows and piece.shape else placement)
            pieces.append(piece)
    return point.record(builder, inner.apply(Assemble(tuple(placements), shape), *pieces), x)


def _jacobian_by_a_loop(builder: Builder, f: Closure, x: Value, by_rows: bool) -> Value:
    """For a symbolic count of rows or columns."""
    draft, shape = nesting.Draft(builder, "line"), (f.program.outputs[0] if by_rows else x).shape
    inner, count = draft.builder, entry_count(shape)
    position = draft.row(Variable("position", (), 0, integer=True), builder.apply(Range(count)))
    point = _Point(f)
    own = point.builder.copy_input(position)
    positions = reshaped(point.builder, point.builder.apply(Range(count)), shape=shape)
    unit = point.builder.apply(SELECT, point.builder.apply(EQUAL, positions, own), ONE, ZERO)
    pulled = point.cotangent(unit) if by_rows else point.tangent(unit)
    line = point.builder.finish("f", [pulled])
    given = [*map(draft.whole, (x, *f.captured)), position]
    rows = inner.call(replace(line, inputs=line.inputs[: len(given)]), *given)
    loop = draft.record(partial(Scan, steps=count), Groups((), rows, ()))
    lines = nesting.result(builder, loop, Place("rows", 0), "jacobian")
    return lines if by_rows else builder.apply(TRANSPOSE, lines)


def require_scalar(what: str, shape: Shape) -> None:
    if entry_count(shape) != 1:
        raise DefinitionError(
            f"{what} needs a function with a scalar result, got {describe_shape(shape)}. "
            "Use sy.jacobian or sy.jvp."
        )


def jacobian_shape(result: Shape, argument: Shape) -> Shape:
    return entry_count(result), entry_count(argument)


def _entries(shape: Shape) -> list[Placement]:
    return [Placement((sp.Integer(i), sp.Integer(j))) for i, j in np.ndindex(*map(int, shape))]


def _units(builder: Builder, shape: Shape) -> list[Value]:
    if not shape:
        return [ONE]
    return [builder.apply(Assemble((entry,), shape), ONE) for entry in _entries(shape)]


def _flattened(builder: Builder, value: Value) -> Iterator[tuple[int, Value]]:
    """Row-major: the nonzero entries if they are at hand one by one, else a whole column."""
    first = Window(Placement(), ())
    if not value.shape:
        yield 0, value
    elif all(size.is_Integer and size for size in value.shape) and builder.simplified(
        first, (value,)
    ):
        entries = (builder.apply(Window(each, ()), value) for each in _entries(value.shape))
        yield from ((at, entry) for at, entry in enumerate(entries) if entry != ZERO)
    elif value.shape[1] == 1:
        yield 0, value
    else:
        yield 0, builder.apply(Regroup(value.shape, (0, 1), (entry_count(value.shape), _1)), value)


def derivative(builder: Builder, value: Value, variable: Variable) -> Value:
    """SymPy's ``diff``: of anything in a scalar, or of a scalar in a matrix."""
    if variable.integer:
        raise DefinitionError(f"the integer {variable.name} has no derivative. Use sy.grad.")
    require_fixed_place(builder, variable)
    whole, placement = viewed(builder, variable)
    f = closure(builder, [whole], value, context=True)
    if variable.shape:
        require_scalar("diff in a matrix", value.shape)
        if variable.is_complex:
            raise DefinitionError("diff in a matrix needs a real one. Use sy.grad or sy.jacobian.")
        slopes = gradient(builder, f, whole)
        return builder.apply(Window(placement, variable.shape), slopes) if placement else slopes
    point = _Point(f)
    point.require_holomorphic()
    unit = point.builder.apply(Assemble((placement,), whole.shape), ONE) if placement else ONE
    return point.record(builder, point.tangent(unit), whole)


@lower_node.register(sp.Derivative)
@lower_node.register(MatrixDerivative)
def _lower_derivative(node: sp.Derivative | MatrixDerivative, scope: Scope) -> Walk[Value]:
    """SymPy leaves a derivative unevaluated where it has no rule."""
    expression = node.args[0]
    unknown = expression.atoms(AppliedUndef)
    if any(each != symbol and each.has(symbol) for each in unknown for symbol in node.variables):
        raise unsupported(node, "It is not among the arguments. Add it to them.")
    if not all(symbol._diff_wrt for symbol in node.variables):
        raise unsupported(node, "Substitute before you differentiate.")
    value = yield expression
    for variable in (yield from lower_all(node.variables)):
        if not isinstance(variable, Variable):
            raise unsupported(node, "Differentiate in an argument, or in an entry of one.")
        value = derivative(scope.builder, value, variable)
    return value
