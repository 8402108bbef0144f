"""Special functions, which kernels take from SciPy's compiled library, lane by lane.

A row gives the formula, the domain, the slopes and how kernels compute it. The last two are built
at first use. A slope is SymPy's, unless that cancels or is 0/0 somewhere. DLMF is the NIST Digital
Library of Mathematical Functions.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import mpmath
import sympy as sp
from sympy.codegen.cfunctions import log1p

from symkern.core.manifest import INTEGER_ORDER
from symkern.symbolic.primitives.base import Number
from symkern.symbolic.primitives.elementwise import Elementwise, Partial, result, x, y, z
from symkern.symbolic.primitives.scalars import (
    ABS,
    ADD,
    BY_FUNCTION,
    DIVIDE,
    MULTIPLY,
    NOT,
    RESTRICT,
    SUBTRACT,
)
from symkern.symbolic.programs.nodes import Select
from symkern.symbolic.programs.values import CONSTANT_DIGITS

_0, _1 = sp.S.Zero, sp.S.One


@dataclass(frozen=True, eq=False)
class FromScipy(Elementwise):
    """A function of ``scipy.special.cython_special``. It appears only after differentiation."""

    def __post_init__(self) -> None:
        """It is never stored, and so is not listed."""

    @property
    def has_integer_order(self) -> bool:
        return self.name in INTEGER_ORDER


@cache
def _routine(name: str, arity: int) -> FromScipy:
    return FromScipy(name, sp.Function(name)(*(x, y, z)[:arity]), arity)


def _scipy(name: str, *operands: Any) -> sp.Expr:
    return _routine(name, len(operands))(*map(sp.S, operands))


@dataclass(frozen=True, eq=False)
class Special(Elementwise):
    slopes: Callable[[], Sequence[Any]] = field(kw_only=True)
    """Those in the last operands. The others are orders or shapes, and have none."""
    spelling: Callable[[], sp.Expr] = field(kw_only=True)

    def partials(self, count: int, is_complex: bool = False) -> Sequence[Partial | None]:
        slopes = [Partial(self._inside(each)) for each in self.slopes()]
        return [*[None] * (count - len(slopes)), *slopes]

    def kernel_formula(self, count: int) -> sp.Basic:
        if self.outside is sp.false:
            return self.spelling()
        return RESTRICT(self.spelling(), NOT(self.outside), self.outside)

    def _inside(self, slope: sp.Expr) -> sp.Expr:
        return slope if self.outside is sp.false else RESTRICT(slope, NOT(self.outside), sp.false)


def _special(
    function: Any,
    arity: int,
    spelling: str | Callable[[], sp.Expr],
    slopes: Callable[[], Sequence[Any]] | None = None,
    **rules: Any,
) -> Special:
    """`function` is SymPy's class, or a name. `spelling` may be the name of SciPy's function."""
    operands = (x, y, z)[:arity]
    is_named = isinstance(function, str)
    formula = (sp.Function(function) if is_named else function)(*operands, evaluate=False)
    primitive = Special(
        type(formula).__name__.lower(),
        formula,
        arity,
        slopes=cache(slopes or (lambda: [formula.fdiff(arity)])),
        spelling=cache(spelling if callable(spelling) else lambda: _scipy(spelling, *operands)),
        **rules,
    )
    if not is_named:
        BY_FUNCTION[function] = primitive
    return primitive


def _series(coefficients: Sequence[sp.Expr], at: sp.Expr) -> sp.Expr:
    """By Horner's rule, in steps that SymPy leaves alone."""
    total, *others = (sp.Float(each, CONSTANT_DIGITS) for each in reversed(coefficients))
    for coefficient in others:
        total = ADD(MULTIPLY(total, at), coefficient)
    return total


def _with_spare_digits(function: Callable[..., Number]) -> Callable[..., Number]:
    """For a formula that cancels as much as its operands are large or small."""

    def evaluate(*operands: Number) -> Number:
        sizes = (abs(mpmath.mag(each)) for each in operands if each and mpmath.isfinite(each))
        with mpmath.extraprec(64 + 2 * max(sizes, default=0)):
            return function(*operands)

    return evaluate


