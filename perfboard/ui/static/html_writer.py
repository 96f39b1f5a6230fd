"""Writes Dash components as plain HTML, so that no page has to be written twice.

It also supplies what a file needs in place of the server: the styles and the scripts.
"""

import re
from collections.abc import Callable
from html import escape
from pathlib import Path
from typing import Any

from markupsafe import Markup

from perfboard.ui import markup

LIVE_ONLY = "live-only"  # the class of components that need the server, and are left out of files

_VOID = ("br", "col", "hr", "img", "wbr")
_NEEDS_SERVER = ("Button", "Form")
_RENAMED = {"className": "class", "htmlFor": "for"}
_WEB = re.compile(r"https?://|#", re.IGNORECASE)
_STATIC_FOLDER, _ASSETS_FOLDER = Path(__file__).parent, Path(__file__).parents[1] / "assets"


class HtmlWriter:
    """Converts Dash components to HTML, leaving out those that need a server, and collects their figures.

    `locate` returns the file that stands for an address of the dashboard, or None if there is none.
    """

    def __init__(self, locate: Callable[[str], str | None] = lambda address: None) -> None:
        self._locate = locate
        self.figures: list[Any] = []  # in the order of their placeholders, which have the class `figure`
        self.title = ""  # the first heading

    def html(self, node: Any) -> Markup:
        return Markup(self._write(node))

    def _write(self, node: Any) -> str:
        """Returns the HTML of a component, of text, or of a list of those."""
        if node is None or isinstance(node, bool):
            return ""
        if isinstance(node, str | int | float):
            return escape(str(node), quote=False)
        if isinstance(node, list | tuple):
            return "".join(map(self._write, node))
        described = node if isinstance(node, dict) else node.to_plotly_json()
        namespace, kind, props = described["namespace"], described["type"], described["props"]
        classes = (props.get("className") or "").split()
        if namespace == markup.NAMESPACE:
            return f"<div>{props['html']}</div>"
        if LIVE_ONLY in classes or kind in _NEEDS_SERVER:
            return ""
        if kind == "Graph":
            self.figures.append(self._figure(props["figure"], isinstance(props.get("id"), dict)))
            return f"<div{_attributes({'className': 'figure', 'style': props.get('style')})}></div>"
        if kind in ("A", "Link"):
            return self._link(props, classes)
        if namespace != "dash_html_components":
            return ""
        if kind in ("H1", "H2") and not self.title:
            self.title = self.html(props["children"]).striptags()
        tag = kind.lower()
        inside = "" if tag in _VOID else f"{self._write(props.get('children'))}</{tag}>"
        return f"<{tag}{_attributes(props)}>{inside}"

    def _link(self, props: dict[str, Any], classes: list[str]) -> str:
        """Returns a link to a file. A link without one becomes plain text, or is left out if it is a button."""
        inside = self._write(props.get("children"))
        if href := self._address(props.get("href") or ""):
            return f"<a{_attributes(props | {'href': href})}>{inside}</a>"
        return "" if "button" in classes else f"<span{_attributes(props | {'href': None})}>{inside}</span>"

    def _figure(self, figure: dict[str, Any], is_linked: bool) -> dict[str, Any]:
        """Returns the figure with each dashboard address in its `customdata` replaced by the file for that page.

        Only a linked figure has addresses there. Any other's data is for the dashboard's callbacks, and is dropped.
        """

        def locate_all(data: Any) -> Any:
            return [locate_all(item) for item in data] if isinstance(data, list) else self._locate(data) or ""

        links = (locate_all(trace.get("customdata", [])) if is_linked else None for trace in figure["data"])
        return figure | {
            "data": [trace | {"customdata": data} for trace, data in zip(figure["data"], links, strict=True)]
        }

    def _address(self, href: str) -> str | None:
        return href if _WEB.match(href) else self._locate(href)


def _attributes(props: dict[str, Any]) -> str:
    """Returns a component's properties as HTML attributes."""
    written = []
    for name, value in props.items():
        if name == "style" and value:
            value = ";".join(_declaration(*pair) for pair in value.items())
        if name == "children" or value is None or value is False or value == "" or isinstance(value, dict):
            continue
        written.append(f' {_RENAMED.get(name, name.lower())}="{"" if value is True else escape(str(value))}"')
    return "".join(written)


def _declaration(name: str, value: object) -> str:
    """Returns a React style as a CSS declaration. React takes a bare number for a length as pixels."""
    name = name if name.startswith("--") else re.sub("[A-Z]", lambda match: f"-{match[0].lower()}", name)
    is_length = isinstance(value, int | float) and name.endswith(("width", "height", "top", "left"))
    return f"{name}:{value}px" if is_length else f"{name}:{value}"


def asset(name: str) -> str:
    """Returns the text of a style, script or image, from this folder or else from the dashboard's assets."""
    folder = _STATIC_FOLDER if (_STATIC_FOLDER / name).exists() else _ASSETS_FOLDER
    return (folder / name).read_text(encoding="utf-8")


def element_scripts() -> str:
    """Returns the scripts of the elements that work without a server: searchable tables and flame graphs."""
    return "\n".join(map(asset, ["tables.js", "flame.js"]))


def stylesheet() -> str:
    """Returns all the styles as one text, in the order in which Dash loads them."""
    return "\n".join(map(asset, [*sorted(path.name for path in _ASSETS_FOLDER.glob("*.css")), "static.css"]))
