"""Undoes what SymPy does to a sum or a product as it is built, where that harms accuracy.

It multiplies a number into a sum, takes a float out of an exponent, and raises each factor of a
base by itself. ``simplify`` also takes an exponential out of a sum.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

import sympy as sp

from symkern.symbolic.primitives.scalars import DIVIDE, EXP, MULTIPLY, POWER

EXACT_IN_FLOAT32 = 2**24
_EXTREME = 44
"""A coefficient beyond e to this power, about 10¹⁹, has a square outside float32."""


def _sum(terms: Sequence[sp.Expr]) -> sp.Expr:
    return sp.Add(*terms, evaluate=False) if len(terms) != 1 else terms[0]


def _product(*factors: sp.Expr) -> sp.Expr:
    return sp.Mul(*factors, evaluate=False) if len(factors) != 1 else factors[0]


def regrouped_terms(terms: Sequence[sp.Expr]) -> list[sp.Expr]:
    """x/3 - 1/3 as (x - 1)/3, and 0.72 x - 720 as 0.72 (x - 1000)."""
    constants = [term for term in terms if term.is_Number]
    if len(constants) > 1:
        return list(terms)
    if constants and (shared := _with_own_constants(terms, *constants)):
        terms, constants = shared, []
    regrouped: list[sp.Expr] = []
    groups: defaultdict[sp.Expr, list[sp.Expr]] = defaultdict(list)
    for term in (each for each in terms if not each.is_Number):
        group = _group_of(term)
        (regrouped if group is None else groups[group]).append(term)
    for scale, members in groups.items():
        # 1 + x stays whole, for log1p.
        joining = [each for each in constants if not (each - 1).is_zero]
        factored = _factored(scale, [*members, *joining]) if joining else None
        if factored is not None:
            constants = []
        elif len(members) > 1:
            factored = _factored(scale, members)
        regrouped += members if factored is None else [factored]
    paired = [term for term in regrouped if constants and _cancels(term, *constants)][:1]
    if paired:
        regrouped.remove(*paired)
        return [*paired, *constants, *regrouped]
    return [*regrouped, *constants]


def _with_own_constants(terms: Sequence[sp.Expr], constant: sp.Expr) -> list[sp.Expr]:
    """2 - 0.3 erfc(x) - 0.7 erfc(y) as 0.3 (2 - erfc(x)) + 0.7 (2 - erfc(y)), and the like."""
    for function, offset in ((sp.erfc, -2), (sp.erf, 1), (sp.exp, -1)):
        own = {term: _split(term) for term in terms if isinstance(_split(term)[1], function)}
        total = offset * sum(coefficient for coefficient, _ in own.values())
        if len(own) > 1 and math.isclose(total, constant, rel_tol=2**-51):
            whole = (MULTIPLY(scale, _sum([f, sp.Integer(offset)])) for scale, f in own.values())
            return [*whole, *(term for term in terms if term not in own and not term.is_Number)]
    return []


def _cancels(term: sp.Expr, constant: sp.Expr) -> bool:
    """Whether the two belong together, as in exp(x) - 1, which stabilisation then mends."""
    coefficient, function = _split(term)
    if isinstance(function, sp.exp):
        return bool(coefficient == -constant)
    return isinstance(function, (sp.erf, sp.erfc))


def _split(term: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """The coefficient, and the rest."""
    if term.is_Mul and term.args[0].is_Number:
        return term.args[0], _product(*term.args[1:])
    return (term, sp.S.One) if term.is_Number else (sp.S.One, term)


def _group_of(term: sp.Expr) -> sp.Expr | None:
    """Its coefficient's magnitude, 0 for all fractions, and None if there is nothing to gain."""
    scale, factors = abs(_split(term)[0]), sp.Mul.make_args(term)
    if _is_split_off(_coefficient(factors)[0], any(isinstance(x, sp.exp) for x in factors)):
        return None  # It goes back into its term.
    if scale.is_Rational and not scale.is_Integer:
        return sp.S.Zero
    return scale if scale.is_finite and math.frexp(scale)[0] not in (0, 0.5) else None


def _factored(scale: sp.Expr, terms: Sequence[sp.Expr]) -> sp.Expr | None:
    coefficients, rests = zip(*map(_split, terms), strict=True)
    if scale == 0:
        divisor = math.lcm(*(each.q for each in coefficients if each.is_Rational))
        unit = sp.Rational(1, divisor)
        inner = [x * divisor if x.is_Rational else _short_quotient(x, unit) for x in coefficients]
        exact = [abs(each) for each in inner if each is not None and each.is_Integer]
        if None in inner or divisor.bit_count() == 1 or max(divisor, *exact) >= EXACT_IN_FLOAT32:
            return None
        return DIVIDE(_sum(list(map(_product, inner, rests))), sp.Integer(divisor))
    inner = [_short_quotient(each, scale) for each in coefficients]
    return None if None in inner else MULTIPLY(scale, _sum(list(map(_product, inner, rests))))


def _short_quotient(product: sp.Expr, factor: sp.Expr) -> sp.Expr | None:
    """The number of few digits that SymPy would have multiplied to this product."""
    if abs(product) == factor:
        return sp.sign(product)
    quotient = float(f"{float(product / factor):.9g}")
    is_source = math.isclose(quotient * float(factor), product, rel_tol=2**-52)
    return sp.Float(quotient) if is_source else None


