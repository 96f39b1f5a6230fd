"""What a history keeps from one throw-away runner to the next."""

import dataclasses
import errno
import json
import shutil

import numpy as np
import pytest

from perfboard.results import Machine, Status
from perfboard.results.runfile import write_run
from tests.analysis.support import at, counts, noisy, pair, timings
from tests.made import commit, exact, result, run, timed
from tests.paths import FORMATS


@pytest.fixture
def history(tmp_path):
    return tmp_path / "history"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_store_is_rebuilt_whole_and_a_second_sync_changes_nothing(job, history):
    rich = result(timed(1), exact(2), artifacts={"plan": "SCAN"}, params={"n": 1})
    first = job().add(*counts(1, None, 2), run(3, rich, id="é.1"), run(None, rich, project="other/one"))
    assert first.add(run(3, rich, dirty=True)).sync().moved == (0, 0, 4, 1)
    assert (first.tally["started"], first.tally["runs_kept"]) == (True, 1)
    before, second = contents(history), job().sync()
    with first.store() as one, second.store() as other:
        assert [run for run in one.each_run() if not run.dirty] == list(other.each_run())
        assert one.commits("p") == other.commits("p")
    assert (first.sync().moved, second.sync().moved, contents(history)) == ((0, 0, 0, 0), (0, 0, 0, 0), before)
    first.add(*counts(2, start=4)).sync()
    assert second.sync().tally["runs_received"] == 1


def test_numbers_and_triage_outlast_runners_and_the_narrowing_of_a_culprit(job):
    job().add(pair(0, 1, 1), pair(4, 1, 1), pair(9, 1, 2)).sync()
    job().sync().add(pair(2, 2, 1)).sync()
    laptop = job().sync()
    assert laptop.alerts() == {1: (9, "open"), 2: (2, "fixed")}  # not in the order of history
    laptop("alerts", 1, "--set=accepted", "--note=wanted")
    job().sync().add(pair(6, 1, 1), pair(7, 1, 2)).sync()
    laptop.sync()
    nightly = job().sync()
    assert nightly.alerts() == laptop.alerts() == {1: (7, "accepted"), 2: (2, "fixed")}
    nightly("alerts", 1, "--link=https://example.org/1")
    nightly.sync()
    (alert,) = json.loads(laptop.sync()("alerts", 1, "--format=json").stdout)["alerts"]
    assert (alert["note"], alert["link"], len(alert["triage"])) == ("wanted", "https://example.org/1", 2)


def test_triage_reaches_both_parts_of_an_alert_that_a_running_nightly_splits(job):
    laptop = job().add(pair(0, 1, 1), pair(9, 2, 2)).sync()
    nightly = job().sync().add(pair(3, 2, 1))
    nightly.alerts()
    laptop("alerts", 1, "--set=acknowledged")
    laptop.sync()
    assert nightly.sync().alerts() == laptop.sync().alerts() == {1: (9, "acknowledged"), 2: (3, "acknowledged")}


def test_stores_that_gave_one_number_to_different_alerts(job):
    one, other = job().add(pair(0, 1, 1), pair(1, 2, 1)), job().add(pair(2, 2, 1), pair(3, 2, 2))
    one("alerts", 1, "--set=false-alarm")
    other("alerts", 1, "--set=accepted")
    one.sync()
    assert "alert 1 of p is now alert 2" in other("sync").stdout
    assert one.sync().alerts() == other.alerts() == {1: (1, "false-alarm"), 2: (3, "accepted")}


def test_every_kind_of_alert_is_recognised_in_a_store_that_numbers_things_differently(job):
    runs = timings(noisy(np.repeat([[1] * 12 + [1.5] * 12], 10, axis=0)))
    gone, broken = result(exact(1), name="gone"), result(exact(1), name="broken")
    failed = dataclasses.replace(broken, status=Status.FAILED)
    runs += [
        at(n, *results, variant="v/1", scope=(".",))
        for n, results in enumerate([[gone, broken], [gone, failed], [failed]])
    ]
    first = job().add(*runs)
    for number in 1, 2, 3:
        first("alerts", number, "--set=accepted")
    first.sync()
    stranger = run(None, result(timed(1), name="stranger"), machine=Machine("other", 1, "arm", "Linux"))
    second = job('aliases = { gone = "renamed", b3 = "c3" }').add(stranger).sync()
    assert second.alerts() == {1: (1, "accepted"), 2: (2, "accepted"), 3: (12, "accepted")}
    assert second.moved[3] == 0


