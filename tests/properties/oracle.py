"""A scalar formula's text in mpmath, with what rounding can do to it. Nothing here is symkern's.

Three kinds of number nest. An `Interval` has the exact value, and a range for what NumPy may
compute. A `Dual` adds forward differentiation, and a `Node` reverse differentiation, both by the
textbook rules, so the derivatives get their ranges in the same way.
"""

import operator
from functools import cache, lru_cache, partial, reduce
from itertools import product
from types import SimpleNamespace

import mpmath
import numpy as np

mp = mpmath.mp.clone()
mp.prec = 160
HUGE = mp.mpf("1e700")
ALL_BITS = 1300
"""Enough to hold 1 + x for the smallest double x."""


class Undecided(Exception):
    """Rounding may choose the branch."""


class Number:
    def __neg__(self):
        return negate(self)

    def __add__(self, other):
        return add(self, other)

    def __sub__(self, other):
        return add(self, -other)

    def __rsub__(self, other):
        return add(other, -self)

    def __mul__(self, other):
        return multiply(self, other)

    def __truediv__(self, other):
        return divide(self, other)

    def __rtruediv__(self, other):
        return divide(other, self)

    def __pow__(self, other):
        return power(self, other) if isinstance(other, Number) else power_by(other)(self)

    def __rpow__(self, other):
        return power(other, self)

    def __lt__(self, other):
        return order(self, other) < 0

    def __le__(self, other):
        return order(self, other) <= 0

    def __gt__(self, other):
        return order(self, other) > 0

    def __ge__(self, other):
        return order(self, other) >= 0

    __radd__, __rmul__ = __add__, __mul__


class Interval(Number):
    """Its ends are infinite after an overflow, and NaN if NumPy may give NaN."""

    def __init__(self, exact, low, high, machine):
        self.exact, self.low, self.high, self.machine = exact, low, high, machine

    @property
    def radius(self):
        radius = abs(self.high - self.exact) + abs(self.exact - self.low)
        return radius / 2 if mp.isfinite(radius) else mp.inf


class Dual(Number):
    def __init__(self, value, tangent):
        self.value, self.tangent = value, tangent


class Node(Number):
    def __init__(self, value, parents=()):
        self.value, self.parents, self.gradient = value, parents, 0

    def pull(self, cotangent):
        """A text is a tree, so only its leaves are reached twice."""
        self.gradient = self.gradient + cotangent
        for parent, slope in self.parents:
            parent.pull(cotangent * slope)


class Machine:
    """A dtype's arithmetic. With `any_order`, the terms of a sum may be regrouped."""

    def __init__(self, dtype, any_order=False):
        info = np.finfo(dtype)
        self.eps, self.tiny, self.max = (mp.mpf(float(x)) for x in (info.eps, info.tiny, info.max))
        self.type, self.any_order = info.dtype.type, any_order

    def number(self, number):
        if isinstance(number, Number):
            return number
        exact, held = mp.mpf(number), mp.mpf(float(self.type(number)))
        return Interval(exact, min(exact, held), max(exact, held), self)

    def holds(self, number):
        return not number or (
            self.tiny <= abs(number) <= self.max and float(self.type(float(number))) == number
        )

    def rounded(self, exact, results, roundings, slack=0):
        if any(map(mp.isnan, [exact, *results])):
            return Interval(mp.nan, mp.nan, mp.nan, self)
        low, high = self._down(min(results), roundings), -self._down(-max(results), roundings)
        return Interval(exact, low - slack, high + slack, self)

    def _down(self, end, roundings):
        end = end * (1 - mp.sign(end) * roundings * self.eps)
        if abs(end) < self.tiny:
            return mp.zero if end >= 0 else -self.tiny
        return end if abs(end) <= self.max else end * mp.inf


def primitive(function, *slopes, roundings=2, special=None):
    """`slopes` take the result and the operands. `special` may replace the rule for intervals."""

    def apply(*operands):
        for kind in (Node, Dual):
            if moving := [at for at, each in enumerate(operands) if isinstance(each, kind)]:
                values = [each.value if isinstance(each, kind) else each for each in operands]
                result = apply(*values)
                pairs = [(operands[at], slopes[at](result, *values)) for at in moving]
                if kind is Node:
                    return Node(result, pairs)
                return Dual(result, reduce(add, (x.tangent * slope for x, slope in pairs)))
        machine = next((each.machine for each in operands if isinstance(each, Interval)), None)
        if machine is None:
            return real(function, *map(mp.mpf, operands))
        operands = list(map(machine.number, operands))
        return (special and special(*operands)) or enclose(function, operands, roundings)

    return apply


