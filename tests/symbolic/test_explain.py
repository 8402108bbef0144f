"""``op.explain``. The ops have many outputs, since each op takes seconds to compile."""

import json
import pickle
import tracemalloc
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import sympy as sp
from support import running_product

import symkern as sk
from symkern import _explaining
from symkern import symbolic as sy
from symkern.codegen.generator import generate
from symkern.symbolic.definitions.definition import blueprint_of

MODES = ("forward", "jvp", "vjp", "hvp")


def helper(value):
    return sp.acos(value)


@sk.define("(),(),(),()->(),(),(),()", outputs=("p", "q", "r", "s"), modes=MODES)
def scalars(a, b, c, d, *, gain=1.0):
    skipped = sp.log(-c - 5)
    harmless = sp.exp(-1 / (d - 7) ** 2)
    angle = helper(d / 10)
    logarithm = sp.log(a - 1)
    root = sp.sqrt(b)
    growth = sp.exp(gain * c)
    partial = sp.Piecewise((c, c > -3))
    chosen = sy.where(c < -6, skipped, growth)
    return harmless + 3 * logarithm, root * angle, chosen, partial + abs(c - 2) ** 1.5


@sk.define("(n,n),(n,n),(n)->(n),(),(n,n)", outputs=("y", "last", "L"), dtypes=["float64"])
def matrices(A, X, v):
    logarithms = v.applyfunc(sp.log)
    y = sy.solve(A, v)
    L = sy.cholesky(X)
    return y, sy.sum(logarithms[1:]), L


compiled = cache(sk.compile)


def at(**changes):
    return tuple(({"a": 2.0, "b": 1.0, "c": 1.0, "d": 1.0} | changes).values())


def source_of(text):
    """The line that the text ends with, which is checked against the file and number it gives."""
    *_, place, line = text.splitlines()
    assert place.startswith(f'File "{__file__}", line ')
    lines = Path(__file__).read_text("utf-8").splitlines()
    assert lines[int(place.split()[-1]) - 1].strip() == line.strip()
    return line.strip()


@pytest.mark.parametrize("mode", [*MODES, "jacobian"])
def test_finite_results_need_no_explanation(mode):
    assert compiled(scalars).explain(*at(a=[2, 3]), mode=mode) is None
    assert compiled(scalars).explain(*at(a=[]), mode=mode) is None


def test_the_item_of_the_warning_follows_one_that_is_quietly_bad():
    inputs = at(a=[2, np.nan, 1, 0])
    with pytest.warns(RuntimeWarning, match="first at item 3"):
        compiled(scalars)(*inputs)
    quiet, reported = compiled(scalars).explain(*inputs).split("\n\n")
    assert "item 1" in quiet and "stems from an input" in quiet
    assert "item 3" in reported and source_of(reported) == "logarithm = sp.log(a - 1)"


def test_the_first_item_the_step_its_operands_and_its_line():
    text = compiled(scalars).explain(*at(a=[2, 3, 0.5, 0], b=[1, 1, 1, -1]))
    assert text.splitlines()[:5] == [
        "scalars: p of item 2 is not finite.",
        "It stems from this step, where log_total is nan, because it is outside its domain:",
        "    log_total = log(total)",
        "with",
        "    total = -0.5",
    ]
    assert source_of(text) == "logarithm = sp.log(a - 1)"


def test_an_item_of_a_batch_with_two_axes_in_a_later_part(monkeypatch):
    monkeypatch.setattr(_explaining, "_ENTRIES_AT_ONCE", 20)
    a = np.full((5, 4), 2.0)
    a[3, 1:] = 1
    text = compiled(scalars).explain(*at(a=a))
    assert "p of item (3, 1) is" in text and "is -inf, because it is at a pole" in text


@pytest.mark.parametrize("mode", ["jvp", "vjp", "hvp", "jacobian"])
def test_equal_eigenvalues_are_named(mode):
    assert "because two eigenvalues are equal" in sk.ops.eigh.explain(np.eye(3), mode=mode)


