"""``sk.verify(op, reference=f)``."""

from functools import cache

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import sympy as sp
from support import compile64, mixed, running_product, several

import symkern as sk
from symkern import symbolic as sy
from symkern._verification.differences import derivatives


def several_in_numpy(x, s, weights, *, gain):
    return gain * np.log(s) * x, x @ (weights * x), x.sum()


def mixed_in_numpy(A, x, t, data, *, gain):
    y = gain * scipy.linalg.expm(A * t) @ x
    return y, np.linalg.norm(y - data) ** 2, max(t, 0)


def failed_modes(report):
    assert all(row.ok for row in (*report.rows, *report.symbolic))
    return {row.mode for row in report.failures}


@pytest.mark.parametrize(("op", "f"), [(several, several_in_numpy), (mixed, mixed_in_numpy)])
def test_every_kernel_and_mode_is_compared(op, f):
    report = sk.verify(op(), reference=f)
    report.raise_on_failure()
    assert [row[:4] for row in report.reference] == [
        (*row[:3], f"{row.kernel}, against the reference") for row in report.rows
    ]
    limits = {"forward": 1e-11, "jvp": 1e-7, "vjp": 1e-7, "hvp": 1e-4}
    assert all(x.tolerance < limits[x.mode] for x in report.reference if x.dtype != "float32")
    assert "against the reference" in str(report)
    assert len(report.to_json()["reference"]) == len(report.rows)


@cache
def logistic():
    return sk.compile(
        sk.define("()->()", name="logistic")(lambda x: 1 / (1 + sp.exp(-x))),
        modes=["jvp", "vjp", "hvp"],
    )


def test_a_wrong_formula_is_caught_only_with_a_reference():
    assert sk.verify(logistic()).ok and sk.verify(logistic(), reference=scipy.special.expit).ok
    report = sk.verify(logistic(), reference=lambda x: scipy.special.expit(1.001 * x))
    assert report.failures == list(report.reference)
    assert failed_modes(report) == {"forward", "jvp", "vjp", "hvp"}
    with pytest.raises(sk.VerificationError, match="against the reference"):
        report.raise_on_failure()


def test_a_small_difference_shows_in_double_precision():
    report = sk.verify(logistic(), reference=lambda x: scipy.special.expit(x) + 1e-10)
    assert {(row.dtype, row.mode) for row in report.failures} == {("float64", "forward")}


@pytest.mark.parametrize(
    ("wrong", "modes"),
    [
        (lambda y, energy, total, gain: (y, energy, total + 1), {"forward"}),
        (lambda y, energy, total, gain: (y, -energy, total), {"forward", "jvp", "vjp"}),
        (lambda y, energy, total, gain: (2 * y / gain, energy, total), {"forward", "jvp", "vjp"}),
    ],
    ids=["auxiliary", "second output", "parameter"],
)
def test_each_part_counts(wrong, modes):
    def f(*inputs, gain):
        return wrong(*several_in_numpy(*inputs, gain=gain), gain)

    assert failed_modes(sk.verify(several(), reference=f)) == modes


def test_a_missing_conjugate_shows_in_complex_dtypes():
    def f(A, x, t, data, *, gain):
        y, _, largest = mixed_in_numpy(A, x, t, data, gain=gain)
        return y, (y - data) @ (y - data), largest

    assert {row.dtype for row in sk.verify(mixed(), reference=f).failures} == {"complex128"}


def test_a_wrong_rule_is_caught():
    cube = sk.define("()->()", name="cube")(lambda x: x**3)
    cube.defjvp(lambda x, dx: 3.000001 * x**2 * dx)
    report = sk.verify(compile64(cube), reference=lambda x: x**3)
    assert {row.mode for row in report.reference if not row.ok} == {"jvp", "vjp"}


def test_given_points_are_compared():
    def f(x):
        return scipy.special.expit(x) if x < 20 else 0.5

    assert sk.verify(logistic(), reference=f, at=[([-750.0, -30, 0, 1e-200, 15],)]).ok
    assert failed_modes(sk.verify(logistic(), reference=f, at=[([0.0, 30.0],)])) >= {"forward"}


def test_nan_is_no_agreement():
    assert failed_modes(sk.verify(logistic(), reference=lambda x: np.nan)) == {"forward"}
    assert not sk.verify(logistic(), reference=scipy.special.expit, at=[(np.nan,)]).ok


def test_kinks_jumps_and_edges_are_no_failures():
    @sk.define("()->(),(),()")
    def rough(x):
        return sp.Piecewise((x, x > 1), (1, True)), sp.floor(x), sp.sqrt(x)

    def f(x, slip=0.0):
        return max(x, 1), np.floor(x - slip), np.sqrt(x)

    op, at = sk.compile(rough, dtypes=["float64"], modes=["jvp", "hvp"]), [([1.0, 1e-9, 13.0],)]
    sk.verify(op, reference=f, at=at).raise_on_failure()
    assert failed_modes(sk.verify(op, reference=lambda x: f(x, 1e-9), at=at)) == {"forward"}


