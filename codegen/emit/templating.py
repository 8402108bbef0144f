"""Renders the templates."""

from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from symkern import templates

TEMPLATES = Path(templates.__file__).parent


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )


def render(template: str, /, **values: Any) -> str:
    return _environment().get_template(f"{template}.j2").render(values)
