"""The SymPy symbols that stand for recorded scalars, and what all traced values have in common."""

import operator
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial, partialmethod
from numbers import Real
from typing import Any, NamedTuple

import sympy as sp

from symkern.core.errors import DefinitionError
from symkern.symbolic.lowering.closures import require_fixed_place
from symkern.symbolic.primitives.scalars import DIVIDE
from symkern.symbolic.programs.values import Variable
from symkern.symbolic.tracing.context import Tracer


class Traced:
    """A recorded value. SymPy sees which symbols it depends on, so that none of its routines takes
    it for a constant, and ``diff`` and ``subs`` work on the recorded steps."""

    owner: Tracer
    value: Variable
    is_leaf = False
    _args: tuple[sp.Basic, ...]

    @property
    def free_symbols(self) -> set[sp.Basic]:
        return {self, *self.owner.symbols_behind(self.value)}

    @property
    def args(self) -> tuple[sp.Basic, ...]:
        behind = () if self.is_leaf else self.owner.symbols_behind(self.value)
        return (*self._args, *(each.leaf for each in behind if isinstance(each, TracedScalar)))

    @property
    def func(self) -> Callable[..., Any]:
        def rebuilt(*args: sp.Basic) -> Any:
            pairs = zip(self.args, args, strict=True)
            return self._xreplace({old: new for old, new in pairs if old != new})[0]

        return rebuilt

    def require_independent(self, symbols: Iterable[sp.Basic]) -> None:
        """For a routine that would have to see how the value depends on these."""
        for symbol in (self.free_symbols - {self}).intersection(symbols):
            raise DefinitionError(
                f"SymPy cannot see how {self}, the result of a matrix operation, depends on "
                f"{symbol}. diff and subs work through those. For other routines, work on "
                "explicit matrices: sp.Matrix(A)."
            )

    def __eq__(self, other: object) -> bool:
        self._refuse_for_integers(other)
        return super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        self._refuse_for_integers(other)
        return super().__ne__(other)

    __hash__ = sp.Expr.__hash__

    def _refuse_for_integers(self, other: object) -> None:
        """``==`` is SymPy's test of structure, but a definition with ``k == 1`` means values."""
        is_integer = self.value.integer or (isinstance(other, Traced) and other.value.integer)
        if is_integer and isinstance(other, (Real, sp.Expr)) and not self.owner.is_suspended:
            caller = sys._getframe(2).f_globals.get("__name__", "")
            if not caller.startswith(("sympy.", "symkern.")):
                raise DefinitionError(
                    "== and != compare the forms of symbols. For their values, write sp.Eq(a, b) "
                    "or sp.Ne(a, b), in sy.where or sp.Piecewise."
                )

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: object) -> Any:
        return self

    def doit(self, **hints: Any) -> Any:
        return self

    def xreplace(self, rule: Mapping[Any, Any], hack2: bool = False) -> Any:
        return sp.Basic.xreplace(self, rule)

    def _xreplace(self, rule: Mapping[Any, Any]) -> tuple[Any, bool]:
        if self in rule:
            return rule[self], True
        if not isinstance(rule, Mapping):  # SymPy also has rules that only answer `in` and `[]`.
            rule = {each: rule[each] for each in self.free_symbols if each in rule}
        result = self.owner.substituted(self, rule)
        return result, result is not self

    def _eval_subs(self, old: sp.Basic, new: sp.Basic) -> Any:
        return self.owner.substituted(self, {old: new})

    @property
    def _diff_wrt(self) -> bool:
        require_fixed_place(self.owner.builder, self.value)
        return True

    def _eval_derivative(self, symbol: sp.Basic) -> Any:
        return self.owner.derivative(self, symbol)

    # An atom's own version answers 0 without asking.
    _eval_derivative_n_times = sp.Basic._eval_derivative_n_times


class TracedScalar(Traced, sp.Dummy):
    """An input, an entry, or a scalar that a matrix operation gave.

    SymPy's operators on it end in constructors that the hooks see. But they take x/y for x·y⁻¹,
    and build -x without a constructor.
    """

    _op_priority = (sp.Expr._op_priority + sp.ImmutableMatrix._op_priority) / 2

    @cached_property
    def leaf(self) -> "TracedScalar":
        """An equal symbol without `args`. Walking those as a tree would take exponential time."""
        leaf = TracedScalar(self.name, dummy_index=self.dummy_index, **self._assumptions_orig)
        leaf.owner, leaf.value = self.owner, self.value
        leaf.is_leaf = True
        return leaf

    @property
    def is_Function(self) -> bool:
        """Or else ``solve`` would hold it still, and leave the unknown in its solution."""
        return bool(self.args)

    def _sympystr(self, printer: Any) -> str:
        return str(self.name)

    def __neg__(self) -> Any:
        return sp.Mul(-1, self)

    def __truediv__(self, other: Any) -> Any:
        return self._divided(self, other) or super().__truediv__(other)

    def __rtruediv__(self, other: Any) -> Any:
        return self._divided(other, self) or super().__rtruediv__(other)

    def _divided(self, above: Any, below: Any) -> Any:
        """None where SymPy's way is as good, or the operands are no scalars."""
        try:
            above, below = (sp.sympify(each, strict=True) for each in (above, below))
        except sp.SympifyError:
            return None
        if not all(isinstance(each, sp.Expr) and not each.is_Matrix for each in (above, below)):
            return None
        if (below.is_Rational and not below.is_Integer) or (above.is_Number and not above):
            return None
        return self.owner.recorded(lambda: DIVIDE(above, below), operator.truediv, (above, below))

    def _eval_nseries(self, x: sp.Symbol, *details: Any, **named: Any) -> Any:
        self.require_independent({x})
        return self

    _eval_as_leading_term = _eval_nseries

    def _eval_is_polynomial(self, symbols: set[sp.Symbol]) -> bool | None:
        """None is SymPy's word for unknown."""
        return (self.free_symbols - {self}).isdisjoint(symbols) or None

    _eval_is_rational_function = _eval_is_algebraic_expr = _eval_is_polynomial