def _is_fraction(number: sp.Expr) -> sp.Basic:
    return sp.floor(number) < number


# Inverses of the error function


def _ndtri(p: Number) -> Number:
    return mpmath.sqrt(2) * mpmath.erfinv(2 * p - 1)


_special(sp.erfinv, 1, "erfinv", outside=abs(x) > 1)
_special(
    sp.erfcinv,
    1,
    "erfcinv",
    outside=(x < 0) | (x > 2),
    exact=_with_spare_digits(lambda x: mpmath.erfinv(1 - x)),
)
NDTRI = _special(
    "ndtri",
    1,
    "ndtri",
    lambda: [sp.sqrt(2 * sp.pi) * sp.exp(result**2 / 2)],
    outside=(x < 0) | (x > 1),
    exact=_with_spare_digits(_ndtri),
)

# Exponential integrals. SymPy turns uppergamma of an integer below 1 into the second.

_not_an_order = (x < 0) | _is_fraction(x) | (x > 2**24)
_special(sp.Ei, 1, "expi", grows=True)
_special(
    sp.expint,
    2,
    "expn",
    lambda: [Select(x < 1, -result * (1 + 1 / y), -sp.expint(x - 1, y))],
    outside=_not_an_order | (y < 0),
)

# Bessel functions

for _first_kind, _name in ((sp.besselj, "jv"), (sp.besseli, "iv")):
    _special(_first_kind, 2, _name, outside=(y < 0) & _is_fraction(x), grows=_name == "iv")
for _second_kind, _name in ((sp.bessely, "yv"), (sp.besselk, "kv")):
    _special(_second_kind, 2, _name, outside=y < 0)


def _spherical(function: Any, cylindrical: Any, parity: int) -> None:
    """f(n, -x) = (-1)ⁿ⁺ᵖ f(n, x). SymPy's slope divides by x. DLMF 10.51.2 does not."""

    def exact(n: Number, at: Number) -> Number:
        if not at:
            return -mpmath.inf if parity else mpmath.mpf(n == 0)
        size = mpmath.sqrt(mpmath.pi / (2 * abs(at))) * cylindrical(n + 0.5, abs(at))
        return -size if at < 0 and (n + parity) % 2 else size

    def spelling() -> sp.Expr:
        size = _scipy(f"spherical_{function.__name__}", x, ABS(y))
        return Select((y < 0) & sp.Ne(sp.Mod(x, 2), parity), -size, size)

    def slopes() -> list[sp.Expr]:
        return [(x * primitive(ABS(x - 1), y) - (x + 1) * primitive(x + 1, y)) / (2 * x + 1)]

    primitive = _special(function, 2, spelling, slopes, outside=_not_an_order, exact=exact)


_spherical(sp.jn, mpmath.besselj, 0)
_spherical(sp.yn, mpmath.bessely, 1)


def _scaled_bessel(order: Number, at: Number) -> Number:
    return mpmath.besseli(order, at) * mpmath.exp(-abs(at)) if mpmath.isfinite(at) else 0


def _scaled_slope(order: int, neighbours: sp.Expr) -> list[sp.Expr]:
    """From the mean of the neighbouring orders, whose difference from the result cancels far out.
    There e⁻ˣ Iₙ(x) ~ Σ aₖ x⁻ᵏ/√(2πx), with aₖ = aₖ₋₁ ((2k - 1)² - 4n²)/(8k). DLMF 10.40.1."""
    terms = [1 / sp.sqrt(2 * sp.pi)]
    for k in range(1, 22):
        terms.append(terms[-1] * sp.Rational((2 * k - 1) ** 2 - 4 * order**2, 8 * k))
    differentiated = [(-(k + sp.S.Half) * a).evalf(CONSTANT_DIGITS) for k, a in enumerate(terms)]
    inverse = DIVIDE(_1, ABS(x))
    far = sp.sign(x) ** (1 - order) * _series(differentiated, inverse) * inverse**1.5
    return [Select(ABS(x) > 40, far, neighbours - sp.sign(x) * result)]


