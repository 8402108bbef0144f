"""Random scalar formulas, each one text that symkern and mpmath both run.

A result must be as accurate as NumPy's is bound to be on that text, up to a few roundings.
``stable(kind, f, *arguments)`` is just ``f(*arguments)`` to symkern. It tells the oracle to expect
the accuracy of a single function, also where the spelling overflows or cancels.

Compiling takes seconds, so an op holds many formulas and a failure is not shrunk.
"""

import random
import warnings

import numpy as np
import sympy as sp
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from properties import oracle

import symkern as sk

FORMULAS_IN_AN_OP, POINTS = 16, 8
ALLOWANCE = 4
"""The multiple of the text's own error bound that counts as a few roundings."""
DTYPES = ("float64", "float32")
TANGENT = (0.75, -1.25)
MODES = ("value", "jvp", "vjp", "hvp")

# a, b and c stand for subformulas, k for a constant and n for an exponent.
ARITHMETIC = [
    *("{a} + {b}", "{a} - {b}", "{a} * {b}", "{a} / {b}", "-{a}", "{a} + {k}", "{k} - {a}"),
    *("{k} * {a}", "{a} / {k}", "{k} / {a}", "{a}**{n}", "({a} / {b})**{n}", "{a}**{b}", "2**{a}"),
]
FUNCTIONS = [
    *(f"{name}({{a}})" for name in ("exp", "log", "sqrt", "sin", "cos", "tanh")),
    *(f"{name}({{a}})" for name in ("atan", "asinh", "erf", "erfc", "Abs")),
    *("exp(-{a})", "exp({a}) * exp({b})", "exp({a})**{n}", "erfc(-{a})", "sqrt({a} * {b})"),
    *("Max({a}, {b})", "Min({a}, {k})", "Max({a}, 0)", "floor({a})", "floor(({a} - 1) / 3)"),
    "Piecewise(({a}, {b} > {k}), ({c}, True))",
    "Piecewise(({a}, x <= y), ({k}, {b} < 0), ({c}, True))",
]
SPELLINGS = [
    ("logistic", "a: 1 / (1 + exp(-a))"),
    ("logistic", "a: exp(a) / (1 + exp(a))"),
    ("logistic", "a: 2.5 / (exp(a) + 1)"),
    ("logistic", "a: (1 + exp(-a))**-1"),
    ("softplus", "a: log(1 + exp(a))"),
    ("softplus", "a: log(exp(-a) + 1)"),
    ("softplus", "a: log(1 / (1 + exp(-a)))"),
    ("log_sum_exp", "a, b: log(exp(a) + exp(b))"),
    ("mixture", "a, b: log(0.3 * exp(a) + 0.7 * exp(b))"),
    ("log_sum_exp", "a, b: log(exp(a) + exp(b) + 1)"),
    ("log1p", "a: log(1 + a)"),
    ("log1p", "a: log(1 - a)"),
    ("expm1", "a: exp(a) - 1"),
    ("expm1", "a: 1 - exp(-a)"),
    ("log_erfc", "a: log(erfc(a))"),
    ("log_erfc", "a: log(erfc(a) / 2)"),
    ("length", "a, b: sqrt(a**2 + b**2)"),
    ("length", "a, b: (a * a + b * b)**0.5"),
    ("squared_length", "a, b: sqrt(a**2 + b**2)**2"),
]
CONSTANTS = [1, 2, 3, 10, 0.5, 0.72, 0.3, 1e-3, 2.5, -1.7, 123.456]
EXPONENTS = [2, 2, 3, 6, -1, -2, 0.5, 1.5, -0.5, 0.3]
CENTRES = [1, 300, 1000, 2010, 273.15]
EXTREMES = {
    "float64": [1e-300, 1e-170, 1e-20, 1e-9, 9, 30, 40, 400, 720, 750, 1e5, 1e20, 1e170],
    "float32": [1e-30, 1e-20, 3.8e-10, 1e-5, 6, 12, 20, 50, 90, 110, 1e5, 3e19, 1e30],
}


class Formula:
    """A random text in x and y, with the places where it is worth a look."""

    def __init__(self, rng, spelled):
        self.rng, self.centres = rng, {"x": [0], "y": [0]}
        self.text = self.spelling(0) if spelled else self.draw(3)

    def leaf(self, name):
        if self.rng.random() < 0.7:
            return name
        self.centres[name].append(centre := self.rng.choice(CENTRES))
        return f"({self.rng.choice(CONSTANTS)} * ({name} - {centre}))"

    def spelling(self, depth):
        kind, function = self.rng.choice(SPELLINGS)
        names = "xy"[: function.partition(":")[0].count(",") + 1]
        arguments = [self.draw(depth) if depth else self.leaf(name) for name in names]
        return f"stable({kind!r}, lambda {function}, {', '.join(arguments)})"

    def draw(self, depth):
        rng = self.rng
        if depth <= 0:
            return self.leaf(rng.choice("xy"))
        if rng.random() < 0.1:
            return self.spelling(depth - 1)
        form = rng.choice(rng.choice([ARITHMETIC, FUNCTIONS]))
        parts = {
            each: self.draw(depth - rng.choice([1, 1, 2]))
            for each in "abc"
            if f"{{{each}}}" in form
        }
        return f"({form.format(k=f'({rng.choice(CONSTANTS)})', n=rng.choice(EXPONENTS), **parts)})"

    def point(self, dtype, extreme):
        rng = self.rng

        def coordinate(name):
            centre, choice = rng.choice(self.centres[name][-2:]), rng.random()
            if extreme and choice < 0.75:
                return rng.choice([-1, 1]) * rng.choice(EXTREMES[dtype]) * rng.uniform(1, 1.05)
            return centre + (rng.randint(-3, 13) if choice > 0.8 else rng.gauss(0.5, 1.5))

        return tuple(float(np.dtype(dtype).type(coordinate(name))) for name in "xy")