def real(function, *arguments):
    try:
        result = function(*arguments)
    except (ZeroDivisionError, OverflowError, ValueError):
        return mp.nan
    return mp.nan if isinstance(result, mp.mpc) else result


def enclose(function, operands, roundings, slack=0):
    """From the corners, which is enough for narrow ranges and for monotonic functions."""
    corners = list(product(*({each.low, each.high} for each in operands)))
    centre = tuple(each.exact for each in operands)
    results = {at: real(function, *at) for at in {centre, *corners}}
    # After an overflow, the exact value is not among those that NumPy may hold.
    inside = [centre] if all(x.low <= x.exact <= x.high for x in operands) else []
    ends = [results[at] for at in corners + inside]
    return operands[0].machine.rounded(results[centre], ends, roundings, slack)


def unknown(like):
    return like.machine.rounded(mp.nan, [], 0)


def arithmetic(function, *slopes):
    def special(*operands):
        machine, last = operands[0].machine, operands[-1]
        if function is operator.truediv and last.low <= 0 <= last.high:
            return unknown(last)
        if machine.any_order:
            terms = sum(abs(x.exact) for x in operands) if function is operator.add else 0
            return enclose(function, operands, 1, machine.eps * terms)
        if all(each.low == each.high == each.exact for each in operands):
            with mp.workprec(2 * ALL_BITS):
                result = real(function, *(each.exact for each in operands))
            if machine.holds(result):
                return Interval(result, result, result, machine)
        return None

    return primitive(function, *slopes, roundings=0.5, special=special)


add = arithmetic(operator.add, lambda *_: 1, lambda *_: 1)
multiply = arithmetic(operator.mul, lambda r, a, b: b, lambda r, a, b: a)
divide = arithmetic(operator.truediv, lambda r, a, b: 1 / b, lambda r, a, b: -r / b)
negate = primitive(operator.neg, lambda *_: -1, roundings=0)


def remembered(function):
    at_precision = lru_cache(256)(lambda _, x: function(x))
    return lambda x: at_precision(mp.prec, x)


def saturating(function):
    """Far beyond every dtype, mpmath would spend all memory on the digits of an exponent."""
    return remembered(lambda x: function(x * mp.inf if abs(x) > HUGE else x))


_exp = saturating(mp.exp)


def _power(x, y):
    return _exp(y * mp.log(x)) if x > 0 else mp.nan


power = primitive(_power, lambda r, x, y: y * x ** (y - 1), lambda r, x, y: r * log(x))


@cache
def power_by(n):
    def special(x):
        if x.low <= 0 <= x.high and n < 0:
            return unknown(x)
        if x.low < 0 < x.high and n % 2 == 0:
            return x.machine.rounded(x.exact**n, [mp.zero, x.low**n, x.high**n], 2)
        # An exponent that the dtype does not hold is rounded too.
        return None if x.machine.holds(n) else power(x, n)

    if n in (0, 1):
        return lambda x: x if n else 1
    return primitive(lambda x: x**n, lambda r, x: n * x ** (n - 1), special=special)


def wave(function, slope):
    def special(x):
        return None if x.radius < 0.01 else unknown(x)

    return primitive(lambda x: function(x) if abs(x) < HUGE else mp.nan, slope, special=special)


def _tanh(x):
    return mp.sign(x) if abs(x) > 1000 else mp.tanh(x)


exp = primitive(_exp, lambda r, x: r)
log = primitive(remembered(mp.log), lambda r, x: 1 / x)
sqrt = primitive(mp.sqrt, lambda r, x: 0.5 / r)
sin, cos = wave(mp.sin, lambda r, x: cos(x)), wave(mp.cos, lambda r, x: -sin(x))
tanh = primitive(_tanh, lambda r, x: 1 - r * r)
atan = primitive(mp.atan, lambda r, x: 1 / (1 + x**2))
asinh = primitive(mp.asinh, lambda r, x: 1 / sqrt(1 + x**2))
erf = primitive(saturating(mp.erf), lambda r, x: exp(-(x**2)) * (2 / mp.sqrt(mp.pi)))
erfc = primitive(saturating(mp.erfc), lambda r, x: exp(-(x**2)) * (-2 / mp.sqrt(mp.pi)))


def ends(x):
    while isinstance(x, (Node, Dual)):
        x = x.value
    return (x.low, x.exact, x.high) if isinstance(x, Interval) else (x,)