_IVE: Special = _special(
    "ive",
    2,
    "ive",
    lambda: [(_IVE(x - 1, y) + _IVE(x + 1, y)) / 2 - sp.sign(y) * result],
    exact=_scaled_bessel,
)
I0E: Special = _special(
    "i0e", 1, "i0e", lambda: _scaled_slope(0, I1E(x)), exact=lambda x: _scaled_bessel(0, x)
)
I1E: Special = _special(
    "i1e",
    1,
    "i1e",
    lambda: _scaled_slope(1, (I0E(x) + _IVE(sp.S(2), x)) / 2),
    exact=lambda x: _scaled_bessel(1, x),
)

# Quotients of gamma functions. Beyond this size, Stirling's series takes the place of differences.
_LARGE = 16


def _digamma_gap(a: sp.Expr, b: sp.Expr) -> sp.Expr:
    """ψ(a) - ψ(a + b), by ψ(x) ~ log x - 1/(2x) - Σ B₂ₖ/(2k x²ᵏ) where it cancels. DLMF 5.11.2."""
    total, ratio = ADD(a, b), DIVIDE(b, a)
    terms = [_0, *(sp.bernoulli(2 * k) / (2 * k) for k in range(1, 11))]
    rests = SUBTRACT(*(_series(terms, DIVIDE(_1, each) ** 2) for each in (total, a)))
    far = rests - log1p(ratio) - DIVIDE(ratio, total) / 2
    # For a whole b the poles cancel: ψ(x) = ψ(1 - x) - π cot πx. DLMF 5.5.4.
    is_mirrored = sp.Eq(sp.floor(b), b) & (ADD(a, _0) < 0.5) & (total < 0.5)
    near = SUBTRACT(*(sp.polygamma(0, Select(is_mirrored, 1 - x, x)) for x in (a, total)))
    return Select((ADD(a, _0) > _LARGE) & (total > _LARGE), far, near)


def _log_beta() -> sp.Expr:
    """log Γ(x) = (x - ½) log x - x + log √(2π) + δ(x) (DLMF 5.11.1), with the large terms cancelled
    by hand. SciPy's loses up to six digits where one operand is far above the other."""
    small, large = Select(x < y, x, y), Select(x < y, y, x)
    total = ADD(x, y)
    share = DIVIDE(small, total)

    def rest(at: sp.Expr) -> sp.Expr:
        terms = [sp.bernoulli(2 * k) / (2 * k * (2 * k - 1)) for k in range(1, 7)]
        return DIVIDE(_series(terms, DIVIDE(_1, at) ** 2), at)

    of_large = MULTIPLY(large - sp.S.Half, log1p(-share)) + SUBTRACT(rest(large), rest(total))
    with_small = sp.loggamma(small) + MULTIPLY(small, 1 - sp.log(total))
    with_large = MULTIPLY(small, sp.log(share)) - sp.log(DIVIDE(small, 2 * sp.pi)) / 2 + rest(small)
    far = ADD(of_large, Select(small > _LARGE, with_large, with_small))
    return Select((small > 0) & (large > _LARGE) & (total < sp.oo), far, _scipy("betaln", x, y))


BETALN = _special(
    "betaln",
    2,
    _log_beta,
    lambda: [_digamma_gap(x, y), _digamma_gap(y, x)],
    exact=_with_spare_digits(lambda a, b: mpmath.log(abs(mpmath.beta(a, b)))),
)
BETA = _special(
    sp.beta,
    2,
    lambda: Select(
        (x > _LARGE) & (y > 0) | (y > _LARGE) & (x > 0), sp.exp(BETALN(x, y)), _scipy("beta", x, y)
    ),
    lambda: [result * _digamma_gap(x, y), result * _digamma_gap(y, x)],
    exact=_with_spare_digits(mpmath.beta),
)