def in_sympy(text, x, y):
    names = {name: getattr(sp, name) for name in oracle.NAMES}
    return eval(text, names | {"x": x, "y": y, "stable": lambda kind, f, *xs: f(*xs)})


def by_define(text):
    return sk.define("(),()->()", name="formula")(lambda x, y: in_sympy(text, x, y))


def by_from_sympy(text):
    symbols = sp.symbols("x y", real=True)
    return sk.from_sympy("formula", symbols, in_sympy(text, *symbols))


def quiet_point(formula):
    """One where nothing is near going wrong, or None if the formula seems to have none."""
    for _ in range(12):
        point = formula.point("float32", extreme=False)
        bounds = oracle.evaluate(
            formula.text, point, TANGENT, oracle.Machine("float32", True), False
        )
        if bounds and all(x.radius < 1e3 for each in vars(bounds).values() for x in each):
            return point
    return None


def run(op, quiet, at, point, dtype):
    """Each mode's results for one formula, and whether it reported a bad item.

    A bad item is NaN in all its outputs, so the other formulas stay at their quiet points.
    """
    inputs = np.array(quiet, dtype).T.copy()
    inputs[:, at] = point
    unit = np.eye(len(quiet), dtype=dtype)[at]
    inputs, tangents = tuple(inputs), [each * unit for each in TANGENT]
    calls = {
        "value": lambda: [op(*inputs)],
        "jvp": lambda: [op.jvp(inputs, tangents)[1]],
        "vjp": lambda: op.vjp(inputs, unit),
        "hvp": lambda: op.hvp(inputs, tangents, unit),
    }
    results = {}
    for mode, call in calls.items():
        with warnings.catch_warnings(record=True, action="always") as reports:
            results[mode] = [float(each[at]) for each in call()], bool(reports)
    return results


def tolerance(bound):
    machine = bound.machine
    return ALLOWANCE * (bound.radius + machine.eps * abs(bound.exact)) + machine.tiny


def is_decided(bounds):
    return bounds is not None and bounds.value[0].radius < oracle.mp.inf


def faults_at(results, bounds):
    for mode, (found, reported) in results.items():
        if np.isnan(found).any() and not reported:
            yield f"{mode} is {found}, and not reported"
        if not is_decided(bounds):
            continue
        expected = getattr(bounds, mode)
        # Where one entry fails in NumPy too, the item may be bad as a whole.
        if reported and any(each.radius == oracle.mp.inf for each in expected):
            continue
        for value, bound in zip(found, expected, strict=True):
            if bound.radius < oracle.mp.inf and not abs(value - bound.exact) <= tolerance(bound):
                right, allowed = float(bound.exact), float(tolerance(bound))
                yield f"{mode} is {value!r}, expected {right!r} ± {allowed:.1e}"


def faults_of(formulas, quiet):
    """What is wrong, and the share of the points at which the oracle had a value to demand."""
    routes = (by_define, by_from_sympy)
    parts = [route(formula.text) for formula in formulas for route in routes]
    quiet = [point for point in quiet for _ in routes]

    @sk.define("({0}),({0})->({0})".format(len(parts)), modes=["jvp", "vjp", "hvp"])
    def together(x, y):
        return sp.Matrix([part(x[at], y[at]) for at, part in enumerate(parts)])

    op, faults, decided = sk.compile(together), [], []
    for index, formula in enumerate(formulas):
        text = formula.text
        for dtype, number in ((dtype, number) for dtype in DTYPES for number in range(POINTS)):
            point = formula.point(dtype, extreme=number % 2)
            bounds = oracle.evaluate(text, point, TANGENT, oracle.Machine(dtype))
            decided.append(is_decided(bounds))
            for at, route in enumerate(routes, len(routes) * index):
                results = run(op, quiet, at, point, dtype)
                found = list(faults_at(results, bounds))
                if found and route is by_from_sympy:
                    # SymPy has forgotten the order of sums, and merged a spelling's with others.
                    machine, whole = oracle.Machine(dtype, True), text.startswith("stable")
                    wider = oracle.evaluate(text, point, TANGENT, machine, whole)
                    found = list(faults_at(results, wider))
                faults += [f"{text} {route.__name__} at {point} in {dtype}: {x}" for x in found[:1]]
    return faults, np.mean(decided)


def draw_formulas(seed):
    rng, formulas, quiet = random.Random(seed), [], []
    while len(formulas) < FORMULAS_IN_AN_OP:
        formula = Formula(rng, spelled=len(formulas) % 3 == 0)
        if point := quiet_point(formula):
            formulas.append(formula)
            quiet.append(point)
    return formulas, quiet


@settings(
    max_examples=max(1, settings().max_examples // 400),
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(seed=st.integers(0, 2**32))
def test_scalar_formulas_are_as_accurate_as_their_text(seed):
    faults, decided = faults_of(*draw_formulas(seed))
    assert not faults, "\n".join(faults)
    assert decided > 0.5