@pytest.mark.parametrize(
    ("changes", "line"),
    [
        ({"a": 0, "d": 7}, "logarithm = sp.log(a - 1)"),  # The earlier 1/0 ends as exp(-∞) = 0.
        ({"c": 800}, "growth = sp.exp(gain * c)"),  # The earlier NaN is in the other branch.
        ({"d": 11}, "return sp.acos(value)"),
        ({"b": -1, "d": 11}, "return sp.acos(value)"),
        ({"c": -4}, "partial = sp.Piecewise((c, c > -3))"),
    ],
)
def test_the_step_is_the_first_that_reaches_the_result(changes, line):
    assert source_of(compiled(scalars).explain(*at(**changes))) == line


def test_overflow_depends_on_the_dtype_and_the_parameters():
    op = compiled(scalars)
    assert op.explain(*at(c=50), gain=2) is None
    text = op.explain(*np.float32(at(c=50)), gain=2)
    assert "r is not finite" in text and "overflows float32" in text and "= 100." in text


def test_a_non_finite_input_or_parameter_is_named():
    op = compiled(scalars)
    assert op.explain(*at(b=np.inf)).endswith("an input: b is inf in float64.")
    assert op.explain(*at(), gain=np.nan).endswith("an input: gain is nan in float64.")
    assert op.explain(*np.float32(at()), gain=1e300).endswith("gain is inf in float32.")
    text = compiled(matrices).explain([[1, 0], [np.nan, 1]], np.eye(2), [1, 1])
    assert text.endswith("an input: A[1, 0] is nan in float64.")


@pytest.mark.parametrize(
    ("mode", "result"),
    [
        ("jvp", "the derivative of q"),
        ("jacobian", "the derivative of q"),
        ("vjp", "the gradient in b"),
        ("hvp", "the hvp in b"),
    ],
)
def test_a_derivative_at_a_finite_value(mode, result):
    op, inputs = compiled(scalars), at(b=[1, 0])
    assert op.explain(*inputs) is None
    text = op.explain(*inputs, mode=mode)
    assert f"{result} of item 1 is" in text and "in the derivative of sqrt" in text
    assert source_of(text) == "root = sp.sqrt(b)"
    assert op.explain(*inputs, mode=mode, wrt=["a", "c"]) is None


def test_a_second_derivative_alone():
    assert compiled(scalars).explain(*at(c=2), mode="vjp") is None
    text = compiled(scalars).explain(*at(c=2), mode="hvp")
    assert "the hvp in c" in text and "derivative of power" in text


def test_a_shared_input_has_a_gradient_for_each_item():
    text = compiled(scalars).explain(*at(a=[2, 2, 1]), mode="vjp")
    assert "the gradient in a of item 2" in text


def test_a_hessian_and_complex_values():
    @sk.define("()->()", dtypes=["float64", "complex128"], modes=MODES)
    def power(z):
        return z**1.5 + 1 / (z**2 + 1)

    op = sk.compile(power)
    assert op.explain([1, 2], mode="hessian") is None
    assert "the Hessian of item 1" in op.explain([1, 0], mode="hessian")
    assert op.explain(-4 + 0j) is None
    text = op.explain([2j, 1j])
    assert "output of item 1" in text and "total = 0.+0.j" in text


def test_failed_factorizations():
    op, good, v = compiled(matrices), np.eye(2), [1, 2]
    text = op.explain([good, [[1, 2], [2, 4]]], good, v)
    assert "y of item 1" in text and "the matrix is singular" in text
    assert "A = [[1., 2.],\n         [2., 4.]]\n    v = [1., 2.]" in text
    assert source_of(text) == "y = sy.solve(A, v)"
    text = op.explain(good, [[1, 2], [2, 1]], v)
    assert "not positive definite" in text and source_of(text) == "L = sy.cholesky(X)"