def order(a, b):
    gap = ends(a - b)
    if any(map(mp.isnan, gap)) or len(signs := set(map(mp.sign, gap))) > 1:
        raise Undecided
    return signs.pop()


def floor(x):
    if not all(abs(end) < 2**53 for end in ends(x)) or len(set(map(mp.floor, ends(x)))) > 1:
        raise Undecided
    return int(mp.floor(ends(x)[0])) + 0 * x


def magnitude(x):
    """At 0, the rule gives Abs(x)**2 a wrong second derivative, which symkern need not share."""
    if not (sign := order(x, 0)):
        raise Undecided
    return sign * x


def extremum(side, a, b):
    """Operands that tie share the derivative."""
    return {side: a, 0: a / 2 + b / 2, -side: b}[order(a, b)]


# For each stabilised spelling, the size of the terms that cancel in its second derivatives.
CANCELLING = {
    "logistic": lambda a: _exp(-abs(a)),
    "softplus": lambda a: 0,
    "log_sum_exp": lambda *_: 1,
    "mixture": lambda *_: 1,
    "log1p": lambda a: 0,
    "expm1": lambda a: 0,
    "log_erfc": lambda a: 25 * _exp(-(min(a, 0) ** 2)) + (a**4 if 0 < a < 6 else 0),
    "length": lambda *legs: 1 / mp.norm(legs),
    "squared_length": lambda *_: 1,
}


def as_one_function(kind, f, count, derivatives=0):
    """Right to a few roundings, for arguments that are right to one."""

    def exactly(*arguments):
        with mp.workprec(ALL_BITS):
            return f(*arguments)

    def slope(at):
        def df(*xs):
            result = f(*(Dual(x, int(i == at)) for i, x in enumerate(xs)))
            return result.tangent

        return lambda r, *xs: as_one_function(kind, df, count, derivatives + 1)(*xs)

    def special(*xs):
        machine = xs[0].machine
        # SymPy writes exp(x + c) as exp(c)*exp(x), whose rounding no one can undo.
        lost = machine.eps * (machine.any_order and kind == "expm1" and xs[0].radius > 0)
        xs = [machine.rounded(x.exact, [x.low, x.high], 0.5, lost) for x in xs]
        terms = real(CANCELLING[kind], *(x.exact for x in xs)) if derivatives == 2 else 0
        if kind == "mixture" and not derivatives:
            terms = 1  # Its weights are rounded.
        if kind in ("log_sum_exp", "mixture") and derivatives:
            terms += machine.eps  # Of shares that add up to 1, a negligible one may underflow.
        return enclose(exactly, xs, 2, 2 * machine.eps * terms)

    return primitive(exactly, *map(slope, range(count)), special=special)


NAMES = {
    "exp": exp,
    "log": log,
    "sqrt": sqrt,
    "sin": sin,
    "cos": cos,
    "tanh": tanh,
    "atan": atan,
    "asinh": asinh,
    "erf": erf,
    "erfc": erfc,
    "floor": floor,
    "Abs": magnitude,
    "Max": partial(extremum, 1),
    "Min": partial(extremum, -1),
    "Piecewise": lambda *pairs: next(value for value, holds in pairs if holds),
}


def evaluate(text, point, tangent, machine, stabilised=True):
    """The value, jvp, gradient and hvp as intervals, or None if rounding may choose the branch."""

    def stable(kind, f, *xs):
        return as_one_function(kind, f, len(xs))(*xs) if stabilised else f(*xs)

    def seed(number):
        """With a rounding, since the terms of a derivative may be added in any order."""
        return machine.rounded(mp.mpf(number), [mp.mpf(number)], 0.5)

    def parts(number):
        pair = (number.value, number.tangent) if isinstance(number, Dual) else (number, 0)
        return list(map(machine.number, pair))

    # A branch may be a constant, which must not go on in Python's arithmetic.
    branching = ("floor", "Max", "Min", "Piecewise")
    names = NAMES | {f: lambda *xs, f=f: machine.number(NAMES[f](*xs)) for f in branching}
    x, y = (Node(Dual(machine.number(a), seed(b))) for a, b in zip(point, tangent, strict=True))
    try:
        result = eval(text, names | {"stable": stable, "x": x, "y": y})
    except Undecided:
        return None
    if isinstance(result, Node):
        result.pull(seed(1))
        result = result.value
    (value, jvp), (g_x, h_x), (g_y, h_y) = map(parts, (result, x.gradient, y.gradient))
    return SimpleNamespace(value=[value], jvp=[jvp], vjp=[g_x, g_y], hvp=[h_x, h_y])
