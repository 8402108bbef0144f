"""Renders the templates."""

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


def render(template: str, /, **values: Any) -> str:
    return _environment().get_template(f"{template}.j2").render(values)
