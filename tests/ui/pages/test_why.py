"""The Why page, as the HTML that its components stand for."""

import html
import json
import re
from urllib.parse import urlsplit

import pytest

from perfboard.analysis.project import Project
from perfboard.errors import PerfboardError
from perfboard.results import Status
from perfboard.store import ResultStore
from perfboard.ui import urls
from perfboard.ui.pages import why
from perfboard.ui.snapshot import ProjectSnapshot
from perfboard.ui.static.html_writer import HtmlWriter
from tests.made import exact, result, run, sha, timed
from tests.paths import FORMATS
from tests.ui.programs import chain


class Page:
    def __init__(self, snapshot, address):
        self.snapshot = snapshot
        self.html = str(
            HtmlWriter(lambda href: href).html(why.layout(snapshot, urls.parameters(urlsplit(address).query)))
        )
        self.text = self._plain(self.html)

    @staticmethod
    def _plain(markup):
        return html.unescape(re.sub(r"<[^>]*>", "", markup))

    def follow(self, label):
        links = re.findall(r'<a [^>]*?href="([^"]*)"[^>]*>(.*?)</a>', self.html)
        return Page(self.snapshot, html.unescape(next(to for to, text in links if self._plain(text) == label)))


@pytest.fixture
def show(tmp_path):
    """show(before, after) stores a commit with each set of artifacts, and opens the page."""
    with ResultStore(tmp_path / "db") as store:

        def show(before, after, head=None, **query):
            store.add(run(0, result(exact(1), exact(5, "steady"), artifacts=before), packages={"torch": "1"}))
            head = head or result(exact(3), exact(5, "steady"), artifacts=after)
            store.add(run(1, head, packages={"torch": "2"}))
            query = {"base": sha(0), "head": sha(1), "series": 1} | query
            return Page(ProjectSnapshot(Project(store, "p")), urls.address("/why", **query))

        yield show


def test_it_says_draws_and_diffs_what_changed(show):
    page = show(chain(["slice", "add"]), chain(["slice", "add"], ["matmul"], ["sort"], offset=3))
    for words in (
        "dispatches rose from 1 to 3.",
        "load of x narrowed from 4 to 1: offset 3 is not a multiple of 2",
        "torch 1 → 2",
        "3 dispatches, with 1 library call and 1 eager fallback",
        "✗ narrower",
        "1 unchanged metric",
    ):
        assert words in page.text
    assert page.html.count('<svg class="graph"') == 2
    assert '<mark><i class="n">3</i></mark>' in page.html  # the graph is where it began

    source = page.follow("triton ≠")
    assert "v20 = tl.load(p + 3)" in source.text
    assert "secret_kernel" not in source.text
    opened = source.follow("Show 18 unchanged lines")
    assert "secret_kernel" in opened.text
    assert "v39 =" not in opened.text
    assert "v39 =" in opened.follow("Show 16 unchanged lines").text


def test_every_line_of_a_long_diff_is_on_some_page(show):
    before, after = ({"plan": "".join(f"{word} {n}\n" for n in range(50_000))} for word in ("old", "new"))
    page = show(before, after)
    assert "plan +50,000 -50,000" in page.text
    assert "1 to 400 of 50,000" in page.text
    assert "new 49999" in page.follow("125").text


def test_names_and_artifacts_stay_text(show):
    name, line = "<img src=x> & 50%", "</td><script>alert(1)</script>"
    hostile = {key: text.replace("kernel0", "<img>").replace("full", "<img>") for key, text in chain(["neg"]).items()}
    page = show(hostile | {name: "a"}, hostile | {name: line}).follow(f"{name} ≠")
    assert line in page.text
    assert not re.search("<(img|script)", page.html)


@pytest.mark.parametrize(
    ("before", "after", "query", "words"),
    [
        ({}, {}, {}, "perf.artifact(name, text)"),
        ({}, chain(["neg"]), {}, f"{sha(0)[:8]} recorded no artifacts, so only one side is shown"),
        (chain(["neg"]), {}, {}, f"Before · {sha(0)[:8]} 1 dispatch"),
        (chain(["neg"]), chain(["neg"]), {}, "The generated code is identical"),
        ({"a": "x"}, {"a": "x", "b": "y"}, {}, "b is recorded only after"),
        ({"a": "x\n"}, {"a": "x\r\n"}, {}, "a differs only in line endings"),
        ({"a": ""}, {"a": ""}, {}, "a is the same on both sides, and is empty"),
        ({"a": "x"}, {"a": "y"}, {"listing": "z", "page": "-1", "open": "x"}, "Neither side has an artifact called z"),
        ({"explain.json": "1"}, {"explain.json": "2"}, {}, "explain.json +1 -1"),
        (chain(["neg"]) | {"explain.json": "{"}, chain(["neg"]), {}, "change cannot be read: it is not JSON"),
        ({}, {}, {"base": None}, "Choose a change to explain"),
        ({}, {}, {"series": None, "base": sha(1)}, "Nothing changed from"),
    ],
)
def test_it_says_what_is_missing(show, before, after, query, words):
    assert words in show(before, after, **query).text


def test_a_failure_at_the_head_is_named(show):
    page = show(chain(["neg"]), {}, head=result(status=Status.FAILED, reason="it broke\nin detail"))
    assert f"It has no measurement at {sha(1)[:8]}.Failing: it broke" in page.text


def test_a_move_within_the_noise_is_not_called_a_change(tmp_path):
    with ResultStore(tmp_path / "db") as store:
        for number, seconds in enumerate([1, 1.07]):
            store.add(run(number, result(timed(seconds))))
        page = Page(ProjectSnapshot(Project(store, "p")), urls.why(sha(0), sha(1), 1))
    assert "time went from 1 s to 1.07 s; these two commits alone cannot rule out noise." in page.text


def test_without_a_series_it_offers_the_benchmarks_that_changed(show):
    assert "dispatches rose" in show({}, {}, series=None).follow("bench").text


@pytest.mark.parametrize("series", ["99", "x", "9" * 5000])
def test_an_unknown_series_is_refused(show, series):
    with pytest.raises(PerfboardError, match="has no series"):
        show({}, {}, series=series)


def test_a_description_of_an_earlier_version_is_drawn_and_is_no_difference(show):
    old, new = (json.loads((FORMATS / f"descriptions-v{n}.json").read_text(encoding="utf-8"))["cpu"] for n in (1, 2))
    page = show(old, new, listing="explain.json")
    assert "explain.json is the same on both sides" in page.text
    assert "Before and after" in page.text
    assert "eager fallback" in page.html
