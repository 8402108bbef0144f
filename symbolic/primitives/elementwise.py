"""Scalar functions as primitives. On matrices they act entry by entry, and scalars broadcast."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cache, partial
from typing import Any, NamedTuple, Self

import mpmath
import numpy as np
import sympy as sp

from symkern.core.errors import DefinitionError
from symkern.symbolic.primitives.base import Number, Primitive
from symkern.symbolic.programs.nodes import Entrywise, Select
from symkern.symbolic.programs.shapes import Shape, SizeMap, describe_shape

# Formulas and rules are written in these: the operands, and the result.
x, y, z = sp.symbols("x y z")
result = sp.Symbol("result")

BY_NAME: dict[str, "Elementwise"] = {}


class Partial(NamedTuple):
    """The derivative of the result with respect to one operand."""

    coefficient: sp.Expr
    unless: sp.Basic = sp.false
    """Where this holds the operand is a branch not taken: even a NaN tangent has no effect."""
    factor: sp.Expr = sp.S.One
    """A second part of it, for where their product leaves the range and the tangent's does not."""


@dataclass(frozen=True, eq=False)
class Elementwise(Primitive):
    """A scalar function with a fixed number of operands."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    name: str  # type: ignore[misc]
    formula: sp.Basic
    arity: int = 1
    rule: tuple[Any, ...] | None = None
    """The partial derivatives, where SymPy's are missing, wrong or inaccurate. None among them is
    for an order or a shape, in which it has none."""
    outside: sp.Basic = sp.false
    """The condition under which real operands are outside the domain. It is false for NaN."""
    complex_rule: tuple[Any, ...] | None = None
    """The partial derivatives for complex operands. Without them, those are refused."""
    _: KW_ONLY
    kernel: sp.Basic | None = None
    """How kernels compute it from other primitives, if they have no function for it."""
    exact: Callable[..., Number] | None = None
    """The function in mpmath, where SymPy's translation of the formula does not serve."""
    grows: bool = False
    """Whether it overflows for operands of an ordinary size."""
    levels_off: bool = False
    """Whether it can take an overflowed operand to a finite result."""
    linear: tuple[tuple[int, ...], ...] = ()  # type: ignore[misc]
    noun: str = ""  # type: ignore[misc]
    real_valued: bool = False  # type: ignore[misc]
    holomorphic: bool = True  # type: ignore[misc]
    boolean: bool = False  # type: ignore[misc]

    def __post_init__(self) -> None:
        BY_NAME.setdefault(self.name, self)

    def __reduce__(self) -> tuple[Any, ...]:
        """Never a copy, since passes test for it with `is`."""
        return named, (self.name,)

    def placeholders(self, count: int) -> tuple[sp.Symbol, ...]:
        return (x, y, z)[: self.arity]

    def bind(self, operands: Sequence[Any]) -> dict[sp.Basic, Any]:
        """The operand that each symbol of the formulas stands for."""
        return dict(zip(self.placeholders(len(operands)), operands, strict=True))

    def formula_for(self, *operands: sp.Basic) -> sp.Basic:
        if self.formula.is_Relational and not all(each.is_number for each in operands):
            return self.formula.func(*operands, evaluate=False)  # x = x is false for NaN.
        return self.formula.xreplace(self.bind(operands))

    def kernel_formula(self, count: int) -> sp.Basic | None:
        return self.kernel

    def partials(self, count: int, is_complex: bool = False) -> Sequence[Partial | None]:
        """The jvp rule: the result's tangent is the sum of each partial times its tangent."""
        rules = self.complex_rule if is_complex else self.rule
        if rules is None:
            rules = tuple(self.formula.fdiff(position + 1) for position in range(self.arity))
        return [x if x is None or isinstance(x, Partial) else Partial(sp.S(x)) for x in rules]

    def result_is_complex(self, *operands: bool) -> bool:
        if any(operands) and self.complex_rule is None:
            shown = self.formula_for(*self.placeholders(len(operands)))
            raise DefinitionError(
                f"{shown} needs real operands, and got a complex one. "
                "Take re, im or Abs of it, or list the input in `real`."
            )
        return super().result_is_complex(*operands)

    def result_shape(self, *shapes: Shape) -> Shape:
        if len(self.placeholders(len(shapes))) != len(shapes):
            raise DefinitionError(f"{self.name} takes {self.arity} operands, got {len(shapes)}")
        return common_shape(self.noun or self.name, shapes)

    def resized(self, sizes: SizeMap) -> Self:
        return self

    def evaluate(self, *operands: Number) -> Number:
        if any(isinstance(operand, np.ndarray) for operand in operands):
            return np.frompyfunc(self._evaluate_entry, len(operands), 1)(*operands)
        return self._evaluate_entry(*operands)

    def _evaluate_entry(self, *operands: Number) -> Number:
        placeholders = self.placeholders(len(operands))
        if isinstance(self.formula, Select):
            return _in_mpmath(self.formula, placeholders)(*operands)
        if not self.boolean and any(map(mpmath.isnan, operands)):
            return mpmath.nan
        is_complex = any(isinstance(operand, mpmath.mpc) for operand in operands)
        if not is_complex and _in_mpmath(self.outside, placeholders)(*operands):
            return mpmath.nan
        function = self.exact or _in_mpmath(self.formula_for(*placeholders), placeholders)
        try:
            value = function(*operands)
        except (ZeroDivisionError, ValueError):  # mpmath raises at a pole
            return -mpmath.inf if operands[0].real < 0 else mpmath.inf
        if self.boolean:
            return bool(value)
        return mpmath.mpc(value) if is_complex and not self.real_valued else mpmath.mpf(value.real)

    def display(self, *operands: sp.Basic) -> sp.Basic:
        matrices = [operand for operand in operands if operand.is_Matrix]
        if not matrices:
            return _as_piecewise(self.formula_for(*operands))
        linear = self.linear == (tuple(range(len(matrices))),) and self.holomorphic
        if linear and len(matrices) == len(operands):
            return self.formula_for(*operands).doit(deep=False)
        if self.formula == x * y:
            return sp.HadamardProduct(*operands) if len(matrices) == 2 else sp.MatMul(*operands)
        entries = {matrix: sp.Symbol(f"{matrix.name}_ij") for matrix in matrices}
        body = self.formula_for(*(entries.get(operand, operand) for operand in operands))
        return Entrywise(sp.Lambda(tuple(entries.values()), _as_piecewise(body)), *entries)