class Recipe(NamedTuple):
    """How SymPy would have made a step."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


_LARGEST_EXPRESSION = 300
"""In nodes of a tree, on which SymPy's time may grow exponentially."""

_NEUTRAL = frozenset(
    (
        *("owner", "value", "recipe", "size", "expression", "_divided", "_refuse_for_integers"),
        *("simplify", "_eval_simplify"),
        *("name", "dummy_index", "kind", "shape", "sort_key", "class_key", "_sympystr"),
        *("diff", "subs", "xreplace", "doit", "conjugate", "adjoint", "transpose", "_pow"),
        *("is_commutative", "is_number", "is_scalar", "is_symbol", "is_comparable"),
        *("is_real", "is_extended_real", "is_Number", "is_Rational", "is_Integer", "is_Float"),
        *("is_Order", "is_Matrix", "is_MatrixLike", "is_Identity"),
        *("is_ZeroMatrix", "_args", "_assumptions", "_assumptions0", "_prop_handler", "_mhash"),
        *("_hashable_content", "_do_eq_sympify", "_op_priority", "_diff_wrt", "_iterable"),
    )
)
"""What is asked of a scalar in order to store, sort or compute with it."""
_SIGNS = frozenset(
    f"is_{extended}{sign}"
    for extended in ("", "extended_")
    for sign in ("zero", "nonzero", "positive", "negative", "nonpositive", "nonnegative")
)


class Step(TracedScalar):
    """The result of a scalar operator or function, which SymPy would have kept as an expression.

    To be sure that no routine misses that expression, every question but the neutral ones has the
    definition traced again, with SymPy's own scalars.
    """

    recipe: Recipe | None = None
    size = 1

    _diff_wrt = False  # Its operands may be in the function too, so the derivative is ambiguous.

    def __getattribute__(self, name: str) -> Any:
        if not (name in _NEUTRAL or name.startswith("__") or self.owner.is_suspended):
            if name in _SIGNS:  # As for a pivot.
                with self.owner.opaque():
                    return getattr(self.expression, name)
            self.owner.retrace()
        return super().__getattribute__(name)

    def remember(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.size = 1 + sum(getattr(each, "size", 1) for each in _flattened(recipe.arguments))

    @cached_property
    def expression(self) -> sp.Basic:
        """What SymPy would have made, if that is small. Otherwise the step itself."""
        if self.recipe is None or self.size > _LARGEST_EXPRESSION:
            return self
        with self.owner.opaque():
            return self.recipe.function(*_spelt_out(self.recipe.arguments))

    def _eval_simplify(self, **options: Any) -> sp.Basic:
        if self.expression is self:
            self.owner.retrace()
            return self
        with self.owner.suspended():
            return self.owner.settled(on_expressions(partial(sp.simplify, **options), self))

    def _sympystr(self, printer: Any) -> str:
        with self.owner.suspended():
            return str(self.name if self.expression is self else f"({self.expression})")

    def __bool__(self) -> bool:
        if self.value.boolean and self.expression is self:
            raise TypeError("cannot determine truth value of a condition")
        with self.owner.suspended():
            return not self.value.boolean or bool(self.expression)

    def _as_number(self, kind: type) -> Any:
        if self.expression is self:
            raise TypeError(f"Cannot convert expression to {kind.__name__}")
        with self.owner.suspended():
            return kind(self.expression)

    __int__, __float__ = partialmethod(_as_number, int), partialmethod(_as_number, float)


def _flattened(arguments: tuple[Any, ...]) -> list[Any]:
    return [x for each in arguments for x in (each if isinstance(each, tuple) else (each,))]


def _spelt_out(value: Any) -> Any:
    """With each step as its expression, in tuples too."""
    if isinstance(value, tuple):
        return tuple(map(_spelt_out, value))
    return value.expression if isinstance(value, Step) else value


def on_expressions(routine: Callable[..., Any], *values: Any) -> Any:
    """Apply an algebraic routine to the steps' expressions, and to plain symbols for the rest."""
    spelt = [each.applyfunc(_spelt_out) if each.is_Matrix else _spelt_out(each) for each in values]
    traced = {x for each in spelt for x in each.atoms(TracedScalar) if not x.is_leaf}
    plain = {each: sp.Dummy(each.name, real=each.is_real) for each in sp.ordered(traced)}
    result = routine(*(each.xreplace(plain) for each in spelt))
    return result.xreplace({new: old for old, new in plain.items()})
