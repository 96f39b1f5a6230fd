"""What the pages make of bisections, shards, pairings and commits that did not build."""

import pytest

from perfboard.analysis.compare.commits import compare
from perfboard.analysis.compare.sides import distance_to_measured, find_side
from perfboard.analysis.project import Project
from perfboard.analysis.views.runs import find_run, run_before
from perfboard.errors import MeasurementError
from perfboard.results.run import Paired
from perfboard.store import ResultStore
from perfboard.ui import urls
from tests.analysis.support import at, noisy, timings
from tests.made import exact, result, run, sha
from tests.ui.support import Page, dashboard

WHOLE = ("a.py",)


@pytest.fixture
def store(tmp_path):
    with ResultStore(tmp_path / "db") as store:
        yield store


def some(number, names, scope=WHOLE, value=1, **fields):
    return at(number, *(result(exact(value), name=name) for name in names), scope=scope, **fields)


def project_of(store, *runs):
    for one in runs:
        store.add(one)
    return Project(store, "p")


def verdicts(project, base, head):
    rows = compare(project, find_side(project, sha(base)), find_side(project, sha(head))).rows
    return {row.series.benchmark: (row.verdict, row.note) for row in rows}


def test_what_a_bisection_left_out_is_neither_new_nor_removed(store):
    project = project_of(store, some(0, "ab"), some(1, "a", ()), some(2, "ac"))
    assert verdicts(project, 0, 1)["b"] == ("undecided", "not run at the head")
    assert verdicts(project, 1, 2)["c"] == ("undecided", "not run at the base")
    assert verdicts(project, 0, 2) == {"a": ("same", ""), "b": ("removed", ""), "c": ("new", "")}
    app = dashboard(store)
    assert f"From {sha(0)[:8]} to {sha(2)[:8]}" in Page(app, "/compare").text
    assert Page(app, "/runs").text.count("only some benchmarks") == 1


def test_a_benchmark_is_removed_only_once_every_shard_is_there(store):
    one, two = (*WHOLE, "--shard=1/2"), (*WHOLE, "--shard=2/2")
    project = project_of(store, some(0, "a", one, id="first"), some(0, "bc", two), some(1, "a", one, id="again"))
    assert verdicts(project, 0, 1)["c"][0] == "undecided"
    assert run_before(project, find_run(project, "again")) == "first"
    assert verdicts(project_of(store, some(1, "b", two)), 0, 1)["c"][0] == "removed"


def test_what_a_partial_shard_left_out_is_not_removed_and_its_commit_is_not_the_default_base(store):
    shards = some(1, "a", (*WHOLE, "--shard=1/2")), some(1, "b", ("--shard=2/2",))
    project = project_of(store, some(0, "abc"), *shards, some(2, "abc"))
    assert verdicts(project, 0, 1)["c"] == ("undecided", "not run at the head")
    assert f"From {sha(0)[:8]} to {sha(2)[:8]}" in Page(dashboard(store), "/compare").text


def test_a_commit_that_did_not_build_is_not_compared(store):
    runs = some(0, "a", id="first"), at(1, problem="make failed:\nlog", id="broken"), some(2, "a", id="last")
    project, app = project_of(store, *runs), dashboard(store)
    for name in sha(1), "broken":
        with pytest.raises(MeasurementError, match=r"could not be measured \(make failed\)"):
            find_side(project, name)
    assert distance_to_measured(project, [sha(1), sha(0)], find_side(project, sha(2))) == 1
    assert run_before(project, find_run(project, "last")) == "first"
    assert "local edits" not in Page(app, "/compare").text
    assert "/run?id=broken" in Page(app, "/runs?show=failed").text


def test_a_variant_that_did_not_build_spoils_the_nightly(store):
    project_of(store, at(0, problem="no wheel", variant="nightly", id="broken"), some(0, "a"))
    front = Page(dashboard(store), "/").text
    assert "✗ partly measured" in front
    assert "/run?id=broken" in front


@pytest.mark.parametrize(("commit", "edits"), [(0, (False, True)), (0, (True, True)), (None, (False, False))])
def test_two_runs_are_compared_without_two_commits(store, commit, edits):
    project_of(store, *(run(commit, result(exact(value)), dirty=dirty) for value, dirty in enumerate(edits, 1)))
    app = dashboard(store)
    (row,) = Page(app, "/compare?path=unknown").all("AgGrid")[0]["rowData"]
    assert "rose from 1 to 2" in Page(app, row["verdict"][1]["href"]).text


def test_why_follows_the_runs_that_were_compared(store):
    project_of(store, some(0, "a", id="before"), some(0, "a", value=2, id="after"))
    app = dashboard(store)
    (row,) = Page(app, urls.compare("before", "after")).all("AgGrid")[0]["rowData"]
    assert "rose from 1 to 2" in Page(app, row["verdict"][1]["href"]).text


def test_the_explorer_agrees_with_an_alert_that_a_pairing_confirmed(store):
    project_of(store, *timings(noisy([1] * 30 + [1.4], noise=0.01)))
    app = dashboard(store)
    assert "suspected" in Page(app, "/series").all("AgGrid")[0]["rowData"][0]["change"][0]["text"]
    store.add(at(30, paired=(Paired(sha(29), "b0", "", "time", "worse"),)))
    (row,) = Page(app, "/series?state=regressed").all("AgGrid")[0]["rowData"]
    assert "suspected" not in row["change"][0]["text"]


def test_why_agrees_with_an_alert_where_two_commits_cannot_decide(store):
    project = project_of(store, *timings(noisy([1] * 30 + [1.12] * 30, noise=0.05)))
    app = dashboard(store)
    (why,) = (link["href"] for link in Page(app, "/").all("A") if link["href"].startswith("/why"))
    query = urls.parameters(why.partition("?")[2])
    (alone,) = compare(project, find_side(project, query["base"]), find_side(project, query["head"])).rows
    assert alone.verdict in ("undecided", "same")
    assert "✗ worse" in Page(app, why).text
    assert "✗ worse" not in Page(app, urls.why(sha(3), sha(4), 1)).text
