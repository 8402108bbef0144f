"""Looks entries up before a function is applied to them: f(A)[k] becomes f(A[k]).

The other entries then cost nothing, and an infinite slope at one of them cannot spoil a gradient.
"""

from functools import cache

from symkern.symbolic.primitives import matrices, scalars
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.primitives.indexing import Regroup, Window
from symkern.symbolic.primitives.tables import GATHER, is_inside
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.program import Statement
from symkern.symbolic.programs.values import Value

_MOST_STEPS = 16
_VIEWS = (Window, Regroup, matrices.Transpose, matrices.Fill)


def looked_up_first(builder: Builder, statement: Statement) -> Value | None:
    _, _, (table, *indices) = statement
    apply = builder.apply

    @cache
    def is_near_inputs(value: Value, steps: int) -> bool:
        """Or else the whole matrix is computed anyway."""
        if not (value.shape and (producer := builder.producer(value))):
            return True
        kinds = Elementwise if value.boolean else (Elementwise, *_VIEWS)
        is_entrywise = isinstance(producer.primitive, kinds) and steps > 0
        return is_entrywise and all(is_near_inputs(each, steps - 1) for each in producer.operands)

    @cache
    def entry(value: Value) -> Value:
        producer = builder.producer(value)
        if producer and isinstance(producer.primitive, Elementwise) and value.shape:
            return apply(producer.primitive, *map(entry, producer.operands))
        return apply(GATHER, value, *indices) if value.shape else value

    producer = builder.producer(table)
    is_function = producer and isinstance(producer.primitive, Elementwise)
    if table.integer or not (is_function and is_near_inputs(table, _MOST_STEPS)):
        return None
    # A choice could hide the NaN of an index that is out of range.
    inside = is_inside(builder, table, *indices)
    return apply(scalars.RESTRICT, entry(table), inside, apply(scalars.NOT, inside))
