"""Rendering HTML templates, with every value escaped."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from vadbench.leaderboard.reports.formats import render_inline_code


def render_template(package: str, template_name: str, **values: Any) -> str:
    """Render the Jinja template `template_name` of `package`. Its filter `prose` renders `backticks` as code."""
    environment = Environment(
        loader=PackageLoader(package, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["prose"] = _format_prose
    return environment.get_template(template_name).render(values)


def _format_prose(text: str) -> Markup:
    return Markup(render_inline_code(text, escape, Markup("<code>{}</code>").format))
