"""`perfboard alerts`, and the alerts that `run` and `import` raise."""

import json

import pytest

from perfboard.results.runfile import write_run
from perfboard.store import ResultStore
from tests import made
from tests.analysis.support import Nightly, at, counts
from tests.cli.histories import History

SETTINGS = '[tool.perfboard]\nsuites = ["test_work.py"]\n'
QUERIES = """
def test_queries(perf):
    perf.record("queries", {0}, unit="count", exact=True)
    perf.artifact("plan", "SCAN\\n" * {0})
"""
OTHER = 'def test_other(perf): perf.record("rows", 1, exact=True)'


def listed(perfboard, *arguments, status=0):
    return json.loads(perfboard("alerts", *arguments, "--format", "json", status=status).stdout)["alerts"]


@pytest.mark.parametrize("flags", [[], ["--exact-only"]])
def test_a_test_that_loses_its_only_metric_raises_an_alert(perfboard, tmp_path, monkeypatch, flags):
    history = History(tmp_path, monkeypatch, suite=f"{OTHER}\n{QUERIES.format(1)}")
    history.add()
    perfboard("run", *flags)
    history.add(files={"test_work_py": f"{OTHER}\ndef test_queries(perf): pass"})
    perfboard("run", *flags)
    (alert,) = listed(perfboard, status=1)
    assert [(finding["kind"], finding["metric"]) for finding in alert["findings"]] == [("missing", "queries")]


def test_a_nightly_on_a_real_repository(perfboard, tmp_path):
    made.commit_files(tmp_path, "start", pyproject_toml=SETTINGS, test_work_py=QUERIES.format(1) + OTHER)
    assert "alert" not in perfboard("run").stdout.replace(str(tmp_path), "")
    culprit = made.commit_files(tmp_path, "scan twice", test_work_py=QUERIES.format(2) + OTHER)
    made.git(tmp_path, "checkout", "-b", "topic")
    made.commit_files(tmp_path, "on the side", a_txt="")
    made.git(tmp_path, "checkout", "main")
    made.git(tmp_path, "merge", "--no-ff", "topic", "-m", "merge")
    assert "2 commits, 1 of them not measured" in perfboard("run", "-k", "queries").stdout
    (alert,) = listed(perfboard, status=1)
    assert [commit["sha"] for commit in alert["candidates"]] == [culprit, made.git(tmp_path, "rev-parse", "HEAD")]
    assert [finding["kind"] for finding in alert["findings"]] == ["step"]
    assert "alert 1 is accepted" in perfboard("alerts", "HEAD", "--set", "accepted", "--note", "needed").stdout

    made.git(tmp_path, "checkout", culprit)
    (alert,) = json.loads(perfboard("run", "--format", "json").stdout)["alerts"]
    assert (alert["id"], alert["commit"]["sha"], alert["state"], alert["note"]) == (1, culprit, "accepted", "needed")
    assert "+SCAN" in perfboard("alerts", "1").stdout

    made.git(tmp_path, "checkout", "main")
    made.commit_files(tmp_path, "drop one", test_work_py=QUERIES.format(2))
    assert "test_work.py::test_other disappeared" in " ".join(perfboard("run").stdout.split())
    (tmp_path / "pyproject.toml").write_text(SETTINGS + 'retired = ["*::test_other"]')
    assert listed(perfboard, "--reanalyse") == []
    assert [(a["id"], a["state"]) for a in listed(perfboard, "--all")] == [(1, "accepted"), (2, "withdrawn")]
    assert [a["id"] for a in listed(perfboard, "--state", "withdrawn")] == [2]


def test_import_raises_alerts_under_the_projects_thresholds(perfboard, tmp_path):
    for number, run in enumerate(counts(100, 101, 150)):
        write_run(run, tmp_path / f"{number}.json")
    (tmp_path / "pyproject.toml").write_text('project.name = "p"\n[[tool.perfboard.thresholds]]\ntolerance = "2%"')
    assert "alerts of p: 1 new or changed; now 1 open" in perfboard("import", "0.json", "1.json", "2.json").stdout
    perfboard("compare", made.sha(0), made.sha(1))
    # Away from the project's settings, the stored ones hold.
    (tmp_path / "pyproject.toml").unlink()
    assert len(listed(perfboard, status=1)) == 1
    (tmp_path / "pyproject.toml").write_text('project.name = "p"')
    assert len(listed(perfboard, status=1)) == 2


@pytest.mark.parametrize("settings", ["", 'project.name = "unrelated"', 'tool.perfboard.branch = "develop"'])
def test_another_projects_folder_leaves_the_stored_settings_alone(perfboard, tmp_path, settings):
    with ResultStore("db") as store:
        nightly = Nightly(store)
        nightly.settings = {"thresholds": [{"tolerance": 5}]}
        nightly(*counts(10, 12, 12))
        before = store.alerts("p").checkpoint()
        (tmp_path / "pyproject.toml").write_text(settings)
        assert listed(perfboard, "--db", "db") == listed(perfboard, "--db", "db", "--project", "p") == []
        assert store.alerts("p").checkpoint() == before


def test_users_text_stays_text(perfboard):
    hostile = "[red]x[/red]\x1b[2J"
    with ResultStore("db") as store:
        for number in 0, 1, 1:
            measured = made.result(made.exact(number), name=hostile, artifacts={hostile: hostile * number})
            varying = made.result(made.exact(len(store.runs("p")) // 2), name=f"{hostile} too")
            store.add(
                made.run(made.commit(number, subject=hostile), measured, varying, packages={hostile: str(number)})
            )
    shown = perfboard("alerts", "1", "--db", "db", "--note", hostile).stdout
    shown += perfboard("alerts", "--db", "db", status=1).stdout + perfboard("alerts", 1, "--db", "db", status=1).stdout
    assert "\x1b" not in shown
    for start in "note: ", "unstable: ", "+", "same point: ":
        assert f"{start}[red]x[/red]\\x1b[2J" in shown
    (alert,) = listed(perfboard, 1, "--db", "db", status=1)
    assert (alert["note"], alert["why"]["benchmarks"][0]["diffs"][0]["name"]) == (hostile, hostile)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["7"], "'7' is not the number or the commit of an alert"),
        (["1", "7", "--set", "fixed"], "'7' is not the number"),
        (["--set", "accepted"], "name the alert to triage"),
        (["1", "--state", "accepted"], "use --set"),
        (["1", "--set", "fixed", "--link", "ftp://example.org"], "must be an http or https address"),
        (["--project", "q"], "the store has no project q"),
    ],
)
def test_a_mistake_is_one_line_and_changes_nothing(perfboard, arguments, said):
    with ResultStore("db") as store:
        for run in counts(1, 2):
            store.add(run)
    (line,) = perfboard("alerts", *arguments, "--db", "db", status=2).stderr.splitlines()
    assert said in line
    assert listed(perfboard, "--db", "db", status=1)[0]["triage"] == []


def test_no_run_on_the_trend_line_is_not_a_clean_bill(perfboard):
    with ResultStore("db") as store:
        store.add(at(0, made.result(made.exact(1)), dirty=True))
    assert "no run is on a branch yet" in perfboard("alerts", "--db", "db", status=3).stderr
