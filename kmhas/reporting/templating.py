"""Filling the templates. In HTML ones, every value is escaped."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from kmhas.reporting.grid import Best, markdown_text, number

_TEMPLATES = Environment(
    loader=PackageLoader("kmhas.reporting"),
    autoescape=select_autoescape(["html"]),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters["number"] = number
_TEMPLATES.filters["plain"] = markdown_text
_TEMPLATES.tests["best"] = lambda cell: isinstance(cell, Best)


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)
