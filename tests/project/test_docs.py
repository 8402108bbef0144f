"""Runs the examples in the README and the docs, each page as one session.

A ``python`` block is run, or saved if its first line names a file. In a ``console`` block, each
``$ symkern`` command is run, and the lines below it must appear in what it prints.
"""

import importlib.util
import re
import shlex

import pytest
from support import ROOT, python

PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def run_commands(block, folder):
    for session in block.split("$ symkern ")[1:]:
        command, *expected = session.splitlines()
        printed = python("-m", "symkern", *shlex.split(command), cwd=folder).stdout.splitlines()
        assert set(expected) - {"..."} <= set(printed), command


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_examples(page, tmp_path):
    for module in re.findall(
        r"^import (torch|jax|dask|xarray|numba)", page.read_text("utf-8"), re.M
    ):
        if not importlib.util.find_spec(module):
            pytest.skip(f"{module} is not installed")
    script = ""
    for language, block in BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "console":
            run_commands(block, tmp_path)
        elif named := re.match(r"# (\w+\.py)\n", block):
            (tmp_path / named[1]).write_text(block, encoding="utf-8")
        else:
            script += block
    python("-W", "error::RuntimeWarning", "-c", script, cwd=tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    links = re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8"))
    for target, anchor in links:
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]
