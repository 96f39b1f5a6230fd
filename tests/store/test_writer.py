"""Runs with one layout share the work of storing, and still come back as they were."""

import statistics
from dataclasses import replace

import pytest

from perfboard.results import Better, Metric, Status
from perfboard.store import ResultStore
from perfboard.store.errors import IdTakenError
from tests.made import MACHINE, exact, result, run, timed


def test_runs_that_differ_in_one_detail_of_a_large_layout(location):
    def measured(number, about=None, **fields):
        alike = [result(exact(number), timed(row + number + 1), name=f"b{row}") for row in range(110)]
        return run(number, result(exact(1), **{"params": {"n": 1}} | fields), *alike, **about or {})

    runs = [measured(0), measured(1), measured(2, params={"n": True}), measured(3, params={"n": 1.0})]
    runs += [measured(4, status=Status.FAILED, reason="why"), measured(5, artifacts={"plan": "text"}), measured(6)]
    runs += [measured(7, {"variant": "other"}), measured(8, {"machine": replace(MACHINE, cores=4)})]
    runs += [measured(9, {"project": "q"}), measured(10, version=2), measured(11)]
    with ResultStore(location) as store:
        assert store.add_all(runs + runs[:2]) == runs
        assert repr(list(store.each_run())) == repr(runs)
        assert len(store.series("p")) == 2 * 221 + 110 + 3


def test_two_runs_with_one_id_in_one_transaction(location):
    with ResultStore(location) as store:
        with pytest.raises(IdTakenError):
            store.add_all([run(0, result(exact(value)), id="same") for value in (1, 2)])
        assert store.run_ids() == []


def test_each_run_keeps_whether_its_metric_gated(location):
    with ResultStore(location) as store:
        store.add_all([run(n, result(exact(1, gates=gates))) for n, gates in enumerate([False, True, False])])
        assert [one.results[0].metrics[0].gates for one in store.each_run()] == [False, True, False]


def test_samples_and_quartiles_of_any_count(location):
    taken = [tuple((7.0 * n) % 11 for n in range(count)) for count in (2, 3, 4, 5, 32, 33, 9000)]
    metrics = [Metric.sampled(f"m{len(samples):04}", samples, "s", Better.LOWER) for samples in taken]
    with ResultStore(location) as store:
        store.add(run(0, result(*metrics)))
        assert next(store.each_run()).results[0].metrics == tuple(metrics)
        quartiles = store.points("p").sort_values("series")[["low", "high"]].to_numpy().tolist()
    assert quartiles == [statistics.quantiles(samples, method="inclusive")[::2] for samples in taken]