def _across_zeros(
    u: sp.Expr, above: sp.Expr, size: sp.Expr, growth: sp.Expr, elsewhere: sp.Expr
) -> sp.Expr:
    """The slope in u of a quotient by Γ(u), whose other `above` has no pole. Below ½ that is
    size·sin(πu)/π (DLMF 5.5.3), and log(size) has the slope growth - ψ(1 - u)."""
    rate = MULTIPLY(growth - sp.polygamma(0, 1 - u), sp.sin(sp.pi * u)) / sp.pi + sp.cos(sp.pi * u)
    return Select((ADD(u, _0) < 0.5) & (ADD(above, _0) > 0), MULTIPLY(size, rate), elsewhere)


def _rising_slopes() -> list[sp.Expr]:
    total = ADD(x, y)
    size, growth = MULTIPLY(sp.gamma(total), sp.gamma(1 - x)), sp.polygamma(0, total)
    return [_across_zeros(x, total, size, growth, -result * _digamma_gap(x, y)), result * growth]


RISING_FACTORIAL = _special(
    sp.rf,
    2,
    "poch",
    _rising_slopes,
    exact=_with_spare_digits(mpmath.rf),
)


def _binomial() -> sp.Expr:
    """SciPy has none for a negative integer n. It is (-1)ᵏ C(k - n - 1, k). DLMF 1.2.6."""
    reflected = Select(y < 0, _0, (-1) ** y * _scipy("binom", y - x - 1, y))
    return Select((x < 0) & sp.Eq(sp.floor(x), x), reflected, _scipy("binom", x, y))


def _binomial_slopes() -> list[sp.Expr]:
    """C(n, k) = Γ(n + 1)/(Γ(u) Γ(v)), with u = n - k + 1 and v = k + 1."""
    top, u, v = ADD(x, _1), ADD(SUBTRACT(x, y), _1), ADD(y, _1)
    in_n = -result * _digamma_gap(u, y)
    in_k = result * (sp.polygamma(0, u) - sp.polygamma(0, v))
    in_k = _across_zeros(v, top, BETA(top, 1 - v), sp.polygamma(0, u), in_k)
    size = BETA(top, 1 - u)
    return [
        _across_zeros(u, top, size, sp.polygamma(0, top), in_n),
        -_across_zeros(u, top, size, sp.polygamma(0, v), -in_k),
    ]


BINOMIAL = _special(
    sp.binomial,
    2,
    _binomial,
    _binomial_slopes,
    outside=(x < 0) & sp.Eq(sp.floor(x), x) & _is_fraction(y),
    exact=_with_spare_digits(lambda n, k: 0 if k < 0 and k == int(k) else mpmath.binomial(n, k)),
)

# Incomplete gamma and beta functions. SciPy's are regularised, and underflow where these do not.


def _power_and_decay(exponent: sp.Expr) -> sp.Expr:
    """yᵉ exp(-y). As a product it has derivatives at 0, and as one exponential more range."""
    joined = sp.exp(SUBTRACT(MULTIPLY(exponent, sp.log(y)), y))
    return Select(y < 1, MULTIPLY(y**exponent, sp.exp(-y)), Select(sp.Eq(y, sp.oo), _0, joined))


def _times_gamma(share: sp.Expr) -> sp.Expr:
    whole = sp.gamma(x)
    return Select(sp.Eq(whole, sp.oo), sp.exp(sp.loggamma(x) + sp.log(share)), whole * share)


def _lower_gamma() -> sp.Expr:
    """DLMF 8.5.1."""
    series = MULTIPLY(_power_and_decay(x), DIVIDE(_scipy("hyp1f1", 1, x + 1, y), x))
    return Select(y < x, series, _times_gamma(_scipy("gammainc", x, y)))


