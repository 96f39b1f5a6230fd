"""Every report format, through `perfboard compare` and `perfboard check`."""

import csv
import io
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from perfboard.report.formats import FORMATS
from perfboard.results import Machine, Status
from perfboard.results.runfile import write_run
from perfboard.store import ResultStore
from tests.made import exact, result, run, sha, timed


@pytest.fixture
def runs():
    base = [
        result(timed(1), name="slow"),
        result(exact(1), exact(5, "queries"), name="lossy"),
        result(exact(1), name="skipped"),
    ]
    head = [
        result(timed(3), name="slow"),
        result(exact(1), name="lossy"),
        result(name="skipped", status=Status.SKIPPED, reason="no numpy"),
    ]
    return [run(0, *base), run(1, *head)]


@pytest.fixture
def compare(perfboard, runs):
    def printed(*flags, status=1):
        with ResultStore("db") as store:
            for one in runs:
                store.add(one)
        return perfboard("compare", sha(0), sha(1), "--db", "db", *flags, status=status).stdout

    return printed


def test_the_text_of_a_comparison_puts_all_regressions_first(compare):
    lines = [" ".join(line.split()) for line in compare().splitlines()]
    rows = [line for line in lines if "time" in line or "queries" in line]
    assert rows[0].startswith("✗ slower slow time 1 s 3 s 3.00x (")
    assert rows[1] == "- removed lossy queries 5 it is no longer recorded"
    assert "skipped: skipped: no numpy" in lines
    assert lines[-1] == (
        "✗ 2 benchmarks regressed, 1 newly skipped (3 metrics: 1 slower, 1 removed, 1 same; --all lists them all)"
    )


def test_the_json_of_a_comparison_has_its_own_keys_and_words(compare):
    document = json.loads(compare("--format", "json"))
    assert list(document) == ["base", "head", "counts", "rows", "outcomes"]
    assert list(document["base"]) == ["commit", "runs", "dirty", "variant"]
    assert list(document["rows"][0])[-6:] == ["base", "head", "verdict", "ratio", "note", "is_lost"]
    assert [(row["verdict"], row["is_lost"]) for row in document["rows"][:2]] == [("worse", False), ("removed", True)]
    assert document["outcomes"] == [{"benchmark": "skipped", "status": "skipped", "reason": "no numpy"}]


def test_a_lost_metric_fails_a_comparison_in_junit_and_markdown(compare):
    suite = ElementTree.fromstring(compare("--format", "junit")).find("testsuite")
    assert [case.get("name") for case in suite.findall("testcase[failure]")] == ["slow", "lossy"]
    assert [case.get("name") for case in suite.findall("testcase[skipped]")] == ["skipped"]
    markdown = compare("--format", "markdown")
    assert "| 🔴\xa0**removed** | `lossy` | `queries` |" in markdown
    assert "Perf-Accept" not in markdown  # only a check obeys it


def test_a_failure_keeps_its_status_in_the_csv(compare, runs):
    runs.append(run(1, result(name="broken", status=Status.FAILED, reason="=boom")))
    first = next(csv.DictReader(io.StringIO(compare("--format", "csv", status=3))))
    assert (first["benchmark"], first["verdict"], first["note"]) == ("broken", "failed", "'=boom")


def test_times_from_two_machines_are_told_apart(compare, runs):
    other = Machine("another CPU", 2, "x86_64", "Linux")
    runs += [run(number, result(timed(seconds), name="slow"), machine=other) for number, seconds in ((0, 2), (1, 8))]
    rows = [line for line in compare().splitlines() if "✗ slower" in line]
    assert sorted(("8 s" in row, "another CPU" in row) for row in rows) == [(False, False), (True, True)]


@pytest.mark.parametrize("name", FORMATS)
def test_a_check_prints_and_saves_each_format(perfboard, runs, name):
    for file, one in zip(("0.json", "1.json"), runs, strict=True):
        write_run(one, Path(file))
    flags = "--base-run", "0.json", "--head-run", "1.json", "--format", name, f"--{name}", "out/report"
    printed = perfboard("check", *flags, status=1).stdout
    assert printed == Path("out/report").read_text(encoding="utf-8")
    assert "the head does not record queries" in printed
