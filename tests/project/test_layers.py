"""Imports follow the layers in docs/architecture.md."""

import ast
import sys

import pytest
from support import ROOT

ALLOWED = {
    "core": {"numpy"},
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
    "runtime": {"core", "numpy"},
    "generated": {"runtime"},
}


def imported(path):
    """Folders of symkern, and other libraries."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                yield (prefix + alias.name).removeprefix("symkern.").partition(".")[0]


@pytest.mark.parametrize("layer", ALLOWED)
def test_a_layer_imports_only_those_below_it(layer):
    files = list((ROOT / layer).rglob("*.py"))
    assert files
    for path in files:
        assert not set(imported(path)) - ALLOWED[layer] - {layer} - sys.stdlib_module_names, path
