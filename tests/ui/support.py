"""A dashboard, and its pages as the browser asks for them."""

import json

from perfboard.plugins.pages import dashboard_pages
from perfboard.ui.app import create_app
from perfboard.ui.snapshot import SnapshotCache


def dashboard(store, **settings):
    """Of project p. The `settings` are those of `SnapshotCache`."""
    return create_app(SnapshotCache(store, "p", **settings), dashboard_pages())


def showing(url):
    """The request of the callback that draws a page."""
    path, _, query = url.partition("?")
    return {
        "output": "..page.children...tabs.children..",
        "outputs": [{"id": name, "property": "children"} for name in ("page", "tabs")],
        "inputs": [
            {"id": "url", "property": "pathname", "value": path},
            {"id": "url", "property": "search", "value": query and f"?{query}"},
        ],
    }


def components(tree):
    if isinstance(tree, dict):
        if "props" in tree:
            yield tree
        tree = list(tree.values())
    for child in tree if isinstance(tree, list) else ():
        yield from components(child)


class Page:
    def __init__(self, app, url):
        response = app.server.test_client().post("/_dash-update-component", json=showing(url))
        assert response.status_code == 200
        self.tree = response.json["response"]["page"]
        self.text = json.dumps(self.tree, ensure_ascii=False)

    def all(self, kind):
        return [component["props"] for component in components(self.tree) if component["type"] == kind]
