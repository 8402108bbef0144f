"""Finds the input matrices that only multiply vectors. A shared one need not enter the lanes.

Whether the batch shares it is known only at run time, so such a step has code for either case.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import sympy as sp

from symkern.codegen.loop_steps import LoadRow
from symkern.codegen.passes.guards import Guards
from symkern.codegen.passes.strides import Strides
from symkern.codegen.passes.tables import is_large_factor
from symkern.codegen.steps import Load, Product
from symkern.symbolic.primitives.indexing import Window
from symkern.symbolic.primitives.matrices import TRANSPOSE
from symkern.symbolic.programs.program import Statement
from symkern.symbolic.programs.shapes import Shape
from symkern.symbolic.programs.values import Value


class Factor(NamedTuple):
    """A matrix in one of a stage's sources."""

    stage: str
    position: int
    offset: sp.Expr
    shape: Shape


@dataclass(frozen=True)
class SourceProduct(Product):
    """A product of a vector and a Factor, or its transpose."""

    factor: Factor
    side: int
    """The factor's place among the operands."""


@dataclass(frozen=True)
class LoadFactor(LoadRow):
    """If the batch shares it, this loads only the `parts` that are read apart from its products."""

    parts: tuple[tuple[Shape, Strides], ...]


def share_factors(steps: Sequence[Statement], guards: Guards) -> list[Statement]:
    readers: defaultdict[Value, list[Statement]] = defaultdict(list)
    for step in steps:
        for operand in dict.fromkeys(step.variables):
            readers[operand].append(step)
    changed: dict[Value, Statement] = {}
    for step in (each for each in steps if is_large_factor(each.target)):
        matrix, load, operands = step
        if not isinstance(load, (Load, LoadRow)):
            continue
        products, parts = _uses(matrix, readers, guards)
        is_row = isinstance(load, LoadRow)
        factor = Factor(load.stage, load.position, getattr(load, "offset", sp.S.Zero), matrix.shape)
        changed |= {x.target: x._replace(primitive=SourceProduct(factor, at)) for x, at in products}
        if products and is_row:
            changed[matrix] = Statement(matrix, LoadFactor(*factor[:3], tuple(parts)), operands)
    return [changed.get(step.target, step) for step in steps]


def _uses(
    matrix: Value, readers: Mapping[Value, list[Statement]], guards: Guards
) -> tuple[list[tuple[Statement, int]], list[tuple[Shape, Strides]]]:
    """Its products, each with its side, and its parts. Neither, if anything else reads it."""
    views, products, parts = [(matrix, Strides.of(matrix))], [], []
    for view, strides in views:
        for reader in readers[view]:
            target, primitive, operands = reader
            knows_the_row = guards[matrix].loop in (None, guards[target].loop)
            if primitive is TRANSPOSE:
                views.append((target, strides.transposed()))
            elif isinstance(primitive, Window):
                parts.append((target.shape, strides.window(primitive.placement)))
            elif isinstance(primitive, Product) and 1 in target.shape and knows_the_row:
                products.append((reader, operands.index(view)))
            else:
                return [], []
    return products, parts
