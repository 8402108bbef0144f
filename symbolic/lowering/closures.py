"""Recorded steps as a function of some of their values, to apply it to others."""

from collections import deque
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from symkern.core.errors import DefinitionError
from symkern.symbolic.lowering.arrays import flattened, reshaped
from symkern.symbolic.primitives import matrices, scalars
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.primitives.indexing import Assemble, Placement, Window
from symkern.symbolic.primitives.nested import Groups, Place, Scan
from symkern.symbolic.primitives.tables import GATHER
from symkern.symbolic.programs import nesting
from symkern.symbolic.programs.builder import Builder, is_entrywise
from symkern.symbolic.programs.program import Program, Statement
from symkern.symbolic.programs.shapes import describe_shape, entry_count
from symkern.symbolic.programs.values import ONE, ZERO, Value, Variable
from symkern.symbolic.stabilisation.rewrites import stabilised


class Closure(NamedTuple):
    program: Program
    """From the arguments and then the captured values to the results."""
    captured: tuple[Variable, ...]

    def __call__(self, builder: Builder, *arguments: Value) -> Value:
        return builder.call(self.program, *arguments, *self.captured)[0]


def closure(
    builder: Builder, variables: Sequence[Variable], result: Value, context: bool = False
) -> Closure:
    return closure_of_several(builder, variables, [result], context)


def closure_of_several(
    builder: Builder, variables: Sequence[Variable], results: Sequence[Value], context: bool = False
) -> Closure:
    """The results as a function of the variables.

    With `context`, it also holds the nearest scalar steps behind what it captures, so that a
    pattern such as sqrt(x**2 + y**2) is whole although only x varies.
    """
    statements = _dependents(builder, variables, results)
    if context:
        statements = _with_context(builder, statements, variables)
    inside = {*variables, *(each.target for each in statements)}
    read = (*(each for statement in statements for each in statement.operands), *results)
    captured = tuple(
        dict.fromkeys(each for each in read if isinstance(each, Variable) and each not in inside)
    )
    recorded = Program("f", (*variables, *captured), tuple(statements), tuple(results))
    inner = Builder()
    outputs = inner.call(recorded, *map(inner.copy_input, recorded.inputs))
    return Closure(inner.finish("f", outputs), captured)


def mapped(builder: Builder, f: Closure, *matrices: Value) -> Value:
    """A function of scalars at each entry: on whole matrices if its steps allow, else by a loop."""
    shape = matrices[0].shape
    if all(is_entrywise(target, primitive) for target, primitive, _ in f.program.statements):
        return builder.broadcast(f(builder, *matrices), shape)
    draft = nesting.Draft(builder, "of_entry")
    columns = (flattened(builder, each) for each in matrices)
    entries = [*map(draft.row, f.program.inputs, columns), *map(draft.whole, f.captured)]
    rows = draft.builder.call(stabilised(f.program), *entries)
    loop = draft.record(partial(Scan, steps=entry_count(shape)), Groups((), rows, ()))
    return reshaped(builder, nesting.result(builder, loop, Place("rows", 0)), shape=shape)


def _dependents(
    builder: Builder, variables: Sequence[Variable], results: Sequence[Value]
) -> list[Statement]:
    moving: set[Value] = set(variables)
    statements = []
    first = min(map(builder.position, variables), default=len(builder.statements))
    for statement in builder.ancestors(results, after=first):
        if statement.target not in moving and not moving.isdisjoint(statement.operands):
            moving.add(statement.target)
            statements.append(statement)
    return statements


def _with_context(
    builder: Builder, statements: Sequence[Statement], variables: Sequence[Variable]
) -> list[Statement]:
    """No more than a few times as many, so that a derivative in a loop costs the same each time."""
    kept: dict[Value, Statement] = {each.target: each for each in statements}
    pending = deque(operand for each in statements for operand in each.operands)
    while pending and len(kept) < 4 * len(statements) + 16:
        value = pending.popleft()
        producer = builder.producer(value)
        is_new = value not in kept and value not in variables
        if is_new and producer and isinstance(producer.primitive, Elementwise):
            kept[value] = producer
            pending += producer.operands
    return [kept[value] for value in sorted(kept, key=builder.position)]


def table_of(builder: Builder, value: Variable) -> Variable | None:
    """The matrix in which a value, or what it is a part of, was looked up."""
    source = builder.producer(viewed(builder, value)[0])
    table = source.operands[0] if source and source.primitive is GATHER else None
    return viewed(builder, table)[0] if isinstance(table, Variable) else None


def require_fixed_place(builder: Builder, variable: Variable) -> None:
    """SymPy would take ``x[k]`` for a symbol that has nothing to do with x's other uses."""
    if table_of(builder, variable):
        raise DefinitionError(
            "diff and subs take no entry whose index is a value. Write sp.diff(f, x)[k], "
            "sy.grad(g, x[k]), or f.subs(x, sy.where(sp.Eq(sy.arange(x.rows), k), new, x))."
        )


def viewed(builder: Builder, value: Variable) -> tuple[Variable, Placement | None]:
    """The matrix of which a value is an entry, a slice or the transpose, and where it lies in
    that. Any other value is its own."""
    placement = None
    while (producer := builder.producer(value)) and (
        isinstance(producer.primitive, (Window, matrices.Transpose))
    ):
        outer = getattr(producer.primitive, "placement", Placement().transposed())
        (value,), placement = producer.variables, outer.within(placement or Placement())
    return value, placement


def substituted(builder: Builder, result: Value, changes: Mapping[Variable, Value]) -> Value:
    """The result with other values in place of some, all at once."""
    new_values: dict[Variable, Value] = {}
    places: dict[Value, list[Variable]] = {}
    for old, given in changes.items():
        new = builder.fitted(given, old.shape)
        if new.shape != old.shape or new.boolean != old.boolean:
            found = f"{describe_shape(new.shape)} for {describe_shape(old.shape)}"
            raise DefinitionError(f"cannot substitute {found}")
        new_values[old] = new
        whole, placement = viewed(builder, old)
        if placement and whole not in changes:
            places.setdefault(whole, []).append(old)
            new_values[whole] = _overwritten(builder, new_values.get(whole, whole), placement, new)
    # An entry that is plainly none of the changed ones stays what it is.
    new_values |= {
        target: target
        for target, _, operands in _dependents(builder, list(new_values), [result])
        if operands[0] in places
        and all(_is_fixed_entry(builder, each) for each in (target, *places[operands[0]]))
    }
    # Stabilised first, since a number in place of a symbol would hide the patterns.
    program, captured = closure(builder, list(new_values), result)
    return Closure(stabilised(program), captured)(builder, *new_values.values())


def _overwritten(builder: Builder, matrix: Value, placement: Placement, piece: Value) -> Value:
    place = Assemble((placement,), matrix.shape)
    marks = builder.apply(place, builder.broadcast(ONE, piece.shape))
    is_marked = builder.apply(scalars.NOT_EQUAL, marks, ZERO)
    return builder.apply(scalars.SELECT, is_marked, builder.apply(place, piece), matrix)


def _is_fixed_entry(builder: Builder, value: Variable) -> bool:
    placement = viewed(builder, value)[1]
    return bool(placement and not value.shape and all(at.is_Integer for at in placement.origin))
