"""The dashboard's pages, asked for over HTTP as the browser asks for them."""

import pytest

from perfboard.analysis.alerts.triage import triage
from perfboard.analysis.project import Project
from perfboard.results import Status
from perfboard.results.alerts import State
from perfboard.store import ResultStore, StoreError
from perfboard.store.alerts import AlertStore
from tests.made import commit, exact, result, run, sha, timed
from tests.ui.support import Page, dashboard

NAME = "a.py::test[<b>x</b> & 50% + /]"


@pytest.fixture
def store(tmp_path):
    with ResultStore(tmp_path / "db") as store:
        yield store


@pytest.fixture
def filled(store):
    for number, (count, version) in enumerate([(1, 1), (1, 1), (3, 1), (1, 1), (7, 2)]):
        measured = result(exact(count), timed(2e-6), name=NAME, version=version, artifacts={"plan": f"steps {count}"})
        store.add(run(commit(number, subject=f"<i>change</i> {number}"), measured))
    return store


def test_from_a_regression_to_its_history_and_its_comparison(filled):
    app = dashboard(filled)
    front = Page(app, "/")
    assert "0 open" in front.text
    assert f"undone by {sha(3)[:8]}" in front.text
    links = {link["href"].partition("?")[0]: link for link in Page(app, "/alert?id=1").all("A")}
    to_compare, to_history = links["/compare"], links["/history"]
    assert to_history["children"] == NAME

    history = Page(app, to_history["href"])
    figure = history.all("Graph")[0]["figure"]
    assert [(trace.get("name"), trace["x"], trace["y"]) for trace in figure["data"]] == [
        ("measured", [0, 1, 2, 3], [1, 1, 3, 1]),
        ("measured", [4], [7]),
        ("worse", [2], [3]),
        ("better", [3], [1]),
    ]
    assert figure["layout"]["annotations"][0]["text"] == "version 2"
    assert "&lt;i&gt;change" in figure["data"][0]["hovertext"][0]
    assert "+steps 3" in history.text

    rows = Page(app, to_compare["href"]).all("AgGrid")[0]["rowData"]
    assert [rows[0][name][0]["text"] for name in ("verdict", "dispatches", "time")] == [
        "✗ worse",
        "1 → 3",
        "2 µs → 2 µs",
    ]


def test_every_series_has_a_chart(filled):
    app = dashboard(filled)
    rows = Page(app, "/series").all("AgGrid")[0]["rowData"]
    assert len(rows) == 4
    assert all(Page(app, row["benchmark"][0]["href"]).all("Graph") for row in rows)


def test_a_new_run_shows_without_a_restart(filled):
    app = dashboard(filled)
    assert "0 open" in Page(app, "/").text
    filled.add(
        run(5, result(exact(8), name=NAME, version=2), result(name="broken", status=Status.FAILED, reason="why"))
    )
    assert "1 open" in Page(app, "/").text
    assert "broken" in Page(app, "/").text
    assert "1 failed" in Page(app, "/").text
    assert "broken: why" in Page(app, "/compare").text


def test_an_alert_shows_its_triage_as_text_and_its_diffs(filled):
    app = dashboard(filled)
    Page(app, "/")
    triage(Project(filled, "p"), 1, State.ACCEPTED, "<script>x</script>", "https://example.org/7")
    page = Page(app, "/alert?id=1")
    assert "= accepted" in page.text
    assert "+steps 3" in page.text
    assert [p["children"] for p in page.all("P") if p.get("className") == "note"] == ["<script>x</script>"]
    assert [link["href"] for link in page.all("A") if link["href"][0] != "/"] == ["https://example.org/7"]


def test_a_store_that_cannot_be_written_is_still_shown(filled, monkeypatch):
    def refuse(*given):
        raise StoreError("the store cannot be written")

    app = dashboard(filled)
    Page(app, "/")
    filled.add(run(5, result(exact(8), name=NAME, version=2)))
    monkeypatch.setattr(AlertStore, "save", refuse)
    text = Page(app, "/").text
    assert "These alerts are out of date" in text
    assert "0 open" in text


def test_many_alerts_are_paged(store):
    for number in range(30):
        store.add(run(number, result(exact(number))))
    app = dashboard(store)
    pages = [Page(app, f"/?page={number}").all("A") for number in range(1, 6)]
    listed = [link["href"] for links in pages for link in links if link.get("className") == "title"]
    assert sorted(listed) == sorted(f"/alert?id={number}" for number in range(1, 30))


@pytest.mark.parametrize("url", ["/", "/runs", "/series", "/compare"])
def test_an_empty_store_says_what_to_do(store, url):
    assert "perfboard run" in Page(dashboard(store), url).text


@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("/nowhere", "no such page"),
        ("/run?id=none", "no run"),
        ("/alert?id=9", "no such alert"),
        ("/history?series=1;x", "no such series"),
        ("/compare?base=%27", "not a measured commit"),
    ],
)
def test_a_wrong_address(filled, url, said):
    assert said in Page(dashboard(filled), url).text
