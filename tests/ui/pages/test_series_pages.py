"""Compare, Benchmark and Explorer, asked for over HTTP as the browser asks for them."""

import csv
import io
import json

import pytest

from perfboard.results import Better, Machine, Metric, Status
from perfboard.store import ResultStore
from perfboard.ui import grids, urls
from tests.made import commit, exact, result, run, sha, timed
from tests.ui.support import Page, dashboard

FORMULA = "=cmd()|`x` <b>[a](b)"
OTHER = Machine("another CPU", 8, "aarch64", "Linux")


def case(name, seconds, dispatches=1, target="v3", size=100):
    metrics = timed(seconds), exact(dispatches), exact(4, "vector_factor", Better.HIGHER), exact(size, "bytes_moved")
    return result(*metrics, name=f"a.py::{name}[{target}]", params={"target": target}, target=target, threads=2)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """20 commits. `slow` steps up at commit 12, and its dispatches too; at the last, `big` and FORMULA grow."""
    with ResultStore(tmp_path_factory.mktemp("series") / "db") as store:
        for number in range(20):
            wobble, late, last = 1 + (number * 7 % 5 - 2) / 200, number >= 12, number == 19
            results = case("slow", (2e-3 if late else 1e-3) * wobble, 1 + late), case("slow", 5e-3, target="sm_90")
            results += case("big", 1e-6 * wobble, size=100 + 50 * last), result(exact(4 + last), name=FORMULA)
            store.add(run(commit(number, subject=f"<i>change</i> {number}"), *results))
        store.add(run(18, case("slow", 8e-3, 2), case("big", 1e-6, target="v3"), machine=OTHER))
        store.add(run(commit(30, 15), case("slow", 6e-3, 2), result(name="x", status=Status.FAILED), branch="topic"))
        yield store


@pytest.fixture(scope="module")
def app(store):
    return dashboard(store)


def texts(cell):
    return [piece["text"] for piece in cell]


def rows(app, url):
    return Page(app, url).all("AgGrid")[0]["rowData"]


def names(app, url):
    return [row["benchmark"][0]["text"].removeprefix("a.py::") for row in rows(app, url)]


def history(app, search, **view):
    return Page(
        app, rows(app, urls.explorer(q=search))[0]["benchmark"][0]["href"] + urls.address("", **view).replace("?", "&")
    )


def traces(page):
    return {trace["name"]: trace for trace in page.all("Graph")[0]["figure"]["data"]}


def test_a_benchmark_is_one_row_with_its_metrics_side_by_side(app):
    slow, big, formula, same = rows(app, urls.compare(sha(4), "main"))
    assert texts(slow["time"]) == ["1 ms → 2.01 ms", "✗ +100% (1.69x to 2.37x)"]
    assert (texts(slow["dispatches"]), texts(slow["vector_factor"])[0]) == (["1 → 2", "✗ +100%"], "4")
    assert (texts(big["others"]), texts(big["verdict"])[0]) == (["✗ bytes_moved +50%"], "✗ worse")
    assert (texts(formula["benchmark"])[0], texts(same["verdict"])[0]) == (FORMULA, "= same")
    assert slow["verdict"][1]["href"].startswith(f"/why?base={sha(4)}&head={sha(19)}&series=")
    assert len(rows(app, same["others"][0]["href"])) == 4


@pytest.mark.parametrize(
    ("view", "listed"),
    [
        ({"q": "SLOW sm_90"}, ["slow[sm_90]"]),
        ({"q": FORMULA}, [FORMULA]),
        ({"q": "nothing"}, []),
        ({"show": "same"}, ["slow[sm_90]"]),
        ({"show": "different", "sort": "-time"}, ["slow[v3]", "big[v3]", FORMULA]),
        ({"show": "worse", "sort": "time"}, ["big[v3]", "slow[v3]", FORMULA]),
        ({"sort": "-benchmark", "page": "x"}, ["slow[v3]", "slow[sm_90]", "big[v3]", FORMULA]),
    ],
)
def test_the_address_holds_the_search_the_filter_and_the_order(app, view, listed):
    assert names(app, urls.compare(sha(4), "main", **view)) == listed


def test_a_branch_is_compared_with_where_it_left(app):
    page = Page(app, "/compare?head=topic")
    assert f"From {sha(15)[:8]} to {sha(30)[:8]}" in page.text
    assert "✗ failed" in page.text


def test_machines_differ_but_never_regress(app):
    page = Page(app, urls.compare(sha(18), "main", base_machine=1, head_machine=2))
    slow = page.all("AgGrid")[0]["rowData"][0]
    assert "Compare machines" in page.text
    assert f"to {sha(18)[:8]} on another CPU" in page.text
    assert texts(slow["time"])[1].startswith("~ +30")
    assert "✗" not in page.text
    refused = Page(app, urls.compare(sha(3), sha(4), head_machine=2))
    assert "was not measured on another CPU" in refused.text
    assert refused.all("Select")


def test_between_machines_only_a_row_of_one_series_links_to_why():
    with ResultStore(":memory:") as store:
        store.add(run(0, result(timed(1), exact(1), fingerprint="old")))
        store.add(run(1, result(timed(1), exact(2), fingerprint="edited"), machine=OTHER))
        listed = rows(dashboard(store), urls.compare(sha(0), sha(1), base_machine=1, head_machine=2, rows="metrics"))
    links = {texts(row["metric"])[0]: texts(row["verdict"])[1:] for row in listed}
    assert links == {"dispatches": ["Why →"], "time": []}