def regrouped_factors(factors: Sequence[sp.Expr]) -> list[sp.Expr]:
    """e⁷²⁰ exp(-0.72 x) as exp(720 - 0.72 x), and y⁶/x⁶ as (y/x)⁶."""
    return _with_joined_powers(_with_joined_exponentials(list(factors)))


def _coefficient(factors: Sequence[sp.Expr]) -> tuple[float, list[sp.Expr]]:
    """The logarithm of the coefficient's magnitude, and the factors without that magnitude."""
    first, *rest = factors
    if not ((first.is_Float or first.is_Rational) and first):
        return 0.0, list(factors)
    return float(sp.log(sp.Float(abs(first), 30))), [sp.sign(first), *rest]


def _is_split_off(logarithm: float, of_exponential: bool = False) -> bool:
    """Whether SymPy has taken a coefficient out of a power. The logarithm of one that was written
    as such has no short form."""
    is_short = math.isclose(logarithm, float(f"{logarithm:.9g}"), rel_tol=1e-15, abs_tol=3e-16)
    return abs(logarithm) > _EXTREME or (of_exponential and is_short and abs(logarithm) > 1e-3)


def _with_joined_exponentials(factors: list[sp.Expr]) -> list[sp.Expr]:
    exponents = [each.exp for each in factors if isinstance(each, sp.exp)]
    if not exponents:
        return _with_scaled_root(factors)
    logarithm, unscaled = _coefficient(factors)
    if _is_split_off(logarithm, of_exponential=len(exponents) == 1):
        factors, exponents = unscaled, [*exponents, sp.Float(logarithm)]
    elif len(exponents) > 1 and not any(_opposed(*pair) for pair in combinations(exponents, 2)):
        return factors  # Rounding the sum of large exponents would cost digits.
    others = [each for each in factors if not isinstance(each, sp.exp)]
    exponent = sp.Add(*exponents) if len(exponents) > 1 else exponents[0]
    for at, factor in enumerate(others):
        if (absorbed := _absorbing(factor, exponent)) is not None:
            return [*others[:at], absorbed, *others[at + 1 :]]
    return [*others, EXP(exponent)]


def _opposed(one: sp.Expr, other: sp.Expr) -> bool:
    """Whether two exponents have a term with opposite signs."""
    weights = other.as_coefficients_dict()
    own = one.as_coefficients_dict().items()
    return any(part != 1 and weight * weights.get(part, 0) < 0 for part, weight in own)


def _with_scaled_root(factors: list[sp.Expr]) -> list[sp.Expr]:
    """c √exp(u) as √exp(u + 2 log c), for an extreme c."""
    for at, factor in enumerate(factors):
        if factor.is_Pow and isinstance(factor.base, sp.exp) and factor.exp.is_Number:
            logarithm, unscaled = _coefficient(factors)
            if _is_split_off(logarithm):
                base = EXP(factor.base.exp + logarithm / float(factor.exp))
                return [*unscaled[:at], POWER(base, factor.exp), *unscaled[at + 1 :]]
    return factors


def _absorbing(factor: sp.Expr, exponent: sp.Expr) -> sp.Expr | None:
    """(eᵘ - 1) e⁻ᵘ as 1 - e⁻ᵘ: a power of a sum, with an exponential that cancels inside it."""
    base, power = factor.args if factor.is_Pow else (factor, sp.S.One)
    # A long denominator is a softmax's, which all its entries share.
    if not (base.is_Add and power.is_Integer) or (power < 0 and len(base.args) > 2):
        return None
    share, terms = exponent / power, list(map(sp.Mul.make_args, base.args))
    inside = [[each.exp for each in term if isinstance(each, sp.exp)] for term in terms]
    if not any(_opposed(share, each) for own in inside for each in own):
        return None
    joined = [
        _product(
            *(each for each in term if not isinstance(each, sp.exp)),
            sp.exp(sp.Add(share, *own), evaluate=False),
        )
        for term, own in zip(terms, inside, strict=True)
    ]
    return sp.Pow(_sum(joined), power, evaluate=False)


def _with_joined_powers(factors: list[sp.Expr]) -> list[sp.Expr]:
    powers = [x for x in factors if x.is_Pow and x.exp.is_Integer and abs(x.exp) > 1]
    if not powers:
        return factors
    common = math.gcd(*(int(each.exp) for each in powers))
    groups: defaultdict[int, list[sp.Expr]] = defaultdict(list)
    for each in powers:
        degree = common if common > 1 else abs(int(each.exp))
        groups[degree].append(sp.Pow(each.base, each.exp // degree, evaluate=False))
    logarithm, unscaled = _coefficient(factors)
    if _is_split_off(logarithm):
        root = sp.Float(abs(factors[0]), 30) ** sp.Rational(1, max(groups))
        groups[max(groups)].insert(0, root)
        factors = unscaled
    elif len(groups) == len(powers):
        return factors
    joined = (POWER(_product(*bases), sp.Integer(degree)) for degree, bases in groups.items())
    return [*(each for each in factors if not any(each is x for x in powers)), *joined]
