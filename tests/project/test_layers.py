"""Imports follow the layers in docs/architecture.md, and form no circle.

An import inside a function or under TYPE_CHECKING counts like any other. One by `import_module` may
reach a higher layer, but must not close a circle.
"""

import ast
import re
import sys
from functools import cache
from graphlib import CycleError, TopologicalSorter

import pytest
from support import ROOT

ALLOWED = {
    "core": {"numpy", "rich"},
    "symbolic": {"core", "mpmath", "numpy", "sympy"},
    "templates": set(),
    "codegen": {
        "core",
        "symbolic",
        "templates",
        "Cython",
        "filelock",
        "jinja2",
        "numpy",
        "platformdirs",
        "sympy",
    },
    "runtime": {"core", "numpy", "scipy"},
    "generated": {"runtime"},
}

# The folders of symbolic/, lowest first. A Program is made of primitives, and some hold a Program.
STAGES = [
    {"primitives", "programs"},
    {"stabilisation"},
    {"lowering"},
    {"differentiation"},
    {"tracing"},
    {"language"},
    {"solvers"},
    {"definitions"},
    {"library"},
    {"ops", "_former_names"},
]


def module_name(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(("symkern", *parts[parts[0] == "api" :])).removesuffix(".__init__")


MODULES = {
    module_name(path): path for layer in (*ALLOWED, "api") for path in (ROOT / layer).rglob("*.py")
}


@cache
def imported(module):
    return imports_in(MODULES[module].read_text(encoding="utf-8"))


def imports_in(source):
    """The modules of symkern and of other libraries that it imports."""
    found = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"a relative import: {ast.unparse(node)}"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            found.update(name if name in MODULES else node.module for name in names)
    return found


def folders(modules, within):
    """The first name of each module, after a prefix if it has that."""
    return {module.removeprefix(f"{within}.").partition(".")[0] for module in modules}


def modules_in(package):
    modules = [module for module in MODULES if f"{module}.".startswith(f"{package}.")]
    assert modules
    return modules


@pytest.mark.parametrize("layer", ALLOWED)
def test_a_layer_imports_only_those_below_it(layer):
    for module in modules_in(f"symkern.{layer}"):
        used = folders(imported(module), "symkern") - sys.stdlib_module_names
        assert used <= ALLOWED[layer] | {layer}, module


def test_a_stage_of_symbolic_imports_none_above_it():
    above = folders(modules_in("symkern.symbolic"), "symkern.symbolic") - {"symkern"}
    assert above == set().union(*STAGES)
    for stage in STAGES:
        above -= stage
        for module in (each for name in stage for each in modules_in(f"symkern.symbolic.{name}")):
            assert not folders(imported(module), "symkern.symbolic") & above, module


def imported_by_name(module):
    source = MODULES[module].read_text(encoding="utf-8")
    return set(re.findall(r'import_module\("(symkern[\w.]*)"\)', source))


def graph_of(package):
    return {module: imported(module) | imported_by_name(module) for module in modules_in(package)}


def test_the_runtime_reaches_higher_layers_through_its_hooks_alone():
    modules = modules_in("symkern.runtime")
    assert [module for module in modules if imported_by_name(module)] == ["symkern.runtime.hooks"]


@pytest.mark.parametrize("layer", ["api", "codegen"])
def test_no_private_attribute_of_an_op_or_a_definition_is_used(layer):
    """Beside their public members, they have an Engine and a Blueprint."""
    private = r"\b(op|scan|step|engine|definition|source|target|blueprint)\._[a-z]"
    for path in (ROOT / layer).rglob("*.py"):
        assert not re.search(private, path.read_text(encoding="utf-8")), path


@pytest.mark.parametrize("package", ["symkern.symbolic", "symkern"])
def test_no_modules_import_each_other_in_a_circle(package):
    TopologicalSorter(graph_of(package)).prepare()


@pytest.mark.parametrize(
    "source",
    [
        "import symkern.symbolic.programs.builder",
        "from symkern.symbolic.programs import builder",
        "def f():\n    from symkern.symbolic.programs.builder import Builder",
        "if TYPE_CHECKING:\n    from symkern.symbolic import tracing",
    ],
)
def test_a_circle_would_be_found(source):
    graph = graph_of("symkern.symbolic") | {"symkern.symbolic.programs.values": imports_in(source)}
    with pytest.raises(CycleError):
        TopologicalSorter(graph).prepare()
