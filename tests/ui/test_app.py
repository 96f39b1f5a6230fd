"""The app takes all that it needs from its pages' modules, and says so if it cannot work with the installed Dash."""

import importlib
import json
from types import SimpleNamespace

import pytest

from perfboard.errors import PerfboardError
from perfboard.store import ResultStore
from perfboard.ui import grids
from perfboard.ui.app import create_app, warm_up
from perfboard.ui.dash_adapter import select_react
from perfboard.ui.page import Page
from perfboard.ui.snapshot import SnapshotCache
from tests.made import exact, result, run
from tests.ui.support import showing


@pytest.fixture
def snapshots():
    with ResultStore(":memory:") as store:
        store.add(run(0, result(exact(1))))
        yield SnapshotCache(store, "p")


def test_a_new_page_gets_its_route_its_tab_and_its_grid_from_its_module(snapshots):
    def grid_page(snapshot, query):
        return grids.GridPage([{"asked": query["q"]}], None, None)

    module = SimpleNamespace(TAB="New tab", layout=lambda snapshot, query: "drawn", grid_page=grid_page)
    client = create_app(snapshots, {"/new": Page.from_module(module)}).server.test_client()

    drawn = client.post("/_dash-update-component", json=showing("/new")).json["response"]
    assert drawn["page"]["children"] == "drawn"
    assert "New tab" in json.dumps(drawn["tabs"])

    outputs = ("grid", "rowData"), ("grid-above", "children"), ("grid-below", "children")
    relisting = {
        "output": "..grid.rowData...grid-above.children...grid-below.children..",
        "outputs": [{"id": name, "property": field} for name, field in outputs],
        "inputs": [{"id": "grid-address", "property": "value", "value": "/new?q=word"}],
    }
    relisted = client.post("/_dash-update-component", json=relisting).json["response"]
    assert relisted["grid"]["rowData"] == [{"asked": "word"}]


def test_only_the_pages_with_a_tab_are_drawn_at_the_start(snapshots):
    drawn = []
    with_tab = SimpleNamespace(TAB="Tab", layout=lambda snapshot, query: drawn.append("tab"))
    without = SimpleNamespace(UNDER="/a", layout=lambda snapshot, query: drawn.append("under"))
    warm_up(snapshots, {"/a": Page.from_module(with_tab), "/b": Page.from_module(without)})
    assert drawn == ["tab"]


def test_a_dash_that_cannot_choose_react_is_refused_with_the_remedy(monkeypatch):
    monkeypatch.delattr(importlib.import_module("dash._dash_renderer"), "_set_react_version")
    with pytest.raises(PerfboardError, match=r"Dash [\d.]+ cannot .*_set_react_version.*pip install 'dash==4"):
        select_react()