def test_an_entry_that_is_never_read_is_not_blamed():
    op, good = compiled(matrices), np.eye(3)
    assert op.explain(good, good, [-1, 1, 1]) is None
    assert "log_entry[2] is -inf" in op.explain(good, good, [-1, 1, 0])


@pytest.mark.parametrize(
    ("name", "matrix", "cause"),
    [
        ("logeig", [[1, 0], [0, -1]], "eigenvalues = [-1.,  1.]"),
        ("logeig", [[1, 0], [0, 0]], "eigenvalues = [0., 1.]"),
        ("inv", [[1, 1], [1, 1]], "the matrix is singular"),
        ("expm", [[800, 0], [0, 1]], "overflows float64"),
    ],
)
def test_built_in_ops(name, matrix, cause):
    text = sk.ops.get(name).explain(matrix)
    assert cause in text and text.endswith("Its line of source is not known.")


def test_the_derivative_of_a_matrix_function_is_one_step():
    text = sk.ops.logeig.explain([[1, 0], [0, -1]], mode="vjp")
    assert "outside its domain" in text and "= spectral_derivative(Lambda(λ, log(λ))" in text


def test_a_stored_op_has_no_source():
    op = compiled(scalars)
    stored = pickle.dumps(op)
    assert b"test_explain" not in stored
    assert "test_explain" not in Path(op._folder, "manifest.json").read_text("utf-8")
    found, expected = (each.explain(*at(a=0)).splitlines() for each in (pickle.loads(stored), op))
    assert found == [*expected[:-2], "Its line of source is not known."]


def test_the_place_of_a_definition_changes_nothing_that_is_built():
    one = sk.define("()->()", name="f")(lambda x: sp.log(x))
    other = sk.define("()->()", name="f")(lambda x: sp.log(x))  # Another line.
    places = [each.program().statements[0].target.origin.place for each in (one, other)]
    assert all(places) and places[0] != places[1]
    one, other = blueprint_of(one), blueprint_of(other)
    options = one.options
    assert json.dumps(one.recipe(options).to_json()) == json.dumps(other.recipe(options).to_json())
    assert list(generate(one, options)) == list(generate(other, options))


def test_lines_inside_another_definition_and_a_rule():
    @sk.define("()->()")
    def inner(x):
        return sp.log(x)

    @inner.defjvp
    def _(x, dx):
        return dx / (x - 2)

    @sk.define("(),(1,1)->(),(1,1)", dtypes=["float64"])
    def outer(x, X):
        root = sk.ops.sqrtm.definition(X)
        return inner(x), root

    op = sk.compile(outer)
    assert source_of(op.explain(-1, [[1]])) == "return sp.log(x)"
    assert source_of(op.explain(2, [[1]], mode="vjp")) == "return dx / (x - 2)"
    assert source_of(op.explain(1, [[-1]])) == "root = sk.ops.sqrtm.definition(X)"


def test_a_scan_names_the_item_and_the_step():
    text = running_product().explain(1.0, [[1, 2], [1e200, 1e200]])
    assert "of item 1 is not finite" in text and "step 1 of a loop" in text


def test_bad_arguments():
    op = compiled(matrices)
    with pytest.raises(sk.ParamError, match="unknown mode 'reverse'"):
        op.explain([[1]], [[1]], [1], mode="reverse")
    with pytest.raises(sk.ShapeError, match="expected 3 inputs"):
        op.explain([[1]])
    with pytest.raises(sk.BuildError, match="hvp"):
        op.explain([[1]], [[1]], [1], mode="hvp")


def test_a_batch_is_cast_a_part_at_a_time():
    many = np.broadcast_to(np.float32(0), (50_000_000, 1, 1))
    tracemalloc.start()
    try:
        assert "item 0" in sk.ops.solve.explain(many, np.ones((1, 1)))
        assert tracemalloc.get_traced_memory()[1] < 8 * len(many) / 2
    finally:
        tracemalloc.stop()
