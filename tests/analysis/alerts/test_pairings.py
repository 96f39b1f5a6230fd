"""Paired comparisons confirm, narrow and withdraw what a history suspects; shards count together."""

import random

import pytest

from perfboard.analysis.alerts.updating import update_alerts
from perfboard.analysis.project import Project
from perfboard.results import Machine
from perfboard.results.run import Paired
from perfboard.store import ResultStore
from tests import made


@pytest.fixture
def store(tmp_path):
    with ResultStore(tmp_path / "db") as opened:
        yield opened


def add(store, commit, level, names=("bench",), base=None, verdict="", **fields):
    chance = random.Random(commit)
    results = [made.result(made.timed(level * chance.gauss(1, 0.01)), name=name) for name in names]
    paired = tuple(Paired(made.sha(base), name, "", "time", verdict) for name in names if verdict)
    store.add(made.run(commit, *results, paired=paired, **fields))


def alerts(store):
    return [(alert.state, alert.certainty, alert.commit) for alert in update_alerts(Project(store, "p")).alerts]


@pytest.mark.parametrize("names", [["bench"], [f"bench{number}" for number in range(8)]], ids=["one", "suite"])
@pytest.mark.parametrize(
    ("verdict", "state", "certainty"),
    [("worse", "open", "confirmed"), ("same", "withdrawn", "suspected"), ("undecided", "open", "suspected")],
)
def test_a_pairing_settles_what_is_suspected(store, names, verdict, state, certainty):
    for commit in range(21):
        add(store, commit, 1.3 if commit == 20 else 1, names)
    assert alerts(store) == [("open", "suspected", made.sha(20))]
    add(store, 20, 1.3, names, 19, verdict)
    assert alerts(store) == [(state, certainty, made.sha(20))]


def test_a_change_that_lasts_stays_although_no_commit_caused_it(store):
    for commit in range(30):
        add(store, commit, 1.3 if commit >= 20 else 1)
    add(store, 20, 1.3, base=19, verdict="same")
    assert alerts(store) == [("open", "confirmed", made.sha(20))]


def test_a_pairing_on_other_hardware_says_nothing(store):
    for commit in range(21):
        add(store, commit, 1.3 if commit == 20 else 1)
    add(store, 20, 1, base=19, verdict="same", machine=Machine("another CPU", 2, "x86_64", "Linux"))
    assert alerts(store) == [("open", "suspected", made.sha(20))]


def test_shards_show_a_missing_benchmark_only_together(store):
    def shard(commit, mark, *names):
        results = [made.result(made.exact(1), name=name) for name in names]
        store.add(made.run(commit, *results, scope=(".", f"--shard={mark}")))

    shard(0, "1/2", "a", "b")
    shard(0, "2/2", "c", "d")
    shard(1, "1/3", "a")
    shard(1, "3/3", "b")
    assert alerts(store) == []
    shard(1, "2/3", "d")
    (alert,) = update_alerts(Project(store, "p")).alerts
    assert [(finding.kind, finding.label) for finding in alert.findings] == [("missing", "c")]