def test_a_withdrawn_alert_keeps_its_number_and_lends_its_triage_to_no_other(job):
    runs = timings(noisy([1] * 20 + [2, 1, 1, 1] + [2] * 8))
    stale = job().add(*runs[:21]).sync()
    stale("alerts", 1, "--set=false-alarm")
    stale.sync()
    nightly = job().sync()
    for nights in runs[21:24], runs[24:]:
        nightly.add(*nights).alerts()
    expected = {1: (20, "false-alarm"), 2: (24, "open")}
    assert nightly.sync().alerts() == job().sync().alerts() == expected


def test_stores_with_different_thresholds_come_to_rest(job):
    strict, lax = job().add(*counts(10, 11)).sync(), job("thresholds = [{ tolerance = 5 }]").sync()
    assert [one.sync().moved for one in (strict, lax, strict)] == [(0, 0, 0, 0)] * 3
    assert (strict.alerts(), lax.alerts()) == ({1: (1, "open")}, {1: (1, "withdrawn")})


def test_a_change_that_outgrows_a_decision_is_reopened_once(job):
    laptop = job().add(*counts(10, 11)).sync()
    nightly = job().sync().add(*counts(30, start=1))
    nightly.alerts()
    laptop("alerts", 1, "--set=accepted")
    laptop.sync()
    assert nightly.sync().alerts() == {1: (1, "open")}
    nightly("alerts", 1, "--set=accepted")
    assert nightly.sync().alerts() == job().sync().alerts() == {1: (1, "accepted")}


def shown(job, *fields):
    (alert,) = json.loads(job("alerts", 1, "--format=json", status=None).stdout)["alerts"]
    return tuple(alert[field] for field in fields)


@pytest.mark.parametrize(("first", "then"), [("false-alarm", "open"), ("open", "accepted")])
def test_a_link_from_a_store_that_is_behind_changes_neither_state_nor_note(job, first, then):
    one = job().add(*counts(1, 2))
    one("alerts", 1, f"--set={first}", "--note=at first")
    one.sync()
    behind = job().sync()
    one("alerts", 1, f"--set={then}", "--note=after all")
    one.sync()
    behind("alerts", 1, "--link=https://example.org/1")
    for store in behind.sync(), one.sync(), job().sync():
        assert shown(store, "state", "note", "link") == (then, "after all", "https://example.org/1")


def test_a_decision_from_a_store_that_is_behind_covers_only_what_it_saw(job):
    laptop = job().add(pair(0, 1, 1), pair(1, 2, 1)).sync()
    nightly = job().sync().add(pair(1, 2, 100)).sync()
    laptop("alerts", 1, "--set=accepted")
    assert laptop.sync().alerts() == nightly.sync().alerts() == job().sync().alerts() == {1: (1, "open")}
    laptop("alerts", 1, "--set=accepted")
    assert laptop.sync().alerts() == nightly.sync().alerts() == job().sync().alerts() == {1: (1, "accepted")}
    assert [one.sync().moved for one in (laptop, nightly)] == [(0, 0, 0, 0)] * 2


def test_decisions_on_lost_metrics_outlast_a_change_of_parameters(job):
    first = job().add(
        at(0, result(exact(1), exact(1, "gone"), params={"n": 1})), at(1, result(exact(2), params={"n": 1}))
    )
    first("alerts", 1, "--set=accepted")
    first.sync()
    job().sync().add(at(2, result(exact(2), params={"n": 2}))).sync()
    state, findings = shown(job().sync(), "state", "findings")
    assert (state, [finding["metric"] for finding in findings]) == ("accepted", ["gone", "dispatches"])


