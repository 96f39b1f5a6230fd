"""Renders HTML from Jinja templates, for content that is too large for Dash components, or is SVG, which Dash lacks."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

NAMESPACE = "perfboard_markup"  # assets/markup.js defines the component

_TEMPLATES = Environment(
    loader=PackageLoader("perfboard.ui"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)


def render(template: str, **values: Any) -> Markup:
    """Renders a template of templates/. Every value is escaped, unless it is Markup."""
    return Markup(_TEMPLATES.get_template(f"{template}.html").render(values))


def component(template: str, **values: Any) -> dict[str, Any]:
    """Returns a rendered template as a Dash component."""
    return {"namespace": NAMESPACE, "type": "Markup", "props": {"html": str(render(template, **values))}}
