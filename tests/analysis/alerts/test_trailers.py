"""Perf-Accept trailers in a tracked history."""

import numpy as np

from perfboard.analysis.alerts.triage import exit_status
from perfboard.exit_status import Exit
from perfboard.report.alert_text import cells
from perfboard.results import Status
from perfboard.results.alerts import Kind, State
from perfboard.runner.git.checkout import read_checkout
from tests.analysis.support import at, brief, noisy, timings, trailed
from tests.made import commit_files, exact, git, result

SORT, READ = "bench/test_a.py::test_sort[10]", "bench/test_a.py::test_read"


def measured(number, sort, read=1):
    return at(number, result(exact(sort), name=SORT), result(exact(read), name=READ))


def test_a_trailer_among_unmeasured_commits_holds_until_narrowing_clears_its_commit(nightly):
    first, middle, last = trailed([measured(0, 1), measured(3, 1), measured(5, 2)], 2, "other", "test_sort")
    (alert,) = nightly(first, last)
    assert (alert.state, alert.note, exit_status([alert])) == ("accepted", "Perf-Accept: test_sort", Exit.CLEAN)
    assert brief(nightly(middle)) == [(1, 5, "open")]


def test_what_the_pattern_does_not_cover_stays_open(nightly):
    (alert,) = nightly(*trailed([measured(0, 1), measured(1, 2, read=2)], 1, "test_sort"))
    assert (alert.state, alert.note, exit_status([alert])) == ("open", "", Exit.REGRESSION)
    notes = {row.benchmark: row.note for row in (cells(nightly.project, f, alert) for f in alert.findings)}
    assert notes == {SORT: "accepted by Perf-Accept: test_sort", READ: ""}
    assert brief(nightly(measured(2, 2), measured(3, 3))) == [(1, 1, "accepted"), (2, 3, "open")]


def test_a_trailer_outlasts_a_renaming_and_a_link_but_not_a_decision(nightly):
    nightly.settings = {"aliases": {"bench/test_a.py::test_sort": "order"}}
    assert brief(nightly(*trailed([measured(0, 1), measured(1, 2)], 1, "test_sort"))) == [(1, 1, "accepted")]
    linked = nightly.triage(1, link="https://example.org/1")
    assert (linked.state, linked.note) == ("accepted", "Perf-Accept: test_sort")
    assert exit_status([nightly.triage(1, State.OPEN)]) == Exit.REGRESSION


def test_a_failure_is_not_accepted_and_a_whole_suite_is(nightly):
    runs = [*timings(noisy(np.repeat([[1] * 20 + [1.5] * 20], 12, axis=0))), at(40, result(status=Status.FAILED))]
    shift, failure = nightly(*trailed(trailed(runs, 20, "*"), 40, "*"))
    assert (Kind.SHIFT in shift.kinds, shift.state, failure.state) == (True, "accepted", "open")


def test_a_later_run_brings_the_trailers_that_an_earlier_one_did_not_know(nightly):
    assert brief(nightly(measured(0, 1), measured(1, 2))) == [(1, 1, "open")]
    assert brief(nightly(*trailed([measured(2, 2)], 1, "bench"))) == [(1, 1, "accepted")]


def test_trailers_survive_squashing_and_merging(tmp_path):
    (repository := tmp_path / "repository").mkdir()
    commit_files(repository, "first\n\nPerf-Accept: first", a_txt="1")
    for branch in "squashed", "merged":
        git(repository, "checkout", "-b", branch, "main")
        commit_files(repository, f"slower\n\nPerf-Accept: {branch}[1]", **{f"{branch}_txt": "1"})
        commit_files(repository, "tidy", **{f"{branch}_txt": "2"})
    git(repository, "checkout", "main")
    git(repository, "merge", "--squash", "squashed")
    git(repository, "commit", "--no-edit")
    git(repository, "checkout", "merged")
    git(repository, "merge", "main", "-m", "catch up")
    git(repository, "checkout", "main")
    git(repository, "merge", "--no-ff", "merged", "-m", "merge")
    commit_files(repository, "later", a_txt="2")
    checkout = read_checkout(repository)
    assert [c.accepts for c in (checkout.commit, *checkout.ancestors)] == [
        (),
        ("merged[1]",),
        ("squashed[1]",),
        ("first",),
    ]
    git(tmp_path, "clone", "--depth=2", repository.as_uri(), "shallow")
    assert [commit.accepts for commit in read_checkout(tmp_path / "shallow").ancestors] == [()]