def test_a_trailer_holds_in_a_store_without_the_repository(job):
    trailed = dataclasses.replace(commit(1), accepts=("bench",))
    job().add(*counts(1), run(2, result(exact(2)), ancestors=(trailed, commit(0)))).sync()
    assert "accepted" in job().sync()("alerts", "--all").stdout


def test_a_missing_history_fails_until_a_new_one_is_asked_for(job, history):
    first = job()
    assert "--init" in first("sync", status=3).stderr
    assert not history.exists()
    assert first.sync("--init").tally["started"]
    first.add(*counts(1)).sync()
    shutil.rmtree(history)
    assert "is gone" in first("sync", status=3).stderr
    assert first.sync("--init").moved == (0, 0, 1, 0)


def test_a_history_of_which_no_run_can_be_read_is_missing_too(job, history):
    job().add(*counts(1, 2)).sync()
    for path in (history / "runs").rglob("*.gz"):
        path.write_text("a pointer to a large file")
    assert "no run in the folder" in job()("sync", status=3).stderr
    assert len(job().sync("--init").tally["skipped"]) == 2


def test_a_file_that_cannot_be_read_is_named_and_costs_only_itself(job, history):
    first = job().add(*counts(1, 2, 3, 3)).sync()
    first("alerts", 1, 2, "--set=accepted")
    first.sync()
    (folder,) = (history / "alerts").iterdir()
    max((history / "runs").rglob("*.gz")).write_bytes(b"\x1f\x8bcut")
    (folder / "1.2.json").write_text('{"format": "perfboard-alert", "version": 2}')
    (folder / "2.1.json").write_text((folder / "2.1.json").read_text().replace('"step"', '"failing"'))
    (history / "perfboard.json").write_text("<<<<<<<")
    write_run(*counts(3, start=4), history / "runs" / "by hand.json")
    second = job().sync()
    assert second.alerts() == {1: (1, "open"), 2: (2, "accepted")}
    assert (second.tally["runs_received"], second.moved[2:], len(second.tally["skipped"])) == (4, (0, 0), 4)
    assert f"{folder.name}/1.2.json in the folder {history}: version 2 needs a newer" in second("sync").stderr
    first.sync()  # which still has the decision
    assert second.sync().alerts()[1] == (1, "accepted")

    (history / "perfboard.json").write_text('{"format": "perfboard-history", "version": 2}')
    before = contents(history)
    assert "from a newer perfboard" in second.add(*counts(3, start=5))("sync", status=2).stderr
    assert contents(history) == before


def test_a_history_of_version_1_still_reads(job, history):
    shutil.copytree(FORMATS / "history-v1", history)
    rebuilt = job().sync()
    assert (rebuilt.alerts(), rebuilt.moved[2:], rebuilt.tally["skipped"]) == ({7: (1, "accepted")}, (0, 0), {})
    with rebuilt.store() as store:
        assert store.alerts("p").alerts()[0].notified == ("PERFBOARD_SLACK_URL",)
    # Its decision does not say what it covers, and must not come to cover what a later revision adds.
    rebuilt.add(at(0, result(exact(1), name="b")), at(1, result(exact(9), name="b"))).sync()
    assert rebuilt.alerts() == job().sync().alerts() == {7: (1, "open")}


def test_what_is_not_sent(job, history):
    job().add(*counts(1), run(0, result(exact(1)), project="perfboard-demo")).sync()
    before, reader = contents(history), job().add(*counts(2, start=1)).sync("--read-only")
    assert (reader.moved, contents(history)) == ((1, 0, 0, 0), before)


def test_a_folder_without_hard_links(job, monkeypatch):
    def refuse(*paths):
        raise OSError(errno.EPERM, "no links here")

    monkeypatch.setattr("os.link", refuse)
    job().add(*counts(1, 2)).sync()
    assert job().sync().alerts() == {1: (1, "open")}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--folder=a", "--branch=b"], "either --folder"),
        (["--folder="], "cannot be empty"),
        (["--read-only", "--notify"], "--notify has to write"),
        (["--folder=pyproject.toml"], "Not a directory"),
        (["--branch=b"], "not in a git repository"),
    ],
)
def test_wrong_usage(job, arguments, cause):
    assert cause in job()("sync", *arguments, status=2).stderr