def test_a_declared_symmetric_input_moves_symmetrically():
    """NumPy reads one triangle, and the op the symmetric part."""
    report = sk.verify(sk.ops.cholesky, reference=np.linalg.cholesky, sizes=[{"n": 3}])
    assert report.ok and {row.mode for row in report.reference} == set(sk.ops.cholesky.modes)


def test_a_stopped_gradient_leaves_the_values():
    op = compile64(sk.define("()->()", name="held")(lambda x: x * sy.stop_gradient(x)))
    report = sk.verify(op, reference=np.square)
    assert report.ok and {row.mode for row in report.reference} == {"forward"}


def test_a_stabilised_spelling_keeps_its_derivatives():
    @sk.define("(3)->()")
    def log_sum_exp(x):
        return sp.log(sum(sp.exp(each) for each in x))

    op, at = compile64(log_sum_exp), [([100.0, 101, 99],)]
    report = sk.verify(op, reference=scipy.special.logsumexp, at=at)
    assert report.ok and len(report.reference) == len(report.rows)


def product_in_numpy(p, x):
    products = p * np.cumprod([1, *x])
    return products[-1], np.sin(products[:-1])


@pytest.mark.parametrize("at", [[], [(2.0, 3.0)], [(np.ones(3), np.linspace([1] * 3, 0.5, 7).T)]])
def test_a_scan_is_compared_as_a_whole(at):
    report = sk.verify(running_product(), reference=product_in_numpy, at=at)
    assert report.ok and len(report.reference) == len(report.rows)
    backwards = sk.verify(running_product(), reference=lambda p, x: product_in_numpy(p, x[::-1]))
    assert failed_modes(backwards) == {"forward", "jvp", "vjp", "hvp"}


def test_a_scan_with_a_nondiff_carry():
    step = sk.define("(),()->(),()", name="times", nondiff=["p"], dtypes=["float64"])(
        lambda p, x: (p * x, sp.sin(p * x))
    )

    def f(p, x):
        return p * x.prod(), np.sin(p * x.cumprod())

    report = sk.verify(sk.scan(step, carry="p", sequence="x"), reference=f)
    assert report.ok and len(report.reference) == len(report.rows)


def test_a_reference_may_write_to_its_inputs():
    def f(x, s, weights, *, gain):
        results = several_in_numpy(x, s, weights, gain=gain)
        x[:] = 0
        return results

    assert sk.verify(several(), reference=f).ok


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (np.ones(3), sk.ParamError, "must be a function of one item, got ndarray"),
        (lambda x, s, weights: x, sk.VerificationError, r"raised TypeError.*s of shape \(\).*gain"),
        (lambda x, s, w, gain: x, sk.ShapeError, "a tuple of 3 outputs, got ndarray"),
        (lambda x, s, w, gain: (x, s), sk.ShapeError, "a tuple of 3 outputs, got 2"),
        (lambda x, s, w, gain: (x, x, s), sk.ShapeError, r"energy with shape \(\), got \(\d+,\)"),
        (lambda x, s, w, gain: ([x, s], s, s), sk.ShapeError, "unlike shapes"),
        (lambda x, s, w, gain: (x, s, None), sk.DTypeError, "total .* got NoneType"),
    ],
)
def test_bad_references(f, error, message):
    with pytest.raises(error, match=f"several: .*{message}"):
        sk.verify(several(), reference=f)


@pytest.mark.parametrize(
    ("f", "slope", "bend", "accuracy"),
    [
        (lambda h: np.exp(1 + h), np.e, np.e, 1e-9),
        (lambda h: np.exp(-((300 * h - 1) ** 2)), 600 / np.e, 180_000 / np.e, 1e-8),
        (lambda h: np.sin(1 + 1000 * h), 1000 * np.cos(1), -1e6 * np.sin(1), 1e-8),
        (lambda h: np.log(1e-3 + h), 1e3, -1e6, 1e-8),
        (lambda h: (1e7 + np.exp(1 + h)) - 1e7, np.e, np.e, 1e-4),
    ],
    ids=["smooth", "narrow peak", "fast wave", "near an edge", "cancelling"],
)
def test_differences_know_their_error(f, slope, bend, accuracy):
    with np.errstate(all="ignore"):
        first, second = derivatives(lambda h: np.array([f(h)]), 1.0, 1000.0, 2.0**-52)
    assert abs(first.value - slope) <= first.error <= accuracy * abs(slope)
    assert abs(second.value - bend) <= second.error <= 1000 * accuracy * abs(bend)
