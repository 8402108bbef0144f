"""Renders the templates."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import sympy as sp

from symkern import templates
from symkern.codegen.emit.spelling import index

TEMPLATES = Path(templates.__file__).parent


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
        finalize=lambda value: index(value) if isinstance(value, sp.Expr) else value,
    )


def declarations_for(source: str) -> str:
    """lanes.pxd without the functions that a source does not call. Cython would spend a quarter of
    a small module's time on them."""
    called = set(re.findall(r"(\w+)\(", source))
    return re.sub(
        r'(?m)^    [\w* ]+ (\w+) "\w+"\(.*\)$',
        lambda line: line[0] if line[1] in called else "    pass",
        (TEMPLATES / "lanes.pxd").read_text(encoding="utf-8"),
    )


def render(template: str, /, **values: Any) -> str:
    return _environment().get_template(f"{template}.j2").render(values)