def _upper_gamma() -> sp.Expr:
    """DLMF 8.5.3 and 8.19.1."""
    share = _scipy("gammaincc", x, y)
    tail = MULTIPLY(_power_and_decay(x), _scipy("hyperu", 1, x + 1, y))
    above = Select((share < 1e-35) & (y > 2 * x + 1) & (y < sp.oo), tail, _times_gamma(share))
    return Select(x <= 0, MULTIPLY(y**x, _scipy("expn", 1 - x, y)), above)


_special(
    sp.lowergamma, 2, _lower_gamma, lambda: [_power_and_decay(x - 1)], outside=(x <= 0) | (y < 0)
)
_special(
    sp.uppergamma,
    2,
    _upper_gamma,
    lambda: [-_power_and_decay(x - 1)],
    outside=(x < 0) & (_is_fraction(x) | (x < -(2**24))) | (y < 0),
)


def _beta_density() -> list[sp.Expr]:
    product = MULTIPLY(z ** (x - 1), (1 - z) ** (y - 1)) / BETA(x, y)
    logarithm = MULTIPLY(x - 1, sp.log(z)) + MULTIPLY(y - 1, log1p(-z)) - BETALN(x, y)
    at_an_end = sp.Eq(z, 0) | sp.Eq(z, 1)
    return [Select(at_an_end, Select(sp.Eq(BETA(x, y), 0), _0, product), sp.exp(logarithm))]


BETA_DISTRIBUTION = _special(
    "betainc",
    3,
    "betainc",
    _beta_density,
    outside=(x <= 0) | (y <= 0) | (z < 0) | (z > 1),
    exact=lambda a, b, upper: mpmath.betainc(a, b, 0, upper, regularized=True),
)
"""SciPy's ``betainc``, which is regularised and starts at 0."""

# Lambert's W, which SciPy's compiled library lacks. Corless, Gonnet, Hare, Jeffrey and Knuth, On
# the Lambert W function (1996), 4.19 and 4.22; Fritsch, Shafer and Crowley, Algorithm 443 (1973).


def _lambert(branch: int) -> sp.Expr:
    distance = sp.sqrt(2 * sp.Max(ADD(MULTIPLY(sp.E, x), _1), 0))
    terms = [-1, 1, -_1 / 3, _1 * 11 / 72, -_1 * 43 / 540, _1 * 769 / 17280, -_1 * 221 / 8505]
    at_branch_point = _series(terms, -distance if branch else distance)
    if branch:
        first = sp.log(-x)
        guess = first - sp.log(-first) + DIVIDE(sp.log(-first), first)
    else:
        guess = log1p(x) * (1 - DIVIDE(log1p(log1p(x)), 2 + log1p(x)))
    w = Select(x < -0.25, at_branch_point, guess)
    for _ in range(2):  # Each step multiplies the correct digits by four.
        miss = SUBTRACT(sp.log(DIVIDE(x, w)), w)
        q = MULTIPLY(2 * ADD(w, _1), ADD(w, _1) + 2 * miss / 3)
        w = ADD(w, MULTIPLY(DIVIDE(MULTIPLY(w, miss), ADD(w, _1)), DIVIDE(q - miss, q - 2 * miss)))
    at_an_end = Select(sp.Eq(x, 0), -sp.oo if branch else x, Select(sp.Eq(x, sp.oo), x, w))
    return Select(distance < 0.01, at_branch_point, at_an_end)


LAMBERT_W = {
    0: _special(
        "lambertw",
        1,
        lambda: _lambert(0),
        lambda: [Select(x > 1, DIVIDE(result, 1 + result) / x, sp.exp(-result) / (1 + result))],
        outside=x < -1 / sp.E,
        exact=mpmath.lambertw,
    ),
    -1: _special(
        "lambertw_lower",
        1,
        lambda: _lambert(-1),
        lambda: [DIVIDE(result, 1 + result) / x],
        outside=(x < -1 / sp.E) | (x > 0),
        exact=lambda x: mpmath.lambertw(x, -1),
    ),
}
"""By branch."""
