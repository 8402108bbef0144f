"""The statements for a matrix that multiplies vectors, and that the batch may share."""

from functools import partial

from symkern.codegen.emit.calls import product_call
from symkern.codegen.emit.entries import Entries, reported, step_statements
from symkern.codegen.emit.lookups import gradient_view
from symkern.codegen.emit.loops import load_row
from symkern.codegen.emit.variables import BLOCK, CALL, sources_of
from symkern.codegen.passes.sharing import LoadFactor, SourceProduct
from symkern.codegen.passes.strides import Strides
from symkern.codegen.steps import AddOuterProduct
from symkern.codegen.tree.nodes import (
    Assign,
    Block,
    Entry,
    Expression,
    If,
    Node,
    Prefix,
    Symbol,
    call,
)
from symkern.symbolic.primitives.indexing import Position
from symkern.symbolic.programs.program import Statement
from symkern.symbolic.programs.shapes import Shape
from symkern.symbolic.programs.values import ONE, ZERO


def _is_shared(code: Entries, stage: str, position: int, shape: Shape) -> Expression:
    sides = list(map(code.index, dict.fromkeys(shape)))
    return call(
        "is_shared", sources_of(stage), position, call("max", *sides) if sides[1:] else sides[0]
    )


@step_statements.register
def _load_factor(load: LoadFactor, step: Statement, code: Entries) -> Block:
    def copy(part: Strides, at: Position) -> Node:
        place = code.index(load.offset + part.locate(at))
        entry = call("shared_entry", sources_of(load.stage), load.position, place)
        return Assign(Entry(code.locals[step.target], code.index(part.locate(at))), entry)

    is_shared = _is_shared(code, load.stage, load.position, step.target.shape)
    parts = [x for shape, part in load.parts for x in code.each_entry(shape, partial(copy, part))]
    whole = load_row(load, step, code)
    return [If(is_shared, parts, whole) if parts else If(Prefix("!", is_shared), whole)]


@step_statements.register
def _source_product(product: SourceProduct, step: Statement, code: Entries) -> Block:
    (stage, position, offset, shape), (*factors, scale, addend) = product.factor, step.operands
    matrix, vector = factors[product.side], factors[1 - product.side]
    strides, sides = code.strides(matrix), matrix.shape
    if product.side:  # xᵀ M has the entries of Mᵀ x.
        strides, sides = strides.transposed(), sides[::-1]
    shared = call(
        "multiply_shared",
        *(code.pointer(step.target), sources_of(stage), position),
        *map(code.index, (offset, *sides, strides.down, strides.right)),
        *(code.pointer(vector), scale != ONE, code.entry(scale)),
        Symbol("NULL") if addend == ZERO else code.pointer(addend),
    )
    return [
        If(_is_shared(code, stage, position, shape), [shared], product_call(product, step, code))
    ]


@step_statements.register
def _add_outer_product(addition: AddOuterProduct, step: Statement, code: Entries) -> Block:
    counts, *factors = step.operands
    given = gradient_view(addition, code), code.entry(counts), *map(code.pointer, factors)
    return [reported(call("add_outer_product", CALL, BLOCK, *given))]
