"""`perfboard.open`."""

import datetime
import math

import pandas as pd
import pytest

import perfboard
from perfboard.errors import PerfboardError
from perfboard.report.export import records
from perfboard.report.frames import ALERTS, FINDINGS, RESULTS, RUNS
from perfboard.results import Status
from perfboard.store import ResultStore, StoreError
from perfboard.store.alerts import AlertStore
from tests.analysis.support import at
from tests.made import exact, result, run, sha, timed

SORT, READ = "a/b.py::test_sort[1]", "a/b.py::test_read"


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ResultStore(path := tmp_path / ".perfboard" / "results.db") as store:
        store.add(run(None, result(exact(9), name=SORT), branch=None, variant="next"))
        for number in 2, 0, 1:
            ok = result(exact(1 + number // 2), timed(0.5), name=SORT, params={"n": 1}, compiler="c", target="t")
            failed = result(name=READ, status=Status.FAILED, reason="no file")
            store.add(at(number, ok, failed if number == 1 else result(exact(7, "rows"), name=READ)))
        store.add(at(0, result(exact(4)), project="q"))
    return path


def test_results_hold_what_the_export_does(path):
    with perfboard.open(path) as opened, ResultStore(path) as store:
        frame, exported = opened.results(), list(records(store.each_run()))
    columns = ["run", "commit", "benchmark", "metric", "unit", "status", "reason", "better", "kind", "project", "value"]
    ours = sorted(frame[columns].astype(object).fillna("").values.tolist())
    assert ours == sorted([record[name] or "" for name in columns] for record in exported)


def test_rows_are_in_the_order_of_the_history(path):
    with perfboard.open(f"sqlite:///{path}", project="p") as store:
        frame, (time, *_) = store.results("test_sort", "disp*"), store.results(metric="time").to_dict("records")
        assert store.projects == ["p"]
    assert frame["commit"].tolist() == [sha(0), sha(1), sha(2), ""]
    assert (frame["value"].tolist(), frame["position"].tolist()) == ([1, 1, 2, 9], [0, 1, 2, pd.NA])
    assert (time["samples"], time["params"], time["subject"], time["compiler"]) == (5, '{"n":1}', "commit 0", "c")
    assert time["low"] <= time["value"] == 0.5 <= time["high"]
    assert time["date"] == pd.Timestamp("2026-01-01", tz="UTC")


@pytest.mark.parametrize(
    ("filters", "count"),
    [
        ({"benchmark": [SORT, "*read"]}, 10),
        ({"benchmark": "a/b.py", "metric": ["rows", "time"]}, 5),
        ({"status": "failed"}, 1),
        ({"compiler": "c", "target": ["t"], "commit": sha(1)[:7].upper()}, 2),
        ({"metric": "time", "commit": sha(1)}, 1),
        ({"metric": "disp*", "compiler": "c"}, 3),
        ({"compiler": "other"}, 0),
        ({"variant": "next"}, 1),
        ({"branch": "main", "since": "2026-01-02", "until": datetime.date(2026, 1, 2)}, 3),
        ({"branch": "main", "until": "2026-01"}, 9),
        ({"branch": "main", "until": "2026-01-02T01:00+02:00"}, 3),
        ({"benchmark": "absent"}, 0),
        ({"metric": []}, 0),
        ({"commit": "ffff"}, 0),
    ],
)
def test_filters_leave_the_types_alone(path, filters, count):
    with perfboard.open(project="p") as store:
        frame = store.results(**filters)
        assert (len(frame), frame.dtypes.to_dict()) == (count, store.results().dtypes.to_dict())


def test_alerts_are_brought_up_to_date(path):
    with perfboard.open(path) as store:
        alert, failure = sorted(store.alerts().to_dict("records"), key=lambda row: row["state"], reverse=True)
        assert (alert["commit"], alert["state"], alert["benchmark"]) == (sha(2), "open", SORT)
        assert (alert["metric"], alert["before"], alert["after"], alert["change"]) == ("dispatches", 1, 2, 1)
        assert (failure["state"], failure["benchmark"], math.isnan(failure["change"])) == ("fixed", READ, True)
        assert store.findings("fixed")[["alert", "kind", "reason"]].values.tolist() == [
            [failure["id"], "failing", "no file"]
        ]
        with ResultStore(path) as other:
            other.add(at(3, result(exact(1), name=SORT, params={"n": 1}, compiler="c", target="t")))
        assert store.alerts("open").empty


def test_a_store_that_cannot_be_written_is_read_with_a_warning(path, monkeypatch):
    def refuse(*arguments):
        raise StoreError("it is read-only")

    with perfboard.open(path, "p") as store:
        store.alerts()
        with ResultStore(path) as other:
            other.add(at(3, result(exact(5), name=SORT)))
        monkeypatch.setattr(AlertStore, "save", refuse)
        with pytest.warns(UserWarning, match="may be out of date: it is read-only"):
            assert len(store.alerts()) == 2


def test_aliases_join_a_renamed_benchmark(path, tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.perfboard]\nproject = "p"\naliases = { "a" = "z" }')
    with perfboard.open() as store:
        assert store.results("z/b.py::test_read")["benchmark"].tolist() == ["z/b.py::test_read"] * 3


def test_the_type_of_a_store_can_be_named(path):
    with perfboard.open(path) as store:
        assert type(store) is perfboard.OpenStore
    assert not hasattr(perfboard, "Store")


def test_an_empty_store_gives_empty_frames(tmp_path):
    with ResultStore(tmp_path / "db"), perfboard.open(tmp_path / "db") as store:
        frames = store.results(), store.runs(), store.alerts(), store.findings()
    assert [(len(f), tuple(f)) for f in frames] == [(0, names) for names in (RESULTS, RUNS, ALERTS, FINDINGS)]


@pytest.mark.parametrize("name", ["absent/x.db", "sqlite:///absent.db", None])
def test_a_missing_store_is_not_made(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(PerfboardError, match="there is no store at"):
        perfboard.open(name)
    assert list(tmp_path.iterdir()) == []


def test_mistakes_are_named(path):
    with perfboard.open(path) as store:
        for said, attempt in {
            "no project r; it has p, q": lambda: perfboard.open(path, "r"),
            "must be a path": lambda: perfboard.open(""),
            "no state 'opne'": lambda: store.alerts("opne"),
            "no status 'bad'": lambda: store.results(status="bad"),
            "since takes a date": lambda: store.runs(since="soon"),
            "a filter is text": lambda: store.results(3),
        }.items():
            with pytest.raises(PerfboardError, match=said):
                attempt()