class Variadic(Elementwise):
    """A function of any number of operands."""

    def placeholders(self, count: int) -> tuple[sp.Symbol, ...]:
        return _numbered_placeholders(count)


class Extremum(Variadic):
    """Max or Min. `formula` is SymPy's class for it."""

    def formula_for(self, *operands: sp.Basic) -> sp.Basic:
        if all(operand.is_number for operand in operands):
            return self.formula(*operands)
        # Even when told not to evaluate, SymPy's constructor examines every operand.
        return sp.Expr.__new__(self.formula, *operands)

    # The operands that attain the extremum share its derivative equally. With a NaN among
    # them none is beaten and none attains it, so every share is NaN.
    def partials(self, count: int, is_complex: bool = False) -> Sequence[Partial]:
        operands = self.placeholders(count)
        beaten = sp.Lt if self.formula is sp.Max else sp.Gt
        equal = partial(sp.Eq, evaluate=False)
        ties = sp.Add(*(Select(equal(each, result), sp.S.One, sp.S.Zero) for each in operands))
        share = Select(equal(*operands), sp.S.Half, sp.S.One) if count == 2 else 1 / ties
        share = Select(equal(result, result), share, sp.nan)
        return [Partial(share, unless=beaten(each, result, evaluate=False)) for each in operands]

    def _evaluate_entry(self, *operands: Number) -> Number:
        if any(map(mpmath.isnan, operands)):
            return mpmath.nan
        return (max if self.formula is sp.Max else min)(operands)


class Promotion(Elementwise):
    """A real value as a complex one."""

    def result_is_complex(self, *operands: bool) -> bool:
        return True

    def _evaluate_entry(self, *operands: Number) -> Number:
        return mpmath.mpc(*operands)


def named(name: str) -> Elementwise:
    """Pickles refer to this function."""
    return BY_NAME[name]


def common_shape(what: str, shapes: Sequence[Shape]) -> Shape:
    """That of the matrices among the operands. Scalars broadcast."""
    matrices = list(dict.fromkeys(filter(None, shapes)))
    if len(matrices) > 1:
        found = " and ".join(map(describe_shape, matrices))
        raise DefinitionError(f"mismatched shapes in {what}: {found}")
    return matrices[0] if matrices else ()


@cache
def _numbered_placeholders(count: int) -> tuple[sp.Symbol, ...]:
    return tuple(sp.symbols(f"x:{count}", real=True))


@cache
def _in_mpmath(formula: sp.Basic, placeholders: tuple[sp.Symbol, ...]) -> Callable[..., Number]:
    modules = [{"exp2": lambda exponent: 2**exponent}, "mpmath"]
    function: Callable[..., Number] = sp.lambdify(placeholders, _as_piecewise(formula), modules)
    return function


def _as_piecewise(formula: sp.Basic) -> sp.Basic:
    if not isinstance(formula, Select):
        return formula
    condition, taken, otherwise = formula.args
    return sp.Piecewise((taken, condition), (otherwise, True), evaluate=False)
