"""Folds transposes, scalings and sums into the products that they follow."""

from collections import Counter
from collections.abc import Sequence

from symkern.codegen.passes.guards import Guards
from symkern.codegen.steps import Product, Target
from symkern.symbolic.primitives import scalars
from symkern.symbolic.primitives.matrices import TRANSPOSE
from symkern.symbolic.programs.program import Statement
from symkern.symbolic.programs.values import MINUS_ONE, ONE, ZERO, Literal, Value, Variable


def transpose_factors(steps: Sequence[Statement]) -> list[Statement]:
    """(A B)ᵀ = Bᵀ Aᵀ. A product reads transposed factors for free, but cannot write so."""
    uses = Counter(operand for step in steps for operand in step.operands)
    kept: dict[Value, Statement] = {}
    for step in steps:
        product = kept.get(step.operands[0]) if step.primitive is TRANSPOSE else None
        if not (product and isinstance(product.primitive, Product) and uses[product.target] == 1):
            kept[step.target] = step
            continue
        del kept[product.target]
        factors = []
        for factor in product.operands[1::-1]:
            factors.append(
                Variable("transposed", factor.shape[::-1], 0, is_complex=factor.is_complex)
            )
            kept[factors[-1]] = Statement(factors[-1], TRANSPOSE, (factor,))
        kept[step.target] = Statement(step.target, product.primitive, (*factors, ONE, ZERO))
    return list(kept.values())


def fold_into_products(
    steps: Sequence[Statement], guards: Guards, target: Target
) -> list[Statement]:
    uses = Counter(operand for step in steps for operand in step.operands)
    kept: dict[Value, Statement] = {}
    for step in steps:
        kept[step.target] = step
        for position, operand in enumerate(step.operands):
            product = kept.get(operand)
            if (
                product
                and isinstance(product.primitive, Product)
                and uses[operand] == 1
                and guards[operand] == guards[step.target]
                and (folded := _fold(step, position, product, target))
            ):
                del kept[operand]
                kept[step.target] = Statement(step.target, product.primitive, folded)
                break
    return list(kept.values())


def _fold(
    step: Statement, position: int, product: Statement, target: Target
) -> tuple[Value, ...] | None:
    """The operands of one product that does the work of both."""
    left, right, scale, addend = product.operands
    other = step.operands[-1 - position] if len(step.operands) == 2 else ZERO
    # The addend has the product's entries, and the scale is real.
    if addend != ZERO or other.is_complex != bool(other.shape and product.target.is_complex):
        return None
    if step.primitive is scalars.ADD and other.shape:
        return left, right, scale, other
    if scale != ONE:
        return None
    if step.primitive is scalars.SUBTRACT and position == 1 and other.shape:
        return left, right, MINUS_ONE, other
    if step.primitive is scalars.NEGATE:
        return left, right, MINUS_ONE, ZERO
    # BLAS skips a product that is scaled by 0, and a NaN in it would be lost.
    nonzero = isinstance(other, Literal) and other != ZERO
    if step.primitive is scalars.MULTIPLY and not other.shape and (target.in_lanes or nonzero):
        return left, right, other, ZERO
    return None
