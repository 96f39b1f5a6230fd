"""An export that is imported again gives the same history and the same alerts."""

import csv
import dataclasses
import json
from pathlib import Path

import pytest

from perfboard.runner.git.checkout import read_checkout
from perfboard.store import ResultStore
from tests.made import START, commit, commit_files, exact, result, run, sha


def states(perfboard, db):
    listed = json.loads(perfboard("alerts", "--all", "--db", db, "--format=json", status=1).stdout)["alerts"]
    return sorted((alert["commit"]["subject"], alert["state"], len(alert["candidates"])) for alert in listed)


@pytest.mark.parametrize("form", ["csv", "json"])
def test_the_order_of_commits_and_their_trailers_survive_without_the_repository(perfboard, form):
    line = [dataclasses.replace(commit(n), date=commit(300 - n).date) for n in range(200)]  # dates go backwards
    for number in 1, 150:
        line[number] = dataclasses.replace(line[number], accepts=("=a, b", "bench"))
    measured = {199: 4, 0: 1, 150: 3, 120: 2}
    with ResultStore("first") as store:
        for number, value in measured.items():
            results = (result(exact(value), name=name) for name in ("bench", "bench[2]"))
            store.add(run(line[number], *results, ancestors=tuple(line[:number][::-1]), scope=(".",)))
        store.add(run(line[60], problem="it does not build"))
    perfboard("export", "--db", "first", "--format", form, "-o", "all")
    perfboard("import", "all", "--db", "second")
    expected = [("commit 120", "accepted", 120), ("commit 150", "accepted", 30), ("commit 199", "open", 49)]
    assert states(perfboard, "second") == states(perfboard, "first") == expected
    with ResultStore("first") as first, ResultStore("second") as second:
        assert second.commits("p") == first.commits("p")
        assert [scope.to_entries() for scope in second.runs("p")["scope"]] == [["."]] * 4


def test_the_repository_completes_an_export_without_ancestors(perfboard, tmp_path, monkeypatch):
    steps = [(5, 1, ""), (6, None, "\n\nPerf-Accept: bench"), (10, 2, ""), (11, None, ""), (9, 3, "")]
    with ResultStore("first") as store:
        for day, value, trailer in steps:
            monkeypatch.setenv("GIT_COMMITTER_DATE", START.replace(day=day).isoformat())
            commit_files(tmp_path, f"day {day}{trailer}", a_txt=str(day))
            if value:
                store.add(read_checkout(tmp_path).apply_to(run(None, result(exact(value)))))
    rows = csv.reader(perfboard("export", "--db", "first").stdout.splitlines())
    with Path("old.csv").open("w", newline="") as file:
        csv.writer(file).writerows(row[:-3] for row in rows)
    perfboard("import", "old.csv", "--db", "second")
    assert states(perfboard, "second") == [("day 10", "accepted", 2), ("day 9", "open", 2)]


@pytest.mark.parametrize(("column", "cell"), [("accepts", "bench"), ("ancestors", [{"sha": sha(0)}]), ("scope", [1])])
def test_a_damaged_list_is_named(perfboard, write, exported, column, cell):
    with ResultStore("first") as store:
        store.add(run(1, result(exact(1))))
    (record,) = exported("--db", "first")
    said = perfboard("import", write("all.json", [record | {column: cell}]), status=2).stderr
    assert f"record 1: {column} is not the JSON list that an export has" in said
