"""Generated code is read by people."""

import ast
import os
import re
from pathlib import Path

import pytest
import sympy as sp
from hypothesis import given
from hypothesis import strategies as st

import symkern as sk
from symkern import symbolic as sy
from symkern.codegen.emit.modules import emit_libraries
from symkern.codegen.generator import generate
from symkern.codegen.tree import nodes
from symkern.codegen.tree.passes import finished
from symkern.codegen.tree.printer import WIDTH, print_function
from symkern.symbolic.definitions.definition import blueprint_of

GOLDEN = Path(__file__).with_name("golden")


def modules_of(signature, function, **options):
    blueprint = blueprint_of(sk.define(signature, name="example", **options)(function))
    return generate(blueprint, blueprint.options)


@pytest.mark.parametrize(
    ("name", "signature", "function"),
    [
        ("propagate", "(2,2),(2),()->(2)", lambda A, x, t: sy.expm(A * t) * x),
        ("whiten", "(3,3)->(3,3)", lambda S: sy.cholesky(S)),
    ],
)
def test_golden_files(name, signature, function):
    """After a deliberate change, run with UPDATE_GOLDEN=1 and review the difference."""
    modes = ["forward"] if name == "whiten" else ["forward", "jvp", "vjp"]
    source, path = modules_of(signature, function, modes=modes)[0].source, GOLDEN / f"{name}.pyx"
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text(source, encoding="utf-8")
    assert source == path.read_text(encoding="utf-8")


def long_formula(x, y):
    for _ in range(12):
        x = sp.Piecewise((sp.log(x) * y, (x > 1) & (y < 2)), (sp.Max(x, y, x * y, 3), True))
    return x


def many_routines(A, t):
    S = A * A.T
    spectrum = sy.spectral(lambda x: sp.exp(t * x) / sp.sqrt(1 + x), S)
    return sy.solve(sy.expm(A) + spectrum, sy.cholesky(S)) * A.det() * sy.eigh(S)[0][0]


@pytest.mark.parametrize(
    ("signature", "function", "options"),
    [
        ("(),()->()", long_formula, {}),
        ("(n,n),()->(n,n)", many_routines, {"sizes": [{"n": 3}], "modes": ["vjp", "hvp"]}),
    ],
)
def test_lines_are_short_and_conditions_have_names(signature, function, options):
    modules = modules_of(signature, function, **options)
    for code in (*modules, *emit_libraries(modules)):
        assert [line for line in code.source.splitlines() if len(line) > WIDTH] == []
        assert not re.findall(r"\b(?:condition|needed)_\d+", code.source)


def test_a_condition_is_named_for_what_it_tests():
    def choice(x, limit):
        return sp.Piecewise((sp.exp(x), x < 0), (sp.sin(x), x <= limit), (x, True))

    source = modules_of("(),()->()", choice)[0].source
    assert re.search(r"x_negative(\[0\])? = less\(x, splat\(0.0\)\)", source)
    assert re.search(r"x_at_most_limit(\[0\])? = less_equal\(x, limit\)", source)


def test_a_shared_routine_is_in_one_library_and_in_no_module():
    modules = [
        *modules_of("(n,n)->(n)", lambda X: sy.eigh(X)[0]),
        *modules_of("(n,n)->(n,n)", lambda X: sy.spectral(sp.log, X), sizes=[{"n": 3}]),
    ]
    in_lanes = [x for x in (*modules, *emit_libraries(modules)) if x.target.in_lanes]
    homes = [x.name for x in in_lanes if re.search(r"cdef (public )?void _eigh\(", x.source)]
    assert homes == ["hermitian_routines_real_lanes"]


def _pairs(children):
    """Each is a tree, and the same in Python with every bracket written."""

    def infix(operator, a, b):
        return nodes.infix(a[0], operator, b[0]), f"({a[1]} {operator} {b[1]})"

    def conditional(a, b, c):
        return nodes.Conditional(a[0], b[0], c[0]), f"({b[1]} if {a[1]} else {c[1]})"

    return st.one_of(
        st.builds(infix, st.sampled_from("+-*/|&"), children, children),
        st.builds(conditional, children, children, children),
        st.builds(lambda a: (nodes.Prefix("-", a[0]), f"(-{a[1]})"), children),
        st.builds(lambda a: (nodes.Prefix("!", a[0]), f"(not {a[1]})"), children),
        st.builds(lambda a, b: (nodes.Entry(a[0], b[0]), f"{a[1]}[{b[1]}]"), children, children),
        st.builds(
            lambda a, b: (nodes.call("f", a[0], b[0]), f"f({a[1]}, {b[1]})"), children, children
        ),
    )


NAMES = st.sampled_from(["x", "y", "a_name_that_fills_a_good_part_of_a_line"])


@given(st.recursive(NAMES.map(lambda name: (nodes.Symbol(name), name)), _pairs, max_leaves=20))
def test_printing_keeps_the_tree_however_the_lines_break(pair):
    function = nodes.Function("f", [], [nodes.Assign(nodes.Symbol("z"), pair[0])], inline=False)
    body = print_function(finished(function)).partition("\n")[2]
    assert ast.dump(ast.parse(f"def f():{body}")) == ast.dump(ast.parse(f"def f(): z = {pair[1]}"))