def test_a_time_on_a_second_machine_has_its_own_row(app):
    listed = rows(app, urls.compare(sha(17), sha(18), q="slow[v3]"))
    assert [(texts(row["verdict"])[0], "another" in texts(row["benchmark"])[1]) for row in listed] == [
        ("+ new", True),
        ("= same", False),
    ]


def test_csv_has_every_metric_and_no_formula(app):
    response = app.server.test_client().get(urls.address("/compare.csv", base=sha(4), head="main"))
    records = {(r["benchmark"], r["metric"]): r for r in csv.DictReader(io.StringIO(response.text))}
    assert "attachment" in response.headers["Content-Disposition"]
    assert len(records) == 13
    assert records[f"'{FORMULA}", "dispatches"]["verdict"] == "worse"
    slow = records["a.py::slow[v3]", "time"]
    assert 1 < float(slow["ratio_low"]) < float(slow["head"]) / float(slow["base"]) < float(slow["ratio_high"])
    assert app.server.test_client().get("/compare.csv?base=nonsense").status_code == 400


def test_markdown_keeps_names_as_code_and_follows_the_search(app):
    response = app.server.test_client().get(urls.address("/compare.md", base=sha(4), head="main", q="cmd"))
    assert response.mimetype == "text/plain"
    headline, *_, last = response.text.splitlines()
    assert headline == "## ❌ perfboard: 3 benchmarks regressed"  # of the whole comparison
    assert last == "| 🔴\xa0**worse** | ``=cmd()\\|`x` <b>[a](b)`` | `dispatches` | 4 | 5 | +25% |"


def test_the_chart_has_levels_a_band_and_the_change(app):
    page = history(app, "slow[v3] time 2 cores")
    drawn = traces(page)
    assert drawn["level"]["x"] == [0, 11, None, 12, 19, None]
    assert drawn["level"]["y"][::3] == pytest.approx([1, 2], rel=0.01)
    assert 0.97 < min(drawn["noise"]["y"]) < 0.995
    assert (drawn["worse"]["x"], drawn["measured"]["customdata"][12]) == ([12], sha(12)[:12])
    assert "time (ms)" in page.text
    assert "<i>" not in json.dumps(drawn)
    steps = traces(history(app, "slow[v3] dispatches"))
    assert (list(steps), steps["measured"]["line"]["shape"]) == (["measured", "worse"], "hv")


def test_overlays_of_another_target_and_another_machine(app):
    (everything,) = (a for a in history(app, "slow[v3] time 2 cores").all("A") if a["children"] == "All")
    lines = [trace for trace in traces(Page(app, everything["href"])).values() if "customdata" in trace]
    assert [(line["name"].split(",")[:2], line["y"][-1]) for line in lines] == [
        (["v3", " a CPU"], 2.01),
        (["sm_90", " a CPU"], 5),
        (["v3", " another CPU"], 8),
    ]
    assert len({line["line"]["dash"] for line in lines}) == 3


def test_a_chosen_commit_shows_its_samples(app):
    page = history(app, "slow[sm_90] time", commit=sha(7)[:12])
    assert "<i>change</i> 7" in json.dumps(page.all("H2"))
    assert page.all("Graph")[1]["figure"]["data"][0]["x"] == pytest.approx([4.95, 5, 5, 5, 5.05])
    assert urls.compare(sha(6), sha(7)) in [link["href"] for link in page.all("A")]
    assert "not in this history" in history(app, "slow[sm_90] time", commit="ffff").text


def test_the_explorer_filters_and_draws_each_series(app):
    assert names(app, urls.explorer(metric="time", state="regressed")) == ["slow[v3]"]
    assert names(app, urls.explorer(target="sm_90", state="steady", sort="metric")) == ["slow[sm_90]"] * 4
    assert names(app, urls.explorer(suite="gone.py")) == []
    assert names(app, urls.explorer(sort="-change", metric="dispatches"))[:2] == [FORMULA, "slow[v3]"]
    (row,) = rows(app, urls.explorer(q="slow[v3] dispatches"))
    assert (row["trend"]["text"], texts(row["latest"])) == ("From 1 to 2 in 20 commits", ["2"])
    assert "75.8,28.0 75.8,0.0" in row["trend"]["points"]
    assert texts(row["change"])[0] == "✗ worse +100%"


def test_long_lists_are_paged_whole_and_no_page_reads_every_point(tmp_path, monkeypatch):
    count = grids.PAGE_SIZE + 3
    with ResultStore(tmp_path / "db") as store:
        for number in range(2):
            rate = Metric("bandwidth", 2.5e9, "B/s", Better.HIGHER, False)
            store.add(run(number, *(result(rate, name=f"b{k:02}") for k in range(count))))
        app, points = dashboard(store), store.points

        def limited(project, of_series=None, of_runs=None, **others):
            assert of_series is not None or of_runs is not None
            return points(project, of_series, of_runs, **others)

        monkeypatch.setattr(store, "points", limited)
        for path in "/series", "/compare":
            assert names(app, path) + names(app, f"{path}?page=2") == [f"b{k:02}" for k in range(count)]
            assert f"of {count}" in Page(app, path).text
        assert "2.5 GB/s" in history(app, "b01").text
