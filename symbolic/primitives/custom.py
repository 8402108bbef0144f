"""The primitives that carry a derivative rule of their own."""

from dataclasses import dataclass, replace
from typing import Self

import sympy as sp

from symkern.symbolic.primitives.base import Number, Primitive
from symkern.symbolic.programs.program import Program
from symkern.symbolic.programs.shapes import Shape, SizeMap


@dataclass(frozen=True)
class WithRule(Primitive):
    """Passes its first operand on, but takes the derivative from `rule`.

    The other operands are the inputs and parameters of the definition that has the rule.
    """

    name = "with_rule"
    rule: Program | None
    """From inputs, parameters and tangents to the tangents of all outputs. Inside a rule, None
    stands for that very rule."""
    output: int
    sizes: tuple[tuple[str, sp.Expr], ...]
    """The rule's size names in terms of the caller's."""
    exact: bool = False
    """Whether symkern derived it. A user's rule may hold constants that were rounded to doubles."""

    def result_shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    def result_is_complex(self, *operands: bool) -> bool:
        return operands[0]

    result_is_integer = result_is_complex

    def evaluate(self, *operands: Number) -> Number:
        return operands[0]

    def label(self, *names: str) -> str:
        return names[0] if names else "value"


class Implicit(WithRule):
    """Passes on the solution of an equation, whose parameters are the other operands.

    Its rule takes the result itself first, so that the next derivative does not pass through the
    solver either. The rule is in the caller's sizes.
    """

    name = "implicit"

    def resized(self, sizes: SizeMap) -> Self:
        return replace(self, rule=self.rule and self.rule.resized(sizes))
