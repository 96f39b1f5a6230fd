"""HTML from Jinja templates, for what is too large to be Dash components or, like SVG, has none."""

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
    """Every value is escaped, unless it is Markup."""
    return Markup(_TEMPLATES.get_template(f"{template}.html").render(values))


def component(template: str, **values: Any) -> dict[str, Any]:
    """Stands among a component's children."""
    return {"namespace": NAMESPACE, "type": "Markup", "props": {"html": str(render(template, **values))}}
